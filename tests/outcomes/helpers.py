"""Synthetic follow-up and counts, with their truth."""

import numpy as np
import pandas as pd
from scipy.stats import qmc


def follow_up(n=1500, n_sites=5, seed=0, spread=0.0, causes=2):
    """Censoring is heavy and differs by site. The last value gives the true risks."""
    rng = np.random.default_rng(seed)
    X, site = rng.normal(size=(n, 3)), np.arange(n) % n_sites
    level = rng.normal(0, spread, n_sites)[site]
    rates = np.exp([0.8 * X[:, 0] + level, 0.5 * X[:, 1] + 0.2])[:causes] / 2
    lost = rng.exponential(np.linspace(0.8, 3, n_sites)[site])
    times = np.vstack([lost, rng.exponential(1 / rates)])
    y = pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0)})

    def truth(time, cause=1):
        return rates[cause - 1] / rates.sum(0) * -np.expm1(-time * rates.sum(0))

    return X, y, site, truth


def claims(n=1500, n_sites=5, seed=0):
    """They are overdispersed. The last value is the true rate."""
    rng = np.random.default_rng(seed)
    X, years = rng.normal(size=(n, 3)), rng.uniform(0.2, 8, n)
    rate = np.exp(0.5 * X[:, 0])
    y = rng.poisson(years * rate * rng.gamma(3, 1 / 3, n))
    return X, y, np.arange(n) % n_sites, years, rate


def tied(causes):
    """Times, risks and censoring all have ties, also at the horizon of 5 and at 0."""
    rng = np.random.RandomState(0)
    risk = rng.randint(1, 20, 300) / 20
    first = np.floor(rng.exponential(4 / risk))
    times = [np.floor(rng.exponential(12, 300)) + 0.5, first]
    times += [np.floor(rng.exponential(15, 300)) + 0.25] * (causes - 1)
    y = {"time": np.floor(np.min(times, axis=0)), "event": np.argmin(times, axis=0)}
    return pd.DataFrame(y), risk


def _even_draws(n, seed):
    """Three binary columns, a site, a unit exponential and a uniform number.

    They are quasi-random, so that a fit's error is its bias, and not the sample's luck.
    """
    draws = qmc.Sobol(6, seed=seed).random(4096)[:n]
    X = (draws[:, 1:4] < 0.5).astype(int)
    return X, (4 * draws[:, 5]).astype(int), -np.log(draws[:, 0]), draws[:, 4]


def early_effect(n=4000, seed=0, until=1.0):
    """The first column acts only `until` then. The last value is the risk by time 1."""
    X, site, spent, uniform = _even_draws(n, seed)
    accrued = np.where(X[:, 0], 1.6, 0.06 * until)
    by_one = accrued + 0.06 * (1 - until)
    time = np.select(
        [spent < accrued, spent < by_one],
        [until * spent / accrued, until + (spent - accrued) / 0.06],
        1 + 2 * (spent - by_one),
    )
    lost = 0.5 + 12 * uniform
    y = pd.DataFrame({"time": np.minimum(time, lost), "event": time < lost})
    return X, y, site, -np.expm1(-by_one)


def whole_years(n=4000, seed=0):
    """Times are rounded up. The last value is the risk in the first year."""
    X, site, spent, uniform = _even_draws(n, seed)
    rate = np.where(X[:, 0], 2.4, 0.3)
    time = np.ceil(spent / rate)
    lost = np.ceil(8 * uniform)
    y = pd.DataFrame({"time": np.minimum(time, lost), "event": time <= lost})
    return X, y, site, -np.expm1(-rate)
