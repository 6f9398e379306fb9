from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skinv._inputs import Inputs
from skinv.datasets import make_spurious_classification
from skinv.inspection import describe_shift
from skinv.shift._survey import Survey
from tests.helpers import text_of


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
    strongest = shift.to_frame("links").iloc[0]
    assert (strongest.name, strongest["lowest in"]) == ("shortcut", "Oslo")
    assert strongest["lowest r"] == pytest.approx(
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


def test_codes_that_are_declared_categories_are_not_read_as_numbers(table):
    X, y, groups = table
    frame = pd.DataFrame({"code": pd.Categorical(np.where(X[:, 0] > 0, "007", "010"))})
    links = describe_shift(frame, y, groups).to_frame("links")
    assert set(links.index) == {"code=007", "code=010"}


def test_heart_has_label_shift_and_missing_cholesterol(heart):
    text = text_of(describe_shift(heart.X, heart.y, heart.groups))
    assert "36% (hungarian) to 93% (switzerland)" in text
    assert "cholesterol (100% in switzerland)" in text


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.slow
def test_skew_an_outlier_and_a_tiny_environment_raise_no_alarm(seed, classes):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=12_000)
    groups = rng.integers(12, size=12_000)
    y = x + rng.normal(size=len(x))
    X = np.column_stack([x, rng.pareto(1, len(x)), rng.random(len(x)) < 0.002])
    X[5, 0] = 1e12
    y[7] = 9999
    groups[:2] = 12
    X[:2, 1] = np.nan
    shift = describe_shift(X, y > 6 if classes else y, groups)
    assert not shift.has_link_change
    assert not shift.has_label_shift
    assert "depend on the environment" not in text_of(shift)
    assert "Too few rows to be compared: 12" in text_of(shift)


@pytest.mark.parametrize("curve", [np.positive, np.square, np.sin])
def test_one_curve_seen_over_other_ranges_and_noise_is_no_change(curve):
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=4000)
    x = rng.normal(groups, 1 + groups / 2)
    y = curve(x) + rng.normal(0, np.array([0.01, 0.03, 0.1, 0.5])[groups]) + groups
    labels = Inputs(x[:, None], y, groups).read("a test", "regression")
    assert not Survey.of(x[:, None], labels, np.random.RandomState(0)).has_change


def test_associations_are_ranked_by_what_the_change_costs():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=6000)
    y = rng.normal(size=6000)
    noise = rng.normal(size=(2, 6000))
    stable = y + noise[0] * np.array([0.02, 0.1, 0.3])[groups]
    changing = noise[1] + y * np.array([0.4, 0.2, -0.1])[groups]
    X = np.column_stack([stable, changing])
    links = describe_shift(X, y, groups).to_frame("links")
    assert list(links.index) == ["x1", "x0"]
    slopes = np.array([0.4 / 1.16, 0.2 / 1.04, -0.1 / 1.01])
    assert links.loc["x1", "change"] == pytest.approx(slopes.std(), abs=0.04)


@pytest.mark.slow
def test_a_sparse_matrix_is_described_as_its_dense_copy_is():
    _, y, groups = table = make_spurious_classification(900, random_state=0)
    X = sparse.random(900, 300, 0.05, random_state=0).toarray()
    X[:, 7] = table[0][:, 4] > 0
    X[::50, 3] = np.nan
    dense, thin = (describe_shift(each, y, groups) for each in (X, sparse.coo_array(X)))
    assert thin.has_link_change
    assert thin.tables["links"][0]["feature"] == "x7"
    assert thin.tables["missing"] == dense.tables["missing"]
    changes = [each.to_frame("links")["change"].sort_index() for each in (dense, thin)]
    assert changes[0].tolist() == pytest.approx(changes[1].tolist(), abs=1e-6)
    assert thin.environment_accuracy == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda texts: ["?", *texts[1:]], None),
        (lambda texts: [f"{t} %" for t in texts], "Percentages in 'lab'"),
        (lambda texts: ["broken", *texts[1:]], "'broken' is taken as missing"),
        (lambda texts: [t.replace(".", ",") for t in texts], None),
    ],
)
def test_text_among_numbers_does_not_hide_a_shortcut(table, spoil, words, recwarn):
    X, y, groups = table
    frame = pd.DataFrame(
        {"a": X[:, 0], "lab": spoil([f"{x:.4f}" for x in X[:, 4] + X[:, 3] / 9])}
    )
    shift = describe_shift(frame, y, groups)
    assert shift.has_link_change
    assert shift.tables["links"][0]["feature"] == "lab"
    assert [words in str(each.message) for each in recwarn] == ([True] if words else [])
    # The warning quotes a cell, and the report doesn't.
    assert not words or words.replace("'broken'", "(withheld)") in text_of(shift)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_dates_with_a_time_zone_are_numbers(table, library):
    X, y, groups = table
    start = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=2)))
    frame = library({"seen": [start + timedelta(days=float(x)) for x in X[:, 4]]})
    (row,) = describe_shift(frame, y, groups).tables["links"]
    (expected,) = describe_shift(X[:, 4:], y, groups).tables["links"]
    assert row["feature"] == "seen"
    assert row["change"] == pytest.approx(expected["change"])
    assert row["lowest r"] == pytest.approx(expected["lowest r"], rel=1e-4)


def test_the_findings_use_the_name_of_the_groups():
    X, y, groups = make_spurious_classification(300, random_state=0)
    X[groups == 0, 0] = np.nan
    y[(groups == 1) & (X[:, 1] > -1)] = 1
    shift = describe_shift(X, y, pd.Series(groups, name="hospital_id"))
    assert shift.findings[0].startswith("300 rows in 3 hospitals")
    assert "a new hospital" in text_of(shift)
    assert "Missing values depend on the hospital" in text_of(shift)
    assert "environment" not in str(shift).lower()
    assert shift.to_frame("environments").index.name == "environment"


@pytest.mark.parametrize("has_change", [False, True])
def test_a_table_that_found_nothing_is_kept_but_not_shown(has_change):
    X, y, groups = make_spurious_classification(300, random_state=0)
    shift = describe_shift(X if has_change else X[:, :4], y, groups)
    assert len(shift.to_frame("links")) >= 4
    for text in (str(shift), shift._repr_html_()):
        assert ("Associations" in text) == has_change
        assert ("lowest r" in text) == has_change
        assert "Missing" not in text
