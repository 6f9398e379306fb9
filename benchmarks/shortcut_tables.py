"""Three penalties' defaults on a table with a shortcut, and on variations of it."""

from typing import Any

import numpy as np
from joblib import Parallel, delayed

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification

from .common import percent, show

SEEDS = (11, 12, 13)
PENALTIES = ("leir", "irm", "vrex")
VARIATIONS: dict[str, dict[str, Any]] = {
    "None": {},
    "Flips 0.1 and 0.3": {"flips": (0.1, 0.3)},
    "Flips 0.1 and 0.2": {"flips": (0.1, 0.2)},
    "Flips 0.05, 0.15 and 0.25": {"flips": (0.05, 0.15, 0.25)},
    "Label noise 0.25 (75% at best)": {"label_noise": 0.25},
    "1,000 rows each": {"n_rows": 1000},
    "12 idle columns": {"n_noise": 12},
    "30 idle columns": {"n_noise": 30},
    "The same, `screening=False`": {"n_noise": 30, "params": {"screening": False}},
    "2,000 rows each, 30 idle columns": {"n_rows": 2000, "n_noise": 30},
    "2,000 rows each, 300 idle columns": {"n_rows": 2000, "n_noise": 300},
    "A third site of 40 rows": {"n_strays": 40},
}


def accuracy(
    penalty: str,
    seed: int,
    flips: tuple[float, ...] = (0.05, 0.25),
    n_rows: int = 4000,
    n_strays: int = 0,
    params: dict[str, Any] | None = None,
    **options: Any,
) -> float:
    X, y, groups = make_spurious_classification(
        n_rows * (len(flips) + 1),
        spurious_flips=(*flips, 0.9),
        random_state=seed,
        **options,
    )
    seen = groups < len(flips)
    groups[np.flatnonzero(seen)[:n_strays]] = -1
    model = InvariantMLPClassifier(penalty, random_state=seed, **params or {})
    return model.fit(X[seen], y[seen], groups[seen]).score(X[~seen], y[~seen])


def main() -> None:
    rows = []
    for name, options in VARIATIONS.items():
        scores = Parallel(-1)(
            delayed(accuracy)(penalty, seed, **options)
            for seed in SEEDS
            for penalty in PENALTIES
        )
        n = len(PENALTIES)
        rows.append([name, *(percent(scores[i::n]) for i in range(n))])
    show(rows, ["Variation", *(f"`{name}`" for name in PENALTIES)])


if __name__ == "__main__":
    main()
