import io

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

from benchmarks.shortcut_cases import table
from skinv import find_shortcuts, validate
from skinv.datasets import (
    make_cmnist,
    make_spurious_classification,
    make_spurious_regression,
)
from tests.forms import FORMS
from tests.helpers import messy_table, text_of


def training(**options):
    X, y, groups = table(0, **{"flips": (0.05, 0.3), "n_rows": 1500} | options)
    old = groups < groups.max()
    return X[old], y[old], groups[old]


def test_it_names_the_column_and_gives_its_link_in_each_environment():
    X, y, groups = make_spurious_classification(random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b", "c", "d", "tag"])
    report = find_shortcuts(frame, y, np.array(["east", "north", "west"])[groups])
    assert (report.found, report.columns) == (True, ["tag"])
    np.testing.assert_allclose(report.directions, [[0, 0, 0, 0, 1]])
    true = [np.corrcoef(X[groups == e, 4], y[groups == e])[0, 1] for e in range(3)]
    np.testing.assert_allclose(report.to_frame("links")["shortcut 1"], true, atol=1e-5)
    ends = report.to_frame("ends")
    assert (X[ends["row"], 4] == np.where(ends["end"] == "high", 1, -1)).all()
    assert (ends["target"] == y[ends["row"]]).all()
    assert "in environment west to 0.89 in environment east" in text_of(report)
    assert "already reverses" in text_of(report)


@pytest.mark.parametrize(
    ("options", "n_shortcuts", "columns"),
    [
        ({"n_idle": 300}, 1, {"x302"}),
        ({"kind": "continuous"}, 1, {"x32"}),
        ({"kind": "two"}, 2, {"x32", "x33"}),
        ({"n_classes": 3, "n_idle": 0}, 1, {"x3", "x4", "x5"}),
    ],
)
def test_other_kinds_of_shortcut(options, n_shortcuts, columns):
    report = find_shortcuts(*training(**options))
    assert (len(report.directions), set(report.columns)) == (n_shortcuts, columns)


@pytest.mark.slow
def test_a_shortcut_that_is_spread_thinly_over_an_embedding():
    rng = np.random.default_rng(0)
    X, y, groups = training(n_idle=0)
    direction = rng.choice([-1, 1], 300) / 300**0.5
    embedded = rng.normal(size=(len(y), 300)) + 5 * X[:, -1:] * direction
    (found,) = find_shortcuts(embedded, y, groups).directions
    assert abs(found @ direction) > 0.9


def test_a_shortcut_among_stronger_clusters_such_as_topics():
    rng = np.random.default_rng(0)
    site, y = np.repeat([0, 1], 1000), rng.integers(2, size=2000)
    footer = y ^ (rng.random(2000) < np.array([0.05, 0.2])[site])
    verdict = 4 * (y ^ (rng.random(2000) < 0.2)) + rng.integers(4, size=2000)
    parts = verdict, rng.integers(7, size=2000), rng.integers(30, size=2000), footer
    sizes = np.array([1, 1, 0.5, 0.5])[:, None, None]
    vectors = sizes * rng.normal(size=(4, 30, 100))
    X = sum(each[part] for each, part in zip(vectors, parts, strict=True))
    X += 0.05 * rng.normal(size=X.shape)
    (found,) = find_shortcuts(X, y, site).directions
    assert abs(np.corrcoef(found, vectors[3, 1] - vectors[3, 0])[0, 1]) > 0.95


@pytest.mark.slow
def test_a_category_in_a_raw_table():
    X, y, groups = messy_table(1200)
    agrees = np.random.default_rng(1).random(1200) < np.where(groups < 2, 0.95, 0.6)
    X["scanner"] = np.where(y == agrees, "old", "new")
    report = find_shortcuts(X, y, groups)
    assert report.columns == ["scanner"]
    assert report.directions.shape == (1, X.shape[1])


def test_regression_names_the_effect_and_spares_the_cause():
    X, y, groups = make_spurious_regression(n_noise=2, random_state=0)
    assert find_shortcuts(X, y, groups).columns == ["x3"]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(y), 3))
    y = X[:, 0] + rng.normal(size=len(y))
    X[:, 2] += y * (1 + groups)
    assert find_shortcuts(X, y, groups).columns == ["x2"]


@pytest.mark.parametrize("shift", ["labels", "level", "spread", "spread of values"])
def test_a_shift_that_leaves_the_rule_alone_is_no_shortcut(shift):
    rng, groups = np.random.default_rng(0), np.arange(12_000) % 2
    X = rng.normal(size=(len(groups), 3))
    X[:, 0] *= 1 + groups * shift.startswith("spread")
    X[:, 0] += groups * (shift == "level")
    y = X[:, 0] + rng.logistic(size=len(X))
    if shift == "labels":
        y = rng.random(len(X)) < 0.1 + 0.5 * groups
        X[:, 0] += 2 * y
    assert not find_shortcuts(X, y if "values" in shift else y > 0, groups).found


@pytest.mark.parametrize("task", ["two classes", "four classes", "regression"])
def test_nothing_is_found_in_skewed_columns_with_an_outlier_and_a_tiny_site(task):
    n_found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(sigma=1.5, size=(400, 8))
        X[:, 1] = X[:, 1] > 20
        y = X[:, 0] * rng.lognormal(size=400)
        if task != "regression":
            y = np.digitize(y, [3] if task == "two classes" else [0.5, 2, 20])
        X[0], groups = 1e9, np.r_[[9] * 3, rng.integers(4, size=397)]
        n_found += find_shortcuts(X, y, groups).found
    assert n_found <= 2


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("is_text", [False, True])
def test_gaps_neither_make_a_shortcut_nor_hide_one(is_text, is_reversed):
    rng, site = np.random.default_rng(0), np.arange(9000) % 3
    cause = rng.normal(size=9000)
    y = (cause + rng.normal(size=9000) > 0) ^ (is_reversed & (site == 1))
    X = pd.DataFrame(
        {"scan": np.where(cause > 0, "dark", "light") if is_text else cause}
    )
    X = X.mask(rng.random((9000, 1)) < np.array([0, 0.5, 0.95])[site, None])
    assert find_shortcuts(X, y, site).found == is_reversed


@pytest.mark.parametrize("is_text", [False, True])
def test_gaps_that_are_a_shortcut_are_told_from_the_values(is_text):
    X, y, site = make_spurious_classification(1500, random_state=0)
    assert "is the column x4." in find_shortcuts(X, y, site).findings[1]
    values = np.where(X[:, 3] > 0, "dark", "light") if is_text else X[:, 3]
    table = pd.DataFrame({"age": X[:, 0], "scan": values})
    table["scan"] = table["scan"].mask(X[:, 4] > 0)
    assert "is whether scan is missing." in find_shortcuts(table, y, site).findings[1]


def test_the_link_of_a_mix_is_not_passed_off_as_that_of_its_main_column(heart):
    findings = find_shortcuts(heart.X, heart.y, heart.groups).findings
    (finding,) = [text for text in findings if text.startswith("Shortcut 1")]
    assert "a mix of columns, led by whether st_slope is missing" in finding


def test_nothing_found_says_what_that_leaves_open(tmp_path):
    X, y, groups = make_spurious_classification(
        900, spurious_flips=(0.1, 0.1), random_state=0
    )
    report = find_shortcuts(X, y, groups)
    assert (report.found, report.columns, report.directions.shape) == (
        False,
        [],
        (0, 5),
    )
    assert "equally reliable" in text_of(report)
    report.save(tmp_path / "none.html")
    page = (tmp_path / "none.html").read_text("utf-8")
    assert "equally reliable" in page
    assert "<section" not in page
    assert "<table" not in page
    with pytest.raises(ValueError, match="nothing to draw"):
        report.plot_links()
    one_class_each = find_shortcuts(X, groups, groups)
    assert "No association can be compared" in text_of(one_class_each)
    assert not find_shortcuts(0 * X, y, groups).found


@pytest.mark.slow
def test_the_picture_of_colour_is_red_against_green(tmp_path):
    data = make_cmnist("digits", random_state=0)
    X, y, groups = (data.train[name][:8000] for name in ("X", "y", "groups"))
    report = find_shortcuts(X, y, groups, image_shape=data.image_shape)
    (direction,) = report.directions
    assert abs(np.corrcoef(X @ direction, data.train.color[:8000])[0, 1]) > 0.95
    image = report.plot_direction(ax=Figure().subplots()).images[0].get_array()
    assert {
        image[:8, :8].sum((0, 1)).argmax(),
        image[9:17, :8].sum((0, 1)).argmax(),
    } == {0, 1}
    report.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 2

    images = np.moveaxis(X.reshape(-1, *data.image_shape), 1, -1)
    assert find_shortcuts(images, y, groups)._pictures[0].shape == image.shape


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_direction(form):
    X, y, groups = make_spurious_classification(300, random_state=0)
    report = find_shortcuts(*FORMS[form](X, y, groups))
    np.testing.assert_allclose(report.directions, [[0, 0, 0, 0, 1]])
    file = io.BytesIO()
    joblib.dump(report, file)
    assert str(joblib.load(io.BytesIO(file.getvalue()))) == str(report)


def test_the_report_calls_an_environment_what_its_column_does():
    X, y, groups = make_spurious_classification(300, random_state=0)
    report = find_shortcuts(X, y, pd.Series(groups, name="hospital"))
    assert "in hospital 2 to" in text_of(report)
    page = report._repr_html_()
    assert "with the target in each hospital" in page
    assert "environment" not in page + text_of(report)


def test_names_stay_text(tmp_path):
    X, y, groups = make_spurious_classification(600, random_state=0)
    frame = pd.DataFrame(X, columns=[*"abcd", "<script>\x1b[2J"])
    report = find_shortcuts(frame, y, np.array(["<b>", "$x^$", "_c"])[groups])
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "<b>" not in page
    assert "\x1b" not in page + str(report)


def test_bad_input_names_its_cause():
    X, y, groups = make_spurious_classification(90, random_state=0)
    for arguments, options, cause in [
        ((X, y, None), {}, "needs groups"),
        ((X, y, 0 * groups), {}, "only one environment"),
        ((X, 0 * y, groups), {}, "only one class"),
        ((X, X[:, :2], groups), {}, "one target at a time"),
        ((X, y[1:], groups), {}, "one value per row"),
        ((X, y, groups), {"image_shape": (2, 2)}, "rows of 5 values"),
        ((["some text"] * 90, y, groups), {}, "encode them first"),
    ]:
        with pytest.raises(ValueError, match=cause):
            find_shortcuts(*arguments, **options)


@pytest.mark.slow
def test_a_validation_warns_of_what_its_scores_cannot_show():
    rows = make_spurious_classification(
        900, spurious_flips=(0.05, 0.1, 0.3), random_state=0
    )
    report = validate(LogisticRegression(), *rows)
    assert report.shortcuts.columns == ["x4"]
    assert "The association of x4 with the target changes" in text_of(report)
    assert "may vanish or reverse elsewhere" in report._repr_html_()
