import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skinv.datasets import make_spurious_classification
from skinv.exceptions import EnvironmentWarning
from skinv.inspection import compare_penalties, describe_shift, environment_report
from tests.forms import FORMS
from tests.helpers import small, text_of


def test_users_text_is_escaped(table):
    X, y, groups = table
    sites = np.array(["<script>a", "b&", "c"])[groups]
    for report in (
        describe_shift(
            pd.DataFrame(X).add_prefix("<script>"), np.where(y, "<script>", "no"), sites
        ),
        environment_report(LogisticRegression().fit(X, y), X, y, sites),
    ):
        assert "<script>" not in report._repr_html_()
        assert "&lt;script&gt;a" in report._repr_html_()


class Fixed(ClassifierMixin, BaseEstimator):
    """Has some columns as its features, and the sum of others as its logit."""

    def __init__(self, features, logit):
        self.features, self.logit, self.classes_ = features, logit, np.arange(2)

    def fit(self, X, y):
        return self

    def transform(self, X):
        return X[:, self.features]

    def decision_function(self, X):
        return X[:, self.logit].sum(axis=1)

    def predict(self, X):
        return (self.decision_function(X) > 0) * 1


@pytest.mark.parametrize(
    ("features", "logit", "diagnosis"),
    [
        ([0, 1], [0, 1], "invariant representation"),
        ([0, 1, 4], [0, 1], "invariant classifier only"),
        ([0, 1, 4], [4], "neither"),
        ([0, 1, 5], [0, 1], "undetermined"),
    ],
)
@pytest.mark.slow
def test_diagnosis(features, logit, diagnosis):
    X, y, groups = make_spurious_classification(
        3000, spurious_flips=(0.05, 0.3), random_state=0
    )
    X = np.column_stack([X, 10 * groups])
    assert (
        environment_report(Fixed(features, logit), X, y, groups).diagnosis == diagnosis
    )


@pytest.mark.parametrize(
    ("n_large", "diagnosis", "words"),
    [(2, "neither", "leaves out 9"), (1, "undetermined", "so few rows")],
)
def test_a_tiny_environment_does_not_pass_for_invariance(n_large, diagnosis, words):
    X, y, groups = make_spurious_classification(
        2000, spurious_flips=(0.05, 0.3)[:n_large], random_state=0
    )
    groups[:3] = 9
    report = environment_report(Fixed([0, 1, 4], [4]), X, y, groups)
    assert report.diagnosis == diagnosis
    assert words in text_of(report)
    assert report.to_frame().loc[9, "size"] == 3


def test_labels_of_another_task_are_noticed(table):
    X, y, groups = table
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="does not know: 5, 6"):
        environment_report(model, X, y + 5, groups)
    with pytest.warns(UserWarning, match="does not know: 2"):
        environment_report(model, X, groups, y)


def test_a_model_may_take_text_columns_itself(table):
    X, y, groups = table
    X = pd.DataFrame(
        {"a": X[:, 0], "ward": pd.Categorical(np.array(["x", "y", "z"])[groups])}
    )
    X["a"] /= 100
    model = HistGradientBoostingClassifier(max_iter=3).fit(X, y)
    assert environment_report(model, X, y, groups).overlap == 0


@pytest.mark.parametrize(
    "form", ["date objects", "intervals", "pandas", "polars", "coo"]
)
@pytest.mark.slow
def test_every_form_gives_the_same_reports(form, monkeypatch):
    monkeypatch.setattr("skinv.metrics._resampled._MAX_SITE_RESAMPLES", 3)

    def scores(X, y, groups):
        report = environment_report(small().fit(X, y, groups), X, y, groups)
        comparison = compare_penalties(small(), X, y, groups, ["irm"])
        return [*sorted(report.to_frame()["score"]), *comparison.to_frame()["mean"]]

    table = make_spurious_classification(300, random_state=0)
    assert scores(*FORMS[form](*table)) == pytest.approx(scores(*table))


@pytest.mark.slow
def test_scores_intervals_and_calibration():
    X, y, groups = make_spurious_classification(1500, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        X[groups == 1], y[groups == 1]
    )
    y = y * (groups > 0)
    with pytest.warns(EnvironmentWarning, match="environments 0"):
        report = environment_report(model, X, y, groups, scoring="roc_auc")
    frame, p = report.to_frame(), model.predict_proba(X)[:, 1]
    assert report.worst_environment == 2
    assert frame.loc[1, "score"] == roc_auc_score(y[groups == 1], p[groups == 1])
    assert (
        frame.loc[1, "low"]
        < frame.loc[1, "score"]
        < frame.loc[1, "high"]
        < frame.loc[1, "low"] + 0.1
    )
    assert frame.loc[0, "calibration error"] == pytest.approx(p[groups == 0].mean())
    assert frame.loc[1, "calibration error"] < 0.07


def test_a_regressor_reports_its_mean_error(table):
    X, _, groups = table
    model = LinearRegression().fit(X, X[:, 0])
    frame = environment_report(model, X, X[:, 0] + groups, groups).to_frame()
    assert frame["mean error"].tolist() == pytest.approx([0, -1, -2], abs=1e-5)
    assert frame["score"].tolist() == pytest.approx([0, -1, -2], abs=1e-5)


def test_control_characters_are_shown_escaped(table):
    X, y, groups = table
    sites = np.array(["a\x1b[2J", "b\r\n", "c\u202e"])[groups]
    frame = pd.DataFrame(X).add_prefix("\x07")
    for report in (
        describe_shift(frame, np.where(y, "\x1b", "no"), sites),
        environment_report(LogisticRegression().fit(X, y), X, y, sites),
    ):
        assert repr(report).replace("\n", "").isprintable()
        assert r"a\x1b[2J" in repr(report)
        assert report.to_frame().index[0] == sites[groups == 0][0]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("column", [2, 4])
@pytest.mark.slow
def test_the_diagnosis_ignores_units(column, unit):
    X, y, groups = make_spurious_classification(
        1500, spurious_flips=(0.05, 0.4), random_state=0
    )
    model = Fixed([0, 1, 2, 4], [0, 1])
    expected = environment_report(model, X, y, groups)
    X = X.astype(float)
    X[:, column] = unit * (X[:, column] + 3)
    report = environment_report(model, X, y, groups)
    assert report.diagnosis == expected.diagnosis == "invariant classifier only"
    assert report.tables["invariance"][0] == pytest.approx(
        expected.tables["invariance"][0]
    )


@pytest.mark.parametrize("n_outliers", [1, 60])
@pytest.mark.slow
def test_outlying_targets_and_their_units_do_not_change_the_diagnosis(n_outliers):
    rng = np.random.default_rng(0)
    groups, X = np.arange(1500) % 3, rng.normal(size=(1500, 2))
    y = X[:, 0] * np.array([2, 1, -1])[groups] + rng.normal(0, 0.3, 1500)
    model = LinearRegression().fit(X, y)
    both = np.column_stack([y, 1000 * X[:, 1]])
    assert (
        environment_report(LinearRegression().fit(X, both), X, both, groups).diagnosis
        == "neither"
    )
    y[:n_outliers] = 9999
    assert environment_report(model, X, y, groups).diagnosis == "neither"


@pytest.mark.parametrize(("n_environments", "n_idle"), [(3, 60), (20, 0)])
@pytest.mark.slow
def test_the_table_shows_what_many_columns_or_environments_would_hide(
    n_environments, n_idle
):
    flips = [0.1] * (n_environments - 1) + [0.9]
    X, y, groups = make_spurious_classification(
        3000, n_noise=n_idle, spurious_flips=flips, random_state=0
    )
    report = environment_report(LogisticRegression().fit(X, y), X, y, groups)
    assert report.diagnosis == "neither"
    for row in report.tables["invariance"]:
        assert row["invariant"] is False
        assert row["EIRS"] > row["limit"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_shuffled_environments_are_not_faulted(seed):
    rng = np.random.default_rng(seed)
    X, groups = rng.lognormal(size=(1500, 3)), rng.integers(6, size=1500)
    y = X[:, 0] + rng.normal(size=1500)
    model = LinearRegression().fit(X, y)
    X[0], y[1], groups[1] = 1e4, 9999, 9
    report = environment_report(model, X, y, groups)
    assert report.diagnosis == "invariant representation"
    assert report.worst_environment != 9


@pytest.mark.slow
def test_scores_on_training_environments_are_called_optimistic(table):
    X, y, groups = table
    network = small().fit(*table)
    assert "trained on 0, 1, 2, so its scores there are optimistic" in text_of(
        environment_report(network, *table)
    )
    assert "optimistic" not in text_of(environment_report(network, X, y, groups + 3))
    assert "optimistic" in text_of(
        environment_report(LogisticRegression().fit(X, y), *table)
    )


@pytest.mark.parametrize(
    "model",
    [RidgeClassifier(), OutputCodeClassifier(LogisticRegression(), random_state=0)],
)
def test_a_classifier_without_probabilities_and_sites_by_year(table, model):
    X, y, groups = table
    y = np.where(y, "ill", "well")
    places = pd.DataFrame({"site": np.array(["a", "b", "c"])[groups], "year": 2020})
    report = environment_report(model.fit(X, y), X, y, places)
    assert report.worst_environment == ("c", 2020)
    assert report.tables["environments"][2]["score"] == model.score(
        X[groups == 2], y[groups == 2]
    )


@pytest.mark.slow
def test_a_true_model_of_shifted_features_or_of_a_constant_is_not_faulted():
    groups = np.arange(900) % 3
    X = np.random.default_rng(0).normal(groups)[:, None]
    for y, diagnosis in [
        (X[:, 0], "invariant representation"),
        (np.full(900, 0.1), "undetermined"),
    ]:
        assert (
            environment_report(LinearRegression().fit(X, y), X, y, groups).diagnosis
            == diagnosis
        )
