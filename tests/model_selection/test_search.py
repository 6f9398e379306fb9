import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skinv import InvariantMLPRegressor, make_transfer_pipeline
from skinv.datasets import make_spurious_classification
from skinv.exceptions import DivergenceError
from skinv.metrics import environment_scorer, extrapolation_scorer
from skinv.model_selection import (
    EnvironmentSearchCV,
    HoldOutEnvironment,
    WithinEnvironmentKFold,
    search_space,
)
from tests.helpers import small, weights_of


def make_search(estimator=None, space=None, **params):
    defaults = {
        "scoring": environment_scorer("neg_log_loss"),
        "n_iter": 2,
        "cv": 2,
        "random_state": 0,
        "verbose": False,
    }
    return EnvironmentSearchCV(estimator or small(), space, **defaults | params)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"scoring": environment_scorer("roc_auc")},
        {"scoring": {"a": "accuracy", "b": extrapolation_scorer()}, "refit": "b"},
        {"scoring": "accuracy", "refit": lambda results: 1},
    ],
)
@pytest.mark.slow
def test_it_equals_randomized_search(table, routing, options):
    X, y, groups = table
    options = {
        "n_iter": 3,
        "cv": WithinEnvironmentKFold(2),
        "random_state": 0,
        "return_train_score": True,
        **options,
    }
    with config_context(enable_metadata_routing=True):
        theirs = RandomizedSearchCV(small(), search_space("leir"), **options).fit(
            X, y, groups=groups
        )
    with config_context(enable_metadata_routing=routing):
        ours = clone(EnvironmentSearchCV(small(), **options)).fit(X, y, groups=groups)
        assert np.isfinite(ours.score(X, y, groups=groups))
        assert get_config()["enable_metadata_routing"] is routing
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for key in ours.cv_results_:
        if "_test_" in key or "_train_" in key:
            assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])
    assert (ours.best_params_, ours.multimetric_) == (
        theirs.best_params_,
        theirs.multimetric_,
    )
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))


def test_the_space_follows_the_estimator(table):
    pipeline = Pipeline(
        [("scale", StandardScaler()), ("net", small("irm", hidden_layer_sizes=(4, 4)))]
    )
    best = make_search(pipeline).fit(*table).best_params_
    assert best.keys() == {f"net__{name}" for name in search_space("irm")}
    assert len(best["net__hidden_layer_sizes"]) == 2
    linear = make_search(small("irm", hidden_layer_sizes=())).fit(*table)
    assert linear.best_estimator_.hidden_layer_sizes == ()
    with pytest.raises(ValueError, match="Pass param_distributions"):
        make_search(make_transfer_pipeline(small().fit(*table))).fit(*table)


def test_the_penalty_and_its_parameters_can_be_swept(table):
    space = [
        {"penalty": [None, "erm"]},
        {"penalty": ["leir", "mmd-rep"], "penalty__gamma": [0.1, 9.0]},
    ]
    search = make_search(space=space, n_iter=6).fit(*table)
    assert len(set(search.cv_results_["mean_test_score"])) >= 5


@pytest.mark.filterwarnings("error::UserWarning")
def test_estimators_splitters_and_scorers_that_want_no_groups(table):
    frozen = make_transfer_pipeline(small().fit(*table))
    search = make_search(
        frozen, {"probe__C": [1e-3, 1]}, scoring="accuracy", cv=KFold(2)
    ).fit(*table)
    assert_array_equal(weights_of(search.best_estimator_[0]), weights_of(frozen[0]))
    assert make_search(
        LogisticRegression(), {"C": [1e-9, 1]}, scoring="neg_log_loss"
    ).fit(*table).best_params_ == {"C": 1}


def test_counts_as_a_regression_target(table):
    X, _, groups = table
    search = make_search(
        small(model=InvariantMLPRegressor), scoring=environment_scorer()
    )
    assert search.fit(X, np.arange(300), groups).predict(X).shape == (300,)


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_a_held_out_environment_changes_no_weight(table, fraction):
    X, y, groups = table
    weights = np.linspace(1, 2, 300)
    cv = HoldOutEnvironment(2, validation_fraction=fraction, random_state=0)
    scoring = environment_scorer("neg_log_loss", aggregate="mean")
    first, second = (
        make_search(cv=cv, n_iter=1, scoring=scoring).fit(
            X, labels, groups, sample_weight=weights
        )
        for labels in (y, np.where(groups == 2, 1 - y, y))
    )
    assert first.best_score_ != second.best_score_
    seen = groups < 2
    direct = clone(first.best_estimator_).fit(
        X[seen], y[seen], groups[seen], weights[seen]
    )
    for search in (first, second):
        assert_array_equal(weights_of(search.best_estimator_), weights_of(direct))


def test_a_diverged_candidate_ranks_last(table):
    with pytest.warns(FitFailedWarning, match="Candidate 0 diverged") as caught:
        search = make_search(space={"learning_rate": [1e30, 0.01, 0.1]}, n_iter=3).fit(
            *table
        )
    assert UserWarning not in {each.category for each in caught}  # none of NaN scores
    assert np.isnan(search.cv_results_["split1_test_score"][0])
    assert search.cv_results_["rank_test_score"][0] == 3
    with pytest.raises(DivergenceError, match="Every candidate"):
        make_search(space={"learning_rate": [1e30, 1e31]}).fit(*table)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"space": {"warmup_epochs": [1, 99]}}, "never act"),
        ({"space": {"penalty": ["irm", "imr"]}}, "Unknown penalty"),
        ({"space": {"gamma": [1, 2]}}, "Invalid parameter"),
        ({"scoring": None}, "scoring is required"),
        ({"scoring": lambda *_: np.nan}, "is NaN"),
        ({"scoring": extrapolation_scorer(), "cv": HoldOutEnvironment(2)}, "only one"),
    ],
)
def test_a_configuration_error_stops_the_search(table, params, message):
    search = make_search(**params)
    with pytest.raises(ValueError, match=message):
        search.fit(*table)
    assert not hasattr(search, "cv_results_")


def test_it_needs_groups_and_shows_progress(table, capsys):
    with pytest.raises(ValueError, match="needs groups"):
        make_search().fit(*table[:2])
    make_search(verbose=True).fit(*table)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.slow
def test_extrapolation_finds_the_invariant_model_where_accuracy_does_not():
    X, y, groups = make_spurious_classification(12_000, random_state=0)
    seen = groups < 2
    search = make_search(
        small("irm", max_epochs=200, hidden_layer_sizes=(16,)),
        {"penalty_weight": [0, 1, 1e4]},
        n_iter=3,
        scoring={"far": extrapolation_scorer(), "plain": "accuracy"},
        refit="far",
    ).fit(X[seen], y[seen], groups[seen])
    assert search.score(X[seen], y[seen], groups=groups[seen]) > 0.6
    assert search.best_estimator_.score(X[~seen], y[~seen]) > 0.65
    assert search.cv_results_["rank_test_plain"][search.best_index_] == 3


@pytest.mark.parametrize(
    "scoring", ["accuracy", ["accuracy", "f1"], get_scorer("accuracy")]
)
def test_weights_reach_every_step_and_scorer_unasked(table, scoring):
    X, y, groups = table
    weights, model = (
        np.linspace(0.1, 3, 300),
        Pipeline([("s", StandardScaler()), ("m", small())]),
    )
    is_list = isinstance(scoring, list)
    search = make_search(
        model,
        {"m__l2_weight": [1e-3]},
        scoring=scoring,
        n_iter=1,
        cv=HoldOutEnvironment(2),
        refit="accuracy" if is_list else True,
    )
    search.fit(X, y, groups, sample_weight=weights)
    seen = groups < 2
    scaled = StandardScaler().fit(X[seen], sample_weight=weights[seen]).transform(X)
    expected = small(l2_weight=1e-3)
    expected.fit(scaled[seen], y[seen], groups[seen], weights[seen])
    assert_allclose(weights_of(search.best_estimator_[-1]), weights_of(expected))
    assert search.best_score_ == expected.score(scaled[~seen], y[~seen], weights[~seen])
    assert model[0].get_metadata_routing().fit.requests["sample_weight"] is None


def test_row_ids_are_refused_whatever_the_splitter(table):
    search = make_search(LogisticRegression(), {"C": [1, 2]}, cv=KFold(2))
    with pytest.raises(ValueError, match="row id"):
        search.fit(*table[:2], np.arange(300).clip(10))


@pytest.mark.cuda
def test_a_sweep_on_cuda(table):
    on_cpu, on_gpu = (
        make_search(small(device=d), n_jobs=2).fit(*table) for d in ("cpu", "cuda")
    )
    assert_allclose(on_gpu.best_score_, on_cpu.best_score_, atol=1e-3)


@pytest.mark.parametrize(
    ("refit", "error", "message"),
    [
        (False, AttributeError, "refit=False"),
        (lambda results: 0, ValueError, "several metrics"),
    ],
)
def test_score_says_why_it_has_no_answer(refit, error, message):
    X, y, groups = make_spurious_classification(90, random_state=0)
    search = make_search(
        LogisticRegression(),
        {"C": [0.1, 1.0]},
        scoring=["accuracy", "neg_log_loss"],
        refit=refit,
    ).fit(X, y, groups=groups)
    with pytest.raises(error, match=message):
        search.score(X, y)
