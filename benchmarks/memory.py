"""The memory of a network's fit on 500,000 rows, and of `eirs` on 100,000.

    python -m benchmarks.memory [fits] [exact_eirs] [batched_eirs]

"Extra memory" is how far the work raises the peak of a process that holds the input.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from skinv import InvariantMLPClassifier
from skinv.metrics import eirs

from .common import best_times, in_fresh_process, peak_megabytes, run_parts, show

HEADERS = ["Work", "Input", "Extra memory", "Whole process", "Time"]
# Just under a fifth, which is the most at which the first layer skips zeros.
SPARSE_DENSITY = 0.19


def make_rows(
    n_rows: int, n_features: int, dtype: type = np.float32, density: float = 1.0
) -> tuple[np.ndarray, ...]:
    """Return random X, two classes and two environments."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_features), dtype)
    X[:, round(density * n_features) :] = 0
    y, groups = rng.integers(2, size=(2, n_rows))
    return X, y, groups


def measure(
    function: Callable, shape: tuple[int, int], dtype: type, density: float
) -> list[str]:
    """Return the table's row for one call on data of this shape."""
    function(*make_rows(100, shape[1]))  # loads the libraries' own code and buffers
    X, y, groups = make_rows(*shape, dtype, density)
    before = peak_megabytes()
    start = time.perf_counter()
    function(X, y, groups)
    seconds = time.perf_counter() - start
    peak = peak_megabytes()

    name = f"`{function.__name__}`, {shape[0]:,} x {shape[1]}, {dtype.__name__}"
    if density < 1:
        name += f", {1 - density:.0%} zeros"
    sizes = X.nbytes / 1e6, peak - before, peak
    return [name, *(f"{size:,.0f} MB" for size in sizes), f"{seconds:.0f} s"]


def fits() -> None:
    model = InvariantMLPClassifier(hidden_layer_sizes=(256,), max_epochs=1)
    rows = [
        in_fresh_process(measure, model.fit, (500_000, 588), dtype, density)
        for dtype in (np.float32, np.float64)
        for density in (1, SPARSE_DENSITY)
    ]
    show(rows, HEADERS)


def exact_eirs() -> None:
    show([in_fresh_process(measure, eirs, (100_000, 128), np.float32, 1)], HEADERS)


def batched_eirs() -> None:
    work = {
        f"{n_rows:,}": partial(eirs, *make_rows(n_rows, 128), batch_size=2000)
        for n_rows in (25_000, 100_000)
    }
    times = best_times(work, repeats=2)
    rows = [[n_rows, f"{seconds:.2f} s"] for n_rows, seconds in times.items()]
    show(rows, ["Rows", "`eirs(batch_size=2000)`"])


if __name__ == "__main__":
    run_parts(__doc__, fits, exact_eirs, batched_eirs)
