"""Times to an event and counts at new sites, on real tables.

    python -m benchmarks.outcomes [METHOD ...]

The baselines need scikit-survival, and the competing risks also take hazardous. The
tables are read from $SKINV_DATA/outcomes; docs/results/outcomes.md describes them.
"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from skinv import AutoRegressor, AutoSurvival
from skinv.datasets._home import get_data_home

from .common import show
from .known_sites import encoder
from .new_sites import EFFORTS, RESULTS

STORE = RESULTS.with_name("outcomes.json")
BASELINES = ["linear", "forest", "boosting"]
TREES = {"min_samples_leaf": 15, "max_features": "sqrt", "random_state": 0}


def tables() -> pd.DataFrame:
    return pd.read_csv(
        get_data_home() / "outcomes" / "index.tsv", sep="\t", index_col=0
    )


def read(name: str):
    path = get_data_home() / "outcomes" / f"{name}.csv.gz"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    names = X.columns.intersection(["time", "event", "target", "exposure"])
    y = pd.concat(map(X.pop, names), axis=1)
    return X, y, X.pop("environment"), X.pop("fold")


def encoded(X, new):
    fitted = encoder(X.assign(site=""), with_site=False).fit(X.assign(site=""))
    return (fitted.transform(each.assign(site="")) for each in (X, new))


def risks(method: str, X, y, groups, new, horizon: float):
    if method in EFFORTS:
        model = AutoSurvival(effort=method, horizon=horizon, random_state=0)
        return model.fit(X, y, groups).predict(new)
    X, new = encoded(X, new)
    if method == "hazardous":
        from hazardous import SurvivalBoost

        model = SurvivalBoost(show_progressbar=False, random_state=0)
        model.fit(X, y.rename(columns={"time": "duration"}))
        return model.predict_cumulative_incidence(new, np.array([horizon]))[:, 1, 0]
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    hazards = []
    for cause in range(1, y["event"].max() + 1):
        model = RandomSurvivalForest(**TREES)
        model = CoxPHSurvivalAnalysis(alpha=1) if method == "linear" else model
        model.fit(X, Surv.from_arrays(y["event"] == cause, y["time"]))
        summed = model.predict_cumulative_hazard_function(new, return_array=True)
        hazards.append(np.diff(summed[:, model.unique_times_ <= horizon], prepend=0))
    total = sum(hazards)
    struck = np.exp(total - total.cumsum(axis=1)) * -np.expm1(-total)
    return np.sum(struck * hazards[0] / total.clip(1e-300), axis=1)


def brier(y, risk, horizon: float) -> float:
    """Weigh by the chance of not yet being censored, floored at 0.05."""
    time, event = y["time"].to_numpy(), y["event"].to_numpy()
    if time.max() <= horizon:
        return np.nan
    lost, counts = np.unique(time[(event == 0) & (time <= horizon)], return_counts=True)
    kept = np.r_[1, np.cumprod(1 - counts / (time[:, None] >= lost).sum(axis=0))]
    weights = ((event > 0) | (time > horizon)) / kept[np.searchsorted(lost, time)].clip(
        0.05
    )
    return np.average((((event == 1) & (time <= horizon)) - risk) ** 2, weights=weights)


def rates(method: str, X, y, groups, new):
    exposure = y.get("exposure")
    if method in EFFORTS:
        model = AutoRegressor(loss="poisson", effort=method, random_state=0)
        return model.fit(X, y["target"], groups, exposure=exposure).predict(
            new, exposure=1
        )
    (X, new), exposure = (
        encoded(X, new),
        1 + 0 * y["target"] if exposure is None else exposure,
    )
    model = {
        "linear": PoissonRegressor(alpha=1e-3, max_iter=1000),
        "forest": ensemble.RandomForestRegressor(**TREES),
        "boosting": ensemble.HistGradientBoostingRegressor(
            loss="poisson", random_state=0
        ),
    }[method]
    unit = y["target"].sum() / exposure.sum()
    model.fit(
        X, y["target"] / exposure / unit, sample_weight=exposure / exposure.mean()
    )
    return unit * model.predict(new)


def run_fold(method: str, name: str, horizon: float, fold: int):
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    test, start = folds == fold, time.process_time()
    known, truth = (method, X[~test], y[~test], groups[~test], X[test]), y[test].copy()
    truth["found"] = rates(*known) if np.isnan(horizon) else risks(*known, horizon)
    losses = [
        mean_poisson_deviance(own["target"], own["found"] * own.get("exposure", 1))
        if np.isnan(horizon)
        else brier(own, own["found"], horizon)
        for _, own in truth.groupby(groups[test])
    ]
    return losses, time.process_time() - start


def run(method: str, results: dict) -> None:
    for name, row in tables().iterrows():
        if row["task"] not in {"boosting": "counts", "hazardous": "competing"}.get(
            method, row["task"]
        ):
            continue
        folds = Parallel(2)(
            delayed(run_fold)(method, name, row["horizon"], k) for k in range(4)
        )
        losses, seconds = zip(*folds, strict=True)
        own = results.setdefault(name, {})
        own[method] = round(np.nanmean(np.concatenate(losses)), 5)
        if method == "standard":
            own["seconds"] = round(np.mean(seconds), 1)
        STORE.write_text(json.dumps(results, indent=1) + "\n", "utf-8")


def report(results: dict) -> None:
    frame = pd.DataFrame(results).T
    best = frame[BASELINES].min(axis=1)
    ratios = frame.drop(columns="seconds").div(best, axis=0)
    for is_counts in (False, True):
        own = ratios[(tables()["task"] == "counts") == is_counts].dropna(
            axis=1, how="all"
        )
        own.loc["Geometric mean"] = np.exp(np.log(own).mean(skipna=False))
        own.insert(0, "Best baseline's loss", best)
        cells = own.map(lambda v: f"{v:.3f}" * (v == v))
        cells["Seconds"] = frame["seconds"].astype(str)
        show(cells.fillna("").reset_index().to_numpy().tolist(), ["Table", *cells])


if __name__ == "__main__":
    results = json.loads(STORE.read_text("utf-8")) if STORE.exists() else {}
    for method in sys.argv[1:] or [*BASELINES, "hazardous", "quick", "standard"]:
        run(method, results)
    report(results)
