import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks import real_tables
from skinv import InvariantMLPRegressor
from skinv.datasets import make_spurious_classification
from skinv.exceptions import EnvironmentWarning
from skinv.inspection import compare_penalties, describe_shift, environment_report
from skinv.metrics import environment_scorer
from tests.forms import FORMS
from tests.helpers import small


def text_of(report):
    return " ".join(str(report).split())


def test_describe_shift_finds_what_was_planted():
    X, y, groups = make_spurious_classification(1500, random_state=0)
    y = np.where((groups == 1) & (X[:, 2] > 0), 1, y)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "lab", "shortcut"], index=y)
    frame["lab"] = np.where(groups == 0, np.nan, X[:, 3])
    frame["ward"] = np.where(X[:, 3] > 0, "east", None)
    sites = np.array(["Bern", "Lima", "Oslo"])[groups]
    shift = describe_shift(frame, y, sites)

    assert shift.has_label_shift
    assert "lab (100% in Bern)" in text_of(shift)
    assert "ward (" not in text_of(shift)
    assert shift.to_frame().loc["Lima", "prevalence of 1"] == y[groups == 1].mean()
    link = shift.to_frame("links").iloc[0]
    assert (link.name, link["lowest in"]) == ("shortcut", "Oslo")
    assert link["lowest r"] == pytest.approx(
        np.corrcoef(X[groups == 2, 4], y[groups == 2])[0, 1]
    )
    assert shift.environment_accuracy > 0.6
    as_polars = pl.DataFrame(
        {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}
    )
    assert (
        describe_shift(as_polars, pl.Series(y), sites.tolist()).findings
        == shift.findings
    )


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_matrix])
def test_describe_shift_finds_nothing_in_shuffled_environments(table, form):
    X, _, groups = table
    shift = describe_shift(form(X[:, 1:4]), X[:, 0] + X[:, 1], groups)
    assert not shift.has_label_shift
    assert shift.environment_accuracy == pytest.approx(1 / 3, abs=0.1)
    assert "No feature's correlation" in text_of(shift)


def test_heart_has_label_shift_and_missing_cholesterol():
    if not (real_tables.data_home() / "heart").is_dir():
        pytest.skip("needs UCI Heart Disease in $SKINV_DATA/heart")
    text = text_of(describe_shift(*real_tables.heart()))
    assert "36% (hungarian) to 93% (switzerland)" in text
    assert "chol (100% in switzerland)" in text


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
def test_every_form_gives_the_same_reports(form, monkeypatch):
    monkeypatch.setattr("skinv.inspection._study._ROW_RESAMPLES", 3)

    def scores(X, y, groups):
        report = environment_report(small().fit(X, y, groups), X, y, groups)
        comparison = compare_penalties(small(), X, y, groups, ["irm"])
        return [*sorted(report.to_frame()["score"]), *comparison.to_frame()["mean"]]

    table = make_spurious_classification(300, random_state=0)
    assert scores(*FORMS[form](*table)) == pytest.approx(scores(*table))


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
    assert frame["mean error"].tolist() == pytest.approx([0, -1, -2])
    assert frame["score"].tolist() == pytest.approx([0, -1, -2])


def test_a_penalty_helps_against_a_shortcut():
    data = make_spurious_classification(3000, random_state=0)
    model = make_pipeline(
        StandardScaler(), small(max_epochs=150, hidden_layer_sizes=(16,))
    )
    result = compare_penalties(model, *data, penalties=["irm"])
    frame = result.to_frame()
    assert list(frame.index) == ["constant", "linear", "no penalty", "irm"]
    assert result.helped == ["irm"]
    assert frame.loc["irm", "worst gain"] > frame.loc["irm", "worst ±"] > 0
    assert frame.loc["irm", "worst"] == result.to_frame("environments")["irm"].min()
    X, y, groups = data
    linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        X[groups < 2], y[groups < 2]
    )
    assert frame.loc["linear", "worst"] == linear.score(X[groups == 2], y[groups == 2])


def test_nothing_beats_the_constant_when_features_only_name_the_environment():
    rng = np.random.default_rng(0)
    groups = np.arange(480) // 20
    X = rng.normal(size=(24, 6))[groups] + rng.normal(0, 0.1, (480, 6))
    y = rng.normal(size=24)[groups] + rng.normal(0, 0.1, 480)
    result = compare_penalties(
        small(model=InvariantMLPRegressor, max_epochs=40), X, y, groups, ["vrex"]
    )
    assert result.beats_constant == []
    assert "Nothing beats the constant" in text_of(result)
    assert len(result.to_frame("environments")) == 24


def test_an_idle_penalty_does_not_help(table):
    model = make_pipeline(
        FunctionTransformer(), small(penalty_weight=0, warmup_epochs=0)
    )
    result = compare_penalties(model, *table, penalties={"idle": "irm"})
    assert result.helped == []
    assert "No penalty helped" in text_of(result)
    assert result.to_frame().loc["idle", "mean ±"] == 0  # the resamples are paired


def test_two_environments_get_an_explanation_and_what_can_be_done(table):
    X, y, groups = table
    result = compare_penalties(small(), X, y, groups > 0, ["irm"])
    assert "takes a third" in text_of(result)
    assert list(result.to_frame().index) == ["constant", "linear", "no penalty"]
    assert result.to_frame("within")["irm"].between(0, 1).all()


@pytest.mark.parametrize(
    ("estimator", "penalties", "message"),
    [
        (LogisticRegression(), ["irm"], "0 trainable"),
        (small(), ["imr"], "Unknown penalty"),
        (small(), [], "at least one"),
        (GridSearchCV(small(), {}), ["irm"], "is a search"),
    ],
)
def test_compare_penalties_refuses_early(table, estimator, penalties, message):
    with pytest.raises(ValueError, match=message):
        compare_penalties(estimator, *table, penalties)


@pytest.mark.parametrize("scoring", [environment_scorer(), ["accuracy", "f1"]])
def test_only_one_plain_metric_is_taken(table, scoring):
    with pytest.raises(ValueError, match="one plain metric"):
        compare_penalties(small(), *table, scoring=scoring)


def test_the_linear_baseline_gets_the_class_weights(table):
    X, y, groups = table
    model = small(hidden_layer_sizes=(), class_weight={1: 50})
    frame = compare_penalties(model, *table).to_frame("environments")
    linear = LogisticRegression(class_weight={1: 50}).fit(X[groups > 0], y[groups > 0])
    assert frame.loc[0, "linear"] == linear.score(X[groups == 0], y[groups == 0])
    assert list(frame.columns[3:]) == ["irm", "vrex"]


@pytest.mark.parametrize("n_other_classes", [1, 2])
def test_a_class_of_one_environment_leaves_that_one_out(
    table, n_other_classes, monkeypatch
):
    monkeypatch.setattr("skinv.inspection._study._ROW_RESAMPLES", 3)
    X, y, groups = table
    y = np.where((groups == 0) & (X[:, 0] > 0), 2, y % n_other_classes)
    with pytest.warns(EnvironmentWarning, match="environments 0 "):
        result = compare_penalties(
            small(), X, y, groups, ["irm"], scoring="neg_log_loss"
        )
    assert list(result.to_frame("environments").index) == [1, 2]
