"""A model in service: checks of new rows, broken columns, drift, and few labels.

    python -m benchmarks.service [checks] [events] [months] [harm]

The models are the automatic estimators with ``effort="quick"``, and the tables are
those of benchmarks.new_sites. The part "events" is in benchmarks.events.
"""

import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import log_loss, roc_auc_score

from skinv import adapt

from .common import cell, run_parts, show, show_frame
from .events import events
from .new_sites import FOLDS, fit, fit_without_fold, is_covered, read, tables

# The sizes of the batches that are checked as they are, and their columns' headings.
BATCH_SIZES = {1: "Warns, 1 row", 20: "20 rows", 500: "500 rows"}
BROKEN_BATCH_SIZE = 20
BATCHES_PER_FOLD = 10
N_MONTHS = 12


def most_important_column(model, X, rng) -> str:
    """Return the column whose permutation changes the predictions most."""
    predict = getattr(model, "predict_proba", model.predict)
    X = X.sample(min(200, len(X)), random_state=0)
    before = predict(X)
    changes = {}
    for name in X:
        permuted = X.assign(**{name: rng.permutation(X[name])})
        changes[name] = np.abs(predict(permuted) - before).mean()
    return max(changes, key=changes.get)


def in_another_unit(X: pd.DataFrame, name: str) -> pd.DataFrame:
    """Multiply a column of numbers by 1,000, or give its categories new names."""
    if X[name].dtype.kind in "if":
        return X.assign(**{name: 1000 * X[name]})
    return X.assign(**{name: "code " + X[name].astype(str)})


def emptied(X: pd.DataFrame, name: str) -> pd.DataFrame:
    return X.assign(**{name: np.nan})


def check_table(name: str, is_classes: bool) -> dict[str, float]:
    """Return the table's row of results, as shares by heading."""
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    rng = np.random.default_rng(0)
    results = defaultdict(list)
    causes = Counter()
    column = None
    for fold in FOLDS:
        test = folds == fold
        model = fit_without_fold("quick", name, fold)
        if column is None:
            column = most_important_column(model, X[~test], rng)

        # A site is drawn in proportion to its rows.
        for site in rng.choice(groups[test], BATCHES_PER_FOLD):
            rows = X[groups == site]
            for size, heading in BATCH_SIZES.items():
                batch = rows.sample(min(size, len(rows)), random_state=rng)
                faults = model.check(batch).tables["columns"]
                results[heading].append(bool(faults))
                causes.update(f"{each['column']} {each['problem']}" for each in faults)
                if size != BROKEN_BATCH_SIZE:
                    continue
                for kind, damage in ("changed", in_another_unit), ("emptied", emptied):
                    named = model.check(damage(batch, column)).to_frame().index
                    results[f"Names the {kind} column"].append(column in named)

        if not is_classes:
            covered = is_covered(model, emptied(X[test], column), y[test])
            by_site = pd.Series(covered).groupby(groups[test].to_numpy()).mean()
            results["Coverage, emptied"] += by_site.tolist()
    print(name, column, causes.most_common(4), file=sys.stderr)
    return {heading: np.mean(values) for heading, values in results.items()}


def checks() -> None:
    """Count how often `check` faults a column, in real batches and in broken ones."""
    rows = Parallel(-1)(delayed(check_table)(*each) for each in tables().items())
    report_checks(rows)


def report_checks(rows: list[dict[str, float]]) -> None:
    frame = pd.DataFrame(rows, list(tables()))
    broken = frame.columns.difference(BATCH_SIZES.values(), sort=False)
    frame = frame[[*BATCH_SIZES.values(), *broken]]
    frame.loc["Mean"] = frame.mean()
    show_frame(frame.map(cell, spec=".0%"), "Table")


def by_month(name: str) -> list[list[str]]:
    """Cut the last period's rows, which are in order of time, into equal batches.

    Each batch is predicted by a model of the earlier periods, adapted in four ways.
    """
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    is_last = groups == groups.max()
    model = fit("quick", False, X[~is_last], y[~is_last], groups[~is_last])
    X = X[is_last]
    y = y[is_last].to_numpy()
    month = np.arange(len(y)) * N_MONTHS // len(y)
    on_first = adapt(model, X[month == 0], y[month == 0])

    scores = defaultdict(list)
    for current in range(1, N_MONTHS):
        past = month < current
        rows = month == current
        models = {
            "Not adapted": model,
            "On the first batch": on_first,
            "On all earlier ones": adapt(model, X[past], y[past]),
            "The same, with `periods`": adapt(
                model, X[past], y[past], periods=month[past]
            ),
        }
        for label, each in models.items():
            low, high = each.predict_interval(X[rows]).T
            coverage = np.mean((low <= y[rows]) & (y[rows] <= high))
            squared_error = np.mean((each.predict(X[rows]) - y[rows]) ** 2)
            scores[label].append([coverage, np.mean(high - low), squared_error])

    table = []
    for label, by_batch in scores.items():
        coverage, width, squared_error = np.mean(by_batch, axis=0)
        rmse = np.sqrt(squared_error)
        table.append([name, label, f"{coverage:.0%}", f"{width:.3g}", f"{rmse:.3g}"])
    return table


def months() -> None:
    names = ["turbine_nox", "seoul_temperature", "bike"]
    by_table = Parallel(-1)(delayed(by_month)(name) for name in names)
    rows = [row for table in by_table for row in table]
    show(rows, ["Table", "Model", "Coverage", "Width", "RMSE"])


def largest_fall_in_auc(rng) -> float:
    """Adapt 100 times on 200 labels of gusto, whose events are rare and sites alike."""
    X, y, _, folds = read("gusto")
    model = fit_without_fold("quick", "gusto", 0)
    X = X[folds == 0]
    y = y[folds == 0].to_numpy()
    falls = []
    for _ in range(100):
        labelled, rest = np.split(rng.permutation(len(y)), [200])
        adapted = adapt(model, X.iloc[labelled], y[labelled])
        before = roc_auc_score(y[rest], model.predict_proba(X.iloc[rest])[:, 1])
        after = roc_auc_score(y[rest], adapted.predict_proba(X.iloc[rest])[:, 1])
        falls.append(before - after)
    return max(falls)


def losses_without_shift(noise: float, rng) -> tuple[float, float]:
    """Return the log loss before, and after adapting 40 times on 20 labels.

    All rows have one distribution, and with little noise its classes are nearly
    separable. The first 3,000 train the model, and the last 10,000 test it.
    """
    X = rng.normal(size=(23_000, 4))
    y = X[:, 0] + X[:, 1] > noise * rng.logistic(size=len(X))
    model = fit("quick", True, X[:3000], y[:3000], np.arange(3000) % 6)

    def loss(model) -> float:
        return log_loss(y[13_000:], model.predict_proba(X[13_000:]))

    draws = rng.integers(3000, 13_000, (40, 20))
    return loss(model), np.mean([loss(adapt(model, X[i], y[i])) for i in draws])


def harm() -> None:
    """Measure what adapting costs where there is nothing to gain."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    fall = largest_fall_in_auc(rng)
    rows = [["The largest fall in AUC from 200 labels, on gusto", f"{fall:.3f}"]]
    for noise in (0.02, 0.1, 0.3):
        before, after = losses_without_shift(noise, rng)
        label = f"The rise of a log loss of {before:.3f} from 20 labels"
        rows.append([label, f"{after / before - 1:.1%}"])
    show(rows, ["", "Result"])


if __name__ == "__main__":
    run_parts(__doc__, checks, events, months, harm)
