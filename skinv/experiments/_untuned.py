"""The two methods of ``skinv reproduce`` that have no settings to search.

"balanced" is `ShortcutBalancedClassifier`, and "eraser" is `ShortcutEraser`. Each is
fitted once per seed on CMNIST, and is scored in several variants. A variant is called a
*role*, and fills one row of the tables. The score "cmnist_test" is the accuracy on
CMNIST's test environment. The score "unit_test" is the test accuracy of a probe for
10CMNIST, which is trained on the frozen features, scaled to unit length.

A `Trial` holds a seed, that seed's data sets, a device, and the folder for the cache.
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

# The role "adapted on few" adapts the model to this many unlabelled test rows. It is a
# round number, which stands for a small first batch from a new site.
FEW_ROWS = 200


def run_untuned(
    method: str, n_seeds: int, trial: Trial, n_jobs: int | None
) -> list[Record]:
    """Return the method's scores, as one record for each seed and role."""
    tasks = [(method, replace(trial, seed=seed)) for seed in rerun_seeds(n_seeds)]
    runs = []
    # `tolerate=()` lets no error pass, since leaving out a failed fit would bias the
    # tables.
    for runs_of_seed in run_tasks(_run_once, tasks, n_jobs=n_jobs, tolerate=()):
        runs += runs_of_seed
    return runs


def _run_once(method: str, trial: Trial) -> list[Record]:
    """Return a record for each role on the trial's seed, from the cache if possible."""
    run = _run_balanced if method == "balanced" else _run_eraser
    # Only the scores are cached, and not the fits.
    # `digest` hashes all that the scores depend on. `data.key` identifies the data
    # sets.
    key = digest(
        __version__, method, trial.seed, *trial.training_rows(), trial.data.key
    )
    scores_by_role = load_or_compute(trial.folder, key, partial(run, trial))
    return [
        {"role": role, "seed": trial.seed, **scores}
        for role, scores in scores_by_role.items()
    ]


def _transfer_accuracy(encoder: BaseEstimator, trial: Trial) -> float:
    """Return the test accuracy on 10CMNIST of a probe on the encoder's features."""
    data = trial.data.ten_cmnist
    return accuracy(fit_unit_length_probe(encoder, data.train), data.test)


def _run_balanced(trial: Trial) -> dict[str, Record]:
    """Score the balanced classifier, before and after it sees unlabelled test rows."""
    X, y, groups = trial.training_rows()
    test = trial.data.cmnist.test
    # This is the network that the balanced classifier would use by default.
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
        # The default also uses 32 queries, but may skip the penalty on every second
        # step. An explicit number applies the penalty on every step.
        penalty=LEIR(n_queries=32),
        # The default weight, "auto", would turn the penalty off, because the
        # environments hardly differ once the colour is erased.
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
