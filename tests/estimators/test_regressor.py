"""What is particular to the MLP for a numeric target."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skinv import InvariantMLPRegressor
from skinv.datasets import make_spurious_regression
from skinv.penalties import DANN, MMD
from skinv.penalties._registry import PENALTIES
from tests import helpers

small = partial(helpers.small, model=InvariantMLPRegressor)


@pytest.fixture
def data():
    return make_spurious_regression(300, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [name for name in PENALTIES if name != "clove"])
def test_units_do_not_matter(data, penalty):
    X, y, groups = data
    Y = np.column_stack([y, X[:, 0] ** 2])
    scale = np.array([1e-9, 1e6])
    shift = np.array([0, 1e9])
    expected = small(penalty).fit(X, Y, groups).predict(X)
    predicted = small(penalty).fit(X, Y * scale + shift, groups).predict(X)
    assert_allclose((predicted - shift) / scale, expected, atol=1e-3)


@pytest.mark.parametrize(
    "penalty",
    ["clove", MMD(mode="conditional"), MMD(mode="weighted"), DANN(True)],
    ids=str,
)
def test_penalties_that_need_classes_refuse(data, penalty):
    with pytest.raises(ValueError, match="no meaning for regression"):
        small(penalty).fit(*data)


def test_predictions_have_the_shape_of_the_target(data):
    X, y, groups = data
    flat = small().fit(X, y, groups).predict(X)
    column = small().fit(X, y[:, None], groups).predict(X)
    assert (flat.shape, column.shape) == ((300,), (300, 1))
    assert_allclose(column[:, 0], flat)


def test_a_constant_target_is_predicted_exactly(data):
    X, y, groups = data
    assert_allclose(small().fit(X, np.full_like(y, 0.1), groups).predict(X), 0.1)


def test_warm_start_continues_in_the_same_units(data):
    X, y, groups = data
    y = 1000 * y + 5
    model = small("vrex", warm_start=True, label_shift=None).fit(X, y, groups)
    risk = np.mean((model.predict(X) - y) ** 2) / y.var()
    assert model.fit(X, y, groups).history_[6]["risk"] == pytest.approx(risk, rel=1e-4)


@pytest.mark.slow
def test_linear_irm_finds_the_cause():
    X, y, groups = make_spurious_regression(3000, random_state=0)
    erm, irm = (
        InvariantMLPRegressor(penalty, hidden_layer_sizes=(), random_state=0)
        .fit(X, y, groups)
        .coefs_[0]
        .ravel()
        for penalty in ("erm", "irm")
    )
    assert_allclose(erm, np.linalg.lstsq(X, y, rcond=None)[0], atol=0.02)
    assert np.sum((irm - [1, 0]) ** 2) < np.sum((erm - [1, 0]) ** 2) / 4
