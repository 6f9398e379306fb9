import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import ortho_group
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.shortcut_cases import rotated_table, table
from skinv import InvariantMLPClassifier, make_transfer_pipeline
from skinv.datasets import make_10cmnist, make_cmnist, make_spurious_regression
from skinv.exceptions import ShortcutWarning
from skinv.inspection import environment_report
from skinv.shortcuts import ShortcutEraser

# Every erasure warns of its price, and these tests expect no other warning.
pytestmark = pytest.mark.filterwarnings(
    "error::skinv.exceptions.ShortcutWarning", "ignore:ShortcutEraser removed signal"
)


def erase(X, y, groups):
    return ShortcutEraser(random_state=0).fit(X, y, groups)


def scaled_probe():
    return make_pipeline(StandardScaler(), LogisticRegression())


@pytest.mark.parametrize("seed", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_a_mark_among_rotated_columns_is_gone_even_for_a_scaler(seed):
    source, train, test = rotated_table(seed)
    eraser = erase(*source)
    assert eraser.methods_ == ["projected"]
    assert eraser.leaks_ < 0.2
    assert (
        make_transfer_pipeline(eraser, scaled_probe()).fit(*train).score(*test) > 0.74
    )
    assert scaled_probe().fit(*train).score(*test) < 0.2


@pytest.mark.slow
def test_one_odd_row_leaves_no_trace_of_the_mark():
    X, y, groups = table(0, (0.05, 0.3), 4000, n_idle=1)
    X = np.c_[X, X[:, -1]][groups < 2]
    X[0, -1] += 0.05
    erased = erase(X, y[groups < 2], groups[groups < 2]).transform(X)
    assert not np.ptp(erased[1:, -2:], axis=0).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "n_marks"),
    [({}, 1), ({"kind": "continuous"}, 1), ({"kind": "two"}, 2), ({"n_classes": 3}, 3)],
)
def test_only_the_marked_columns_change_whatever_their_units(options, n_marks):
    X, y, groups = table(0, (0.05, 0.3), 1500, n_idle=3, **options)
    X, old = X * np.geomspace(1e3, 1e-3, X.shape[1]), groups < 2
    eraser = erase(X[old], y[old], groups[old])
    assert_array_equal(eraser.transform(X)[:, :-n_marks], X[:, :-n_marks])
    model = make_transfer_pipeline(eraser, scaled_probe()).fit(X[old], y[old])
    assert model.score(X[~old], y[~old]) > 0.77


def test_an_effect_of_a_continuous_target_is_erased():
    X, y, groups = make_spurious_regression(3000, random_state=0)
    erased = erase(X, y, groups).transform(X)
    assert_array_equal(erased[:, 0], X[:, 0])
    assert np.ptp(erased[:, 1]) == 0


@pytest.mark.filterwarnings("error::skinv.exceptions.FeatureScaleWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_standardised_column_is_erased_to_zero_and_so_is_not_badly_scaled(dtype):
    X, y, groups = table(0, (0.05, 0.3), 200, n_idle=1)
    X = StandardScaler().fit_transform(X.astype(dtype))
    erased = erase(X, y, groups).transform(X)
    InvariantMLPClassifier(None, max_epochs=1).fit(erased, y)
    assert not erased[:, -1].any()


@pytest.mark.slow
def test_frames_and_wide_sparse_matrices_keep_their_form(monkeypatch):
    X, y, groups = table(0, (0.05, 0.3), 500, n_idle=1)
    expected = erase(X, y, groups).transform(X)
    frame = pd.DataFrame(X, columns=["a", "b", "idle", "mark"])
    eraser = erase(frame, y, groups).set_output(transform="pandas")
    assert eraser.shortcuts_.columns == ["mark"]
    assert_allclose(eraser.transform(frame)[frame.columns], expected)

    # A lower limit makes a matrix too wide with few columns, which is much faster.
    monkeypatch.setattr("skinv._erasure._learning._MAX_SPARSE_COLUMNS", 10)
    rare = sparse.random_array((len(X), 30), density=0.002, random_state=0)
    wide = sparse.hstack([rare, X], format="csr")
    eraser = erase(wide, y, groups)
    assert eraser.shortcuts_.columns == ["x33"]
    assert_allclose(
        eraser.transform(wide).toarray(), np.hstack([rare.toarray(), expected])
    )


def test_with_shuffled_environments_it_says_so_and_changes_nothing():
    X, y, groups = table(0, n_rows=500, n_idle=1)
    with pytest.warns(ShortcutWarning, match="leaves X as it is"):
        eraser = erase(X, y, np.random.default_rng(0).permutation(groups))
    assert_array_equal(eraser.transform(X), X)
    with pytest.raises(ValueError, match="needs groups"):
        eraser.fit(X, y)


def test_a_mark_that_no_linear_map_removes_gets_a_warning():
    X, y, groups = table(0, (0.05, 0.3), 1500, n_idle=3)
    X[:, 2:5] *= 1 + 20 * X[:, -1:]
    X[:, :2] *= 50  # so that the parts lie close together, and are not aligned
    with pytest.warns(ShortcutWarning, match="still easy to tell apart"):
        assert erase(X, y, groups).leaks_ > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("n_colours", [2, 3])
def test_colours_are_aligned_in_any_basis_and_serve_ten_classes(n_colours):
    rng, grey = (
        np.random.default_rng(0),
        make_cmnist("digits", grayscale=True, random_state=0),
    )
    y, groups = grey.train.digit[:20_000] % n_colours, np.arange(20_000) % 2
    is_wrong = rng.random(len(y)) < np.where(groups, 0.2, 0.5)
    colours = np.where(is_wrong, rng.integers(n_colours, size=len(y)), y)
    X = np.eye(3)[colours, :, None] * grey.train.X[:20_000, None, :64]
    rotation, ten = (
        ortho_group.rvs(192, random_state=0),
        make_10cmnist("digits", random_state=0),
    )
    eraser = erase(X.reshape(len(X), -1) @ rotation, y, groups)
    assert eraser.methods_ == ["aligned"]
    model = make_transfer_pipeline(eraser, normalize=True)
    model.fit(ten.train.X[:3000] @ rotation, ten.train.y[:3000])
    assert model.score(ten.test.X @ rotation, ten.test.y) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "diagnosis"),
    [(1e-4, "invariant classifier only"), (0, "invariant representation")],
)
def test_the_diagnosis_finds_a_mark_that_is_merely_small(share, diagnosis):
    (X, y, groups), _, _ = rotated_table(0)
    eraser = erase(X, y, groups)

    def shrink(X):
        return share * X + (1 - share) * eraser.transform(X)

    model = make_pipeline(FunctionTransformer(shrink), LogisticRegression()).fit(X, y)
    assert environment_report(model, X, y, groups).diagnosis == diagnosis
