"""The methods that have no settings to search."""

from dataclasses import replace
from functools import partial

from sklearn.pipeline import make_pipeline

from .. import __version__
from .._core._transfer import make_transfer_pipeline
from ..adaptation import adapt
from ..model_selection._scheduling import run_tasks
from ..penalties import LEIR
from ..shortcuts import ShortcutBalancedClassifier, ShortcutEraser
from ..shortcuts._default import default_estimator
from ._measure import Trial
from ._protocol import SELECTION_SEED, Record
from ._store import digest, remembered
from ._tuned import paper_network

FEW_ROWS = 200


def run_untuned(
    method: str, n_seeds: int, trial: Trial, n_jobs: int | None
) -> list[Record]:
    seeds = range(SELECTION_SEED + 1, SELECTION_SEED + 1 + n_seeds)
    tasks = [(method, replace(trial, seed=seed)) for seed in seeds]
    results = run_tasks(_run_once, tasks, n_jobs=n_jobs, tolerate=())
    return [run for runs in results for run in runs]


def _run_once(method: str, trial: Trial) -> list[Record]:
    key = digest(__version__, method, trial.seed, *trial.rows(), trial.data.ten_key)
    runs = remembered(
        trial.folder,
        key,
        partial({"balanced": _balanced, "eraser": _erased}[method], trial),
    )
    return [{"role": role, "seed": trial.seed, **found} for role, found in runs.items()]


def _balanced(trial: Trial) -> dict[str, Record]:
    X, y, groups = trial.rows()
    estimator = default_estimator(X, trial.seed, trial.device)
    model = ShortcutBalancedClassifier(estimator, random_state=trial.seed)
    model.fit(X, y, groups)
    test, ten = trial.data.cmnist.test, trial.data.ten
    models = {
        "balanced": model,
        "adapted": adapt(model, test.X),
        "adapted on few": adapt(model, test.X[:FEW_ROWS]),
    }
    runs = {
        role: {"cmnist_test": float(each.score(test.X, test.y))}
        for role, each in models.items()
    }
    transfer = make_transfer_pipeline(model, normalize=True).fit(
        ten.train.X, ten.train.y
    )
    runs["balanced"]["unit_test"] = float(transfer.score(ten.test.X, ten.test.y))
    return runs


def _erased(trial: Trial) -> dict[str, Record]:
    X, y, groups = trial.rows()
    test, ten = trial.data.cmnist.test, trial.data.ten
    eraser = ShortcutEraser(random_state=trial.seed).fit(X, y, groups)
    # "auto" would turn the penalty off, since the environments then no longer differ.
    network = paper_network(
        penalty=LEIR(n_queries=32),
        penalty_weight=LEIR.default_weight,
        encoder_bias=False,
        device=trial.device,
        random_state=trial.seed,
    )
    both = make_pipeline(eraser, network.fit(eraser.transform(X), y, groups))
    runs: dict[str, Record] = {
        "eraser": {},
        "with leir": {"cmnist_test": float(both.score(test.X, test.y))},
    }
    for run, encoder in zip(runs.values(), (eraser, both), strict=True):
        transfer = make_transfer_pipeline(encoder, normalize=True).fit(
            ten.train.X, ten.train.y
        )
        run["unit_test"] = float(transfer.score(ten.test.X, ten.test.y))
    return runs
