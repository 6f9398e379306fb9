"""Targets that are rare, heavy-tailed, bounded or partly without weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score

from skinv import AutoClassifier, AutoRegressor
from skinv._auto._base import _SAMPLE_ROWS
from skinv._outcomes import HeavyTailed
from skinv._outcomes._continuous import Continuous
from skinv.ensemble import _HuberizedTarget

QUICK = {"effort": "quick", "known_sites": False, "random_state": 0}


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(n, 4)), np.arange(n) % 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_rare_events_all_reach_the_sample_and_keep_their_share(seed, monkeypatch):
    monkeypatch.setitem(_SAMPLE_ROWS, "quick", 1000)
    rng, X, site = table(20_000, seed)
    risk, y = 12 * np.exp(1.5 * X[:, 0]) / np.exp(1.5 * X[:, 0]).sum(), np.zeros(len(X))
    y[rng.choice(len(X), 12, replace=False, p=risk / 12)] = 1

    def loss(model):
        p = model.predict_proba(X)[:, 1]
        return -np.mean(risk * np.log(p) + (1 - risk) * np.log1p(-p))

    model = AutoClassifier(**QUICK | {"random_state": seed}).fit(X, y, site)
    assert loss(model) < 1.1 * loss(LogisticRegression(tol=1e-8).fit(X, y))
    share = 12 / len(X)
    constant = model.leaderboard_.loc["constant", "mean_loss"]
    assert constant == pytest.approx(share * (1 - np.log(share)), rel=0.15)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_cauchy_noise_hides_neither_the_signal_nor_its_own_width(seed):
    rng, X, site = table(1600, seed)
    y = X[:, 0] + rng.standard_cauchy(len(X))
    model = AutoRegressor(**QUICK).fit(X[:600], y[:600], site[:600])
    assert r2_score(X[600:, 0], model.predict(X[600:])) > 0.8
    low, high = model.predict_interval(X[600:]).T
    assert np.mean((low < y[600:]) & (y[600:] < high)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.slow
def test_intervals_stay_at_zero_or_above_only_where_the_target_does():
    rng, X, site = table(400)
    y = rng.exponential(np.exp(X[:, 0]))
    assert AutoRegressor(**QUICK).fit(X, y, site).predict_interval(X).min() == 0
    assert AutoRegressor(**QUICK).fit(X, y - 0.1, site).predict_interval(X).min() < -0.1


@pytest.mark.slow
@pytest.mark.parametrize("is_listed", [False, True])
def test_rows_of_no_weight_are_as_good_as_absent(is_listed):
    rng, X, site = table(400)
    codes = rng.integers(60, size=400)
    X, y = X.astype(object), np.sin(codes) + X[:, 0]
    X[:, 1] = [f"c{code}" for code in codes]
    weights = 1.0 * (np.arange(400) < 300)

    def fit(n_rows, y, weights=None):
        rows = np.arange(n_rows)
        cv = [(rows[rows % 4 > 0], rows[rows % 4 == 0])] if is_listed else None
        return AutoRegressor(**QUICK, cv=cv).fit(X[rows], y[rows], site[rows], weights)

    junk, clean = fit(400, np.where(weights, y, np.nan), weights), fit(300, y)
    assert_allclose(junk.predict_interval(X), clean.predict_interval(X))


@pytest.mark.slow
def test_very_many_classes_get_only_the_quick_candidates(monkeypatch):
    monkeypatch.setattr("skinv._auto._learners._MANY_LOGITS", 0)
    rng, X, _ = table(1200)
    y = np.arange(1200) % 120
    X = rng.normal(size=(120, 4))[y] + 0.05 * X
    model = AutoClassifier(effort="quick", random_state=0)
    model.fit(X, y, np.arange(1200) // 300)
    assert_array_equal(
        sorted(model.leaderboard_.index), ["constant", "linear", "linear, exact"]
    )
    assert model.score(X, y) > 0.8


@pytest.mark.slow
def test_constant_features_give_the_mean():
    X = np.zeros((90, 2))
    y = np.random.default_rng(0).normal(5, 1, 90)
    model = AutoRegressor(effort="quick", random_state=0).fit(X, y, np.arange(90) % 3)
    assert model.predict(X) == pytest.approx(y.mean(), abs=0.05)
    assert model.check(X, y).ok


def test_a_robust_candidate_learns_a_target_that_is_mostly_its_median():
    _, X, _ = table(500)
    y = np.where(np.abs(X[:, 0]) > 0.8, X[:, 0], 0)
    y[:4] = [200, -200, 300, -300]
    assert np.mean(y == np.median(y)) > 0.5
    assert isinstance(Continuous().for_selection(y), HeavyTailed)  # so it is tried
    model = _HuberizedTarget(LinearRegression()).fit(X, y, np.ones(len(y)))
    assert r2_score(y[4:], model.predict(X[4:])) > 0.8
