"""The memory of fit, and the memory and time of eirs on 100,000 rows."""

import time
from functools import partial

import numpy as np

from skinv import InvariantMLPClassifier
from skinv.metrics import eirs

from .common import best_times, in_fresh_process, peak_megabytes, show


def make_rows(
    n_rows: int, n_features: int, dtype: type = np.float32, density: float = 1.0
) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_features), dtype)
    X[:, round(density * n_features) :] = 0
    return X, *rng.integers(2, size=(2, n_rows))


def measure(work: str, dtype: type, density: float) -> list[str]:
    if work == "eirs":
        function, shape = eirs, (100_000, 128)
    else:
        model = InvariantMLPClassifier(hidden_layer_sizes=(256,), max_epochs=1)
        function, shape = model.fit, (500_000, 588)
    function(*make_rows(100, shape[1]))  # loads the libraries' own code and buffers
    rows = make_rows(*shape, dtype, density)
    before, start = peak_megabytes(), time.perf_counter()
    function(*rows)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    name = f"`{work}`, {shape[0]:,} x {shape[1]}, {dtype.__name__}"
    sizes = rows[0].nbytes / 1e6, peak - before, peak
    return [
        name if density == 1 else f"{name}, {1 - density:.0%} zeros",
        *(f"{size:,.0f} MB" for size in sizes),
        f"{seconds:.0f} s",
    ]


def main() -> None:
    cases = [
        *(
            ("fit", dtype, density)
            for dtype in (np.float32, np.float64)
            for density in (1, 0.19)
        ),
        ("eirs", np.float32, 1),
    ]
    show(
        [in_fresh_process(measure, *case) for case in cases],
        ["Work", "Input", "Extra memory", "Whole process", "Time"],
    )
    times = best_times(
        {
            f"{n:,}": partial(eirs, *make_rows(n, 128), batch_size=2000)
            for n in (25_000, 100_000)
        },
        repeats=2,
    )
    show(
        [[n, f"{t:.2f} s"] for n, t in times.items()],
        ["Rows", "`eirs(batch_size=2000)`"],
    )


if __name__ == "__main__":
    main()
