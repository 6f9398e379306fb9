"""The automatic estimators leave out ids and copies of the target, and say so."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skinv import AutoRegressor, adapt
from skinv.exceptions import ColumnWarning
from skinv.preprocessing import make_table_encoder, read_table, screen_columns
from skinv.preprocessing._screening import Flaw

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["a", "b"])
Y, GROUPS = (X["a"] + RNG.normal(size=300)).to_numpy(), np.arange(300) % 3
WITH_FLAWS = X.assign(row=np.arange(300), cents=100 * Y)[["row", "a", "cents", "b"]]


def auto(**params):
    return AutoRegressor(**{"candidates": {"line": Ridge()}} | params)


@pytest.mark.parametrize(
    ("values", "y", "words", "is_certain"),
    [
        (np.arange(300), Y, "an id", True),
        ([f"P{i}" for i in range(300)], Y, "an id", True),
        (Y, Y, "copies", True),
        (-np.exp(Y), Y, "copies", True),
        (Y.round(2), Y, "copies", True),
        ([f"${each:.3f}" for each in Y], Y, "copies", True),
        (np.where(GROUPS, Y, np.nan), Y, "copies", True),
        (np.where(Y > 0, "ill", "well"), Y > 0, "copies", True),
        (Y + RNG.normal(0, 0.005, 300), Y, "all but copies", False),
        (np.arange(300) < 2, np.arange(300) < 2, "copies", True),
        (np.where(Y > 0, Y, np.nan), Y > 0, "has values only", True),
        (np.where(Y > 0, Y, 0), Y > 0, "varies only", True),
        (np.where((Y > 0) & (GROUPS == 0), Y, np.nan), Y > 0, "has values only", False),
        (np.where(Y > 0, X["b"], np.nan), Y, "has values only", False),
        (GROUPS + 2000, Y, "names the environment", False),
    ],
)
def test_flags_are_data(values, y, words, is_certain):
    found = screen_columns(read_table(X.assign(odd=values)).columns, y, GROUPS)
    assert list(found) == ["odd"]
    assert words in found["odd"].reason
    assert found["odd"].is_certain is is_certain


def test_a_column_that_few_rows_of_one_class_have_is_flagged():
    y = np.arange(1000) % 2
    late = np.where(np.arange(1000) % 20 == 1, 1.5, np.nan)  # a tenth of the class
    (flag,) = screen_columns({"late": late}, y).values()
    assert flag.flaw is Flaw.RECORDED_AFTER_OUTCOME
    assert flag.leaks


@pytest.mark.parametrize(
    "values",
    [
        np.where(np.arange(300) == 0, 1.5, np.nan),
        ((Y > 0) & (GROUPS == 0)).astype(float),
        [None if i % 10 else f"R{i}" for i in range(300)],
    ],
    ids=["a single value", "a symptom of one class", "a code in a few rows"],
)
def test_a_harmless_column_is_not_flagged(values):
    assert not screen_columns(read_table(X.assign(odd=values)).columns, Y > 0, GROUPS)


@pytest.mark.slow
def test_they_are_left_out_and_not_needed_again():
    with pytest.warns(ColumnWarning, match="It is left out, unless keep") as caught:
        model = auto().fit(WITH_FLAWS, Y, GROUPS)
    assert list(model.dropped_columns_) == ["row", "cents"]
    for warning, reason in zip(caught, model.dropped_columns_.values(), strict=True):
        assert reason in str(warning.message)
    plain = auto().fit(X, Y, GROUPS)
    assert plain.dropped_columns_ == {}
    assert_array_equal(model.predict(X), plain.predict(X))
    assert_array_equal(model.predict(X.assign(cents="?")), plain.predict(X))

    y = Y + 3 * X["b"]
    local = adapt(model, WITH_FLAWS, y)
    assert "correction" in local.adaptation_.steps
    assert_allclose(local.predict(X), adapt(plain, X, y).predict(X))


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_a_candidate_that_reads_the_raw_table_gets_none_of_them(form):
    own = make_pipeline(ColumnTransformer([], remainder="passthrough"), Ridge())
    model = auto(candidates={"own": own}).fit(form(WITH_FLAWS), Y, GROUPS)
    expected = auto(candidates={"own": own}).fit(X, Y, GROUPS).predict(X)
    assert_allclose(model.predict(form(WITH_FLAWS)), expected, atol=1e-3)


def test_keep_keeps_one_without_a_word():
    with pytest.warns(ColumnWarning, match="'row'") as caught:
        model = auto(keep=["cents"]).fit(WITH_FLAWS, Y, GROUPS)
    assert (len(caught), list(model.dropped_columns_)) == (1, ["row"])
    assert model.score(WITH_FLAWS, Y) > 0.99
    with pytest.raises(ValueError, match="keep names 'cent', but the columns are"):
        auto(keep=["cent"]).fit(WITH_FLAWS, Y, GROUPS)


def test_the_last_column_is_never_left_out():
    with pytest.warns(ColumnWarning, match="'cents' copies the target"):
        model = auto().fit(WITH_FLAWS[["cents"]], Y, GROUPS)
    assert model.dropped_columns_ == {}


def test_a_plain_encoder_keeps_them_and_warns():
    with pytest.warns(ColumnWarning, match="Drop that column"):
        encoder = make_table_encoder().fit(WITH_FLAWS, Y)
    assert list(encoder.get_feature_names_out()) == list(WITH_FLAWS)
