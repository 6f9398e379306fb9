import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from skinv._core._sites import Sites
from skinv._outcomes import estimator_task, read_target
from skinv.exceptions import (
    ColumnWarning,
    DivergenceError,
    EnvironmentWarning,
    UnfamiliarRowsWarning,
)
from skinv.metrics import environment_scorer, extrapolation_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.model_selection._held_out import Dataset, predict_held_out


def run(estimator, X, y, groups, **params):
    data = Dataset(X, y, Sites.read(groups, len(y), "test"), **params)
    outcome, _ = read_target(y, len(y), estimator_task(estimator))
    splits, models = data.split(LeaveOneGroupOut()), {"model": estimator}
    return predict_held_out(models, outcome, data, splits, keep_models=True, n_jobs=1)


class Witness(RegressorMixin, BaseEstimator):
    def fit(self, X, y, groups=None, sample_weight=None):
        self.given_ = X[:, 0], groups, sample_weight
        return self

    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("estimator", "find"),
    [
        (Witness(), lambda model: model),
        (make_pipeline(FunctionTransformer(), Witness()), lambda model: model[-1]),
        (TransformedTargetRegressor(Witness()), lambda model: model.regressor_),
        (
            GridSearchCV(Witness(), {}, cv=LeaveOneGroupOut()),
            lambda m: m.best_estimator_,
        ),
    ],
)
def test_groups_and_weights_arrive_with_their_rows(estimator, find, routing):
    ids = np.arange(30)
    groups = np.array(["a", "b", "c"])[ids % 3]
    with config_context(enable_metadata_routing=routing):
        held_out = run(estimator, ids[:, None], ids, groups, sample_weight=ids + 1.0)
    record = held_out.record
    assert_array_equal(record.prediction("model"), record.rows)
    assert_array_equal(record.sites.index, np.repeat([0, 1, 2], 10))
    for model, left_out in zip(held_out.models["model"], "abc", strict=True):
        rows, given, weights = find(model).given_
        assert_array_equal(rows, ids[groups != left_out])
        assert_array_equal(given, groups[rows])
        assert_array_equal(weights, rows + 1)


@pytest.mark.parametrize(
    ("estimator", "is_weighted"),
    [
        (KNeighborsClassifier(), False),
        (AdaBoostClassifier(n_estimators=3, random_state=0), True),
        (SVC(kernel="precomputed"), True),
    ],
)
def test_any_estimator_predicts_as_in_scikit_learn(table, estimator, is_weighted):
    X, y, groups = table
    X = X @ X.T if isinstance(estimator, SVC) else X
    weights = {"sample_weight": 1 + 5.0 * y}
    held_out = run(estimator, X, y, groups, **weights)
    expected = cross_val_predict(
        estimator,
        X,
        y,
        groups=groups,
        cv=LeaveOneGroupOut(),
        params=weights if is_weighted else {},
    )
    assert_array_equal(
        held_out.record.responses["model"]["predict"], expected[held_out.record.rows]
    )


def test_probabilities_line_up_where_training_lacks_a_class(table):
    X, y, groups = table
    y = np.where((groups == 1) & (X[:, 0] > 0), "a", np.where(y, "b", "c"))
    held_out = run(LogisticRegression(), X, y, groups)
    p = held_out.record.prediction("model")[held_out.record.sites.index == 1]
    assert not p[:, 0].any()
    assert_allclose(p[:, 1:], held_out.models["model"][1].predict_proba(X[groups == 1]))


@pytest.mark.parametrize("error", [DivergenceError, KeyError])
def test_only_divergence_is_survived(table, error):
    def fail(X):
        raise error("the cause")

    model = make_pipeline(FunctionTransformer(fail), DummyClassifier())
    if error is DivergenceError:
        assert str(run(model, *table).errors["model"]) == "the cause"
    else:
        with pytest.raises(KeyError, match="the cause"):
            run(model, *table)


class Scripted(BaseEstimator):
    """Scores as it is told to in the environment that its feature names."""

    def __init__(self, scores=()):
        self.scores = scores

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return self.scores[X[0, 0]]


UNEVEN, EVEN = (1.0, 1.0, 0.3), (0.7, 0.7, 0.7)
GROUPS = np.arange(120) % 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (environment_scorer(), [0.3, 0.7]),
        (environment_scorer(aggregate="mean"), [2.3 / 3, 0.7]),
        (extrapolation_scorer(reach=1), [-0.4, 0.7]),
    ],
)
def test_a_search_judges_all_held_out_environments_together(scorer, expected):
    search = EnvironmentSearchCV(
        Scripted(),
        {"scores": [UNEVEN, EVEN]},
        scoring=scorer,
        cv=LeaveOneGroupOut(),
        n_iter=2,
    ).fit(GROUPS[:, None], GROUPS, GROUPS)
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert search.best_index_ == np.argmax(expected)
    assert search.best_score_ == pytest.approx(max(expected))


@pytest.mark.usefixtures("routing")
def test_in_a_search_of_scikit_learn_the_scorer_names_the_fix():
    search = GridSearchCV(
        Scripted(),
        {"scores": [UNEVEN, EVEN]},
        scoring=environment_scorer(),
        cv=LeaveOneGroupOut(),
    )
    with pytest.warns(
        EnvironmentWarning, match="ranks by the mean.*EnvironmentSearchCV"
    ):
        search.fit(GROUPS[:, None], GROUPS, groups=GROUPS)


def test_an_environment_counts_by_its_whole_size_and_not_a_folds_share():
    groups = np.repeat([0, 1, 2], [1000, 1000, 35])
    search = EnvironmentSearchCV(
        Scripted(), {"scores": [UNEVEN, EVEN]}, scoring=environment_scorer(), n_iter=2
    )
    search.fit(groups[:, None], np.zeros(2035), groups)
    assert_allclose(search.cv_results_["mean_test_score"], [0.3, 0.7])


def test_many_small_environments_count_in_full():
    groups = np.repeat(np.arange(51), [400] + [7] * 50)
    assert (
        environment_scorer()(Scripted([1] + [0] * 50), groups[:, None], groups, groups)
        == 0
    )


def test_tuples_are_held_out_by_a_splitter_of_scikit_learn(table):
    X, y, groups = table
    held_out = run(DummyClassifier(), X, y, [("a", g) for g in groups])
    assert_array_equal(held_out.record.folds, groups[held_out.record.rows])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=2),
        LogisticRegressionCV(Cs=1),
        GridSearchCV(LogisticRegression(), {}),
    ],
)
def test_estimators_with_a_scoring_of_their_own_take_weights(table, estimator):
    X, y, groups = table
    search = EnvironmentSearchCV(
        estimator, {}, scoring=environment_scorer(), n_iter=1, cv=2
    )
    assert search.fit(X, y, groups, sample_weight=1 + 999.0 * y).best_score_ > 0.99


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "last", [LogisticRegressionCV(Cs=1, cv=2), RFECV(LogisticRegression(), cv=2)]
)
def test_a_pipeline_that_cannot_be_routed_is_fitted_only_once(table, last):
    X, y, groups = table
    fits = []

    class Counted(FunctionTransformer):
        def fit(self, X, y=None):
            fits.append(len(X))
            return super().fit(X, y)

    data = Dataset(X, y, Sites.of(groups), sample_weight=1.0 + y)
    data.fit(make_pipeline(Counted(), last), None)
    assert fits == [len(X)]


@pytest.mark.filterwarnings("error")
def test_a_splitter_gets_groups_unless_it_is_known_to_ignore_them(table):
    X, y, groups = table

    class Undeclared(KFold):
        def split(self, X, y=None, groups=None):
            return LeaveOneGroupOut().split(X, y, groups)

    data = Dataset(X, y, Sites.of(groups))
    assert len(data.split(KFold(2))) == 2
    assert len(data.split(Undeclared(2))) == 3


def test_held_out_rows_are_not_called_unfamiliar_but_other_warnings_stay(table):
    class Warner(DummyClassifier):
        def fit(self, X, y):
            warnings.warn("fit", ColumnWarning, stacklevel=1)
            return super().fit(X, y)

        def predict(self, X):
            warnings.warn("unfamiliar", UnfamiliarRowsWarning, stacklevel=1)
            warnings.warn("predict", ColumnWarning, stacklevel=1)
            return super().predict(X)

    with pytest.warns(ColumnWarning) as caught:
        run(Warner(), *table)
    assert {str(each.message) for each in caught} == {"fit", "predict"}


@pytest.mark.filterwarnings("ignore")
def test_a_nested_search_passes_weights_to_what_cannot_be_routed(table):
    X, y, groups = table
    weights = 1 + 9.0 * y
    inner = LogisticRegressionCV(Cs=[1], cv=2)
    search = EnvironmentSearchCV(inner, {}, scoring="accuracy", n_iter=1, cv=2)
    fitted, _ = Dataset(X, y, Sites.of(groups), sample_weight=weights).fit(search, None)
    assert_allclose(fitted.best_estimator_.coef_, inner.fit(X, y, weights).coef_)
