"""What the benchmarks share: timing, memory, printing tables and the command line."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tabulate import tabulate

T = TypeVar("T")


def best_times(
    work: dict[str, Callable[[], object]], repeats: int = 3
) -> dict[str, float]:
    """Return each callable's least time, in seconds.

    The callables take turns, so that a change in the machine's speed affects all alike.
    """
    times = dict.fromkeys(work, np.inf)
    for _ in range(repeats):
        for name, function in work.items():
            start = time.perf_counter()
            function()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


def peak_megabytes(who: int = resource.RUSAGE_SELF) -> float:
    """Return the most memory that this process, or any of its children, has held."""
    peak = resource.getrusage(who).ru_maxrss
    if sys.platform == "darwin":  # macOS counts bytes, and Linux kibibytes
        return peak / 1e6
    return peak * 1024 / 1e6


def in_fresh_process(function: Callable[..., T], *args: object) -> T:
    """Call the function in a process whose peak memory no earlier work has raised."""
    # A spawned child would inherit this process's peak; a fork server's does not.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *args).result()


def show(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> None:
    """Print a table in Markdown, for a page of docs/results."""
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(table, end="\n\n", flush=True)


def show_frame(frame: pd.DataFrame, corner: str) -> None:
    """Print a frame of texts, with `corner` as the heading of its index."""
    show(frame.reset_index().to_numpy().tolist(), [corner, *frame])


def cell(value: float, spec: str = ".3f") -> str:
    """Format a number for a table, in which NaN is an empty cell."""
    if np.isnan(value):
        return ""
    return format(value, spec)


def percent(values: ArrayLike) -> str:
    """Format shares as their mean ± standard deviation, in percent."""
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values, ddof=1):.1f}"


def geometric_mean(ratios: pd.DataFrame | pd.Series) -> pd.Series | float:
    """Average ratios over the rows, leaving out those that are missing."""
    return np.exp(np.log(ratios).mean())


def run_parts(description: str, *parts: Callable[[], None]) -> None:
    """Run those of a benchmark's parts that the command line names, or else all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=", ".join(by_name))
    names = parser.parse_args().parts or list(by_name)
    for name in names:
        if name not in by_name:
            parser.error(f"{name} is not one of {', '.join(by_name)}")
    for name in names:
        by_name[name]()
