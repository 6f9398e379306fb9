"""The automatic estimators on times to an event and on counts, at new sites.

    python -m benchmarks.outcomes [METHOD ...]

Each of a table's four folds of whole sites is predicted from the other three. The
results are stored in docs/results/outcomes.json, and "report" only prints them. The
baselines for times need scikit-survival, and the method "hazardous" needs that package.
The tables are read from $SKINV_DATA/outcomes, and docs/results/data.md describes them.
"""

import json
import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from skinv import AutoRegressor, AutoSurvival
from skinv.datasets._home import get_data_home

from .common import cell, show_frame
from .known_sites import encoder
from .new_sites import EFFORTS, FOLDS, RESULTS

STORE = RESULTS.with_name("outcomes.json")
BASELINES = ["linear", "forest", "boosting"]
# The methods that run on only one kind of table.
ONLY_TASK = {"boosting": "counts", "hazardous": "competing"}
FOREST_PARAMS = {"min_samples_leaf": 15, "max_features": "sqrt", "random_state": 0}
# The floor on the chance of being uncensored, so that no row weighs over 20.
MIN_UNCENSORED = 0.05


def tables() -> pd.DataFrame:
    """Return each table's task and horizon, indexed by its name."""
    path = get_data_home() / "outcomes" / "index.tsv"
    return pd.read_csv(path, sep="\t", index_col=0)


def read(name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series, pd.Series]:
    """Return a table's features, its target's columns, and each row's site and fold."""
    path = get_data_home() / "outcomes" / f"{name}.csv.gz"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    names = X.columns.intersection(["time", "event", "target", "exposure"])
    y = pd.concat([X.pop(name) for name in names], axis=1)
    return X, y, X.pop("environment"), X.pop("fold")


def encoded(X, X_new) -> tuple[np.ndarray, np.ndarray]:
    """Encode the training rows and the new rows for a baseline."""
    X = X.assign(site="")  # the encoder expects this column, and drops it
    X_new = X_new.assign(site="")
    fitted = encoder(X, with_site=False).fit(X)
    return fitted.transform(X), fitted.transform(X_new)


def cause_specific_risks(method: str, X, y, X_new, horizon: float) -> np.ndarray:
    """Fit a Cox model or a forest to each cause, and return the first cause's risk."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    hazards = []  # for each cause, of shape (rows, times up to the horizon)
    for cause in range(1, y["event"].max() + 1):
        if method == "linear":
            model = CoxPHSurvivalAnalysis(alpha=1)
        else:
            model = RandomSurvivalForest(**FOREST_PARAMS)
        model.fit(X, Surv.from_arrays(y["event"] == cause, y["time"]))
        summed = model.predict_cumulative_hazard_function(X_new, return_array=True)
        hazards.append(np.diff(summed[:, model.unique_times_ <= horizon], prepend=0))

    # The cumulative incidence sums, over the times, the chance of surviving until then,
    # of having an event then, and of its being of the first cause.
    total = sum(hazards)
    survival = np.exp(total - total.cumsum(axis=1))
    any_event = survival * -np.expm1(-total)
    return np.sum(any_event * hazards[0] / total.clip(1e-300), axis=1)


def predict_risks(method: str, X, y, groups, X_new, horizon: float) -> np.ndarray:
    """Return each new row's risk of the first cause by the horizon."""
    if method in EFFORTS:
        model = AutoSurvival(effort=method, horizon=horizon, random_state=0)
        return model.fit(X, y, groups).predict(X_new)
    X, X_new = encoded(X, X_new)
    if method == "hazardous":
        from hazardous import SurvivalBoost

        model = SurvivalBoost(show_progressbar=False, random_state=0)
        model.fit(X, y.rename(columns={"time": "duration"}))
        return model.predict_cumulative_incidence(X_new, np.array([horizon]))[:, 1, 0]
    return cause_specific_risks(method, X, y, X_new, horizon)


def brier(y: pd.DataFrame, risk, horizon: float) -> float:
    """Return the Brier score with inverse probability of censoring weights.

    It is NaN where no row is followed beyond the horizon.
    """
    time = y["time"].to_numpy()
    event = y["event"].to_numpy()
    if time.max() <= horizon:
        return np.nan

    # The Kaplan-Meier estimate of being still uncensored just before each row's time.
    is_censored = (event == 0) & (time <= horizon)
    censoring_times, n_censored = np.unique(time[is_censored], return_counts=True)
    n_at_risk = (time[:, None] >= censoring_times).sum(axis=0)
    curve = np.r_[1, np.cumprod(1 - n_censored / n_at_risk)]
    uncensored = curve[np.searchsorted(censoring_times, time)]

    weights = np.where(is_censored, 0, 1 / uncensored.clip(MIN_UNCENSORED))
    had_event = ((event == 1) & (time <= horizon)).astype(float)
    return np.average((had_event - risk) ** 2, weights=weights)


def predict_rates(method: str, X, y, groups, X_new) -> np.ndarray:
    """Return each new row's expected count for one unit of exposure."""
    exposure = y.get("exposure")
    if method in EFFORTS:
        model = AutoRegressor(loss="poisson", effort=method, random_state=0)
        model.fit(X, y["target"], groups, exposure=exposure)
        return model.predict(X_new, exposure=1)

    X, X_new = encoded(X, X_new)
    if exposure is None:
        exposure = np.ones(len(y))
    model = {
        "linear": PoissonRegressor(alpha=1e-3, max_iter=1000),
        "forest": ensemble.RandomForestRegressor(**FOREST_PARAMS),
        "boosting": ensemble.HistGradientBoostingRegressor(
            loss="poisson", random_state=0
        ),
    }[method]
    # Rates and weights are scaled to a mean of 1, which the regularisation assumes.
    mean_rate = y["target"].sum() / exposure.sum()
    rates = y["target"] / exposure / mean_rate
    model.fit(X, rates, sample_weight=exposure / exposure.mean())
    return mean_rate * model.predict(X_new)


def run_fold(method: str, name: str, fold: int) -> list[float]:
    """Return the loss at each of the fold's sites."""
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    test = folds == fold
    data = X[~test], y[~test], groups[~test], X[test]

    if tables().loc[name, "task"] == "counts":
        expected = predict_rates(method, *data) * y[test].get("exposure", 1)
        sites = y[test].assign(expected=expected).groupby(groups[test])
        return [mean_poisson_deviance(s["target"], s["expected"]) for _, s in sites]
    horizon = tables().loc[name, "horizon"]
    risk = predict_risks(method, *data, horizon)
    sites = y[test].assign(risk=risk).groupby(groups[test])
    return [brier(site, site["risk"], horizon) for _, site in sites]


def run_table(method: str, name: str) -> float:
    """Return the mean loss over all sites that have one."""
    losses = Parallel(2)(delayed(run_fold)(method, name, fold) for fold in FOLDS)
    return round(np.nanmean(np.concatenate(losses)), 5)


def report(results: dict) -> None:
    losses = pd.DataFrame(results).T
    best = losses[BASELINES].min(axis=1)
    ratios = losses.div(best, axis=0)
    is_counts = tables()["task"] == "counts"
    for rows in ~is_counts, is_counts:
        own = ratios[rows].dropna(axis=1, how="all")
        # A method that ran on only some of the tables gets no mean.
        own.loc["Geometric mean"] = np.exp(np.log(own).mean(skipna=False))
        own.insert(0, "Best baseline's loss", best)
        show_frame(own.map(cell), "Table")


def main() -> None:
    results = {}
    if STORE.exists():
        results = json.loads(STORE.read_text("utf-8"))
    for method in sys.argv[1:] or [*BASELINES, "hazardous", "standard"]:
        if method == "report":
            continue
        for name, task in tables()["task"].items():
            if method in ONLY_TASK and task != ONLY_TASK[method]:
                continue
            results.setdefault(name, {})[method] = run_table(method, name)
            STORE.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    report(results)


if __name__ == "__main__":
    main()
