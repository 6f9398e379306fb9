import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from skinv.metrics import eirs, expected_labels
from tests import reference


def sample(sizes=(20, 30), n_features=3, n_classes=3, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n = len(groups)
    y = rng.integers(n_classes, size=n) if n_classes else rng.normal(size=(n, 2))
    return rng.normal(size=(n, n_features)), y, groups


samples = st.builds(
    sample,
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=4).map(lambda s: [3, *s]),
    n_features=st.integers(2, 5),
    n_classes=st.sampled_from([None, 2, 5]),
    seed=st.integers(0, 1000),
)


@pytest.mark.parametrize(
    ("Z", "y", "groups", "total", "mean"),
    [
        ("012013", "001101", "aaabbb", 2.582202291830744, 0.4303670486384574),
        ("0120132", "0121020", "aaabbbc", 10.719235396839796, 0.5641702840441998),
    ],
)
def test_worked_examples(Z, y, groups, total, mean):
    data = [float(z) for z in Z], list(y), list(groups)
    assert eirs(*data, gamma=0.5, reduction="sum") == pytest.approx(total, rel=1e-12)
    assert eirs(*data, gamma=0.5) == pytest.approx(mean, rel=1e-12)


@given(samples, st.integers(1, 12))
def test_tiled_equals_dense(data, tile_width):
    gamma = reference.scale_gamma(data[0], 4.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("skinv._kernels._tiles._CPU_TILE", (tile_width, 2**23))
        assert_allclose(
            expected_labels(*data), reference.expected_labels(*data, gamma), atol=1e-10
        )
        for reduction in ("mean", "sum"):
            expected = reference.eirs(*data, gamma, reduction=reduction)
            assert eirs(*data, reduction=reduction) == pytest.approx(expected)


@given(samples)
def test_invariances(data):
    Z, y, groups = data
    order = np.random.default_rng(0).permutation(len(Z))
    expected = pytest.approx(eirs(Z, y, groups))
    assert eirs(Z[order], y[order], groups[order]) == expected
    assert eirs(Z, -y, [f"site {9 - g}" for g in groups]) == expected
    assert eirs(Z @ ortho_group.rvs(Z.shape[1], random_state=0), y, groups) == expected
    assert eirs(Z + 1000, y, groups) == expected
    assert eirs(Z * 1e-6, y, groups) == expected


def test_sampled_median_does_not_depend_on_row_order(monkeypatch):
    Z, y, groups = sample((200, 200))
    exact = eirs(Z, y, groups)
    monkeypatch.setattr("skinv._kernels._points._MEDIAN_ROWS", 100)
    assert eirs(Z, y, groups) == pytest.approx(eirs(Z[::-1], y[::-1], groups[::-1]))
    assert eirs(Z, y, groups) == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("gamma", 10.0 ** np.arange(-6, 7, 2))
def test_any_gamma_is_exact(gamma):
    Z, y, groups = sample()
    expected = reference.eirs(Z, y, groups, gamma)
    assert eirs(Z + 1000, y, groups, gamma=gamma) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("gamma", ["scale", 1e-6, 1e6])
def test_identical_rows_compare_the_priors(gamma):
    Z, y, groups = sample()
    expected = reference.eirs(Z, y, groups, gamma=0)
    assert eirs(np.full_like(Z, 0.1), y, groups, gamma=gamma) == pytest.approx(expected)


def test_mostly_duplicated_rows_and_an_outlier_keep_a_useful_gamma():
    Z, y, groups = sample((60, 60), n_features=1)
    Z = (Z > 1).astype(float)
    Z[0] = 1e5
    assert eirs(Z, y, groups) == pytest.approx(reference.eirs(Z, y, groups, 4.0))


def test_batches_recover_a_known_disagreement():
    rng = np.random.default_rng(0)
    groups, y = np.arange(8000) // 4000, rng.integers(2, size=8000)
    color = y ^ (rng.random(8000) < np.where(groups, 0.1, 0.4))
    options = {"gamma": 50, "batch_size": 1000, "random_state": 0}
    mean = eirs(color, y, groups, **options)
    assert mean == pytest.approx(0.3, abs=0.02)
    assert eirs(color, y, groups, reduction="sum", **options) == pytest.approx(
        8000 * mean
    )


def test_counts_need_a_task():
    Z, _, groups = sample()
    counts = np.arange(50)
    with pytest.raises(ValueError, match="Pass task="):
        eirs(Z, counts, groups)
    expected = reference.eirs(Z, counts[:, None] * 1.0, groups, 1.0)
    assert eirs(Z, counts, groups, gamma=1, task="regression") == pytest.approx(
        expected
    )


@pytest.mark.parametrize("function", [eirs, expected_labels])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": None}, "needs groups"),
        ({"groups": np.zeros(50)}, "only one environment"),
        ({"groups": np.arange(50)}, "row id or a measurement"),
        ({"y": [0, 1]}, "y has 2 values"),
        ({"y": np.full(50, np.nan)}, "NaN"),
        ({"Z": np.full((50, 2), np.nan)}, "NaN"),
        ({"gamma": -1}, "gamma"),
        ({"task": "ranking"}, "task must be"),
    ],
)
def test_bad_input(function, change, message):
    arguments = dict(zip(("Z", "y", "groups"), sample(), strict=True))
    with pytest.raises(ValueError, match=message):
        function(**arguments | change)


def test_a_result_too_large_for_memory_is_refused():
    rows = np.arange(400_000)
    with pytest.raises(ValueError, match="more memory than there is"):
        expected_labels(rows, rows % 5000, rows // 4, task="classification")
