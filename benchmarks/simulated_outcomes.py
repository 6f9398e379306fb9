"""Times to an event and counts, on simulated data whose truth is known.

    python -m benchmarks.simulated_outcomes [truth] [scale]

"truth" checks the reports and the predicted risks, and "scale" times large fits.
"""

import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config

from skinv import AutoRegressor, AutoSurvival, validate, validate_predictions
from skinv.ensemble import _HazardModel, _LinearRate

from .common import peak_megabytes, run_parts, show
from .verdicts import alarms

N_RUNS = 50
ROWS_PER_SITE = 400
# The automatic estimator takes longer than the rest, so only every fifth run fits it.
AUTO_EVERY = 5


def follow_up(rng, levels: np.ndarray, n_rows: int = ROWS_PER_SITE, n_columns: int = 4):
    """Simulate two competing causes, with censoring that differs by site.

    `levels` shifts each site's log hazard of the first cause, and its slope. By time 1,
    about a third of the rows are censored and a third have had the second cause.
    Returns X, y, each row's site, and its true risk of the first cause by time 1.
    """
    site = np.repeat(np.arange(len(levels)), n_rows)
    X = rng.normal(size=(len(site), n_columns)).astype(np.float32)
    first = (0.8 + levels[site] / 2) * X[:, 0] + 0.4 * np.abs(X[:, 2]) + levels[site]
    hazards = np.exp([first - 1, 0.5 * X[:, 1] - 0.3])
    censoring = rng.exponential(rng.uniform(0.6, 2.5, len(levels))[site])
    times = np.vstack([censoring, rng.exponential(1 / hazards)])
    y = pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0)})
    total = hazards.sum(axis=0)
    return X, y, site, hazards[0] / total * -np.expm1(-total)


def risk_calibration(rng) -> dict[str, float]:
    """Compare the quick effort's risks with the true ones."""
    X, y, site, _ = follow_up(rng, np.zeros(6))
    model = AutoSurvival(effort="quick", known_sites=False, random_state=0)
    model.fit(X, y, site)
    X_new, _, _, true_risk = follow_up(rng, np.zeros(10))
    risk = model.predict_risk(X_new, 1)[:, 0]
    return {
        "`AutoSurvival`'s mean risk over the true one": risk.mean() / true_risk.mean(),
        "The slope of the true risk on its risk": np.polyfit(risk, true_risk, 1)[0],
    }


def run(seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    model = _HazardModel(_LinearRate())
    results = {}

    X, y, site, _ = follow_up(rng, rng.normal(0, 0.3, 6))
    report = validate(model, X, y, rng.permutation(site), horizon=1, cv=3)
    results["A false finding, with the sites shuffled"] = bool(alarms(report))
    report = validate(model, *follow_up(rng, np.zeros(6))[:3], horizon=1, cv=3)
    results["A false finding, where only censoring differs"] = bool(alarms(report))

    report = validate(model, X, y, site, horizon=1)
    X_new, y_new, site_new, _ = follow_up(rng, rng.normal(0, 0.3, 10))
    risks = model.fit(X, y).predict_risk(X_new, np.ones(1))
    scores = validate_predictions(y_new, risks, site_new, horizon=1).to_frame()
    for metric in ("AUC", "Brier score", "observed/expected"):
        forecast = report.forecast(metric, n_rows=ROWS_PER_SITE)
        held = scores[metric].between(forecast.low, forecast.high).mean()
        results[f"The 90% forecast holds a new site's {metric}"] = held

    # A gamma frailty makes the counts overdispersed.
    years = rng.uniform(0.2, 8, len(X))
    counts = rng.poisson(years * np.exp(X[:, 0] / 2) * rng.gamma(2, 0.5, len(X)))
    report = validate(_LinearRate(), X, counts, site, exposure=years, cv=3)
    results["A false finding, on overdispersed counts"] = bool(alarms(report))

    if seed % AUTO_EVERY == 0:
        results |= risk_calibration(rng)
    return results


def truth() -> None:
    runs = Parallel(-1)(delayed(run)(seed) for seed in range(N_RUNS))
    means = pd.DataFrame(runs).mean()
    show([[label, f"{mean:.2f}"] for label, mean in means.items()], ["", "Mean"])


def time_fit(is_counts: bool, n_rows: int, is_large: bool) -> list[str]:
    rng = np.random.default_rng(0)
    X, y, site, risk = follow_up(rng, rng.normal(0, 0.3, 20), n_rows // 20, 50)
    if is_counts:
        model = AutoRegressor(loss="poisson", n_jobs=2, random_state=0)
        y = rng.poisson(5 * risk)
    else:
        model = AutoSurvival(n_jobs=2, random_state=0)
    # Threads keep all the memory in this process, where it can be measured.
    with parallel_config("threading" if is_large else "loky"):
        start = time.perf_counter()
        model.fit(X, y, site)
        seconds = time.perf_counter() - start
    peak = f"{peak_megabytes():,.0f}" if is_large else ""
    return [type(model).__name__, f"{n_rows:,}", f"{seconds:.0f}", peak]


def scale() -> None:
    rows = []
    for n_rows, is_large in (5000, False), (500_000, True):
        rows += [time_fit(is_counts, n_rows, is_large) for is_counts in (True, False)]
    show(rows, ["Estimator", "Rows", "Seconds", "Peak so far, MB"])


if __name__ == "__main__":
    run_parts(__doc__, truth, scale)
