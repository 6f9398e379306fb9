"""The balanced classifier on CMNIST, which has no settings to search."""

from dataclasses import replace
from functools import partial

from .. import __version__
from .._core._transfer import make_transfer_pipeline
from ..adaptation import adapt
from ..model_selection._scheduling import run_tasks
from ..shortcuts import ShortcutBalancedClassifier
from ..shortcuts._balanced import default_estimator
from ._measure import Trial
from ._protocol import SELECTION_SEED, Record
from ._store import digest, remembered

FEW_ROWS = 200


def run_balanced(n_seeds: int, trial: Trial, n_jobs: int | None) -> list[Record]:
    seeds = range(SELECTION_SEED + 1, SELECTION_SEED + 1 + n_seeds)
    tasks = [(replace(trial, seed=seed),) for seed in seeds]
    results = run_tasks(_run_once, tasks, n_jobs=n_jobs, tolerate=())
    return [run for runs in results for run in runs]


def _run_once(trial: Trial) -> list[Record]:
    key = digest(__version__, "balanced", trial.seed, *trial.rows(), trial.data.ten_key)
    runs = remembered(trial.folder, key, partial(_measure, trial))
    return [{"role": role, "seed": trial.seed, **found} for role, found in runs.items()]


def _measure(trial: Trial) -> dict[str, Record]:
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
