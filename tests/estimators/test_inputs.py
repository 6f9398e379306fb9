"""The same data in every form that users bring gives the same model."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from skinv import InvariantNetClassifier
from skinv.datasets import make_cmnist, make_spurious_classification
from skinv.exceptions import EnvironmentWarning, FeatureScaleWarning
from skinv.metrics import eirs, environment_scores
from skinv.model_selection import WithinEnvironmentKFold, infer_environments
from skinv.penalties._registry import PENALTIES
from tests.forms import FORMS, NAMES
from tests.helpers import small, weights_of


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_gives_the_same_results(table, form):
    def results(X, y, groups):
        model = small(batch_size=100).fit(X, y, groups)
        folds = WithinEnvironmentKFold(3).split(X, y, groups)
        return [
            model.predict_proba(X),
            model.score(X, y),
            eirs(X, y, groups),
            sorted(environment_scores(model, X, y, groups).values()),
            np.concatenate([test for _, test in folds]),
            infer_environments(model, X, y),
        ]

    for got, expected in zip(
        results(*FORMS[form](*table)), results(*table), strict=True
    ):
        assert_allclose(got, expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("values", [(np.nan, 0), (np.inf, -np.inf), (-np.inf, 0)])
def test_predict_refuses_what_is_not_finite_in_any_chunk(table, form, values):
    X = np.tile(table[0], (20, 1))
    X[-1, :2] = values
    with pytest.raises(ValueError, match=r"Input X contains (NaN|infinity)"):
        small().fit(*table).predict(form(X))


@pytest.mark.parametrize("values", [[1.0, 2.0], [0.0, 2.0]])
@pytest.mark.parametrize("columns", [[0, 1], [1, 0], [1, 1]])
def test_an_untidy_sparse_matrix_is_not_modified(values, columns, monkeypatch):
    monkeypatch.setattr("skinv._neural._training._sparse._MIN_ENTRIES", 0)
    parts = np.float32(values * 100), columns * 100, np.arange(101) * 2
    X = sparse.csr_array(parts, shape=(100, 50))
    small(None).fit(X, np.arange(100) % 2)
    assert (X.data.tolist(), X.indices.tolist()) == (values * 100, columns * 100)


def test_no_input_is_modified(table):
    X, y, groups = table
    inputs = X.astype(np.float32), y, groups, np.linspace(0, 2, 300)
    copies = [array.copy() for array in inputs]
    small(class_weight="balanced").fit(*inputs).transform(inputs[0])
    eirs(*inputs[:3])
    for array, copy in zip(inputs, copies, strict=True):
        assert_array_equal(array, copy)


@pytest.mark.parametrize(
    ("library", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_set_output(table, library, kind):
    X, y, groups = FORMS[library](*table)
    model = small().set_output(transform=library).fit(X, y, groups)
    features = model.transform(X)
    assert isinstance(features, kind)
    assert list(features.columns) == [f"invariantmlpclassifier{i}" for i in range(8)]
    # Old scikit-learn does not read the column names of new polars.
    if hasattr(StandardScaler().fit(X), "feature_names_in_"):
        assert list(model.feature_names_in_) == NAMES
    assert isinstance(model.predict_proba(X), np.ndarray)


def test_class_weight_is_a_sample_weight(table):
    X, y, groups = table
    for class_weight, by_class in ({1: 3}, [1, 3]), ("balanced", 1 / np.bincount(y)):
        assert_allclose(
            weights_of(small(class_weight=class_weight).fit(X, y, groups)),
            weights_of(small().fit(X, y, groups, np.take(by_class, y))),
            atol=1e-6,
        )


def test_class_weight_takes_dates(table):
    X, y, groups = FORMS["date objects"](*table)
    assert_array_equal(
        weights_of(small(class_weight={max(y): 3}).fit(X, y, groups)),
        weights_of(small(class_weight={1: 3}).fit(*table)),
    )


@pytest.mark.slow
def test_weights_reach_the_optimum_of_logistic_regression(table):
    X, y, _ = table
    w = np.where(y, 4.0, 1.0)
    ours = small(None, hidden_layer_sizes=(), max_epochs=300, l2_weight=0.01).fit(
        X, y, sample_weight=w
    )
    theirs = LogisticRegression(C=1 / (0.02 * w.sum())).fit(X, y, sample_weight=w)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.01)


def test_rows_of_zero_weight_are_absent(table):
    X, y, groups = table
    keep = np.arange(300) % 7 > 0
    assert_array_equal(
        weights_of(small().fit(X, y, groups, keep)),
        weights_of(small().fit(X[keep], y[keep], groups[keep])),
    )


@pytest.mark.filterwarnings("ignore::skinv.exceptions.EnvironmentWarning")
@pytest.mark.parametrize("penalty", list(PENALTIES))
@pytest.mark.parametrize("sizes", [(20_000, 3), (4,) * 5000], ids=["lopsided", "many"])
@pytest.mark.slow
def test_extreme_environments(penalty, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X, y, _ = make_spurious_classification(len(groups), random_state=0)
    y[groups == 1] = 0
    model = small(penalty, max_epochs=1, batch_size=2500).fit(X, y, groups)
    assert np.isfinite(model.history_[0]["environment_risks"]).all()
    assert len(model.history_[0]["environment_risks"]) == len(sizes)


def test_a_tiny_environment_gets_a_warning(table):
    X, y, groups = table
    groups[:3] = 9
    with pytest.warns(EnvironmentWarning, match="environments 9 have 3 rows"):
        small().fit(X, y, groups)


def test_names_that_look_like_typos_get_a_warning(table):
    X, y, groups = table
    with pytest.warns(EnvironmentWarning, match="'Oslo', 'oslo '"):
        model = small().fit(X, y, np.array(["Oslo", "oslo ", "Lima"])[groups])
    assert len(model.environments_) == 3


@pytest.mark.parametrize("factor", [1e-5, 200])
@pytest.mark.parametrize(
    "model", [small(), InvariantNetClassifier(nn.Linear(5, 4), max_epochs=2)]
)
def test_badly_scaled_features_get_a_warning(table, factor, model):
    X, y, groups = table
    X[:, 1] *= factor
    with pytest.warns(FeatureScaleWarning, match="'b'.*StandardScaler") as caught:
        clone(model).fit(pd.DataFrame(X, columns=NAMES), y, groups)
    assert caught.pop(FeatureScaleWarning).filename == __file__


@pytest.mark.filterwarnings("error")
def test_an_embedding_with_dead_units_is_not_badly_scaled():
    X = np.random.default_rng(0).normal(0, 0.05, (60, 384))
    X[:, :3] *= 1e-20
    assert small(None).fit(X, X[:, 3] > 0).n_features_in_ == 384


def test_pixels_are_not_badly_scaled():
    train = make_cmnist("digits", random_state=0).train
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = small(max_epochs=1, penalty_weight=1).fit(
            train.X[:999], train.y[:999], train.groups[:999]
        )
    assert model.n_features_in_ == 192
