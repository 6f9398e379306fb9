import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
)
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from skinv import AutoClassifier, AutoRegressor, adapt, validate
from skinv._outcomes import Continuous, Multiclass
from skinv.adaptation._recalibration import Prior
from skinv.datasets import make_spurious_classification
from skinv.exceptions import EnvironmentWarning
from tests.forms import FORMS
from tests.helpers import text_of


def site(level=0.0, slope=2.0, n=1000, seed=1, *, classes=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    signal = level + slope * X[:, 0]
    if classes:
        return X, signal + rng.logistic(size=n) > 0
    return X, signal + rng.normal(size=n)


def sites(spread, n_sites=12, **options):
    levels = spread * np.linspace(-1.6, 1.6, n_sites)
    parts = [
        site(level, n=150, seed=10 + i, **options) for i, level in enumerate(levels)
    ]
    X, y = map(np.concatenate, zip(*parts, strict=True))
    return X, y, np.repeat(np.arange(n_sites), 150)


@pytest.fixture(scope="module")
def linear():
    return LinearRegression().fit(*site(seed=0))


@pytest.fixture(scope="module")
def logistic():
    return LogisticRegression().fit(*site(seed=0, classes=True))


@pytest.fixture(scope="module")
def auto():
    return AutoRegressor(effort="quick", random_state=0).fit(*sites(3))


def test_the_mode_is_the_normal_posterior_of_an_intercept():
    prior = Prior(Continuous(), intercept_variance=0.5, dispersion=4.0)
    posterior = prior._posterior(
        np.zeros((3, 1)), np.array([[1.0], [2], [6]]), has_slope=False
    )
    assert posterior.mode.intercept == pytest.approx(3 * 1.5 / (1.5 + 1))
    # The variance is in units of the dispersion.
    assert posterior.intercept_variance == pytest.approx(1 / (3 / 4 + 1 / 2) / 4)


def test_the_prior_recovers_the_spread_of_the_logits():
    rng, environments = np.random.default_rng(0), []
    for level in rng.normal(size=200):
        logits = rng.normal(size=100)
        y = 1 * (rng.random(100) < expit(level + 0.5 * logits))
        environments.append((np.column_stack([-logits / 2, logits / 2]), y, 1))
    prior = Prior.learn(Multiclass(np.arange(2)), environments)
    assert 2 * prior.intercept_variance == pytest.approx(
        1, abs=0.25
    )  # two logits share it
    assert prior.mean_slope_change == pytest.approx(-0.5, abs=0.06)


@pytest.mark.slow
def test_a_label_moves_the_intercept_as_far_as_environments_are_known_to_differ(linear):
    X, moves = np.zeros((1, 3)), []
    for spread in (0, 3):
        report = validate(LinearRegression(), *sites(spread), cv=3)
        local = adapt(linear, X, linear.predict(X) + 2, validation=report)
        moves.append((local.predict(X) - linear.predict(X))[0])
        assert "12 held-out environments" in text_of(local.adaptation_)
    assert 0 < moves[0] < 0.2
    assert 1.4 < moves[1] < 2


@pytest.mark.slow
def test_more_labels_bring_the_slope_and_then_the_features(auto):
    X, y = site(level=4, slope=1)
    y += 2 * X[:, 1] * (X[:, 2] > 0)
    steps, losses = [], [mean_squared_error(y[300:], auto.predict(X[300:]))]
    for n in (3, 30, 300):
        local = adapt(auto, X[:n], y[:n])
        steps.append(local.adaptation_.steps)
        losses.append(mean_squared_error(y[300:], local.predict(X[300:])))
    assert steps == [["intercept", "slope", "correction"][:k] for k in (1, 2, 3)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 1.6


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20, min_samples_leaf=10, random_state=0),
        make_pipeline(StandardScaler(), LinearSVC()),
        OutputCodeClassifier(LogisticRegression(), code_size=4, random_state=0),
    ],
    ids=["probabilities", "scores", "classes alone"],
)
def test_any_classifier_follows_a_new_prevalence(estimator):
    model = estimator.fit(*site(seed=0, slope=1, classes=True))
    X, y = site(level=-2.5, slope=1, classes=True)
    local = adapt(model, X[:60], y[:60])
    assert local.score(X, y) > model.score(X, y) + 0.2
    assert local.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.08)


def test_labels_of_one_class_shift_the_model_but_leave_it_unsure(logistic):
    X, _ = site()
    means = [
        adapt(logistic, X[:n], [True] * n).predict_proba(X)[:, 1].mean()
        for n in (1, 8, 60)
    ]
    assert logistic.predict_proba(X)[:, 1].mean() < means[0] < means[1] < means[2] < 1
    assert means[0] < 0.65


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_rows_without_a_label_change_no_update(logistic, linear, gap):
    for model, method in [(logistic, "predict_proba"), (linear, "predict")]:
        X, y = site(level=1, n=50, classes=model is logistic)
        mixed = adapt(model, X, [*y[:20], *[gap] * 30])
        expected = getattr(adapt(model, X[:20], y[:20]), method)(X)
        np.testing.assert_allclose(getattr(mixed, method)(X), expected)
        assert (mixed.adaptation_.n_rows, mixed.adaptation_.n_labels) == (50, 20)
        assert adapt(model, X, [gap] * 50).adaptation_.steps == []


@pytest.mark.parametrize("n", [20, 200])
@pytest.mark.slow
def test_where_nothing_differs_labels_do_no_harm_even_with_an_outlier(n):
    model = AutoRegressor(effort="quick", random_state=0).fit(*sites(0, 6))
    ratios = []
    for seed in range(4):
        X, y = site(seed=seed)
        y[0] = 9999
        local = adapt(model, X[:n], y[:n])
        before, after = (
            mean_squared_error(y[n:], m.predict(X[n:])) for m in (model, local)
        )
        ratios.append(after / before)
    assert np.mean(ratios) < 1.05


@pytest.mark.slow
def test_intervals_follow_the_update(auto):
    X, y = site(level=6, n=3000)
    for n, widest in [(1, 7), (20, 4.5), (200, 3.8)]:
        low, high = adapt(auto, X[:n], y[:n]).predict_interval(X).T
        assert np.mean((low <= y) & (y <= high)) > 0.85
        assert (
            np.mean(high - low)
            < widest
            < np.ptp(auto.predict_interval(X), axis=1).mean()
        )
    np.testing.assert_allclose(
        adapt(auto, X).predict_interval(X), auto.predict_interval(X)
    )


def test_sets_follow_the_update():
    candidates = {"linear": LogisticRegression()}
    model = AutoClassifier(candidates=candidates, effort="quick", random_state=0)
    model.fit(*sites(1, classes=True))
    X, y = site(level=3, n=3000, classes=True)
    before, after = (m.predict_set(X) for m in (model, adapt(model, X[:30], y[:30])))
    assert after[np.arange(len(y)), 1 * y].mean() > 0.87
    assert after.sum() < 0.9 * before.sum()


@pytest.mark.slow
def test_any_regressor_gets_intervals_from_its_local_labels(linear):
    X, y = site(level=5)
    low, high = adapt(linear, X[:100], y[:100]).predict_interval(X, 0.8).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.8, abs=0.07)
    with pytest.raises(ValueError, match="with some labels"):
        adapt(linear, X).predict_interval(X)
    with pytest.warns(EnvironmentWarning, match="takes 9 held-out rows"):
        adapt(linear, X[:3], y[:3]).predict_interval(X)


def test_without_labels_or_evidence_nothing_changes_and_it_says_so(logistic, auto):
    X = site()[0] + 1
    local = adapt(logistic, X)
    np.testing.assert_array_equal(local.predict_proba(X), logistic.predict_proba(X))
    assert "the predictions stay as they were" in text_of(local.adaptation_)
    np.testing.assert_array_equal(adapt(auto, X).predict(X), auto.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("is_offset", [True, False])
def test_centring_is_applied_only_where_it_helped(is_offset):
    X, y, groups = sites(0)
    drift = np.linspace(-1, 1, 12)[groups]
    X[:, 0] += drift  # either an instrument's offset, or a true difference
    y += 2 * drift * (not is_offset)
    model, report = (
        LinearRegression().fit(X, y),
        validate(LinearRegression(), X, y, groups),
    )
    new, target = site()
    new[:, 0] += 1
    local = adapt(model, new, validation=report)
    assert local.adaptation_.steps == ["centring"] * is_offset
    assert mean_squared_error(target + 2 * (not is_offset), local.predict(new)) < 1.6


@pytest.mark.slow
def test_class_shares_are_estimated_where_only_they_differ():
    rng = np.random.default_rng(0)
    shares = np.repeat([*np.linspace(0.05, 0.95, 10), 0.05], 300)
    y = rng.random(len(shares)) < shares
    X, groups = rng.normal(1.5 * y)[:, None], np.arange(len(y)) // 300
    old = X[:3000], y[:3000]
    model = LogisticRegression().fit(*old)
    local = adapt(model, X[3000:], validation=validate(model, *old, groups[:3000]))
    assert local.adaptation_.steps == ["class shares"]
    before, after = (
        log_loss(y[3000:], m.predict_proba(X[3000:])) for m in (model, local)
    )
    assert after < before / 2


@pytest.mark.parametrize(
    "rule",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.08),
        TunedThresholdClassifierCV(LogisticRegression(), cv=2),
    ],
    ids=["fixed", "tuned"],
)
def test_a_decision_threshold_is_kept(rule):
    X, y = site(level=-3, slope=1, n=3000, classes=True)
    model = rule.fit(X, y)
    local = adapt(model, X[:1], y[:1])
    assert local.predict(X)[y].mean() > 0.55
    assert np.mean(local.predict(X) == model.predict(X)) > 0.8


@pytest.mark.slow
def test_a_target_that_is_mostly_zero_keeps_its_mean():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 3)), rng.exponential(100, 6000)
    y *= rng.random(6000) < 0.08
    local = adapt(LinearRegression().fit(X, y), X[:1000], y[:1000])
    assert local.predict(X).mean() == pytest.approx(y[:1000].mean(), rel=0.15)


def test_counts_stay_positive_and_other_targets_need_not(linear):
    rng, X = np.random.default_rng(0), site()[0]
    model = PoissonRegressor(alpha=0).fit(X, rng.poisson(np.exp(X[:, 0])))
    assert adapt(model, X[:8], np.zeros(8)).predict(X).min() > 0
    amounts = LinearRegression().fit(X, 10 + X[:, 0])
    assert adapt(amounts, X[:8], np.zeros(8)).predict(X).min() == 0
    assert adapt(linear, X[:8], np.zeros(8)).predict(X).min() < 0


def test_a_sentinel_counts_as_no_label_and_so_leaves_the_lower_bound():
    X, _ = site()
    model = LinearRegression().fit(X, 10 + X[:, 0])
    y = np.r_[np.linspace(0, 0.1, 18), -9999, -9999]
    with pytest.warns(EnvironmentWarning, match="-9999") as caught:
        local = adapt(model, X[:20], y)
    assert caught[0].filename == __file__
    expected = adapt(model, X[:18], y[:18]).predict_interval(X)
    np.testing.assert_allclose(local.predict_interval(X), expected)
    assert expected.min() == 0


class OnlyAnArray:
    """An array-like with neither a shape nor a length."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", [OnlyAnArray, sparse.dia_array])
def test_rows_that_cannot_be_indexed_get_a_correction_too(linear, form):
    X, y = site(n=50)
    y += 3 * X[:, 1]
    local = adapt(linear, form(X), y)
    assert "correction" in local.adaptation_.steps
    same_rows = X if form is OnlyAnArray else sparse.csr_array(X)
    np.testing.assert_allclose(local.predict(form(X)), local.predict(same_rows))
    assert local.score(form(X), y) > linear.score(X, y) + 0.3


def test_dates_are_the_same_classes_in_any_unit():
    X, y = site(n=60, classes=True)
    days = np.datetime64("2024-01-01") + y.astype("timedelta64[D]")
    model = LogisticRegression().fit(X, days.astype("datetime64[ns]"))
    local = adapt(model, X[:20], [*days[:19].tolist(), None])
    expected = adapt(LogisticRegression().fit(X, y), X[:19], y[:19])
    np.testing.assert_allclose(local.predict_proba(X), expected.predict_proba(X))


def test_the_record_names_its_steps_in_plain_strings(linear):
    record = adapt(linear, *site(n=20)).adaptation_
    names = [*record.steps, *(row["step"] for row in record.tables["steps"])]
    assert {type(name) for name in names} == {str}


def test_an_outlier_among_very_few_labels_gets_a_warning(linear):
    with pytest.warns(EnvironmentWarning, match="999"):
        adapt(linear, site(n=3)[0], [0, 999, 1])


@pytest.mark.slow
def test_a_gap_that_a_wide_model_takes_does_not_stop_its_correction():
    X = np.random.default_rng(0).normal(size=(300, 120))
    model = HistGradientBoostingRegressor(max_iter=3).fit(X, X[:, 0])
    local = adapt(model, X[:150], X[:150, 1])
    X[0, 5] = np.nan
    assert "correction" in local.adaptation_.steps
    assert np.isfinite(local.predict(X)).all()


@pytest.mark.slow
def test_a_class_that_only_the_new_site_has():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = np.array([*"abcd"])[softmax(X, axis=1).argmax(axis=1)]
    model = LogisticRegression().fit(X[y != "b"], y[y != "b"])
    with pytest.warns(EnvironmentWarning, match="'b'"):
        local = adapt(model, X[:150], y[:150])
    assert local.classes_.tolist() == [*"abcd"]
    assert local.score(X, y) > 0.88
    assert local.predict_set(X)[y == "b", 1].mean() > 0.7


def test_texts_go_through_their_pipeline():
    rng = np.random.default_rng(0)
    texts = [
        " ".join(rng.choice(["good", "bad", "sick", "day"], 5)) for _ in range(400)
    ]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    model.fit(texts, ["good" in text for text in texts])
    y = ["sick" in text for text in texts]
    assert adapt(model, texts[:100], y[:100]).score(texts, y) > 0.95


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_of_input(form):
    rows = make_spurious_classification(300, random_state=0)
    (X, y, _), plain = FORMS[form](*rows), LogisticRegression().fit(*rows[:2])
    model = AutoClassifier(candidates={"linear": plain}, effort="quick")
    model.fit(X, y, rows[2])
    local = adapt(model, X, y)
    assert local.adaptation_.n_labels == 300
    assert np.mean(local.predict(X) == model.predict(X)) > 0.8


@pytest.mark.slow
def test_the_original_stays_and_the_result_saves_clones_and_starts_anew(auto, tmp_path):
    (X, y), before = site(level=3, slope=0, n=60), pickle.dumps(auto)
    local = adapt(auto, X, y + 3 * X[:, 1])
    assert pickle.dumps(auto) == before
    joblib.dump(local, tmp_path / "local.joblib")
    loaded = joblib.load(tmp_path / "local.joblib")
    np.testing.assert_array_equal(loaded.predict_interval(X), local.predict_interval(X))
    assert str(loaded.adaptation_) == str(local.adaptation_)
    expected = adapt(auto, X, y).predict(X)
    np.testing.assert_array_equal(adapt(local, X, y).predict(X), expected)
    np.testing.assert_array_equal(clone(local).fit(X, y).predict(X), expected)


def test_bad_input_names_its_cause(linear, logistic):
    X, y = site(n=30)
    of_scores = FixedThresholdClassifier(LinearSVC(), threshold=-1).fit(X, y > 0)
    times = pd.DataFrame({"time": np.arange(30), "event": 1})
    of_values = validate(LinearRegression(), *sites(1, 3))
    for error, cause, arguments, options in [
        (NotFittedError, "Fit it before adapt", (LinearRegression(), X), {}),
        (TypeError, "classifier or regressor", (StandardScaler().fit(X), X), {}),
        (ValueError, "no rows", (linear, X[:0]), {}),
        (ValueError, "one value per row", (linear, X, y[1:]), {}),
        (ValueError, "infinity", (linear, X, y * np.inf), {}),
        (ValueError, "infinity", (linear, X, [np.inf] * 30), {"exposure": 1}),
        (ValueError, "AutoSurvival", (linear, X, times), {}),
        (ValueError, "as in training", (logistic, X, ["yes"] * 30), {}),
        (ValueError, "as in training", (logistic, X, [0, 1, 2] * 10), {}),
        (ValueError, "several targets", (LinearRegression().fit(X, X), X), {}),
        (ValueError, "a quantile", (QuantileRegressor().fit(X, y), X, y), {}),
        (ValueError, "Calibrate it", (of_scores, X, y > 0), {}),
        (ValueError, "another target", (logistic, X), {"validation": of_values}),
        (ValueError, "validation", (linear, X), {"validation": "report.html"}),
    ]:
        with pytest.raises(error, match=cause):
            adapt(*arguments, **options)
