"""How often skinv's 90% forecasts, intervals and sets hold at a new site.

    python -m benchmarks.coverage [forecasts] [few] [intervals] [speed]

A forecast is `validate`'s prediction interval for a model's score at a new site.
Intervals and sets are the automatic estimators' conformal predictions for single rows.
The tables are those of benchmarks.new_sites. MAPIE is compared if it is installed.
"""

import time
import warnings
from importlib.util import find_spec
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skinv import validate, validate_predictions
from skinv.model_selection._held_out import predict_held_out
from skinv.preprocessing import make_table_encoder

from .common import cell, run_parts, show, show_frame
from .new_sites import FOLDS, fit, fit_without_fold, is_covered, read, tables, task_of

# `forecasts` takes the tables with at least this many sites, and `few` covers the rest.
MIN_SITES = 8
# These two trade the coverages' standard errors against the time of a run.
SITES_PER_TABLE = 8
DRAWS_PER_TABLE = 10
# `few` draws only sites of this many rows, as a smaller one's score is mostly noise.
MIN_SITE_ROWS = 30


def metric_of(is_classes: bool) -> str:
    return "AUC" if is_classes else "RMSE"


def booster(is_classes: bool):
    """Return a small boosted model, which is quick to fit."""
    params = {"max_iter": 40, "max_leaf_nodes": 8, "random_state": 0}
    if is_classes:
        return ensemble.HistGradientBoostingClassifier(**params)
    return ensemble.HistGradientBoostingRegressor(**params)


def observed_score(model, is_classes: bool, X, y) -> float:
    """Return the RMSE, or the mean one-against-the-rest AUC of the classes in y."""
    if not is_classes:
        return metrics.root_mean_squared_error(y, model.predict(X))
    classes = np.unique(y)
    if len(model.classes_) == 2:
        classes = classes[1:]
    probabilities = model.predict_proba(X)
    aucs = []
    for label in classes:
        column = np.searchsorted(model.classes_, label)
        aucs.append(metrics.roc_auc_score(y == label, probabilities[:, column]))
    return np.mean(aucs)


def forecast_holds(X, y, groups, is_classes: bool, site) -> bool:
    """Forecast the score at a site from the others, and compare it with the truth."""
    warnings.simplefilter("ignore")
    new = groups == site
    report = validate(booster(is_classes), X[~new], y[~new], groups[~new], cv=5)
    forecast = report.forecast(n_rows=int(new.sum()))
    model = booster(is_classes).fit(X[~new], y[~new])
    observed = observed_score(model, is_classes, X[new], y[new])
    return bool(forecast.low <= observed <= forecast.high)


def forecasts_hold(name: str, is_classes: bool) -> list[bool]:
    """Tell for some random sites of a table whether each one's forecast holds."""
    X, y, groups, _ = read(name)
    if groups.nunique() < MIN_SITES:
        return []
    sites = np.random.default_rng(0).permutation(groups.unique().tolist())
    # A site with a single class has no AUC.
    sites = [site for site in sites if y[groups == site].nunique() > 1]
    X = make_table_encoder().fit_transform(X)
    return Parallel(2)(
        delayed(forecast_holds)(X, y.to_numpy(), groups.to_numpy(), is_classes, site)
        for site in sites[:SITES_PER_TABLE]
    )


def forecasts() -> None:
    rows = []
    totals = {"AUC": [], "RMSE": []}
    for name, is_classes in tables().items():
        held = forecasts_hold(name, is_classes)
        if held:
            totals[metric_of(is_classes)] += held
            rows.append([name, metric_of(is_classes), f"{sum(held)} of {len(held)}"])
    for metric, held in totals.items():
        rows.append(["All", metric, f"{sum(held)} of {len(held)}"])
    show(rows, ["Table", "Metric", "Forecasts that hold"])


def few_hold(name: str, is_classes: bool, n_known: int) -> list[list[bool]]:
    """Draw a few known sites and a new one, and forecast the score at the new one.

    Each draw gives two answers. The first is for `validate`, whose model learns from
    the known sites alone. The second is for `validate_predictions`, on the predictions
    of models that learnt from the table's other sites.
    """
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    sizes = groups.value_counts()
    sites = sizes.index[sizes >= MIN_SITE_ROWS]
    if len(sites) <= n_known:
        return []
    X = make_table_encoder().fit_transform(X)
    y = y.to_numpy()
    groups = groups.to_numpy()
    task = task_of(is_classes)

    # Given row numbers in place of a table, validate skips its checks of the columns,
    # which take time and don't affect the forecast.
    rows = np.arange(len(y))
    look_up = FunctionTransformer(X.__getitem__)
    if is_classes:
        model = make_pipeline(look_up, LogisticRegression(C=0.1, max_iter=300))
        predict = model.predict_proba
    else:
        model = make_pipeline(look_up, Ridge(10))
        predict = model.predict
    whole = validate(model, rows, y, groups, cv=10)
    external = next(iter(whole.predictions.values()))

    def holds(report, new, predicted) -> bool:
        forecast = report.forecast(n_rows=int(new.sum()))
        scores = validate_predictions(y[new], predicted, task=task).to_frame()
        return forecast.low <= scores[metric_of(is_classes)].item() <= forecast.high

    rng = np.random.default_rng(n_known)
    held = []
    for _ in range(DRAWS_PER_TABLE):
        drawn = rng.permutation(sites)[: n_known + 1]
        if is_classes and any(set(y[groups == site]) != set(y) for site in drawn):
            continue
        known = np.isin(groups, drawn[:-1])
        new = groups == drawn[-1]
        own = validate(model, rows[known], y[known], groups[known], cv=10)
        model.fit(rows[known], y[known])
        given = validate_predictions(
            y[known], external[known], groups[known], task=task
        )
        held.append(
            [holds(own, new, predict(rows[new])), holds(given, new, external[new])]
        )
    return held


def few() -> None:
    rows = []
    for is_classes, n_known in product([True, False], [2, 3, 4]):
        names = [name for name, kind in tables().items() if kind == is_classes]
        runs = Parallel(2)(delayed(few_hold)(n, is_classes, n_known) for n in names)
        held = np.concatenate([run for run in runs if run])
        shares = [f"{share:.0%}" for share in held.mean(axis=0)]
        rows.append([metric_of(is_classes), n_known, len(held), *shares])
    headers = ["Metric", "Known sites", "Draws", "`validate`", "`validate_predictions`"]
    show(rows, headers)


def is_covered_by_mapie(name: str, is_classes: bool, fold: int) -> np.ndarray:
    """Wrap the quick effort in split conformal prediction, as MAPIE's manual does.

    That calibrates it on a random quarter of the rows of the training sites.
    """
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import SplitConformalRegressor

    X, y, groups, folds = read(name)
    train, calibration = train_test_split(
        X.index[folds != fold], test_size=0.25, random_state=0
    )
    model = fit("quick", is_classes, X.loc[train], y[train], groups[train])
    wrapper = SplitConformalClassifier if is_classes else SplitConformalRegressor
    wrapped = wrapper(model, confidence_level=0.9, prefit=True)
    wrapped.conformalize(X.loc[calibration], y[calibration])

    test = folds == fold
    truth = y[test].to_numpy()
    if is_classes:
        sets = wrapped.predict_set(X[test])[1][:, :, 0]
        return (sets & (truth[:, None] == model.classes_)).any(axis=1)
    low, high = wrapped.predict_interval(X[test])[1][:, :, 0].T
    return (low <= truth) & (truth <= high)


def site_coverages(name: str, is_classes: bool, fold: int) -> pd.DataFrame:
    """Return the share of rows that each method covers, at each of a fold's sites."""
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    test = folds == fold
    model = fit_without_fold("standard", name, fold)
    covered = {"skinv": is_covered(model, X[test], y[test])}
    if find_spec("mapie"):
        covered["Split conformal"] = is_covered_by_mapie(name, is_classes, fold)
    if is_classes:
        is_rarest = y[test] == y.value_counts().index[-1]
        covered["skinv, rarest class"] = np.where(is_rarest, covered["skinv"], np.nan)
    return pd.DataFrame(covered).groupby(groups[test].to_numpy()).mean()


def intervals() -> None:
    means = {}
    for name, is_classes in tables().items():
        by_fold = Parallel(2)(
            delayed(site_coverages)(name, is_classes, fold) for fold in FOLDS
        )
        means[name] = pd.concat(by_fold).mean()
    frame = pd.DataFrame(list(means.values()), index=list(means))
    frame.loc["Mean"] = frame.mean()
    show_frame(frame.map(cell, spec=".1%"), "Table")


def speed() -> None:
    """Time `validate`, apart from the model's own fits and predictions."""
    fit_times = []

    def timed_fits(*args, **options):
        start = time.perf_counter()
        results = predict_held_out(*args, **options)
        fit_times.append(time.perf_counter() - start)
        return results

    cases = {name: (*read(name)[:3], kind) for name, kind in tables().items()}
    rng = np.random.default_rng(0)
    for n_rows, n_sites in [(100_000, 5000), (500_000, 200)]:
        X = rng.normal(size=(n_rows, 20))
        y = X[:, 0] > rng.normal(size=n_rows)
        groups = np.arange(n_rows) % n_sites
        cases[f"{n_rows:,} rows at {n_sites:,} sites"] = X, y, groups, True

    rows = []
    for name, (X, y, groups, is_classes) in cases.items():
        model = make_pipeline(make_table_encoder(), booster(is_classes))
        fit_times.clear()
        start = time.perf_counter()
        with patch("skinv.validation._cross_validation.predict_held_out", timed_fits):
            validate(model, X, y, groups)
        rest = time.perf_counter() - start - sum(fit_times)
        rows.append([name, f"{sum(fit_times):.1f}", f"{rest:.1f}"])
    show(rows, ["Data", "The model's fits (s)", "All else, baselines too (s)"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, forecasts, few, intervals, speed)
