"""One member of each family of estimators answers the same after saving and loading.

The eraser and the balanced classifier have their test in `tests/test_saving.py`.
"""

import joblib
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from torch import nn

import skinv
from skinv.datasets import make_spurious_classification
from skinv.ensemble import AnchorBoostingClassifier
from skinv.inspection import SimplifiedClassifier
from skinv.linear_model import AnchorClassifier
from skinv.preprocessing import make_table_encoder
from tests.helpers import messy_table, small


@pytest.fixture(scope="module")
def data():
    return make_spurious_classification(300, random_state=0)


@pytest.fixture(scope="module")
def automatic(data):
    return skinv.AutoClassifier(effort="quick", random_state=0).fit(*data)


def assert_survives(model, method, X, folder, *, as_skops=True):
    expected = getattr(model, method)(X)
    joblib.dump(model, folder / "model.joblib")
    copies = [joblib.load(folder / "model.joblib")]
    if as_skops:
        skinv.save_model(model, folder / "model.skops")
        copies.append(skinv.load_model(folder / "model.skops"))
    for copy in copies:
        # Some builds of BLAS round by where an array lies in memory.
        assert_allclose(getattr(copy, method)(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        small(penalty_weight=10),
        AnchorClassifier(),
        AnchorBoostingClassifier(n_estimators=10),
    ],
    ids=["MLP", "anchor linear", "anchor boosting"],
)
def test_a_single_model(model, data, tmp_path):
    assert_survives(model.fit(*data), "predict_proba", data[0], tmp_path)


def test_a_network_around_a_torch_encoder(data, tmp_path):
    model = skinv.InvariantNetClassifier(nn.Linear(5, 4), "erm", max_epochs=3)
    model.fit(*data)
    # A torch module is code, which only a pickle can hold.
    assert_survives(model, "predict_proba", data[0], tmp_path, as_skops=False)


def test_an_automatic_model(automatic, data, tmp_path):
    assert_survives(automatic, "predict_proba", data[0], tmp_path)


def test_an_adapted_model(automatic, data, tmp_path):
    X, y, site = data
    is_local = site == 2
    adapted = skinv.adapt(automatic, X[is_local], y[is_local])
    assert adapted.adaptation_.steps
    assert_survives(adapted, "predict_proba", X, tmp_path)


def test_a_simplified_model(data, tmp_path):
    X, y, _ = data
    model = SimplifiedClassifier(LogisticRegression(), max_columns=2).fit(X, y)
    assert_survives(model, "predict_proba", X, tmp_path)


def test_the_table_encoder(tmp_path):
    X, y, _ = messy_table(150)
    assert_survives(make_table_encoder().fit(X, y), "transform", X, tmp_path)
