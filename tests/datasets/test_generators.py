import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from skinv.datasets import (
    make_10cmnist,
    make_cmnist,
    make_spurious_classification,
    make_spurious_regression,
)
from tests.helpers import write_idx_folder


def channels(part):
    return part.X.reshape(len(part.X), 3, -1)


def test_cmnist_has_the_published_rates_and_pure_colours():
    data = make_cmnist("digits", random_state=0)
    assert np.bincount(data.train.groups).tolist() == [25_000, 25_000]
    for part, group, flip in (
        (data.train, 0, 0.2),
        (data.train, 1, 0.1),
        (data.test, 2, 0.9),
    ):
        rows = part.groups == group
        assert np.mean((part.color != part.y)[rows]) == pytest.approx(flip, abs=0.01)
        assert np.mean(((part.digit >= 5) != part.y)[rows]) == pytest.approx(
            0.25, abs=0.015
        )
        assert_array_equal(
            channels(part).any(axis=2), part.color[:, None] == np.arange(3)
        )
    assert (data.train.X.dtype, data.train.X.min(), data.train.X.max()) == (
        np.float32,
        0,
        1,
    )


def test_grayscale_is_the_same_draw_without_colour():
    colored, gray = (
        make_cmnist("digits", grayscale=flag, random_state=0).test
        for flag in (False, True)
    )
    assert_array_equal(gray.y, colored.y)
    for channel in range(3):
        assert_array_equal(channels(gray)[:, channel], channels(colored).sum(axis=1))


@pytest.mark.slow
def test_10cmnist_colours():
    ten = make_10cmnist("digits", random_state=0)
    assert ten.palette[:2].tolist() == [[255, 0, 0], [0, 255, 0]]
    assert pdist(ten.palette, "sqeuclidean").min() > 2500
    assert_array_equal(ten.train.color, ten.train.y)
    assert set(ten.validation.color) == set(range(10, 20))
    assert set(ten.test.color[ten.test.y == 3]) == set(range(10)) - {3}
    for part in (ten.train, ten.validation, ten.test):
        rgb = ten.palette[part.color, :, None] / 255
        assert_allclose(
            channels(part), rgb * channels(part).any(axis=1, keepdims=True), atol=1e-7
        )
    assert not np.array_equal(
        make_10cmnist("digits", random_state=1).palette, ten.palette
    )


def test_no_bundled_digit_is_in_training_and_test_whatever_the_seeds():
    def images(part):
        return set(map(bytes, channels(part).sum(axis=1)))

    train = make_cmnist("digits", random_state=0).train
    assert not images(train) & images(make_cmnist("digits", random_state=1).test)


def test_a_folder_is_split_and_subsampled_like_mnist(tmp_path):
    images, labels, test_images, _ = write_idx_folder(tmp_path)
    data = make_cmnist(tmp_path)
    ten = make_10cmnist(str(tmp_path))
    assert_array_equal(data.train.digit, labels[:50])
    assert_allclose(
        channels(data.test).sum(axis=1),
        images[50:, ::2, ::2].reshape(10, 9) / 255,
        atol=1e-7,
    )
    assert_array_equal(
        channels(ten.test).any(axis=1), test_images[:, ::2, ::2].reshape(20, 9) > 127
    )


def test_spurious_classification():
    X, y, groups = make_spurious_classification(30_000, random_state=0)
    assert np.mean((X[:, 0] + X[:, 1] > 0) != y) == pytest.approx(0.2, abs=0.01)
    flips = np.bincount(groups, (X[:, -1] > 0) != y) / 10_000
    assert_allclose(flips, [0.05, 0.25, 0.9], atol=0.015)
    with pytest.raises(ValueError, match="spurious_flips must"):
        make_spurious_classification(spurious_flips=[0.1, 2])


def test_spurious_regression():
    X, y, groups = make_spurious_regression(30_000, random_state=0)
    for group, s in enumerate([0.2, 2, 5]):
        noises = np.array([X[:, 0], y - X[:, 0], X[:, 1] - y])[:, groups == group]
        assert_allclose(np.cov(noises / [[s], [s], [1]]), np.eye(3), atol=0.05)
