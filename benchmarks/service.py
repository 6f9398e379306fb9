"""A model in service: checks of new rows, dead sensors, drift, and few events.

    python -m benchmarks.service [checks] [events] [months] [harm]

The models are those of ``effort="quick"``, on the tables of benchmarks.new_sites.
"""

import sys
import time
import warnings
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import log_loss, roc_auc_score

from skinv import AutoClassifier, AutoRegressor, adapt

from .common import show
from .events import events
from .new_sites import environment_losses, fit, read, tables

SIZES, DRAWS = (1, 20, 500), 10


def strongest(model, X, rng) -> str:
    """Return the column whose shuffling changes the predictions most."""
    predict = getattr(model, "predict_proba", model.predict)
    before = predict(X := X.sample(min(200, len(X)), random_state=0))
    return max(
        X,
        key=lambda c: np.abs(
            predict(X.assign(**{c: rng.permutation(X[c])})) - before
        ).mean(),
    )


def spoilt(X, name: str) -> dict[str, pd.DataFrame]:
    is_number = X[name].dtype.kind in "if"
    wrong = 1000 * X[name] if is_number else "code " + X[name].astype(str)
    return {"changed": X.assign(**{name: wrong}), "emptied": X.assign(**{name: np.nan})}


def check_table(name: str, is_classes: bool):
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    rng, found, named = np.random.default_rng(0), defaultdict(list), Counter()
    column = None
    for fold in range(4):
        old = folds != fold
        model = fit("quick", is_classes, X[old], y[old], groups[old], "")
        column = column or strongest(model, X[old], rng)
        for site in rng.choice(groups[~old], DRAWS):
            rows = X[groups == site]
            for size in SIZES:
                batch = rows.sample(min(size, len(rows)), random_state=rng)
                faults = model.check(batch).tables["columns"]
                found[size].append(bool(faults))
                named.update(f"{f['column']} {f['problem']}" for f in faults)
                for kind, wrong in spoilt(batch, column).items() if size == 20 else []:
                    found[kind].append(column in model.check(wrong).to_frame().index)
            for _ in range(2 * (len(rows) >= 40)):
                few, rest = np.split(rng.permutation(rows.index), [20])
                left = X.loc[rest], y[rest], groups[rest], 1
                found["before"] += environment_losses(model, is_classes, *left)
                local = adapt(model, X.loc[few], y[few])
                found["after"] += environment_losses(local, is_classes, *left)
        if not is_classes:
            low, high = model.predict_interval(spoilt(X[~old], column)["emptied"]).T
            found["covers"] += (
                y[~old].between(low, high).groupby(groups[~old]).mean().tolist()
            )
    seconds = []
    for usual in [model._usual, None] * 5:
        model._usual, start = usual, time.process_time()
        model.predict(X[:500])
        seconds.append(time.process_time() - start)
    print(name, column, named.most_common(4), file=sys.stderr)
    return {k: np.mean(v) for k, v in found.items()} | {
        "time": min(seconds[::2]) / min(seconds[1::2]) - 1
    }


def checks() -> None:
    frame = pd.DataFrame(
        Parallel(-1)(delayed(check_table)(*each) for each in tables().items()),
        list(tables()),
    )
    frame["labels"] = frame["after"] / frame["before"]
    frame = frame[[*SIZES, "changed", "emptied", "covers", "time", "labels"]]
    frame.loc["mean"] = frame.mean()
    cells = frame.map(lambda v: f"{v:.0%}" * (v == v)).reset_index()
    headings = [
        "Warns, 1 row",
        "20 rows",
        "500 rows",
        "Names it, changed",
        "Emptied",
        "Covers, emptied",
        "Added time",
        "Loss after 20 labels",
    ]
    show(cells.to_numpy().tolist(), ["Table", *headings])


def by_month(name: str) -> list[list[str]]:
    """Cut the last environment's rows, which are in order of time, into 12 batches."""
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    old = groups != groups.max()
    model = AutoRegressor(effort="quick", known_sites=False, random_state=0).fit(
        X[old], y[old], groups[old]
    )
    X, y, found = X[~old], y[~old].to_numpy(), defaultdict(list)
    month = np.arange(len(y)) * 12 // len(y)
    first = adapt(model, X[month == 0], y[month == 0])
    for now in range(1, 12):
        past, rows = month < now, month == now
        for way, each in {
            "Not adapted": model,
            "On the first batch": first,
            "On all earlier ones": adapt(model, X[past], y[past]),
            "The same, with `periods`": adapt(
                model, X[past], y[past], periods=month[past]
            ),
        }.items():
            low, high = each.predict_interval(X[rows]).T
            errors = each.predict(X[rows]) - y[rows]
            found[way].append(
                [
                    np.mean((low <= y[rows]) & (y[rows] <= high)),
                    np.mean(errors**2),
                    np.mean(high - low),
                ]
            )
    means = {way: np.mean(each, axis=0) for way, each in found.items()}
    return [
        [name, way, f"{a:.0%}", f"{c:.3g}", f"{b**0.5:.3g}"]
        for way, (a, b, c) in means.items()
    ]


def months() -> None:
    parts = Parallel(-1)(
        map(delayed(by_month), ["turbine_nox", "seoul_temperature", "bike"])
    )
    show(
        [row for part in parts for row in part],
        ["Table", "Model", "Covers", "Width", "RMSE"],
    )


def harm() -> None:
    warnings.simplefilter("ignore")
    rng, (X, y, groups, folds) = np.random.default_rng(0), read("gusto")
    model = fit("quick", True, X[folds > 0], y[folds > 0], groups[folds > 0], "")
    X, y, costs = X[folds == 0], y[folds == 0].to_numpy(), []
    for _ in range(100):
        few, rest = np.split(rng.permutation(len(y)), [200])
        pair = model, adapt(model, X.iloc[few], y[few])
        before, after = (
            roc_auc_score(y[rest], m.predict_proba(X.iloc[rest])[:, 1]) for m in pair
        )
        costs.append(before - after)
    rows = [
        [
            "The most AUC that 200 labels cost on gusto, in 100 draws",
            f"{max(costs):.3f}",
        ]
    ]
    for noise in (0.02, 0.1, 0.3):
        X, site = rng.normal(size=(23_000, 4)), np.arange(3000) % 6
        y = X[:, 0] + X[:, 1] > noise * rng.logistic(size=len(X))
        model = AutoClassifier(effort="quick", known_sites=False, random_state=0).fit(
            X[:3000], y[:3000], site
        )
        draws = [
            adapt(model, X[few], y[few]) for few in rng.integers(3000, 13_000, (40, 20))
        ]
        before, *after = (
            log_loss(y[13_000:], m.predict_proba(X[13_000:])) for m in [model, *draws]
        )
        rows.append(
            [
                f"The rise of a log loss of {before:.3f} from 20 labels, over 40 draws",
                f"{np.mean(after) / before - 1:.1%}",
            ]
        )
    show(rows, ["", "Result"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["checks", "events", "months", "harm"]:
        {"checks": checks, "events": events, "months": months, "harm": harm}[part]()
