"""Timing, memory and data for the benchmarks."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from tabulate import tabulate


def best_times(
    work: dict[str, Callable[[], object]], repeats: int = 3
) -> dict[str, float]:
    """Time each callable, taking turns so that drift hits all alike."""
    times = dict.fromkeys(work, np.inf)
    for _ in range(repeats):
        for name, function in work.items():
            start = time.perf_counter()
            function()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    """Run it where no earlier work has raised the peak."""
    # A spawned child would inherit this process's peak; a fork server's does not.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *args).result()


def show(rows: list[list[Any]], headers: list[str]) -> None:
    print(
        tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True
    )


def percent(values: list[float]) -> str:
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values, ddof=1):.1f}"
