"""The time and memory of `skinv predict` on some rows, and on ten times as many."""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd

from .common import in_fresh_process, peak_megabytes, show


def write_table(path: Path, n_rows: int) -> None:
    """Write a synthetic table of an id, a site, 8 numbers, a date and a category."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 8)).round(4)).add_prefix("x")
    table["id"] = np.char.zfill(np.arange(n_rows).astype(str), 8)
    table["site"] = rng.choice(["north", "south", "east", "west"], n_rows)
    table["seen"] = np.datetime64("2020-01-01") + rng.integers(1500, size=n_rows)
    table["ward"] = rng.choice(["day care", "intensive", "surgery"], n_rows)
    table["sick"] = table["x0"] + table["x1"] ** 2 + rng.normal(size=n_rows) > 1
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path)


def run(folder: str, command: str) -> tuple[float, float]:
    """Return the seconds of CPU time and the peak megabytes of one command."""
    arguments = [sys.executable, "-m", "skinv", *command.split()]
    subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime, peak_megabytes(resource.RUSAGE_CHILDREN)


def predict(folder: str, suffix: str, n_rows: int) -> tuple[float, float]:
    in_fresh_process(write_table, Path(folder, f"new{suffix}"), n_rows)
    command = f"predict model.joblib new{suffix} --id id --out out{suffix}"
    return in_fresh_process(run, folder, command)


def by_pandas(folder: str) -> float:
    """Return the CPU time of the same work in three lines of Python."""
    table = pd.read_csv(Path(folder, "new.csv"), dtype={"id": str})
    chances = joblib.load(Path(folder, "model.joblib")).predict_proba(
        table, table["site"]
    )
    out = (
        table[["id"]]
        .assign(sick=chances.argmax(axis=1) > 0)
        .join(pd.DataFrame(chances))
    )
    out.to_csv(Path(folder, "out.csv"), index=False)
    return time.process_time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="the smaller size")
    n_rows = parser.parse_args().rows
    lines = []
    with TemporaryDirectory() as folder:
        write_table(Path(folder, "old.csv"), 2000)
        flags = "--target sick --groups site --drop id --effort quick"
        run(folder, f"fit old.csv {flags} --out model.joblib")
        for suffix in (".csv", ".parquet"):
            # A file of one row measures the start-up.
            sizes = 1, n_rows, 10 * n_rows
            costs = np.array([predict(folder, suffix, n) for n in sizes])
            for n, (seconds, peak) in zip(sizes, costs, strict=True):
                lines.append([suffix, f"{n:,}", f"{seconds:.1f} s", f"{peak:.0f} MB"])
            growth, memory = costs[2] / costs[1]
            short, long = costs[1:, 0] - costs[0, 0]
            ratio = f"{growth:.1f} ({long / short:.1f} without start-up)"
            lines.append([suffix, "ratio", ratio, f"{memory:.2f}"])
            if suffix == ".csv":
                share = costs[2, 0] / in_fresh_process(by_pandas, folder)
                lines.append([suffix, "over pandas", f"{share:.2f}", ""])
    show(lines, ["file", "rows", "CPU time", "peak memory"])


if __name__ == "__main__":
    main()
