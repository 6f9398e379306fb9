import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skinv import AutoClassifier
from skinv.exceptions import ColumnWarning
from skinv.preprocessing import make_table_encoder
from tests.helpers import messy_table, small

pytestmark = pytest.mark.filterwarnings("error::skinv.exceptions.ColumnWarning")


@pytest.fixture(scope="module")
def fitted():
    X, y, groups = messy_table()
    return make_table_encoder().fit(X, y, groups), X


def test_every_kind_of_column_becomes_bounded_floats_with_a_name(fitted):
    encoder, X = fitted
    Z, names = encoder.transform(X), list(encoder.get_feature_names_out())
    assert Z.shape == (len(X), len(set(names)))
    assert np.abs(Z).max() <= 4
    for name in (
        "dose",
        "dose is missing",
        "smoker",
        "ward=missing",
        "ward=east",
        "stay",
        "code mean target 0",
        "seen",
        "born sin of year",
        "note topic 0",
    ):
        assert Z[:, names.index(name)].std() > 0
    assert not [name for name in names if name.startswith(("unit", "empty"))]


def test_one_row_is_read_as_it_is_among_all(fitted):
    encoder, X = fitted
    restored = pickle.loads(pickle.dumps(encoder))
    for i in range(12):
        row = pd.DataFrame([X.iloc[i].to_dict()])  # its types are guessed anew
        assert_allclose(restored.transform(row)[0], encoder.transform(X)[i], atol=1e-5)


def test_polars_gives_what_pandas_does(fitted):
    encoder, X = fitted
    frame = pl.DataFrame(
        {name: [None if pd.isna(v) else v for v in X[name]] for name in X}
    )
    _, y, groups = messy_table()
    assert_allclose(encoder.transform(frame), encoder.transform(X), atol=1e-5)
    assert_allclose(
        make_table_encoder().fit(frame, y, groups).transform(frame),
        encoder.transform(X),
        atol=1e-4,
    )


def test_columns_are_matched_by_name(fitted):
    encoder, X = fitted
    assert_array_equal(
        encoder.transform(X.iloc[:, ::-1].assign(more=1)), encoder.transform(X)
    )
    with pytest.raises(ValueError, match="lacks the columns 'dose'"):
        encoder.transform(X.drop(columns="dose"))
    with pytest.raises(ValueError, match="several columns named 'dose'"):
        encoder.transform(pd.concat([X, X["dose"]], axis=1))


def test_what_training_never_saw_stays_within_bounds(fitted):
    encoder, X = fitted
    new = X[:3].assign(
        dose=[1e308, -1e308, -np.inf], ward="moon", code="zz", note="", seen=pd.NaT
    )
    Z = pd.DataFrame(encoder.transform(new), columns=encoder.get_feature_names_out())
    assert Z["dose"].tolist() == pytest.approx([4, -4, 0])
    assert not Z.filter(like="ward=").to_numpy().any()
    assert np.isfinite(Z).all(axis=None)
    with pytest.warns(ColumnWarning, match="'dose' holds numbers, so 'high' is taken"):
        encoder.transform(X[:2].assign(dose=["high", "1.5"]))


def test_numbers_in_text_keep_the_decimal_mark_of_training():
    with pytest.warns(ColumnWarning, match="decimal comma"):
        encoder = make_table_encoder().fit(
            pd.DataFrame({"a": ["1,5", "900,25", "?", "2.000"]})
        )
    written, meant = (
        pd.DataFrame({"a": values}) for values in (["1.200", "?"], [1200, None])
    )
    assert_array_equal(encoder.transform(written), encoder.transform(meant))


def test_one_word_does_not_turn_dates_into_categories():
    days = pd.DataFrame(
        {"day": ["lost", *pd.date_range("2020", periods=99).astype(str)]}
    )
    with pytest.warns(
        ColumnWarning, match="holds dates, so 'lost' is taken as missing"
    ):
        assert (
            "day is missing" in make_table_encoder().fit(days).get_feature_names_out()
        )


def test_a_column_of_lists_is_refused_by_name():
    with pytest.raises(TypeError, match="'drugs' can't be read"):
        make_table_encoder().fit(pd.DataFrame({"drugs": [["a"], ["b", "c"], []]}))


def test_an_outlier_does_not_flatten_the_rest():
    X = np.random.default_rng(0).normal(size=(200, 1))
    X[0] = 1e300
    assert make_table_encoder().fit_transform(X)[1:].std() > 0.6


@pytest.mark.parametrize("is_informative", [False, True])
def test_thousands_of_levels_pass_on_their_effect_and_leak_no_label(is_informative):
    rng = np.random.default_rng(0)
    codes = rng.integers(2000, size=20_000)
    y = codes % 2 if is_informative else rng.integers(2, size=20_000)
    Z = make_table_encoder().fit_transform(
        pd.DataFrame({"c": [f"c{c}" for c in codes]}), y
    )
    assert Z.shape[1] <= 31
    assert LogisticRegression().fit(Z, y).score(Z, y) == pytest.approx(
        1 if is_informative else 0.5, abs=0.03
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda y, g: np.arange(300)[::-1] + 1000, "looks like an id"),
        (lambda y, g: [f"P{i * 7919:07}" for i in range(300)], "looks like an id"),
        (lambda y, g: np.exp(y), "copies the target"),
        (
            lambda y, g: np.array(["Bern", "Lima", "Oslo"])[g],
            "only names the environment",
        ),
        (lambda y, g: 2000 + g, "only names the environment"),
    ],
)
def test_a_misleading_column_is_named(table, make, words):
    X, _, groups = table
    frame = pd.DataFrame({"a": X[:, 1], "flag": make(X[:, 0], groups)})
    with pytest.warns(ColumnWarning, match=f"'flag' {words}"):
        make_table_encoder().fit(frame, X[:, 0], groups)


def test_a_copy_of_the_classes_is_named_and_honest_columns_are_not(table):
    X, y, groups = table
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(
            salary=np.random.default_rng(0).permutation(10**5)[:300],
            when=pd.date_range("2020", periods=300).astype(str),
        )
    )
    make_table_encoder().fit(frame, y, groups)
    with pytest.warns(ColumnWarning, match="'outcome' copies the target"):
        make_table_encoder().fit(frame.assign(outcome=np.where(y, "ill", "well")), y)


def test_a_sparse_matrix_is_read_as_a_dense_one_or_reduced():
    X = sparse.random(200, 5000, 0.01, random_state=0, format="csr")
    assert_array_equal(
        make_table_encoder().fit_transform(X[:, :50]),
        make_table_encoder().fit_transform(X[:, :50].toarray()),
    )
    encoder = make_table_encoder().fit(X)
    assert encoder.transform(X).shape == (200, 600)
    assert_allclose(
        encoder.transform(X[:1].tocoo()), encoder.transform(X)[:1], atol=1e-4
    )


@pytest.mark.usefixtures("routing")
def test_a_network_points_to_it_and_trains_behind_it():
    X, y, groups = messy_table()
    for raw in (X, X[["dose"]], X[["ward"]], X[["seen", "dose"]]):
        with pytest.raises(ValueError, match="make_table_encoder"):
            small().fit(raw, y, groups)
    pipeline = make_pipeline(make_table_encoder(), small("erm", max_epochs=50))
    assert pipeline.fit(X, y, groups=groups).score(X, y) > 0.7


def test_rows_of_weight_zero_influence_nothing():
    X, y, groups = messy_table()
    X, y = X.drop(columns="note"), y + np.arange(300) / 300
    junk = X[:100].assign(dose="lost", ward="moon", born="12/31/1999", unit="g")
    rows = pd.concat([junk, X]), np.r_[[1e6] * 100, y], np.r_[[9] * 100, groups]
    weighted, plain = make_table_encoder(), make_table_encoder()
    with pytest.warns(ColumnWarning, match="'dose'|'born'"):
        Z = weighted.fit_transform(*rows, sample_weight=np.arange(400) >= 100)
    assert_array_equal(Z[100:], plain.fit_transform(X, y, groups))
    assert_array_equal(weighted.transform(X), plain.transform(X))
    assert weighted.columns_ == plain.columns_


def test_a_mean_target_leans_to_the_heavier_rows():
    X = pd.DataFrame({"c": [f"c{i // 6}" for i in range(240)]})
    y = np.arange(240) % 2
    weights = np.where(y == (X["c"] == "c0"), 3, 1)
    means = make_table_encoder().fit(X, y, sample_weight=weights).transform(X)[:, -1]
    assert means[0] != means[6] == means[12]


@pytest.mark.parametrize(
    "params",
    [
        # Its random splits depend on the order of its inputs.
        {"candidates": {"trees": ExtraTreesClassifier(3, random_state=0)}},
        pytest.param({"effort": "quick"}, marks=pytest.mark.slow),
    ],
)
def test_the_order_of_the_columns_changes_no_automatic_prediction(params):
    X, y, groups = messy_table(120)
    X = X.drop(columns="note").assign(rate=np.exp(X["dose"]), twin=X["ward"])
    orders = X, X.iloc[:, ::-1], X.iloc[:, ::-1].to_numpy()
    expected, *others = (
        AutoClassifier(**params, random_state=0)
        .fit(table, y, groups)
        .predict_proba(table)
        for table in orders
    )
    for found in others:
        assert_array_equal(found, expected)
