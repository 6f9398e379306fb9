import pickle
import pickletools
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from skinv import AutoClassifier, AutoRegressor, freeze
from skinv._auto import _base
from skinv.ensemble import AnchorBoostingRegressor, _ShiftAugmentation
from skinv.exceptions import ColumnWarning, EnvironmentWarning
from skinv.model_selection import ForwardEnvironmentSplit
from tests.helpers import local_cluster, messy_table


def quick(model=AutoClassifier, **params):
    defaults = {"effort": "quick", "known_sites": False, "random_state": 0}
    return model(**defaults | params)


def linear_table(n, groups, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, X[:, 0] + rng.normal(0, 0.3, n), np.resize(groups, n)


class Scripted(RegressorMixin, BaseEstimator):
    """Does what it is told in fit, and predicts the mean."""

    def __init__(self, action=None):
        self.action = action

    def fit(self, X, y, groups=None, sample_weight=None):
        self.given_ = len(y), groups, sample_weight
        self.mean_ = self.action(y) if self.action else y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "effort", ["quick", "standard", pytest.param("thorough", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("model", [AutoClassifier, AutoRegressor])
@pytest.mark.slow
def test_a_raw_table_gives_a_model_that_survives_saving(model, effort):
    X, y, groups = messy_table()
    y = (
        np.where(y, "ill", "well")
        if model is AutoClassifier
        else np.exp(X["dose"].fillna(0) / 2 + y / 9)
    )
    new = groups == 3
    fitted = quick(model, effort=effort, known_sites=True).fit(
        X[~new], y[~new], groups[~new]
    )
    assert fitted.score(X[new], y[new]) > 0.75

    board = fitted.leaderboard_
    assert (board["error"] == "").all()
    assert ("LEIR network" in board.index) == (effort == "thorough")
    averages = [hasattr(each, "folds") for each in fitted.estimators_.values()]
    assert any(averages) == (effort == "thorough")
    assert board["mean_loss"].is_monotonic_increasing
    assert (board["worst_loss"] >= board["mean_loss"]).all()
    assert board["weight"][board["weight"] > 0].to_dict() == fitted.weights_
    assert list(fitted.estimators_) == list(fitted.weights_)
    assert sum(fitted.weights_.values()) == pytest.approx(1)

    content = pickle.dumps(fitted)
    words = {str(word) for _, word, _ in pickletools.genops(content)}
    assert not [word for word in words if word.startswith("skinv") and "._" in word]
    assert_array_equal(
        pickle.loads(content).predict(X.iloc[:, ::-1]), fitted.predict(X)
    )


@pytest.mark.slow
def test_renaming_the_candidates_changes_nothing(monkeypatch):
    X, y, groups = linear_table(90, range(3))
    named = quick(AutoRegressor, known_sites=True).fit(X, y, groups)
    defaults = _base.default_candidates

    def numbered(*arguments):
        candidates = defaults(*arguments)
        return [replace(each, name=str(i)) for i, each in enumerate(candidates)]

    for module in ("_base", "_candidates"):
        monkeypatch.setattr(f"skinv._auto.{module}.default_candidates", numbered)
    renamed = quick(AutoRegressor, known_sites=True).fit(X, y, groups)
    assert "linear" not in renamed.leaderboard_.index
    assert_array_equal(renamed.predict(X), named.predict(X))
    assert_array_equal(renamed.predict(X, groups), named.predict(X, groups))
    with pytest.warns(FitFailedWarning, match="time_limit cut short"):
        hurried = quick(AutoRegressor, time_limit=1e-9).fit(X, y, groups)
    assert hurried.weights_ == {"0": 1}


def test_boosted_trees_are_checked_on_loading_but_not_on_copying(monkeypatch):
    X, y, groups = linear_table(90, range(3))
    model = AnchorBoostingRegressor(n_estimators=3).fit(X, y, groups)
    checked = []
    monkeypatch.setattr(
        "skinv.ensemble._anchor_boosting.checked_text",
        lambda text, *_: checked.append(text) or text,
    )
    frozen = freeze(model)
    assert not checked
    assert frozen.estimator.booster_ is not model.booster_
    assert_array_equal(frozen.predict(X), model.predict(X))
    pickle.loads(pickle.dumps(frozen))
    assert len(checked) == 1


def test_a_member_that_only_saved_models_hold_predicts_but_is_not_fitted():
    cases, _ = joblib.load(Path(__file__).parents[1] / "saved/format-5/later.joblib")
    ((member, X, _, expected),) = (
        case for case in cases if isinstance(case[0], _ShiftAugmentation)
    )
    assert_allclose(member.predict(X), expected)
    with pytest.raises(TypeError, match="fit the automatic estimator again"):
        clone(member).fit(X, expected)


def test_what_only_recognises_the_environment_gets_no_weight():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 20
    X = rng.normal(size=(30, 5))[groups] + rng.normal(0, 0.01, (600, 5))
    y = rng.normal(size=30)[groups]
    candidates = {"memory": KNeighborsRegressor(1), "mean": DummyRegressor()}
    assert (
        quick(AutoRegressor, candidates=candidates).fit(X, y, groups).weights_["mean"]
        > 0.8
    )


def test_the_leaderboard_holds_the_losses_in_held_out_environments():
    X, y, groups = linear_table(300, [0, 1, 2])
    y += groups
    fitted = AutoRegressor(candidates={"<b>": DummyRegressor()}).fit(X, y, groups)
    losses = [np.mean((y[groups == e] - y[groups != e].mean()) ** 2) for e in range(3)]
    assert_allclose(
        fitted.leaderboard_.iloc[0, :3].tolist(), [np.mean(losses), max(losses), 1]
    )
    for page in (fitted._repr_html_(), fitted._repr_mimebundle_()["text/html"]):
        assert "worst_loss" in page
        assert "&lt;b&gt;</th>" in page
    assert "worst_loss" not in AutoRegressor()._repr_html_()


@pytest.mark.parametrize(("aggregate", "expected"), [("mean", 0.2), ("worst", 0.5)])
def test_the_blend_minimises_the_chosen_aggregate(aggregate, expected):
    X, _, groups = linear_table(500, range(5))
    candidates = {
        str(c): DummyRegressor(strategy="constant", constant=c) for c in (0, 1)
    }
    model = AutoRegressor(aggregate=aggregate, candidates=candidates)
    assert model.fit(X, 1.0 * (groups == 0), groups).weights_["1"] == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.slow
def test_any_classifier_can_stand_and_one_that_prepares_columns_gets_them_raw():
    X, y, groups = messy_table()
    by_name = make_pipeline(
        make_column_transformer((SimpleImputer(), ["dose"])), LogisticRegression()
    )
    for candidate in (RidgeClassifier(alpha=100), by_name):
        fitted = AutoClassifier(candidates={"mine": candidate}).fit(X, y, groups)
        assert roc_auc_score(y, fitted.predict_proba(X)[:, 1]) > 0.9
    assert fitted.estimators_["mine"][-1].coef_.shape == (1, 1)
    assert not hasattr(by_name[-1], "coef_")


def fail(y):
    raise RuntimeError("out of coffee")


def fail_on_all_rows(y):
    return y.mean() if len(y) < 90 else fail(y)


@pytest.mark.parametrize("action", [fail, fail_on_all_rows, lambda y: np.nan])
def test_a_candidate_that_fails_is_reported_and_left_out(action):
    table = linear_table(90, range(3))
    candidates = {"broken": Scripted(action), "mean": DummyRegressor()}
    with pytest.warns(FitFailedWarning, match="'broken' failed"):
        fitted = AutoRegressor(candidates=candidates).fit(*table)
    assert fitted.weights_ == {"mean": 1}
    assert "Error: " in fitted.leaderboard_.loc["broken", "error"]
    with pytest.raises(
        (RuntimeError, ValueError), match="No candidate could be fitted"
    ):
        AutoRegressor(candidates={"broken": Scripted(action)}).fit(*table)


def test_a_large_table_chooses_on_a_sample_and_refits_on_everything(monkeypatch):
    monkeypatch.setitem(_base._SAMPLE_ROWS, "quick", 150)
    X, y, groups = linear_table(1000, list("aaaabbbbcd"))
    sizes = []
    model = quick(
        AutoRegressor, candidates={"a": Scripted(lambda y: sizes.append(len(y)) or 0)}
    )
    _, given, weights = (
        model.fit(X, y, groups, np.arange(1000) >= 10).estimators_["a"].given_
    )
    assert max(sizes[:3]) < 150 < sizes[3] == 990
    assert_array_equal(given, groups[10:])
    assert weights[given == "c"][0] / weights[given == "a"][0] == pytest.approx(2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("n_rows", "groups"),
    [
        (400, [0, 1]),
        (6000, range(3000)),
        (2000, [0] * 97 + [1, 2, 3]),
        (60, range(3)),
        (301, [0, 1] * 150 + [2]),
    ],
    ids=["two", "thousands", "one far larger", "60 rows", "one of one row"],
)
@pytest.mark.slow
def test_environments_as_users_bring_them(n_rows, groups):
    X, y, groups = linear_table(n_rows, groups)
    new_X, new_y, _ = linear_table(500, [0], seed=1)
    regressor = quick(AutoRegressor, known_sites=True).fit(X, y, groups)
    assert regressor.score(new_X, new_y) > 0.8
    classifier = quick(known_sites=True).fit(X, y > 0, groups)
    assert classifier.score(new_X, new_y > 0) > 0.83


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_other_classes", [1, 2])
def test_a_class_of_one_environment_is_still_predicted(n_other_classes):
    X, y, groups = linear_table(600, range(3))
    y = np.where(
        (groups == 0) & (X[:, 1] > 0),
        "a",
        np.where((y > 0) & (n_other_classes > 1), "b", "c"),
    )
    p = quick(known_sites=True).fit(X, y, groups).predict_proba(X)
    assert_allclose(p.sum(axis=1), 1)
    assert roc_auc_score(y == "a", p[:, 0]) > 0.75


@pytest.mark.slow
def test_a_rare_class_keeps_its_prevalence():
    X, y, groups = linear_table(2000, range(5))
    p = quick().fit(X, y > 2.4, groups).predict_proba(X)[:, 1]
    assert p.mean() == pytest.approx(np.mean(y > 2.4), rel=0.3)
    assert roc_auc_score(y > 2.4, p) > 0.97


@pytest.mark.slow
def test_it_says_so_where_no_environment_can_be_held_out():
    X, y, _ = linear_table(100, [0])
    with pytest.warns(EnvironmentWarning, match="judged on shuffled rows"):
        assert quick(known_sites=True).fit(X, y > 0, y > 0).score(X, y > 0) > 0.8


@pytest.mark.slow
def test_one_outlying_target_is_named_and_does_not_ruin_the_model():
    X, y, groups = linear_table(300, range(3))
    with pytest.warns(ColumnWarning, match="y holds 9999.0 in 1 rows"):
        fitted = quick(AutoRegressor).fit(X, [9999, *y[1:]], groups)
    assert fitted.score(X, y) > 0.85


def test_an_exactly_linear_target_is_learnt_exactly():
    X, _, groups = linear_table(300, range(3))
    y = X @ [3, -1, 0]
    assert quick(AutoRegressor).fit(X, y, groups).score(X, y) > 0.9999


@pytest.mark.parametrize(("n_sites", "shares"), [(2, [0.9, 0.1]), (3, [0.6, 0.3, 0.1])])
@pytest.mark.slow
def test_an_embedding_gets_a_shrunk_model_that_is_still_calibrated(n_sites, shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 4600, p=shares)
    X = 0.2 * rng.normal(size=(3, 256))[y] + rng.normal(size=(4600, 256))
    model = quick(n_jobs=1).fit(X[:600], y[:600], np.arange(600) % n_sites)
    assert next(iter(model.weights_)) == "linear, tempered"
    losses = model.leaderboard_["mean_loss"]
    assert losses["linear, tempered"] < 0.9 * losses["linear, shrunk"]
    chances = pickle.loads(pickle.dumps(model)).predict_proba(X[600:])
    accuracy = np.mean(chances.argmax(axis=1) == y[600:])
    assert chances.max(axis=1).mean() == pytest.approx(accuracy, abs=0.02)


@pytest.mark.slow
def test_outliers_and_sparse_rows_give_sound_predictions():
    X, y, groups = linear_table(300, range(3))
    fitted = AutoRegressor(known_sites=False, random_state=0)
    fitted.fit(sparse.csr_array(X), y, groups)
    predicted = fitted.predict([[1e30, np.nan, -np.inf], [-1e30, 0, 0]])
    assert y.min() <= predicted[1] < -1 < 1 < predicted[0] <= y.max()


@pytest.mark.parametrize(
    "cv",
    [
        4,
        LeaveOneGroupOut(),
        ForwardEnvironmentSplit(),
        [(np.arange(100), np.arange(100, 200))],
    ],
)
def test_other_splits_can_choose(cv):
    table = linear_table(200, range(2015, 2019))
    with config_context(transform_output="pandas"):
        fitted = quick(AutoRegressor, cv=cv).fit(*table)
        assert fitted.score(*table[:2]) > 0.8
    assert (fitted.leaderboard_["error"] == "").all()


@pytest.mark.parametrize(
    ("params", "has_groups", "message"),
    [
        ({}, False, "needs groups.*Pass groups="),
        ({"effort": "hard"}, True, "effort"),
        ({"candidates": {}}, True, "candidates is empty"),
        (
            {"extra_candidates": {"a": LinearRegression()}},
            True,
            "'a' must be a scikit-learn classifier.*{'name': estimator}",
        ),
    ],
)
def test_a_mistake_is_named(table, params, has_groups, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier(**params).fit(*table[: 2 + has_groups])


@pytest.mark.slow
def test_the_result_is_the_same_in_processes_and_on_dask(table):
    def predict(**params):
        return (
            AutoClassifier(random_state=0, **params).fit(*table).predict_proba(table[0])
        )

    serial = predict()
    assert_array_equal(predict(n_jobs=2), serial)
    with (
        local_cluster(2) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_array_equal(predict(n_jobs=-1), serial)


@pytest.mark.slow
def test_the_time_limit_stops_a_fit_that_would_never_end():
    ended = threading.Event()

    def endless(y):
        try:
            while True:
                time.sleep(0.01)
        finally:
            ended.set()

    candidates = {"endless": Scripted(endless), "linear": LinearRegression()}
    model = AutoRegressor(candidates=candidates, time_limit=4)
    with pytest.warns(FitFailedWarning, match="time_limit cut short.*'endless'"):
        model.fit(*linear_table(90, range(3)))
    assert ended.wait(30)
    assert model.weights_ == {"linear": 1}


def test_with_no_time_at_all_there_is_still_the_constant(table):
    with pytest.warns(FitFailedWarning, match="time_limit cut short"):
        model = quick(time_limit=1e-9, known_sites=True).fit(*table)
    assert model.weights_ == {"constant": 1}


@pytest.mark.slow
def test_a_member_that_is_not_refitted_in_time_keeps_a_folds_model():
    slow = Scripted(lambda y: time.sleep(60 * (len(y) == 90)) or 0)
    with pytest.warns(FitFailedWarning, match="cut short 'slow'"):
        fitted = AutoRegressor(candidates={"slow": slow}, time_limit=3).fit(
            *linear_table(90, range(3))
        )
    assert fitted.estimators_["slow"].given_[0] == 60


@pytest.mark.slow
@pytest.mark.parametrize("time_limit", [None, 100])
def test_ctrl_c_stops_the_fit_and_keeps_the_last_model(time_limit):
    def interrupt(y):
        raise KeyboardInterrupt

    X, y, groups = linear_table(90, range(3))
    model = quick(AutoRegressor, time_limit=time_limit).fit(X, y, groups)
    before = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(extra_candidates={"a": Scripted(interrupt)}).fit(
            X[:, :2], -y, groups
        )
    assert_array_equal(model.predict(X), before)


@pytest.mark.slow
def test_the_default_effort_loads_no_torch_and_shows_progress():
    script = """
import sys, skinv
table = skinv.datasets.make_spurious_classification(90, random_state=0)
skinv.AutoClassifier(verbose=True).fit(*table).predict(table[0])
assert "torch" not in sys.modules
"""
    assert (
        b"100%"
        in subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True
        ).stderr
    )
