"""How the automatic estimators' time and memory grow with a synthetic table.

    python -m benchmarks.auto_scale [small] [wide] [large]

The ratios are to one default HistGradientBoosting model, and the loss is that at new
sites. The peak memory is that of the whole process, with the table in it.
"""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.metrics import log_loss, mean_squared_error

from .common import best_times, in_fresh_process, peak_megabytes, run_parts, show
from .new_sites import auto_estimator


def make_table(is_classes: bool, n_rows: int, n_columns: int, n_groups: int, seed: int):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    groups = rng.integers(n_groups, size=n_rows)
    X[:, :5] += rng.normal(0, 0.5, (n_groups, 5))[groups]
    y = X[:, :10].sum(axis=1) / 3 + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])
    y += rng.normal(0, 0.3, n_groups)[groups] + rng.normal(size=n_rows)
    frame = pd.DataFrame(X, columns=[f"x{i}" for i in range(n_columns)], copy=False)
    if is_classes:
        y = y > 0
    return frame, y, groups


def loss(model, is_classes: bool, X, y) -> float:
    if is_classes:
        return log_loss(y, model.predict_proba(X))
    return mean_squared_error(y, model.predict(X))


def measure(is_classes: bool, *shape: int) -> list[str]:
    """Return the table's row for a `shape` of so many rows, columns and sites."""
    X, y, groups = make_table(is_classes, *shape, seed=0)
    new_X, new_y, _ = make_table(is_classes, 10_000, shape[1], 100, seed=1)
    auto = auto_estimator(is_classes, known_sites=False, random_state=0)
    start = time.perf_counter()
    auto.fit(X, y, groups)
    seconds = time.perf_counter() - start
    megabytes = peak_megabytes()
    one_row = best_times({"one": lambda: auto.predict(new_X[:1])}, 20)["one"]

    boosting = (
        HistGradientBoostingClassifier if is_classes else HistGradientBoostingRegressor
    )
    start = time.perf_counter()
    plain = boosting(random_state=0).fit(X, y)
    plain_seconds = time.perf_counter() - start
    ours = loss(auto, is_classes, new_X, new_y)
    theirs = loss(plain, is_classes, new_X, new_y)
    return [
        type(auto).__name__,
        *(f"{n:,}" for n in shape),
        f"{seconds:.0f}",
        f"{seconds / plain_seconds:.0f}x",
        f"{ours / theirs:.2f}",
        f"{megabytes:,.0f} ({X.memory_usage().sum() / 1e6:,.0f})",
        f"{1000 * one_row:.1f}",
    ]


def show_cases(*cases: tuple) -> None:
    """Each case has the arguments of `measure`."""
    show(
        [in_fresh_process(measure, *case) for case in cases],
        [
            "Estimator",
            "Rows",
            "Columns",
            "Sites",
            "Seconds",
            "Time ratio",
            "Loss ratio",
            "Peak MB (table)",
            "One row, ms",
        ],
    )


def small() -> None:
    show_cases((True, 5000, 50, 20), (True, 5000, 50, 200), (True, 50_000, 50, 20))


def wide() -> None:
    show_cases((True, 5000, 500, 20))


def large() -> None:
    show_cases((True, 1_000_000, 50, 200), (False, 1_000_000, 50, 200))


if __name__ == "__main__":
    run_parts(__doc__, small, wide, large)
