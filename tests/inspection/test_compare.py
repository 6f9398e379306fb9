import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skinv import InvariantMLPRegressor, validate
from skinv.datasets import make_spurious_classification
from skinv.exceptions import EnvironmentWarning
from skinv.inspection import compare_penalties, environment_report
from skinv.metrics import environment_scorer
from tests.helpers import small, text_of


@pytest.mark.slow
def test_a_penalty_helps_against_a_shortcut():
    data = make_spurious_classification(1500, random_state=0)
    model = make_pipeline(
        StandardScaler(), small(max_epochs=80, hidden_layer_sizes=(16,))
    )
    result = compare_penalties(model, *data, penalties=["irm"])
    frame = result.to_frame()
    assert list(frame.index) == ["constant", "linear", "no penalty", "irm"]
    assert result.helped == ["irm"]
    assert frame.loc["irm", "worst gain"] > frame.loc["irm", "worst ±"] > 0
    assert frame.loc["irm", "worst"] == result.to_frame("environments")["irm"].min()


@pytest.mark.slow
def test_the_folds_and_baselines_are_those_of_validate(table):
    X, y, _ = table
    groups = np.arange(300) % 12
    model = small(max_epochs=1, hidden_layer_sizes=(), penalty_weight=1)
    compared = compare_penalties(model, X, y, groups).to_frame("environments")
    assert list(compared) == ["constant", "linear", "no penalty", "irm", "vrex"]
    validated = validate(DummyClassifier(), X, y, groups, scoring="accuracy")
    for baseline in ("constant", "linear"):
        expected = validated._evidence.measures[baseline]["accuracy"].values
        assert compared[baseline].tolist() == pytest.approx(expected)


def test_the_reports_speak_of_hospitals(table):
    X, y, groups = table
    hospital = pd.Series(groups, name="hospital")
    for report in (
        compare_penalties(small(max_epochs=1), X, y, hospital, ["irm"]),
        environment_report(LogisticRegression().fit(X, y), X, y, hospital),
    ):
        assert "hospitals" in text_of(report)
        assert "environment" not in " ".join(report.findings)


@pytest.mark.slow
def test_nothing_beats_the_constant_when_features_only_name_the_environment():
    rng = np.random.default_rng(0)
    groups = np.arange(480) // 20
    X = rng.normal(size=(24, 6))[groups] + rng.normal(0, 0.1, (480, 6))
    y = rng.normal(size=24)[groups] + rng.normal(0, 0.1, 480)
    model = small(model=InvariantMLPRegressor, max_epochs=20, penalty_weight=1)
    result = compare_penalties(model, X, y, groups, ["vrex"])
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


def test_a_class_that_only_one_environment_has(table, monkeypatch):
    monkeypatch.setattr("skinv.metrics._resampled._MAX_SITE_RESAMPLES", 3)
    X, y, groups = table
    is_new = (groups == 0) & (X[:, 0] > 0)
    result = compare_penalties(
        small(), X, np.where(is_new, 2, y), groups, ["irm"], scoring="neg_log_loss"
    )
    # A class that was never seen is a costly mistake.
    assert (result.to_frame("environments").loc[0] < -5).all()
    with pytest.raises(ValueError, match="at least two environments"):
        compare_penalties(small(), X, is_new, groups, ["irm"])


def test_an_environment_without_a_score_is_left_out(table):
    X, y, groups = table
    y = np.where(groups == 0, 0, y)
    with pytest.warns(EnvironmentWarning, match="environments 0 "):
        result = compare_penalties(small(), X, y, groups, ["irm"], scoring="roc_auc")
    assert list(result.to_frame("environments").index) == [1, 2]
    assert "leave out 0" in text_of(result)


@pytest.mark.slow
def test_one_mistyped_name_does_not_decide_a_comparison():
    X, y, groups = make_spurious_classification(
        900, spurious_flips=(0.5,) * 3, random_state=0
    )
    model, groups = small(max_epochs=40), groups.astype("U4")
    rest = np.arange(900) != 773
    clean = compare_penalties(model, X[rest], y[rest], groups[rest], ["irm"])
    y[773], groups[773] = 1 - y[773], "typo"
    with pytest.warns(EnvironmentWarning, match="'typo' have too few rows"):
        result = compare_penalties(model, X, y, groups, ["irm"])
    assert result.tables == clean.tables
    assert "'typo'" in text_of(result)


@pytest.mark.slow
def test_a_small_environment_counts_for_less(table):
    X, y, groups = table
    groups[:10], y[:10] = 3, X[:10, 0] + X[:10, 1] < 0
    result = compare_penalties(small(), X, y, groups, ["irm"])
    scores, row = (
        result.to_frame("environments")["linear"],
        result.to_frame().loc["linear"],
    )
    weight = (10 / (np.bincount(groups)[:3].max() / 4)) ** 2
    assert row["mean"] == pytest.approx(
        np.average(scores, weights=[1, 1, 1, weight]), abs=0.005
    )


def test_other_estimators_stand_beside_the_penalties(table):
    X, y, groups = table
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    result = compare_penalties(small(), *table, ["irm"], others={"tree": tree})
    assert not hasattr(tree, "tree_")
    tree.fit(X[groups > 0], y[groups > 0])
    score = result.to_frame("environments").loc[0, "tree"]
    assert score == tree.score(X[groups == 0], y[groups == 0])
    assert "Of the other models" in text_of(result)
    for others, message in [
        ({"irm": tree}, "label 'irm'"),
        ({"a": LinearRegression()}, "no estimator for class"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare_penalties(small(), *table, ["irm"], others=others)


def test_a_scorer_of_ones_own_gets_the_real_rows(table, monkeypatch):
    monkeypatch.setattr("skinv.metrics._resampled._MAX_SITE_RESAMPLES", 3)
    X, y, groups = table

    def profit(model, rows, labels):
        return float(np.mean(rows[:, 0] ** 2 + 0 * model.predict(rows)))

    expected = [np.mean(X[groups == e, 0] ** 2) for e in range(3)]
    comparison = compare_penalties(small(), *table, ["irm"], scoring=profit)
    scores = comparison.to_frame("environments")
    assert scores["irm"].tolist() == pytest.approx(expected)
    assert scores["constant"].tolist() == pytest.approx(expected)
    report = environment_report(LogisticRegression().fit(X, y), *table, scoring=profit)
    assert report.to_frame()["score"].tolist() == pytest.approx(expected)
