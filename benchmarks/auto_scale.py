"""How the automatic estimators' time and memory grow with the table."""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.metrics import log_loss, mean_squared_error

from skinv import AutoClassifier, AutoRegressor

from .common import best_times, in_fresh_process, peak_megabytes, show

# Whether the target is a class, and the rows, columns and environments.
SHAPES = [
    (True, 5000, 50, 20),
    (True, 50_000, 50, 20),
    (True, 5000, 500, 20),
    (True, 5000, 50, 200),
    (True, 1_000_000, 50, 200),
    (False, 1_000_000, 50, 200),
]


def make_table(is_classes: bool, n_rows: int, n_columns: int, n_groups: int, seed: int):
    rng = np.random.default_rng(seed)
    X, groups = (
        rng.normal(size=(n_rows, n_columns)),
        rng.integers(n_groups, size=n_rows),
    )
    X[:, :5] += rng.normal(0, 0.5, (n_groups, 5))[groups]
    y = X[:, :10].sum(axis=1) / 3 + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])
    y += rng.normal(0, 0.3, n_groups)[groups] + rng.normal(size=n_rows)
    frame = pd.DataFrame(X, columns=[f"x{i}" for i in range(n_columns)], copy=False)
    return frame, y > 0 if is_classes else y, groups


def measure(is_classes: bool, *shape: int) -> list[str]:
    X, y, groups = make_table(is_classes, *shape, seed=0)
    new_X, new_y, _ = make_table(is_classes, 10_000, shape[1], 100, seed=1)
    auto = (AutoClassifier if is_classes else AutoRegressor)(
        known_sites=False, random_state=0
    )
    start = time.perf_counter()
    auto.fit(X, y, groups)
    seconds, megabytes = time.perf_counter() - start, peak_megabytes()
    one_row = best_times({"one": lambda: auto.predict(new_X[:1])}, 20)["one"]

    boosting = (
        HistGradientBoostingClassifier if is_classes else HistGradientBoostingRegressor
    )
    start = time.perf_counter()
    plain = boosting(random_state=0).fit(X, y)
    plain_seconds = time.perf_counter() - start
    ours, theirs = (
        log_loss(new_y, model.predict_proba(new_X))
        if is_classes
        else mean_squared_error(new_y, model.predict(new_X))
        for model in (auto, plain)
    )
    return [
        type(auto).__name__,
        *(f"{n:,}" for n in shape),
        f"{seconds:.0f}",
        f"{seconds / plain_seconds:.0f}x",
        f"{ours / theirs:.2f}",
        f"{megabytes:,.0f} ({X.memory_usage().sum() / 1e6:,.0f})",
        f"{1000 * one_row:.1f}",
    ]


if __name__ == "__main__":
    show(
        [in_fresh_process(measure, *shape) for shape in SHAPES],
        [
            "Estimator",
            "Rows",
            "Columns",
            "Environments",
            "Seconds",
            "Time ratio",
            "Loss ratio",
            "Peak MB (table)",
            "One row, ms",
        ],
    )
