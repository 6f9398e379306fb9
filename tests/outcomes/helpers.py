"""Synthetic follow-up and counts, with their truth."""

import numpy as np
import pandas as pd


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
