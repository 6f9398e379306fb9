"""Times to an event and counts where the truth is known, and on a large table.

python -m benchmarks.simulated_outcomes [truth] [scale]
"""

import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config

from skinv import AutoRegressor, AutoSurvival, validate, validate_predictions
from skinv.ensemble import _HazardModel, _LinearRate

from .common import show
from .verdicts import alarms

ROWS = 400


def follow_up(rng, levels, n_rows: int = ROWS, n_columns: int = 4):
    """By the time 1, a third are censored and a third have had the other cause."""
    site = np.repeat(np.arange(len(levels)), n_rows)
    X = rng.normal(size=(len(site), n_columns)).astype(np.float32)
    first = (0.8 + levels[site] / 2) * X[:, 0] + 0.4 * np.abs(X[:, 2]) + levels[site]
    rates = np.exp([first - 1, 0.5 * X[:, 1] - 0.3])
    lost = rng.exponential(rng.uniform(0.6, 2.5, len(levels))[site])
    times = np.vstack([lost, rng.exponential(1 / rates)])
    y = pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0)})
    return X, y, site, rates[0] / rates.sum(axis=0) * -np.expm1(-rates.sum(axis=0))


def run(seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng, model = np.random.default_rng(seed), _HazardModel(_LinearRate())
    X, y, site, _ = follow_up(rng, rng.normal(0, 0.3, 6))
    shuffled = validate(model, X, y, rng.permutation(site), horizon=1, cv=3)
    found = {"Shuffled sites raise a finding": bool(alarms(shuffled))}
    alike = validate(model, *follow_up(rng, np.zeros(6))[:3], horizon=1, cv=3)
    found["So do sites that differ only in censoring"] = bool(alarms(alike))

    report, risks = validate(model, X, y, site, horizon=1), model.fit(X, y).predict_risk
    new, truth, where, _ = follow_up(rng, rng.normal(0, 0.3, 10))
    scores = validate_predictions(truth, risks(new, np.ones(1)), where, horizon=1)
    for metric in ("AUC", "Brier score", "observed/expected"):
        _, low, high, *_ = report.forecast(metric, n_rows=ROWS)
        held = scores.to_frame()[metric].between(low, high).mean()
        found[f"The 90% forecast holds a new site's {metric}"] = held

    counts = rng.poisson(
        (years := rng.uniform(0.2, 8, len(X)))
        * np.exp(X[:, 0] / 2)
        * rng.gamma(2, 0.5, len(X))
    )
    report = validate(_LinearRate(), X, counts, site, exposure=years, cv=3)
    found["Alike sites with overdispersed counts raise a finding"] = bool(
        alarms(report)
    )
    if seed % 5 == 0:
        auto = AutoSurvival(effort="quick", known_sites=False, random_state=0)
        auto.fit(*follow_up(rng, np.zeros(6))[:3])
        new, _, _, truth = follow_up(rng, np.zeros(10))
        risk = auto.predict_risk(new, 1)[:, 0]
        found["`AutoSurvival`'s mean risk over the true one"] = (
            risk.mean() / truth.mean()
        )
        found["The slope of the true risk on it"] = np.polyfit(risk, truth, 1)[0]
    return found


def truth(n_runs: int = 50) -> None:
    means = pd.DataFrame(Parallel(-1)(map(delayed(run), range(n_runs)))).mean()
    show([[k, f"{v:.2f}"] for k, v in means.items()], ["", f"Mean of {n_runs} runs"])


def timed(is_counts: bool, n_rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    X, y, site, risk = follow_up(rng, rng.normal(0, 0.3, 20), n_rows // 20, 50)
    model = AutoRegressor(loss="poisson") if is_counts else AutoSurvival()
    y, start = rng.poisson(5 * risk) if is_counts else y, time.perf_counter()
    model.set_params(n_jobs=2, random_state=0)
    # Threads keep all the memory in this process, where it can be measured.
    with parallel_config("threading" if (is_large := n_rows > 5000) else "loky"):
        model.fit(X, y, site)
    seconds = f"{time.perf_counter() - start:.0f}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return [type(model).__name__, f"{n_rows:,}", seconds, f"{peak:.1f}" * is_large]


def scale() -> None:
    rows = [timed(is_counts, n) for n in (5000, 500_000) for is_counts in (True, False)]
    show(rows, ["Estimator", "Rows", "Seconds", "Peak so far, GB"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["truth", "scale"]:
        {"truth": truth, "scale": scale}[part]()
