import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold

from skinv import AutoClassifier, AutoRegressor
from skinv.exceptions import EnvironmentWarning


def sites(sizes, shift=0.5, seed=0):
    """The noise grows towards both ends of the second column."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(site), 4))
    noise = (0.1 + np.abs(X[:, 1])) * rng.normal(size=len(site))
    return X, 2 * X[:, 0] + rng.normal(0, shift, len(sizes))[site] + noise, site


def regressor(**params):
    return AutoRegressor(
        candidates={"mine": LinearRegression()}, known_sites=False, **params
    )


def holds(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_hold_in_new_environments_for_easy_and_hard_rows(coverage):
    model = regressor().fit(*sites([40] * 60))
    X, y, _ = sites([20] * 300, seed=1)
    intervals, is_hard = model.predict_interval(X, coverage), np.abs(X[:, 1]) > 1
    held, widths = holds(intervals, y), np.ptp(intervals, axis=1)
    assert held.mean() == pytest.approx(coverage, abs=0.035)
    assert held[is_hard].mean() == pytest.approx(coverage, abs=0.08)
    assert widths[is_hard].mean() > 1.5 * widths[~is_hard].mean()
    assert np.allclose(intervals.mean(axis=1), model.predict(X))


def test_a_huge_environment_and_a_tiny_one_decide_nothing():
    X, y, site = sites([3000, *[60] * 12, 1], shift=0)
    y[site == 0], y[-1] = 2 * X[site == 0, 0], 15
    X_new, y_new, _ = sites([3000], shift=0, seed=1)
    assert (
        0.85
        < holds(regressor().fit(X, y, site).predict_interval(X_new), y_new).mean()
        < 0.94
    )


def test_the_conservative_interval_takes_nine_environments():
    X, y, site = sites([50] * 9)
    model = regressor().fit(X, y, site)
    usual, safe = (model.predict_interval(X, conservative=c) for c in (False, True))
    assert np.isfinite(safe).all()
    assert (safe[:, 1] > usual[:, 1]).all()
    model.fit(X, y, site % 8)
    assert np.isfinite(model.predict_interval(X)).all()
    with pytest.warns(EnvironmentWarning, match="takes 9 held-out environments"):
        assert np.isinf(model.predict_interval(X, conservative=True)).all()
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        model.predict_interval(X, 90)


def test_without_environments_and_without_noise():
    X, y, _ = sites([600], shift=0)
    model = regressor(cv=KFold(3)).fit(X, y)
    assert 0.87 < holds(model.predict_interval(X), y).mean() < 0.93
    assert np.allclose(model.fit(X, np.full(600, 3.0)).predict_interval(X), 3)


def test_sets_hold_the_class_and_grow_for_unsure_rows():
    def classes(y):
        return np.array(["low", "mid", "top", "very"])[np.digitize(y, [-1.5, 0, 1.5])]

    X, y, site = sites([40] * 40)
    model = AutoClassifier(candidates={"mine": LogisticRegression()}, known_sites=False)
    model.fit(X, classes(y), site)
    X, y, _ = sites([20] * 200, seed=1)
    sets = model.predict_set(X)
    assert sets[classes(y)[:, None] == model.classes_].mean() == pytest.approx(
        0.9, abs=0.03
    )
    assert sets[model.predict(X)[:, None] == model.classes_].all()
    is_sure = model.predict_proba(X).max(axis=1) > 0.9
    assert sets[is_sure].sum(axis=1).max() == 1 < sets[~is_sure].sum(axis=1).mean()
    assert (model.predict_set(X, 0.99) >= sets).all()
