"""Intervals and false findings where each subject has several rows.

    python -m benchmarks.subjects [N_RUNS]

A site has 60 subjects with 12 nearly equal rows, and a subject's own level is the main
noise. Each figure is measured with `subjects`, without, and on one row for each.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression, Ridge

from skinv import AutoRegressor, adapt, find_shortcuts, validate

from .common import show
from .verdicts import alarms

WAYS = {"With `subjects`": (12, True), "Without": (12, False), "One row": (1, False)}


def visits(rng, levels, n_subjects: int = 60, n_rows: int = 12):
    n = len(levels) * n_subjects
    who, own = np.repeat(np.arange(n), n_rows), rng.normal(size=(n, 5))
    X, site = own[who] + rng.normal(0, 0.05, (len(who), 5)), who // n_subjects
    y = X[:, 0] + X[:, 1] / 2 + levels[site] + rng.normal(size=n)[who]
    return X, y + rng.normal(0, 0.2, len(y)), site, who


def covers(ends, y) -> float:
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


def run(seed: int, n_rows: int, is_told: bool) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng, found = np.random.default_rng(seed), {}

    def told(who):
        return {"subjects": who} if is_told else {}

    X, y, site, who = visits(rng, np.zeros(6), n_rows=n_rows)
    for kind, model, target in [
        ("values", Ridge(), y),
        ("classes", LogisticRegression(), y > 0),
    ]:
        report = validate(model, X, target, site, **told(who))
        found[f"A report on {kind} has a false finding"] = bool(alarms(report))
    found["A false shortcut is found"] = find_shortcuts(X, y, site, **told(who)).found
    if seed % 4:
        return found

    X, y, site, who = visits(rng, levels := rng.normal(0, 0.5, 6), n_rows=n_rows)
    model = AutoRegressor(effort="quick", random_state=0).fit(X, y, site, **told(who))
    X, y, site, _ = visits(rng, levels, 200, 1)
    found["Intervals cover, at known sites"] = covers(
        model.predict_interval(X, groups=site), y
    )
    X, y, site, _ = visits(rng, levels := rng.normal(0, 0.5, 10), 200, 1)
    found["Intervals cover, at new sites"] = covers(model.predict_interval(X), y)
    shares = []
    for i in range(len(levels)):
        *rows, _, who = visits(rng, levels[[i]], 20, n_rows)
        local = adapt(model, *rows, **told(who))
        shares.append(covers(local.predict_interval(X[site == i]), y[site == i]))
    return found | {"Intervals cover, after `adapt` on 20 subjects": np.mean(shares)}


def main(n_runs: int = 40) -> None:
    means = {
        way: pd.DataFrame(
            Parallel(-1)(delayed(run)(seed, *how) for seed in range(n_runs))
        ).mean()
        for way, how in WAYS.items()
    }
    table = pd.DataFrame(means).map("{:.0%}".format).reset_index()
    show(table.to_numpy().tolist(), ["How often", *WAYS])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
