"""How often forecasts, intervals and sets hold in a new environment.

    python -m benchmarks.coverage [forecasts] [few] [intervals] [speed]

The tables are those of benchmarks.new_sites. MAPIE is compared if it is installed.
"""

import sys
import time
import warnings
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skinv import AutoClassifier, AutoRegressor, validate, validate_predictions
from skinv.model_selection._held_out import predict_held_out
from skinv.preprocessing import make_table_encoder

from .common import show
from .new_sites import read, tables

DRAWS = 40


def booster(is_classes: bool):
    kind = ensemble.HistGradientBoostingRegressor
    if is_classes:
        kind = ensemble.HistGradientBoostingClassifier
    return kind(max_iter=40, max_leaf_nodes=8, random_state=0)


def forecast_holds(X, y, groups, is_classes: bool, left_out) -> float:
    """Forecast without an environment, then fit and score as its user would."""
    new = groups == left_out
    report = validate(booster(is_classes), X[~new], y[~new], groups[~new], cv=5)
    model = booster(is_classes).fit(X[~new], y[~new])
    if not is_classes:
        observed = metrics.root_mean_squared_error(y[new], model.predict(X[new]))
    elif len(present := np.unique(y[new])) < 2:
        return np.nan
    else:
        judged = present[1:] if len(model.classes_) == 2 else present
        columns = model.predict_proba(X[new]).T[np.searchsorted(model.classes_, judged)]
        pairs = zip(judged, columns, strict=True)
        observed = np.mean([metrics.roc_auc_score(y[new] == c, p) for c, p in pairs])
    forecast = report.forecast(n_rows=int(new.sum()))
    return forecast.low <= observed <= forecast.high


def forecasts() -> None:
    rows, totals = [], {"AUC": [], "RMSE": []}
    for name, is_classes in tables().items():
        X, y, groups, _ = read(name)
        if groups.nunique() < 8:
            continue
        X, metric = (
            make_table_encoder().fit_transform(X),
            "AUC" if is_classes else "RMSE",
        )
        held = Parallel(2)(
            delayed(forecast_holds)(
                X, y.to_numpy(), groups.to_numpy(), is_classes, each
            )
            for each in groups.unique()
        )
        held = [each for each in held if not np.isnan(each)]
        totals[metric] += held
        rows.append([name, metric, len(held), f"{np.mean(held):.0%}"])
    rows += [
        ["all", m, len(held), f"{np.mean(held):.1%}"] for m, held in totals.items()
    ]
    show(rows, ["Table", "Metric", "Environments", "Held"])


def few_hold(name: str, is_classes: bool, n_known: int) -> list[list[bool]]:
    """Draw a few environments and one more, and forecast the score in that one.

    First the models learn from just those few, and then they come from elsewhere.
    """
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    X, y, groups = (
        make_table_encoder().fit_transform(X),
        y.to_numpy(),
        groups.to_numpy(),
    )
    sizes = pd.Series(groups).value_counts()
    names, rng, held = sizes.index[sizes >= 30], np.random.default_rng(n_known), []
    # Given row numbers in place of a table, validate skips its look at the columns.
    rows, look_up = np.arange(len(y)), FunctionTransformer(X.__getitem__)
    model = LogisticRegression(C=0.1, max_iter=300) if is_classes else Ridge(10)
    model, task = (
        make_pipeline(look_up, model),
        "classification" if is_classes else "regression",
    )
    method, metric = ("predict_proba", "AUC") if is_classes else ("predict", "RMSE")
    (elsewhere, *_) = validate(model, rows, y, groups, cv=10).predictions.values()

    def holds(report, new, predicted) -> bool:
        _, low, high, *_ = report.forecast(n_rows=int(new.sum()))
        there = validate_predictions(y[new], predicted, task=task).to_frame()
        return low <= there[metric].item() <= high

    for _ in range(DRAWS * (len(names) > n_known)):
        *known, other = drawn = rng.permutation(names)[: n_known + 1]
        if is_classes and any(set(y[groups == each]) != set(y) for each in drawn):
            continue
        old, new = np.isin(groups, known), groups == other
        own = validate(model, rows[old], y[old], groups[old], cv=10)
        predicted = getattr(model.fit(rows[old], y[old]), method)(rows[new])
        given = validate_predictions(y[old], elsewhere[old], groups[old], task=task)
        held.append([holds(own, new, predicted), holds(given, new, elsewhere[new])])
    return held


def few() -> None:
    rows = []
    for is_classes, n_known in product([True, False], [2, 3, 4]):
        names = [name for name, its in tables().items() if its == is_classes]
        runs = Parallel(2)(delayed(few_hold)(n, is_classes, n_known) for n in names)
        held = np.concatenate([run for run in runs if run])
        shares = [f"{share:.1%}" for share in held.mean(axis=0)]
        rows.append(["AUC" if is_classes else "RMSE", n_known, len(held), *shares])
    show(
        rows,
        [
            "Metric",
            "Known environments",
            "Draws",
            "`validate`",
            "`validate_predictions`",
        ],
    )


def mapie(auto, X, y, groups, X_new):
    """Split conformal prediction as its manual has it: calibrate on shuffled rows."""
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import SplitConformalRegressor

    is_classes = isinstance(auto, AutoClassifier)
    train, rest = train_test_split(np.arange(len(y)), test_size=0.25, random_state=0)
    auto.fit(X.iloc[train], y.iloc[train], groups.iloc[train])
    kind = SplitConformalClassifier if is_classes else SplitConformalRegressor
    wrapped = kind(auto, confidence_level=0.9, prefit=True)
    wrapped.conformalize(X.iloc[rest], y.iloc[rest])
    predict = wrapped.predict_set if is_classes else wrapped.predict_interval
    return predict(X_new)[1][:, :, 0]


def run_fold(name: str, is_classes: bool, fold: int) -> pd.DataFrame:
    X, y, groups, folds = read(name)
    test = folds == fold
    known, truth = (X[~test], y[~test], groups[~test]), y[test].to_numpy()
    auto = (AutoClassifier if is_classes else AutoRegressor)(
        known_sites=False, random_state=0
    )
    columns = {}
    for method in ["skinv", "MAPIE"] if find_spec("mapie") else ["skinv"]:
        if method == "MAPIE":
            found = mapie(auto, *known, X[test])
        else:
            predict = "predict_set" if is_classes else "predict_interval"
            found = getattr(auto.fit(*known), predict)(X[test])
        if is_classes:
            holds = (found & (truth[:, None] == auto.classes_)).any(axis=1)
            width = found.sum(axis=1)
        else:
            holds = (found[:, 0] <= truth) & (truth <= found[:, 1])
            width = (found[:, 1] - found[:, 0]) / y.std()
        columns |= {f"{method} covers": 100 * holds, f"{method} width": width}
        if method == "skinv":
            is_rarest = is_classes & (truth == y.value_counts().index[-1])
            columns["of the rarest class"] = np.where(is_rarest, 100 * holds, np.nan)
    return pd.DataFrame(columns).groupby(groups[test].to_numpy()).mean()


def intervals() -> None:
    means = {}
    for name, is_classes in tables().items():
        folds = Parallel(2)(delayed(run_fold)(name, is_classes, k) for k in range(4))
        means[name] = pd.concat(folds).mean()
    frame = pd.DataFrame(means).T
    frame.loc["mean"] = frame.mean()
    show(
        [
            [
                name,
                *(
                    f"{v:.2f}" if "width" in k else f"{v:.1f}%" * (v == v)
                    for k, v in r.items()
                ),
            ]
            for name, r in frame.iterrows()
        ],
        ["Table", *frame],
    )


def speed() -> None:
    """Time `validate` beside its own fits and their predictions."""
    from unittest.mock import patch

    def timed(*args, **options):
        start = time.perf_counter()
        results = predict_held_out(*args, **options)
        fits.append(time.perf_counter() - start)
        return results

    rng, rows = np.random.default_rng(0), []
    cases = {name: (*read(name)[:3], classes) for name, classes in tables().items()}
    for n_rows, n_environments in [(100_000, 5000), (500_000, 200)]:
        X = rng.normal(size=(n_rows, 20))
        y, groups = (
            X[:, 0] > rng.normal(size=n_rows),
            np.arange(n_rows) % n_environments,
        )
        cases[f"{n_rows:,} rows in {n_environments:,}"] = X, y, groups, True
    for name, (*table, is_classes) in cases.items():
        fits, start = [], time.perf_counter()
        with patch("skinv.validation._validate.predict_held_out", timed):
            validate(make_pipeline(make_table_encoder(), booster(is_classes)), *table)
        rest = time.perf_counter() - start - sum(fits)
        rows.append([name, f"{sum(fits):.1f}", f"{rest:.1f}"])
    show(rows, ["Data", "The model's fits (s)", "All else, baselines too (s)"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {each.__name__: each for each in (forecasts, few, intervals, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
