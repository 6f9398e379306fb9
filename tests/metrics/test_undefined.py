"""Only a metric that is undefined may leave an environment out."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer_names, roc_auc_score

from skinv.exceptions import EnvironmentWarning
from skinv.metrics import environment_scorer, environment_scores


class Echo(ClassifierMixin, BaseEstimator):
    """Predicts the class that its one feature names."""

    classes_ = np.arange(3)

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.ravel(X)


@pytest.mark.parametrize("scoring", [None, "accuracy", "roc_auc", "neg_log_loss", "f1"])
def test_a_gap_in_an_environment_of_one_class_is_an_error(table, scoring):
    X, y, groups = table
    model = LogisticRegression().fit(X, y)
    y[groups == 1], X[np.argmax(groups == 1), 0] = 0, np.nan
    with pytest.raises(ValueError, match="NaN"):
        environment_scorer(scoring)(model, X, y, groups)


@pytest.mark.filterwarnings("error::skinv.exceptions.EnvironmentWarning")
@pytest.mark.parametrize("metric", ["recall", "precision", "f1", "jaccard"])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_predicting_an_absent_class_is_a_mistake(metric, average):
    predicted, y = np.c_[[0, 1, 2, 2, 2, 2, 2]], [0, 1, 2, 0, 1, 0, 1]
    scorer = environment_scorer(f"{metric}_{average}")
    assert scorer(Echo(), predicted, y, list("aaabbbb")) == 0


@pytest.fixture
def lacking(table):
    """Three classes, of which environment 1 has two."""
    X, y, groups = table
    y = np.where((X[:, 0] > 0.5) & (groups != 1), 2, y)
    return LogisticRegression().fit(X, y), X, y, groups


@pytest.mark.filterwarnings("error::skinv.exceptions.EnvironmentWarning")
@pytest.mark.parametrize(
    "scoring",
    sorted(
        {"roc_auc_ovo", "d2_log_loss_score", "d2_brier_score"} & {*get_scorer_names()}
    ),
)
def test_a_metric_is_kept_where_it_is_defined_on_fewer_classes(lacking, scoring):
    model, X, y, groups = lacking
    score = environment_scores(*lacking, scoring=scoring)[1]
    p, y = model.predict_proba(X[groups == 1]), y[groups == 1]
    truth = np.eye(3)[y]
    prior = truth.mean(axis=0)
    assert score == pytest.approx(
        {
            "roc_auc_ovo": np.mean([roc_auc_score(y == k, p[:, k]) for k in (0, 1)]),
            "d2_log_loss_score": 1
            - np.log(p[truth > 0]).sum() / np.log(prior[y]).sum(),
            "d2_brier_score": 1
            - ((p - truth) ** 2).sum() / ((prior - truth) ** 2).sum(),
        }[scoring],
        rel=1e-4,
    )


def test_one_against_the_rest_is_undefined_for_an_absent_class(lacking):
    with pytest.warns(EnvironmentWarning, match="undefined in the environments 1"):
        assert list(environment_scores(*lacking, scoring="roc_auc_ovr")) == [0, 2]


@pytest.mark.parametrize("scoring", ["roc_auc", "f1"])
def test_a_mistyped_label_does_not_remove_its_environment(table, scoring):
    X, y, groups = table
    model = LogisticRegression().fit(X, y)
    y[0] = 7
    with pytest.raises(ValueError, match="y holds 7, which the model does not know"):
        environment_scores(model, X, y, groups, scoring=scoring)
