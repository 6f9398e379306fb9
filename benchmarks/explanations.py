"""`explain` on simulated tables whose causes are known, and `simplify` on real ones.

    python -m benchmarks.explanations [answers] [equations]

The real tables are four of those of benchmarks.new_sites.
"""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skinv import explain, simplify

from .common import run_parts, show
from .new_sites import auto_estimator, read, tables

CAUSES = {"curve", "ward", "left", "right", "first twin", "second twin"}
N_RUNS = 20


def known_answer(seed: int, is_classes: bool, n_rows: int = 2400):
    """Return X, y and the sites of a table with six causes and eight noise columns.

    The causes are a curve, a category, two that interact and two that are correlated.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(n_rows) % 6
    names = [*sorted(CAUSES - {"ward"}), *(f"idle {i}" for i in range(7))]
    X = pd.DataFrame(rng.normal(size=(n_rows, len(names))), columns=names)
    X["second twin"] = 0.8 * X["first twin"] + 0.6 * X["second twin"]
    X["ward"], X["idle ward"] = rng.choice(["day", "night", "acute"], (2, n_rows))
    X["idle 0"] += site
    is_acute = (X["ward"] == "acute").astype(float)
    y = X["curve"] ** 2 + 1.5 * is_acute + 1.5 * X["left"] * X["right"]
    y += 0.7 * (X["first twin"] + X["second twin"]) + site / 5 - 2
    y += rng.logistic(size=n_rows)
    if is_classes:
        y = y > 0
    return X, y, site


def answer(seed: int, is_classes: bool) -> dict[str, bool]:
    model = auto_estimator(is_classes, effort="quick", random_state=seed)
    report = explain(model, *known_answer(seed, is_classes), random_state=seed)
    ranking = report.to_frame("importance")
    important = set(ranking.query("important").index)
    return {
        "The causes rank first": set(ranking.index[: len(CAUSES)]) == CAUSES,
        "All are called important": important >= CAUSES,
        "A noise column is too": bool(important - CAUSES),
    }


def answers() -> None:
    rows = []
    for name, is_classes in {"Classes": True, "Numbers": False}.items():
        runs = Parallel(2)(delayed(answer)(seed, is_classes) for seed in range(N_RUNS))
        counts = pd.DataFrame(runs).sum()
        rows.append([name, *(f"{count} of {N_RUNS}" for count in counts)])
    show(rows, ["Target", *counts.index])


def equation(name: str) -> list[str]:
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    short = simplify(auto_estimator(tables()[name]), X, y, groups)
    metric, row = next(short.comparison_.iterrows())
    lost = "{lost:.3f} ({low:.3f} to {high:.3f})".format(**row)
    return [name, metric, f"{row['full']:.3f}", lost, ", ".join(short.columns_)]


def equations() -> None:
    names = ["gusto", "stroke_trial", "heart", "seoul_temperature"]
    rows = Parallel(2)(delayed(equation)(name) for name in names)
    show(rows, ["Table", "Metric", "Full model", "The equation loses", "Its columns"])


if __name__ == "__main__":
    run_parts(__doc__, answers, equations)
