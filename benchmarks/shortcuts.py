"""Finding and removing planted shortcuts, with every method at its defaults.

    python -m benchmarks.shortcuts [linear] [real] [networks] [recoloured]

A model is scored in an environment where the shortcut is reversed. Only `adapt` sees
any rows from there, and never their labels. The data are in benchmarks.shortcut_cases.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skinv import InvariantMLPClassifier, adapt, find_shortcuts
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser

from .common import percent, run_parts, show
from .new_sites import read, tables, task_of
from .shortcut_cases import IMAGE_CASES, TABLE_CASES, Rows, digits

SEEDS = range(1, 6)
N_SHUFFLES = 10
# The shares of rows whose colour contradicts the label, at the sites of `recoloured`.
FLIPS = (0.1, 0.2, 0.5)
NETWORKS = {
    "ERM": {"penalty": "erm"},
    "IRM": {"penalty": "irm"},
    "LEIR": {},
    "LEIR, erasing": {"erasing": True},
}


def split(rows: Rows) -> tuple[Rows, tuple[np.ndarray, np.ndarray]]:
    """Return the training environments' X, y and groups, and the last one's X and y."""
    X, y, groups = rows
    train = groups < groups.max()
    return (X[train], y[train], groups[train]), (X[~train], y[~train])


def score_balanced(estimator, train: Rows, test: tuple, seed: int) -> dict[str, float]:
    model = ShortcutBalancedClassifier(estimator, random_state=seed).fit(*train)
    return {
        "Balanced": model.score(*test),
        "Balanced and adapted": adapt(model, test[0]).score(*test),
        "Found": model.shortcuts_.found,
    }


def score_linear(make_rows: Callable[[int], Rows], seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    train, test = split(make_rows(seed))
    X, y, groups = train
    eraser = ShortcutEraser(random_state=seed).fit(X, y, groups)
    after_erasing = LogisticRegression().fit(eraser.transform(X), y)
    scores = {
        "Plain": LogisticRegression().fit(X, y).score(*test),
        "Erased": make_pipeline(eraser, after_erasing).score(*test),
    }
    return scores | score_balanced(LogisticRegression(), train, test, seed)


def score_networks(make_rows: Callable[[int], Rows], seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    train, test = split(make_rows(seed))
    scores = {}
    for name, params in NETWORKS.items():
        model = InvariantMLPClassifier(random_state=seed, **params)
        scores[name] = model.fit(*train).score(*test)
    return scores | score_balanced(None, train, test, seed)


def show_cases(cases: dict[str, Callable[[int], Rows]], score: Callable) -> None:
    rows = []
    for name, make_rows in cases.items():
        runs = Parallel(-1)(delayed(score)(make_rows, seed) for seed in SEEDS)
        accuracies = pd.DataFrame(runs)
        found = accuracies.pop("Found")
        rows.append([name, found.sum(), *accuracies.apply(percent)])
    show(rows, ["Data", "Found", *accuracies])


def linear() -> None:
    """Score a logistic regression on the tables: plain, erased and balanced."""
    show_cases(TABLE_CASES, score_linear)


def networks() -> None:
    """Score the penalties and the default balanced classifier, on images and tables."""
    show_cases(IMAGE_CASES | TABLE_CASES, score_networks)


def search_table(name: str, is_classes: bool) -> tuple[bool, int]:
    """Return whether a table gets a report, and how many shuffles of its sites do."""
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    task = task_of(is_classes)
    n_false = 0
    for seed in range(N_SHUFFLES):
        shuffled = np.random.default_rng(seed).permutation(groups)
        if find_shortcuts(X, y, shuffled, task=task, random_state=0).found:
            n_false += 1
    return find_shortcuts(X, y, groups, task=task, random_state=0).found, n_false


def real() -> None:
    """Count the reports of `find_shortcuts` on the tables of benchmarks.new_sites."""
    runs = Parallel(-1)(delayed(search_table)(*each) for each in tables().items())
    n_found, n_false = np.sum(runs, axis=0)
    rows = [
        ["The true ones", f"{n_found} of {len(runs)}"],
        ["Shuffled", f"{n_false} of {N_SHUFFLES * len(runs)}"],
    ]
    show(rows, ["Sites", "Searches with a report"])


def score_recoloured(seed: int) -> list[list[float]]:
    """Colour CMNIST's test digits anew for each of `FLIPS`, and adapt to them."""
    train, (X, y) = split(digits(seed))
    model = ShortcutBalancedClassifier(random_state=seed).fit(*train)
    grey = X.reshape(len(y), 3, -1).sum(axis=1)
    rng = np.random.default_rng(seed)
    scores = []
    for flip in FLIPS:
        channel = y ^ (rng.random(len(y)) < flip)
        images = np.zeros((len(y), 3, grey.shape[1]), np.float32)
        images[np.arange(len(y)), channel] = grey
        X = images.reshape(len(y), -1)
        models = model, adapt(model, X), adapt(model, X[:200])
        scores.append([each.score(X, y) for each in models])
    return scores


def recoloured() -> None:
    scores = np.array([score_recoloured(seed) for seed in SEEDS])
    rows = [
        [f"{flip:.0%} of rows", *map(percent, scores[:, i].T)]
        for i, flip in enumerate(FLIPS)
    ]
    show(rows, ["The colour flips in", "Balanced", "Adapted", "Adapted on 200 rows"])


if __name__ == "__main__":
    run_parts(__doc__, linear, real, networks, recoloured)
