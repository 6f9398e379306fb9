"""What a reader sees."""

import base64
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from skinv import InvariantMLPRegressor, inspection, validate, validate_predictions
from skinv._core._text import format_number
from skinv._reporting._noun import Noun
from skinv._reporting._tables import Ranged, lay_out
from skinv.datasets import make_spurious_regression
from tests.helpers import small, text_of

HOSTILE = "<script>$\\frac$&\x1b[2J東京"


def saved(report, folder):
    report.save(folder / "report.html")
    page = (folder / "report.html").read_text("utf-8")
    pictures = re.findall(r'base64,([^"]*)"', page)
    drawn = [ElementTree.fromstring(base64.b64decode(each)) for each in pictures]
    return re.sub(r'base64,[^"]*', "", page), ["".join(d.itertext()) for d in drawn]


def table(n_classes=2, n_sites=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = pd.qcut(X[:, 0] + rng.normal(size=400), n_classes, labels=False)
    return X, y, np.arange(400) % n_sites


def test_the_page_is_whole_and_keeps_text_as_text(tmp_path):
    X, y, site = table()
    X = pd.DataFrame({HOSTILE: X[:, 0], f"{HOSTILE}2": X[:, 1] + 9 * site})
    y = pd.Series([f"{HOSTILE}{label}" for label in y], name=HOSTILE)
    site = pd.Series([f"{HOSTILE}{i}" for i in site], name=HOSTILE)
    report = validate({HOSTILE: LogisticRegression()}, X, y, site, subgroups=y)
    page, pictures = saved(report, tmp_path)
    assert not re.search(
        "<script|\x1b|https?:|<link", page + repr(report).replace("<", "")
    )
    assert len(pictures) == 5
    assert sum("<script>$\\frac$&\\x1b[2J東京" in text for text in pictures) >= 3
    assert re.findall("<h2>(\\w+)", page) == [
        *["The", "Calibration", "Decision", "Comparison", "Subgroups", "Participants"],
        *["How", "Every", "Methods"],
    ]
    assert re.search("(?s)one at a time.*seed was 0.*scikit-learn 1", report.methods)
    copy = pickle.loads(pickle.dumps(report))
    assert copy._repr_html_() in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("model", "n_classes", "n_sites", "n_pictures"),
    [(LogisticRegression(), 7, 2, 4), (LinearSVC(), 2, 30, 2), (Ridge(), 9, 3, 4)],
)
@pytest.mark.slow
def test_other_tasks(model, n_classes, n_sites, n_pictures, tmp_path):
    X, y, site = table(n_classes, n_sites)
    days = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(site, "D")
    page, pictures = saved(validate(model, X, y, days, cv=10), tmp_path)
    assert len(pictures) == n_pictures
    assert "2024-03-02" in pictures[0]
    assert not re.search(r"neg_|\bnan\b|\binf\b|00:00", page + "".join(pictures))


@pytest.mark.slow
def test_thousands_of_environments_stay_small(tmp_path):
    rng = np.random.default_rng(0)
    p = rng.random(50_000)
    report = validate_predictions(rng.random(50_000) < p, p, np.arange(50_000) % 5000)
    page, _ = saved(report, tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 1e6
    assert "(4,900 more)" in page
    assert "&lt;0.001" in page


def test_the_decision_curve():
    y, p = np.tile([1, 1, 0, 0, 0], 20), np.tile([0.9, 0.2, 0.6, 0.1, 0.1], 20)
    report = validate_predictions(y, p, np.arange(100) // 50)
    display = inspection.DecisionCurveDisplay.from_validation(
        report, ax=Figure().subplots()
    )
    at = np.searchsorted(display.thresholds, 0.4)
    odds = display.thresholds[at] / (1 - display.thresholds[at])
    assert display.benefits["model"][at] == pytest.approx(0.2 - 0.2 * odds)
    with pytest.raises(ValueError, match="two classes"):
        type(display).from_validation(
            validate_predictions(p + 5, p, np.arange(100) % 2)
        )


@pytest.mark.slow
def test_the_other_reports_save_and_show_losses_as_positive(tmp_path):
    data = make_spurious_regression(150, random_state=0)
    fitted = inspection.environment_report(Ridge().fit(*data[:2]), *data)
    model = small("irm", InvariantMLPRegressor)
    compared = inspection.compare_penalties(model, *data, ["irm"])
    for report, column in [(fitted, "score"), (compared, "mean")]:
        page, _ = saved(report, tmp_path)
        assert "RMSE" in page
        assert "neg_" not in page + text_of(report)
        assert f">{format_number(-report.to_frame()[column].iloc[0])}<" in page
    assert "Shift description" in saved(inspection.describe_shift(*data), tmp_path)[0]


def test_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    X, y, site = table()
    report = inspection.describe_shift(X, y, site)
    with pytest.raises(ValueError, match=r"end 'data\.csv' in \.html"):
        report.save(tmp_path / "data.csv")
    (tmp_path / "old.html").write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report.save(tmp_path / "old.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("column", "plural"),
    [
        ("hospital", "hospitals"),
        ("Hospital Name", "hospitals"),
        ("site_id", "sites"),
        ("SiteID", "sites"),
        ("countries", "countries"),
        ("batch", "batches"),
        ("hospital type", "environments"),
        ("x3", "environments"),
        ("Klinik", "environments"),
        ("病院", "environments"),
        ("id", "environments"),
        (None, "environments"),
    ],
)
def test_the_noun_for_a_column_of_groups(column, plural):
    assert Noun.of(column).plural == plural


@pytest.mark.slow
def test_the_report_says_hospital_and_leaves_the_users_text_alone(tmp_path):
    X, y, site = table(n_sites=3)
    site = pd.Series(site, name="hospital_id")
    report = validate({"my environment": Ridge()}, X, X[:, 0] + y, site)
    page, pictures = saved(report, tmp_path)
    assert "In a new hospital, expect the RMSE of my environment" in page
    assert "environment" not in "".join([page, repr(report), *pictures]).replace(
        "my environment", ""
    )
    assert report.to_frame().index.name == "environment"
    assert type(report.tables["findings"][0]["kind"]) is str
    assert type(report.tables["comparison"][0]["verdict"]) is str
    # These hospitals are alike, so there is nothing to say of shift or of shortcuts.
    assert re.findall(r"<h2>(\w+)", page) == [
        *["The", "Calibration", "Comparison", "Participants", "Every", "Methods"]
    ]


def test_a_float32_is_formatted_as_any_number():
    rows = [
        {"name": "a", "x": np.float32(1 / 3)},
        {"name": "b", "x": np.float32("nan")},
    ]
    assert [row[1].text for row in lay_out(rows, Noun())] == ["x", "0.333", ""]


def test_an_empty_first_cell_leaves_its_column_aligned():
    rows = [
        {"name": "a", "note": None, "auc": None},
        {"name": "b", "note": "small", "auc": Ranged.of(0.8, 0.7, 0.9)},
    ]
    _, note, auc = lay_out(rows, Noun())[2]
    assert note.is_text
    assert auc.interval == "(0.700 to 0.900)"
