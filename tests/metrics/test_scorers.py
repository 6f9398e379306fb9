import pickle
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skinv import InvariantMLPRegressor
from skinv.exceptions import EnvironmentWarning
from skinv.metrics import (
    eirs,
    environment_scorer,
    environment_scores,
    extrapolation_scorer,
    invariance_scorer,
    transfer_scorer,
)
from skinv.model_selection import EnvironmentSearchCV
from tests.helpers import small


@pytest.fixture
def linear(table):
    X, y, groups = table
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(
        X[groups < 2], y[groups < 2]
    )


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "neg_log_loss", "f1"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scorers_aggregate_any_metric(table, linear, scoring, weighted):
    X, y, groups = table
    w = np.linspace(0.1, 2, len(y)) if weighted else np.ones(len(y))
    expected = {
        e: get_scorer(scoring)(linear, X[m], y[m], sample_weight=w[m])
        for e in range(3)
        for m in [groups == e]
    }
    given = {"groups": groups, "sample_weight": w if weighted else None}
    assert environment_scores(linear, X, y, scoring=scoring, **given) == pytest.approx(
        expected
    )
    worst, _, best = values = sorted(expected.values())
    for scorer, value in [
        (environment_scorer(scoring), worst),
        (environment_scorer(scoring, aggregate="mean"), np.mean(values)),
        (extrapolation_scorer(scoring, reach=3), worst - 3 * (best - worst)),
    ]:
        restored = pickle.loads(pickle.dumps(scorer))
        assert restored(linear, X, y, **given) == pytest.approx(value)


@pytest.mark.parametrize("scoring", ["roc_auc", "recall", "average_precision"])
def test_an_undefined_environment_is_named_and_left_out(table, linear, scoring):
    X, y, groups = table
    sites, y = np.array(["Bern", "Lima", "Oslo"])[groups], y * (groups != 1)
    with pytest.warns(EnvironmentWarning, match="'Lima'"):
        scores = environment_scores(linear, X, y, sites, scoring=scoring)
    assert list(scores) == ["Bern", "Oslo"]
    with pytest.raises(ValueError, match="undefined in every environment"):
        environment_scores(linear, X[y == 0], y[y == 0], sites[y == 0], scoring=scoring)


@pytest.mark.parametrize("label", [0, 1])
def test_proper_scores_are_defined_with_one_class(table, linear, label):
    X, y, groups = table
    y, p = np.where(groups == 1, label, y), linear.predict_proba(X[groups == 1])
    for scoring, expected in [
        ("neg_log_loss", -log_loss(y[groups == 1], p, labels=[0, 1])),
        ("neg_brier_score", -np.mean((p[:, 1] - label) ** 2)),
    ]:
        scores = environment_scores(linear, X, y, groups, scoring=scoring)
        assert scores[1] == pytest.approx(expected)


def test_r2_leaves_out_an_environment_of_one_row(table):
    X, _, groups = table
    model = LinearRegression().fit(X[:, 1:], X[:, 0])
    with pytest.warns(EnvironmentWarning, match="7"):
        scores = environment_scores(model, X[:, 1:], X[:, 0], [7, *groups[1:]])
    assert list(scores) == [0, 1, 2]


def test_a_broken_metric_is_not_mistaken_for_an_undefined_one(table, linear):
    def broken(y, predicted):
        raise ValueError("a typo in the metric")

    X, y, _ = table
    for groups in (table[2], y):
        with pytest.raises(ValueError, match="a typo in the metric"):
            environment_scores(linear, X, y, groups, scoring=make_scorer(broken))
    with pytest.raises(ValueError, match="scoring"):
        environment_scorer("acuracy")


def test_invariance_scorer(table, linear):
    X, y, groups = table
    model = small().fit(X, y, groups)
    for estimator, layer, Z in [
        (model, "representation", model.transform(X)),
        (model, "output", model.decision_function(X)),
        (linear, "representation", linear[0].transform(X)),
    ]:
        score = invariance_scorer(layer)(estimator, X, y, groups=groups)
        assert score == pytest.approx(-eirs(Z, y, groups))
    with pytest.raises(TypeError, match="no transform"):
        invariance_scorer()(linear[-1], X, y, groups=groups)


def test_invariance_scorer_asks_the_estimator_for_the_task(table):
    X, _, groups = table
    counts = np.arange(len(X))
    model = LinearRegression().fit(X, counts)
    expected = -eirs(model.predict(X), counts, groups, task="regression")
    assert invariance_scorer("output")(model, X, counts, groups) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "scorer", [extrapolation_scorer(), invariance_scorer()], ids=repr
)
def test_comparing_scorers_refuse_one_environment(table, linear, scorer):
    X, y, _ = table
    with pytest.raises(ValueError, match="only one environment"):
        scorer(linear, X, y, groups=np.zeros(len(y)))
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        scorer(linear, X, y)


def test_transfer_scorer_fits_a_probe_on_frozen_features(table):
    X, y, groups = table
    model, task = small().fit(X, y, groups), X[:, 0] > 0
    probe = LogisticRegression(C=0.1)
    score = transfer_scorer(X[:200], task[:200], X[200:], task[200:], probe=probe)(
        model, X, y
    )
    assert not hasattr(probe, "coef_")
    probe.fit(model.transform(X[:200]), task[:200])
    assert score == probe.score(model.transform(X[200:]), task[200:])


def test_row_ids_are_refused_but_a_thin_fold_is_scored(table, linear):
    X, y, _ = table
    for score in (environment_scores, environment_scorer(), extrapolation_scorer()):
        with pytest.raises(ValueError, match="row id or a measurement"):
            score(linear, X, y, groups=X[:, 0])
    mostly_single = np.maximum(np.arange(300), 200)
    assert 0 < environment_scorer(aggregate="mean")(linear, X, y, mostly_single) < 1


def test_scoring_in_threads_leaves_no_filter_that_raises(table, linear):
    def slow(estimator, X, y):
        time.sleep(0.002)
        return 0.0

    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda _: environment_scores(linear, *table, scoring=slow), range(20)
            )
        )
    assert not [f for f in warnings.filters if f[2] is UndefinedMetricWarning]


@pytest.mark.parametrize(
    "scorer", [environment_scorer(), extrapolation_scorer()], ids=repr
)
def test_one_mistyped_name_does_not_decide_a_score(table, linear, scorer):
    X, y, groups = table
    expected = scorer(linear, X[1:], y[1:], groups[1:])
    y[0], groups[0] = 1 - linear.predict(X[:1])[0], 9
    with pytest.warns(EnvironmentWarning, match="environments 9 have too few rows"):
        assert scorer(linear, X, y, groups) == expected


@pytest.mark.usefixtures("routing")
def test_what_the_metric_requests_reaches_it(table):
    def savings(y, predicted, cost=1):
        return -np.mean(cost * (y != predicted))

    X, y, groups = table
    price, model = np.arange(300.0), LogisticRegression()
    scorer = environment_scorer(make_scorer(savings).set_score_request(cost="price"))
    train, test = np.arange(0, 300, 2), np.arange(1, 300, 2)
    losses = price * (model.fit(X[train], y[train]).predict(X) != y)
    expected = -max(losses[test][groups[test] == e].mean() for e in range(3))
    options, params = (
        {"scoring": scorer, "cv": [(train, test)]},
        {"groups": groups, "price": price},
    )
    assert cross_validate(model, X, y, params=params, **options)["test_score"] == [
        expected
    ]
    search = EnvironmentSearchCV(model, {"C": [1]}, n_iter=1, **options)
    assert search.fit(X, y, **params).best_score_ == expected


@pytest.mark.usefixtures("routing")
def test_a_threshold_can_be_tuned_for_the_worst_environment(table, linear):
    X, y, groups = table
    scorer = environment_scorer("balanced_accuracy")
    tuned = TunedThresholdClassifierCV(
        linear, scoring=scorer, thresholds=20, cv="prefit", refit=False
    )
    tuned.fit(X, y, groups=groups)
    assert tuned.best_score_ == pytest.approx(scorer(tuned, X, y, groups))
    assert tuned.best_score_ > scorer(linear, X, y, groups)


def test_the_representation_is_found_behind_a_transformed_target(table):
    X, _, groups = table
    inner = make_pipeline(StandardScaler(), small(None, InvariantMLPRegressor))
    model = TransformedTargetRegressor(inner, transformer=StandardScaler()).fit(
        X, X[:, 0]
    )
    expected = -eirs(model.regressor_.transform(X), X[:, 0], groups)
    assert invariance_scorer()(model, X, X[:, 0], groups) == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-200, 1e160, 1e307])
def test_eirs_holds_where_distances_would_overflow(table, unit):
    X, y, groups = table
    assert eirs(X.astype(float) * unit, y, groups) == pytest.approx(eirs(X, y, groups))


def test_invariance_is_scored_in_a_small_environment_but_not_in_a_stray(table, linear):
    X, y, _ = table
    groups, scorer = np.repeat([0, 1], [280, 20]), invariance_scorer("output")
    assert scorer(linear, X, y, groups) == pytest.approx(
        -eirs(linear.decision_function(X), y, groups)
    )
    with pytest.warns(EnvironmentWarning, match="environments 9 have too few rows"):
        assert scorer(linear, X, y, [9, *groups[1:]]) == scorer(
            linear, X[1:], y[1:], groups[1:]
        )
