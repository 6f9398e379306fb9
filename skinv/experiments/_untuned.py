"""The two methods of ``skinv reproduce`` that have no settings to search.

"balanced" is `ShortcutBalancedClassifier`, and "eraser" is `ShortcutEraser`. Each is
fitted once per seed on CMNIST, and gives several rows of the tables, which its record
calls *roles*. "cmnist_test" is the accuracy on CMNIST's test environment. "unit_test"
is that of a probe for 10CMNIST, on the frozen features scaled to unit length.
"""

from dataclasses import replace
from functools import partial

from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from .. import __version__
from ..adaptation import adapt
from ..model_selection._scheduling import run_tasks
from ..penalties import LEIR
from ..shortcuts import ShortcutBalancedClassifier, ShortcutEraser
from ..shortcuts._inner_estimator import default_estimator
from ._measure import Trial, accuracy, fit_unit_length_probe
from ._protocol import rerun_seeds
from ._store import Record, digest, load_or_compute
from ._tuned import paper_network

# The unlabelled test rows of the role "adapted on few": a round number, which stands
# for a small first batch from a new site.
FEW_ROWS = 200


def run_untuned(
    method: str, n_seeds: int, trial: Trial, n_jobs: int | None
) -> list[Record]:
    """Return the method's scores, as one record for each seed and role."""
    tasks = [(method, replace(trial, seed=seed)) for seed in rerun_seeds(n_seeds)]
    runs = []
    for runs_of_seed in run_tasks(_run_once, tasks, n_jobs=n_jobs, tolerate=()):
        runs += runs_of_seed
    return runs


def _run_once(method: str, trial: Trial) -> list[Record]:
    run = _run_balanced if method == "balanced" else _run_eraser
    # Only the scores are cached, and not the fits.
    key = digest(
        __version__, method, trial.seed, *trial.training_rows(), trial.data.key
    )
    scores_by_role = load_or_compute(trial.folder, key, partial(run, trial))
    return [
        {"role": role, "seed": trial.seed, **scores}
        for role, scores in scores_by_role.items()
    ]


def _transfer_accuracy(encoder: BaseEstimator, trial: Trial) -> float:
    data = trial.data.ten_cmnist
    return accuracy(fit_unit_length_probe(encoder, data.train), data.test)


def _run_balanced(trial: Trial) -> dict[str, Record]:
    """Score the balanced classifier, before and after it sees unlabelled test rows."""
    X, y, groups = trial.training_rows()
    test = trial.data.cmnist.test
    estimator = default_estimator(X, trial.seed, trial.device)
    model = ShortcutBalancedClassifier(estimator, random_state=trial.seed)
    model.fit(X, y, groups)
    adapted = adapt(model, test.X)
    adapted_on_few = adapt(model, test.X[:FEW_ROWS])
    return {
        "balanced": {
            "cmnist_test": accuracy(model, test),
            "unit_test": _transfer_accuracy(model, trial),
        },
        "adapted": {"cmnist_test": accuracy(adapted, test)},
        "adapted on few": {"cmnist_test": accuracy(adapted_on_few, test)},
    }


def _run_eraser(trial: Trial) -> dict[str, Record]:
    """Score the eraser alone, and in front of a LEIR network."""
    X, y, groups = trial.training_rows()
    eraser = ShortcutEraser(random_state=trial.seed).fit(X, y, groups)
    network = paper_network(
        penalty=LEIR(n_queries=32),  # a number applies it on every step
        # "auto" would turn the penalty off, as the erased environments hardly differ.
        penalty_weight=LEIR.default_weight,
        encoder_bias=False,
        device=trial.device,
        random_state=trial.seed,
    )
    network.fit(eraser.transform(X), y, groups)
    pipeline = make_pipeline(eraser, network)
    return {
        "eraser": {"unit_test": _transfer_accuracy(eraser, trial)},
        "with leir": {
            "cmnist_test": accuracy(pipeline, trial.data.cmnist.test),
            "unit_test": _transfer_accuracy(pipeline, trial),
        },
    }
