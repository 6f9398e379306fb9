"""The memory of fit, and the memory and time of eirs on 100,000 rows."""

import time
from functools import partial

import numpy as np

from skinv import InvariantMLPClassifier
from skinv.metrics import eirs

from .common import best_times, in_fresh_process, peak_megabytes, show


def make_rows(
    n_rows: int, n_features: int, dtype: type = np.float32
) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    return rng.random((n_rows, n_features), dtype), *rng.integers(2, size=(2, n_rows))


def measure(work: str, dtype: type) -> list[str]:
    if work == "eirs":
        function, shape = eirs, (100_000, 128)
    else:
        model = InvariantMLPClassifier(hidden_layer_sizes=(256,), max_epochs=1)
        function, shape = model.fit, (500_000, 588)
    function(*make_rows(100, shape[1]))  # loads the libraries' own code and buffers
    rows = make_rows(*shape, dtype)
    before, start = peak_megabytes(), time.perf_counter()
    function(*rows)
    seconds, extra = time.perf_counter() - start, peak_megabytes() - before
    name = f"`{work}`, {shape[0]:,} x {shape[1]}, {dtype.__name__}"
    return [
        name,
        f"{rows[0].nbytes / 1e6:,.0f} MB",
        f"{extra:,.0f} MB",
        f"{seconds:.0f} s",
    ]


def main() -> None:
    cases = ("fit", np.float32), ("fit", np.float64), ("eirs", np.float32)
    show(
        [in_fresh_process(measure, *case) for case in cases],
        ["Work", "Input", "Extra memory", "Time"],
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
