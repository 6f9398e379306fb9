import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from skinv import InvariantMLPRegressor, InvariantNetClassifier
from skinv.inspection import (
    EnvironmentScoresDisplay,
    ExpectedLabelsDisplay,
    RepresentationDisplay,
    TrainingCurveDisplay,
)
from skinv.metrics import environment_scores, expected_labels
from tests.helpers import small


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.draw_without_rendering()  # bad maths in a label fails only here


@pytest.fixture(params=["three sites", "42 patients"])
def case(request, table):
    X, y, groups = table
    if request.param == "three sites":
        groups, model = np.array(["_a", r"$\b$", "c"])[groups], small(warmup_epochs=2)
    else:
        y, groups = X[:, 0] + y, np.arange(300) % 42
        model = small(model=InvariantMLPRegressor, warmup_epochs=2, penalty_weight=9)
    return model.fit(X, y, groups), X, y, groups


def test_scores_are_drawn_worst_first(case, ax):
    display = EnvironmentScoresDisplay.from_estimator(*case, ax=ax)
    scores = environment_scores(*case, scoring=display.score_name)
    assert display.ax_ is ax
    # A loss is drawn as positive.
    assert_allclose(ax.lines[0].get_xdata(), np.abs(sorted(scores.values())))
    assert len(ax.get_yticklabels()) == len(scores)


def test_training_curves_mark_the_warmup(case, ax):
    model = case[0]
    display = TrainingCurveDisplay.from_estimator(
        make_pipeline("passthrough", model), ax=ax
    )
    shade = ax.patches[0]
    assert shade.get_path().get_extents(shade.get_patch_transform()).width == 2.5
    assert_allclose(
        display.penalty_ax_.lines[0].get_ydata(),
        [record["penalty"] for record in model.history_],
    )
    assert len(ax.get_legend().get_texts()) <= 5


@pytest.mark.parametrize("color_by", ["environment", "label"])
def test_every_row_is_drawn_once(case, ax, color_by):
    RepresentationDisplay.from_estimator(*case, color_by=color_by, ax=ax)
    rows = [dots for dots in ax.collections if "centre" not in dots.get_label()]
    assert sum(len(dots.get_offsets()) for dots in rows) == 300
    assert len(ax.get_legend().get_texts()) <= 5


def test_expected_labels_end_at_those_of_the_fitted_model(table, ax):
    X, y, groups = table
    pipeline, strata = make_pipeline(StandardScaler(), small()), X[:, 4] > 0
    display = ExpectedLabelsDisplay.from_estimator(
        pipeline, X, y, groups, strata=strata, ax=ax
    )
    assert not hasattr(pipeline[-1], "history_")
    scaled = StandardScaler().fit_transform(X)
    expected = expected_labels(
        small().fit(scaled, y, groups).transform(scaled), y, groups
    )
    assert display.epochs.tolist() == [1, 2, 3, 4, 5, 6]
    assert_allclose(
        display.expected[-1, 1], expected[strata, :, 1].mean(axis=0), atol=1e-5
    )


def test_an_outlier_does_not_squeeze_the_picture(table, ax):
    X, y, groups = table
    model = small().fit(*table)
    X[0] *= 1000
    display = RepresentationDisplay.from_estimator(model, X, y, groups, ax=ax)
    assert np.ptp(ax.get_xlim()) < 10 * np.ptp(
        np.percentile(display.points[:, 0], [25, 75])
    )
    assert ax.get_title("right").startswith("Outliers beyond the axes")


def test_the_scores_of_one_environment_can_be_drawn(table, ax):
    X, y, _ = table
    model = small().fit(*table)
    display = EnvironmentScoresDisplay.from_estimator(model, X, y, ["new"] * 300, ax=ax)
    assert display.scores.tolist() == [model.score(X, y)]


def test_long_names_stay_inside_the_figure(table):
    X, y, _ = table
    groups = [f"Saint Mary's University Hospital {i % 6}" for i in range(300)]
    ax = Figure((7.5, 4.2), layout="constrained").subplots()
    TrainingCurveDisplay.from_estimator(small().fit(X, y, groups), ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().width < ax.figure.bbox.width


def test_token_ids_and_tuples_of_groups_can_be_drawn(table, ax):
    X, y, groups = table
    tokens, places = (X > 0) * 1, [("site", int(g)) for g in groups]
    model = InvariantNetClassifier(nn.Embedding(2, 3), max_epochs=2, random_state=0)
    display = ExpectedLabelsDisplay.from_estimator(model, tokens, y, places, ax=ax)
    expected = expected_labels(
        model.fit(tokens, y, places).transform(tokens), y, groups
    )
    assert_allclose(
        display.expected[-1, 1], expected[y == 1, :, 1].mean(axis=0), atol=1e-5
    )
    RepresentationDisplay.from_estimator(model, tokens, y, places, ax=ax)
    assert "environment (site, 2)" in ax.get_legend_handles_labels()[1]
