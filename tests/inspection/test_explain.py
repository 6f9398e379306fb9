"""Which columns matter, how they act, and why one row gets its prediction."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.explanations import CAUSES, known_answer
from skinv import explain
from skinv.preprocessing import make_table_encoder
from tests.helpers import messy_table


def rows(n_rows=900):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, 3)), rng.normal(size=n_rows), np.arange(n_rows) % 3


@pytest.mark.slow
def test_the_causes_come_first_and_a_curve_is_drawn():
    model = make_pipeline(make_table_encoder(), LGBMRegressor(verbose=-1, n_jobs=1))
    report = explain(model, *known_answer(0, False))
    ranking = report.to_frame("importance")
    assert set(ranking.index[:6]) == set(ranking.query("important").index) == CAUSES
    assert not ranking["differs"].any()
    curve = report.to_frame("effects").loc["curve"].query("environment == 0")
    assert np.corrcoef(curve["value"] ** 2, curve["prediction"])[0, 1] > 0.95
    assert report._repr_html_().count("<img") == 5


def test_the_importance_is_the_rise_of_the_error_and_may_differ_by_site():
    X, noise, site = rows(3000)
    X[:, 1] *= np.where(site == 2, 3, 0.5)
    X[:, 2] = site
    report = explain(LinearRegression(), X, X[:, 0] + X[:, 1] + noise, site)
    ranking = report.to_frame("importance")
    assert ranking["importance"]["x0"] == pytest.approx(2, rel=0.1)
    assert list(ranking.index[ranking["differs"]]) == ["x1"]
    assert report.findings[1].endswith("in 2.")
    assert report.findings[2].endswith("constant there: x2.")


def test_a_lines_reasons_are_its_terms():
    X, _, site = rows()
    report = pickle.loads(
        pickle.dumps(explain(LinearRegression(), X, X @ [1, -3, 0], site))
    )
    reasons = report.reasons([2, 2, 2])
    expected = (2 - report._background.mean()) * [1, -3, 0]
    assert_allclose(reasons["contribution"], expected[["x1", "x0", "x2"]], atol=1e-9)
    assert reasons.attrs["prediction"] == pytest.approx(-4)
    with pytest.raises(ValueError, match="one row"):
        report.reasons(X[:2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@pytest.mark.parametrize("head", [LogisticRegression(), LinearSVC()])
def test_a_raw_table_with_the_first_class_as_its_event(head):
    X, y, site = messy_table(300)
    X, y = X[["dose", "ward", "seen"]], np.where(y, "died", "survived")
    model = make_pipeline(make_table_encoder(), head)
    report = explain(model, X.set_axis(X.index[::-1]), y, site, pos_label="died")
    same = explain(model, pl.from_pandas(X), y, site, pos_label="died")
    assert same.findings == report.findings
    reasons = report.reasons(X.iloc[7])
    gap = reasons.attrs["prediction"] - reasons.attrs["usual"]
    assert reasons["contribution"].sum() == pytest.approx(gap)
    is_dead = report.estimator_.predict(X.iloc[[7]])[0] == "died"
    assert (reasons.attrs["prediction"] > 0.5) == is_dead
    assert "<img" in report._repr_html_()


def test_bad_input_is_explained():
    X, y, site = rows(90)
    for given, message in [
        (sparse.csr_array(X), "dense array"),
        (np.ones((90, 301)), "up to 300"),
        (pd.DataFrame(X, columns=list("aab")), "name of its own"),
    ]:
        with pytest.raises(ValueError, match=message):
            explain(LinearRegression(), given, y, site)
    with pytest.raises(TypeError, match="one scikit-learn"):
        explain({"a": LinearRegression()}, X, y, site)


def test_the_reasons_of_a_series_keep_its_categories():
    X, noise, site = rows(300)
    ward = pd.Categorical.from_codes(np.arange(300) // 100, ["c", "a", "b"])
    X = pd.DataFrame({"x": X[:, 0], "ward": ward})
    model = LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1)
    report = explain(model, X, 5 * (ward == "b") + noise, site)
    found = report.reasons(X.iloc[250])
    assert found.index[0] == "ward"
    pd.testing.assert_frame_equal(found, report.reasons(X.iloc[[250]]))


def test_the_page_speaks_of_hospitals_and_has_no_empty_section():
    X, noise, site = rows(90)
    report = explain(LinearRegression(), X, noise, pd.Series(site, name="hospital"))
    page = report._repr_html_()
    assert "In hospitals that it had not seen, no column clearly helps" in page
    assert "environment" not in page.partition("</style>")[2]
    assert re.findall("<h2>(.*?)</h2>", page) == ["Which columns matter"]
