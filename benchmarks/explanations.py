"""`explain` on tables with a known answer, and `simplify` on real ones.

python -m benchmarks.explanations [answers] [equations]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skinv import AutoClassifier, AutoRegressor, explain, simplify, validate

from .common import show
from .new_sites import read, tables

CAUSES = {"curve", "ward", "left", "right", "first twin", "second twin"}


def known_answer(seed: int, is_classes: bool, n_rows: int = 2400):
    """A curve, a category, an interaction, two correlated causes and 8 idle ones."""
    rng, site = np.random.default_rng(seed), np.arange(n_rows) % 6
    names = [*sorted(CAUSES - {"ward"}), *(f"idle {i}" for i in range(7))]
    X = pd.DataFrame(rng.normal(size=(n_rows, len(names))), columns=names)
    X["second twin"] = 0.8 * X["first twin"] + 0.6 * X["second twin"]
    X["ward"], X["idle ward"] = rng.choice(["day", "night", "acute"], (2, n_rows))
    X["idle 0"] += site
    y = X["curve"] ** 2 + 1.5 * (X["ward"] == "acute") + 1.5 * X["left"] * X["right"]
    y += 0.7 * (X["first twin"] + X["second twin"]) + site / 5 - 2
    y += rng.logistic(size=n_rows)
    return X, y > 0 if is_classes else y, site


def answer(seed: int, is_classes: bool):
    model = (AutoClassifier if is_classes else AutoRegressor)(effort="quick")
    rows, seconds = known_answer(seed, is_classes), []
    for work in (validate, explain)[seed > 1 :]:
        start = time.process_time()
        report = work(model, *rows, random_state=seed)
        seconds.append(time.process_time() - start)
    ranking = report.to_frame("importance")
    found = set(ranking.query("important").index)
    ratio = seconds[1] / seconds[0] if seconds[1:] else np.nan
    return (
        set(ranking.index[:6]) == CAUSES,
        found >= CAUSES,
        bool(found - CAUSES),
        ratio,
    )


def answers(n_runs: int = 20) -> None:
    rows = []
    for name, is_classes in {"Classes": True, "Values": False}.items():
        runs = np.array(
            Parallel(2)(delayed(answer)(s, is_classes) for s in range(n_runs))
        )
        counts = (f"{count:.0f} of {n_runs}" for count in runs[:, :3].sum(axis=0))
        rows.append([name, *counts, f"{np.nanmean(runs[:, 3]):.2f}"])
    show(
        rows,
        [
            "Target",
            "Causes first",
            "All called important",
            "An idle one too",
            "Time over `validate`'s",
        ],
    )


def equation(name: str):
    warnings.simplefilter("ignore")
    model = (AutoClassifier if tables()[name] else AutoRegressor)()
    short = simplify(model, *read(name)[:3])
    metric, row = next(short.comparison_.iterrows())
    lost = "{lost:.3g} ({low:.3g} to {high:.3g})".format(**row)
    return [name, metric, f"{row['full']:.3f}", lost, ", ".join(short.columns_)]


def equations() -> None:
    names = ["gusto", "stroke_trial", "heart", "seoul_temperature"]
    rows = Parallel(2)(map(delayed(equation), names))
    show(rows, ["Table", "Metric", "Full model", "Lost with 5 columns", "Those are"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["answers", "equations"]:
        {"answers": answers, "equations": equations}[part]()
