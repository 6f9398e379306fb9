"""A model is corrected on its own scale, for its own loss, and by its own errors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skinv import AutoRegressor, adapt, validate, validate_predictions
from skinv.exceptions import EnvironmentWarning


def amounts(level, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    mean = np.exp(level + X[:, 0])
    return X, rng.gamma(8, mean / 8), mean


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("n_labels", [30, 120])
@pytest.mark.parametrize(
    "model",
    [
        linear_model.PoissonRegressor(alpha=0),
        make_pipeline(StandardScaler(), linear_model.GammaRegressor(alpha=0)),
        GridSearchCV(linear_model.TweedieRegressor(power=1.5), {"alpha": [0]}, cv=2),
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_depth=3),
        TransformedTargetRegressor(
            linear_model.Ridge(), func=np.log, inverse_func=np.exp
        ),
    ],
)
@pytest.mark.slow
def test_a_model_of_a_logarithm_is_moved_by_a_factor(model, n_labels):
    model.fit(*amounts(2, 2000, 0)[:2])
    X, y, mean = amounts(0.5, 1000, 1)
    local = adapt(model, X[:n_labels], y[:n_labels])
    assert local.predict(X).min() > 0
    assert np.median(np.abs(np.log(local.predict(X) / mean))) < 0.2
    assert local.predict_interval(X).min() >= 0
    assert coverage(local, X, y) > 0.8


@pytest.mark.slow
def test_a_model_of_the_median_stays_one():
    X, y, _ = amounts(0, 3000, 0)
    model = ensemble.HistGradientBoostingRegressor(loss="absolute_error", max_iter=20)
    model.fit(X[:, 1:], y)
    local = adapt(model, X[:600, 1:], y[:600] + 3)
    assert np.mean(y + 3 < local.predict(X[:, 1:])) == pytest.approx(0.5, abs=0.06)


QUANTILE = ensemble.HistGradientBoostingRegressor(
    loss="quantile", quantile=0.9, max_iter=2
)


@pytest.mark.parametrize(
    "model",
    [
        TransformedTargetRegressor(QUANTILE, transformer=StandardScaler()),
        ensemble.BaggingRegressor(make_pipeline(QUANTILE), 2),
        ensemble.VotingRegressor([("a", linear_model.Ridge()), ("b", QUANTILE)]),
        DummyRegressor(strategy="quantile", quantile=0.9),
    ],
)
def test_a_quantile_is_refused_in_any_wrapper(model):
    X, y, _ = amounts(0, 100, 0)
    with pytest.raises(ValueError, match="Regressor predicts a quantile"):
        adapt(model.fit(X, y), X, y)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    X, site = rng.normal(size=(1500, 2)), np.arange(1500) % 6
    y = 5 * X[:, 0] + rng.normal(0, 0.3, 1500)
    models = {"good": linear_model.Ridge(), "poor": linear_model.Ridge(alpha=1e4)}
    return X, y, site, validate(models, X, y, site)


@pytest.mark.parametrize("n_labels", [0, 5])
@pytest.mark.parametrize("alpha", [1.0, 1e4])
def test_each_model_of_a_report_gets_its_own_errors(study, alpha, n_labels):
    X, y, _, report = study
    model = linear_model.Ridge(alpha=alpha, random_state=3).fit(X, y)
    labels = np.where(np.arange(len(y)) < n_labels, y, np.nan)
    local = adapt(model, X, labels, validation=report)
    assert coverage(local, X, y) == pytest.approx(0.9, abs=0.07)


def test_the_errors_of_another_model_are_never_borrowed(study):
    X, y, site, report = study
    model = DummyRegressor().fit(X, y)
    for other in report, validate_predictions(y, {"a": y + X[:, 1], "b": -y}, site):
        with pytest.warns(EnvironmentWarning, match="validation is not used"):
            local = adapt(model, X[:30], y[:30], validation=other)
        assert_array_equal(
            local.predict_interval(X), adapt(model, X[:30], y[:30]).predict_interval(X)
        )


@pytest.mark.slow
def test_a_saved_model_holds_no_row_of_the_study(study):
    X, y, site, report = study
    auto = AutoRegressor(effort="quick", random_state=0).fit(X, y, site % 3)
    local = adapt(linear_model.Ridge().fit(X, y), X[:20], y[:20], validation=report)
    for model in auto, local:
        saved = pickle.dumps(model)
        assert sum(value.tobytes() in saved for value in y) <= 2  # the range's ends
        assert_array_equal(pickle.loads(saved).predict(X), model.predict(X))
    again = adapt(pickle.loads(saved), X[:20], y[:20])
    assert_allclose(again.predict_interval(X), local.predict_interval(X))
