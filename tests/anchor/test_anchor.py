import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from skinv.ensemble import AnchorBoostingClassifier, AnchorBoostingRegressor
from skinv.linear_model import AnchorClassifier, AnchorRegressor

ALL = [
    AnchorRegressor,
    AnchorClassifier,
    AnchorBoostingRegressor,
    AnchorBoostingClassifier,
]


@pytest.fixture
def confounded():
    """Within an environment y rises with x0, and between them it falls."""
    rng = np.random.default_rng(0)
    groups = rng.integers(5, size=600)
    X = rng.normal(size=(600, 3))
    y = X[:, 0] + X[:, 1] / 2 - groups + rng.normal(size=600)
    X[:, 0] += groups
    return X, y, groups, rng.uniform(0.5, 2, 600)


def projection(groups, weights):
    members = groups[:, None] == np.unique(groups)
    return members @ ((members * weights[:, None]) / (weights @ members)).T


@pytest.mark.parametrize("gamma", [0, 0.3, 1, 7, 1e4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_wide", [False, True])
def test_regression_equals_the_closed_form(
    confounded, gamma, form, is_wide, monkeypatch
):
    monkeypatch.setattr("skinv.linear_model._anchor._CELLS_AT_ONCE", 500)
    if is_wide:
        monkeypatch.setattr(
            "skinv.linear_model._anchor._MOST_COLUMNS_IN_CLOSED_FORM", 2
        )
    X, y, groups, w = confounded
    change = np.eye(600) + (np.sqrt(gamma) - 1) * projection(groups, w)
    x_mean, y_mean = np.average(X, 0, w), np.average(y, 0, w)
    ridge = Ridge(3, fit_intercept=False).fit(
        change @ (X - x_mean), change @ (y - y_mean), w
    )
    model = AnchorRegressor(gamma, alpha=3).fit(form(X), y, groups, w)
    assert_allclose(model.coef_, ridge.coef_, rtol=1e-6)
    assert_allclose(
        model.predict(form(X)), ridge.predict(X - x_mean) + y_mean, atol=1e-6
    )


def test_units_offsets_and_idle_columns_cost_no_precision(confounded):
    X, y, groups, _ = confounded
    awkward = np.column_stack([X * [1e-9, 1, 1e9] + [0, 1e7, 0], np.full(600, 0.1)])
    expected = AnchorRegressor(5, alpha=0).fit(X, y, groups).predict(X)
    model = AnchorRegressor(5, alpha=0).fit(awkward, y, groups)
    assert_allclose(model.predict(awkward), expected, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_gamma_1_is_logistic_regression_and_needs_no_groups(confounded, n_classes):
    X, y, _, w = confounded
    y = np.digitize(y, [-2, 0][: n_classes - 1])
    expected = LogisticRegression(C=0.25, tol=1e-9).fit(X, y, w)
    model = AnchorClassifier(1, alpha=4).fit(X, y, sample_weight=w)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classification_minimises_the_stated_loss(confounded, n_classes):
    X, y, groups, w = confounded
    y, P = np.digitize(y, [-2, 0][: n_classes - 1]), projection(groups, w)

    def objective(unknowns):
        coef = unknowns.reshape(4, -1)
        raw = X @ coef[:3] + coef[3]
        logs = log_softmax(np.c_[0 * raw, raw] if n_classes == 2 else raw, axis=1)
        m = P @ (np.eye(n_classes)[y] - np.exp(logs))[:, n_classes == 2 :]
        return (
            w @ (-logs[np.arange(600), y] + 19 / 2 * (m**2).sum(1))
            + np.sum(coef[:3] ** 2) / 2
        )

    best = optimize.minimize(objective, np.zeros(4 if n_classes == 2 else 12)).x
    model = AnchorClassifier(20).fit(X, y, groups, w)
    assert_allclose(model.coef_.T, best.reshape(4, -1)[:3], atol=1e-3)


@pytest.mark.parametrize("model", ALL)
def test_gamma_0_learns_the_link_within_environments(confounded, model):
    X, y, groups, _ = confounded
    y = y > -2 if "Classifier" in model.__name__ else y
    rises = []
    for gamma in (0, 10):
        fitted = model(gamma).fit(X, y, groups)
        respond = getattr(fitted, "decision_function", fitted.predict)
        rises.append(np.mean(respond(X + np.array([1, 0, 0])) - respond(X)))
    assert rises[0] > 0.5
    assert rises[1] < 0


@pytest.mark.parametrize("model", [AnchorBoostingRegressor, AnchorBoostingClassifier])
def test_boosting_evens_out_the_environments_errors_and_stays_stable(confounded, model):
    X, y, groups, _ = confounded
    y = 1 * (y > -2) if model is AnchorBoostingClassifier else y
    biases = []
    for gamma in (0, 1, 10, 1000):
        fitted = model(gamma).fit(X, y, groups)
        predicted = (
            fitted.predict_proba(X)[:, 1]
            if hasattr(fitted, "classes_")
            else fitted.predict(X)
        )
        biases.append(
            np.mean((projection(groups, np.ones(600)) @ (y - predicted)) ** 2)
        )
    assert biases == sorted(biases, reverse=True)


def test_boosting_at_gamma_1_is_lightgbm(confounded):
    from lightgbm import LGBMRegressor

    X, y, _, w = confounded
    options = {"n_estimators": 30, "learning_rate": 0.05, "n_jobs": 1}
    plain = LGBMRegressor(
        num_leaves=8, min_child_samples=10, reg_lambda=1, verbose=-1, **options
    )
    ours = AnchorBoostingRegressor(1, **options).fit(X, 1e40 * y, sample_weight=w)
    assert_allclose(ours.predict(X) / 1e40, plain.fit(X, y, w).predict(X), atol=1e-4)


def test_boosting_takes_gaps_and_is_saved_as_text(confounded):
    X, y, groups, _ = confounded
    X[::7, 0], y = np.nan, np.digitize(y, [-3, -1])
    model = AnchorBoostingClassifier(0.5, n_estimators=40).fit(X, y, groups)
    assert log_loss(y, model.predict_proba(X)) < 0.95 * np.log(3)
    content = pickle.dumps(model)
    assert b"lightgbm.basic" not in content
    assert_array_equal(pickle.loads(content).predict_proba(X), model.predict_proba(X))


def test_on_macos_lightgbm_starts_no_threads(monkeypatch):
    monkeypatch.setattr("skinv.ensemble._anchor_boosting.sys.platform", "darwin")
    assert AnchorBoostingRegressor(n_jobs=4)._n_threads() == 1


@pytest.mark.parametrize("model", ALL)
def test_missing_groups_are_an_error_that_names_the_fix(table, model):
    with pytest.raises(ValueError, match=r"needs groups.*gamma=1"):
        model().fit(*table[:2])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_gap_where_training_had_none_is_the_median_and_not_zero(form):
    X = np.random.default_rng(0).normal(100, 10, (301, 2))
    y = X.sum(axis=1)
    X[X[:, 1] > 110, 1] = np.nan
    model = AnchorBoostingRegressor(1, n_estimators=60).fit(form(X), y)
    rows = [[np.nan, 100], [np.median(X[:, 0]), 100], [100, np.nan]]
    gap, median, learnt = model.predict(form(np.array(rows)))
    assert gap == median
    assert learnt > 210


@pytest.mark.parametrize(
    ("alias", "name", "value"),
    [
        ("min_child_samples", "min_samples_leaf", 60),
        ("reg_lambda", "l2_regularization", 50.0),
        ("eta", "learning_rate", 0.9),
        ("num_boost_round", "n_estimators", 2),
    ],
)
def test_an_alias_of_lightgbm_overrides_our_default(confounded, alias, name, value):
    def predict(**params):
        model = AnchorBoostingRegressor(n_estimators=5).set_params(**params)
        return model.fit(*confounded[:3]).predict(confounded[0])

    assert_array_equal(
        predict(lightgbm_params={alias: value}), predict(**{name: value})
    )
    assert not np.allclose(predict(**{name: value}), predict())
    with pytest.raises(ValueError, match="can't set 'loss'"):
        predict(lightgbm_params={"loss": "huber"})
