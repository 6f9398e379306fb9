"""Coloured digits, whose colour is a shortcut to the label: CMNIST and 10CMNIST.

CMNIST follows Arjovsky et al. (2019), and 10CMNIST follows Eyre, Zemel and Creager
(2022). The demo and the reproduction of the paper train on them.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.utils import Bunch, check_random_state

from .._core._types import Floats32
from ._idx import read_folder
from ._mnist import fetch_mnist

_Path = str | os.PathLike[str]

_RED = (255, 0, 0)
_GREEN = (0, 255, 0)
# CMNIST's rates, from Arjovsky et al.: how often the label contradicts the digit, and
# how often the colour contradicts the label in the environments 0, 1 and 2.
_LABEL_FLIP = 0.25
_COLOR_FLIPS = np.array([0.2, 0.1, 0.9])
_TEST_ENVIRONMENT = 2
# 10CMNIST's colours are over 50 apart in RGB, so that no two look alike.
_MIN_SQUARED_COLOR_DISTANCE = 2500


class _Digits(NamedTuple):
    """Grey images of digits, before they are coloured."""

    images: Floats32  # (rows, height, width), in [0, 1]
    labels: NDArray[np.int64]  # the digit that each image shows


def make_cmnist(
    source: _Path = "mnist",
    *,
    grayscale: bool = False,
    data_home: _Path | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Make Colored MNIST (CMNIST): digits whose colour is a shortcut to their label.

    The label says whether the digit is 5 or more, and is flipped for a quarter of
    the rows, so shape can predict 75% of them. The colour agrees with the label in 80%
    and 90% of the rows of the training environments 0 and 1, but in only 10% of those
    of the test environment, 2.

    Parameters
    ----------
    source : {"mnist", "digits"} or path-like, default="mnist"
        MNIST through `fetch_mnist`, scikit-learn's bundled 8 x 8 digits resampled to
        MNIST's size, or a folder with four IDX files named like MNIST's.
    grayscale : bool, default=False
        Draw every digit in white, for a baseline that cannot see colour. The rows,
        labels and ``color`` stay those of the coloured data.
    data_home : path-like, default=None
        See `fetch_mnist`.
    random_state : int, RandomState or None, default=None
        Seeds the environments, the label noise and the colours.

    Returns
    -------
    Bunch
        ``train`` (the first five sixths of the training digits), ``test`` (the rest)
        and ``image_shape``. Each split has ``X`` (float32 in [0, 1], flattened from
        ``image_shape``), ``y``, ``groups``, ``digit`` and ``color`` (0 is red, 1 is
        green).

    See Also
    --------
    make_10cmnist : The task to which a model of this one is transferred.
    make_spurious_classification : The same problem as a small table.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, "Invariant risk minimization",
    arXiv:1907.02893, 2019.

    Examples
    --------
    >>> from skinv.datasets import make_cmnist
    >>> data = make_cmnist("digits", random_state=0)
    >>> data.train.X.shape, data.image_shape
    ((50000, 192), (3, 8, 8))
    """
    rng = check_random_state(random_state)
    # As in Arjovsky et al., the test environment comes from MNIST's training file.
    # So the second split serves as the test set here, and the third is unused.
    train, test, _ = _load_splits(source, data_home, rng)
    palette = np.full((2, 3), 255) if grayscale else np.array([_RED, _GREEN])

    def colored(digits: _Digits, groups: NDArray[np.int64]) -> Bunch:
        n_rows = len(digits.labels)
        is_label_flipped = rng.random_sample(n_rows) < _LABEL_FLIP
        is_color_flipped = rng.random_sample(n_rows) < _COLOR_FLIPS[groups]
        y = ((digits.labels >= 5) ^ is_label_flipped).astype(np.int64)
        color = np.where(is_color_flipped, 1 - y, y)
        X = _paint(digits.images, palette[color])
        return Bunch(X=X, y=y, groups=groups, digit=digits.labels, color=color)

    # The training rows are split at random into the environments 0 and 1.
    train_groups = rng.permutation(len(train.labels)) % 2
    test_groups = np.full(len(test.labels), _TEST_ENVIRONMENT)
    return Bunch(
        train=colored(train, train_groups),
        test=colored(test, test_groups),
        image_shape=(3, *train.images.shape[1:]),
    )


def make_10cmnist(
    source: _Path = "mnist",
    *,
    data_home: _Path | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Make 10CMNIST: ten classes of coloured digits, for testing transfer.

    The label is the digit. In training each class has a colour of its own, with no
    exception and no environment label. Validation digits take one of ten other
    colours at random, and test digits take the colour of another class.

    Parameters
    ----------
    source : {"mnist", "digits"} or path-like, default="mnist"
        See `make_cmnist`.
    data_home : path-like, default=None
        See `fetch_mnist`.
    random_state : int, RandomState or None, default=None
        Seeds the palette and the colours of the validation and test digits.

    Returns
    -------
    Bunch
        ``train``, ``validation``, ``test``, ``image_shape`` and ``palette`` (20 RGB
        colours in 0-255; the first ten are the classes'). Each split has ``X``, ``y``
        and ``color``, an index into ``palette``.

    See Also
    --------
    make_cmnist : The task on which the encoder is trained first.
    skinv.make_transfer_pipeline : Reuses that encoder here.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from skinv.datasets import make_10cmnist
    >>> ten = make_10cmnist("digits", random_state=0)
    >>> bool((ten.train.color == ten.train.y).all())
    True
    >>> bool((ten.test.color == ten.test.y).any())
    False
    """
    rng = check_random_state(random_state)
    palette = _draw_palette(rng)
    train, validation, test = _load_splits(source, data_home, rng)

    def colored(digits: _Digits, color: NDArray[np.int64]) -> Bunch:
        # Binarised, so that every lit pixel has exactly the palette's colour.
        X = _paint(digits.images > 0.5, palette[color])
        return Bunch(X=X, y=digits.labels, color=color)

    # The palette's colours 10 to 19 belong to no class, and never occur in training.
    validation_colors = rng.randint(10, 20, len(validation.labels))
    # An offset of 1 to 9 gives any class's colour but the digit's own.
    test_colors = (test.labels + rng.randint(1, 10, len(test.labels))) % 10
    return Bunch(
        train=colored(train, train.labels.copy()),
        validation=colored(validation, validation_colors),
        test=colored(test, test_colors),
        image_shape=(3, *train.images.shape[1:]),
        palette=palette,
    )


def _draw_palette(rng: np.random.RandomState) -> NDArray[np.int64]:
    """Return 20 RGB colours: red, green, and 18 random ones that lie well apart."""
    palette = np.array([_RED, _GREEN])
    while len(palette) < 20:
        color = rng.randint(256, size=3)
        squared_distances = ((palette - color) ** 2).sum(axis=1)
        if squared_distances.min() > _MIN_SQUARED_COLOR_DISTANCE:
            palette = np.vstack([palette, color])
    return palette


def _paint(images: NDArray[np.generic], rgb: NDArray[np.int64]) -> Floats32:
    """Give each grey image its colour, and flatten it from (3, height, width)."""
    channels = (rgb / 255).astype(np.float32)[:, :, None, None]
    return np.multiply(channels, images[:, None]).reshape(len(images), -1)


def _load_splits(
    source: _Path, data_home: _Path | None, rng: np.random.RandomState
) -> list[_Digits]:
    """Return training, validation and test digits, with no image in common."""
    if source == "digits":
        return _resample_bundled_digits(rng)
    folder = Path(source).expanduser()
    if source == "mnist":
        data = fetch_mnist(data_home=data_home)
    elif folder.is_dir():
        data = read_folder(folder)
    else:
        raise ValueError(
            f"source must be 'mnist', 'digits' or a folder of IDX files, but "
            f"{str(source)!r} is none of them."
        )
    n_train = len(data.train.labels) * 5 // 6  # 50,000 of MNIST's 60,000
    if n_train < 2:
        raise ValueError(f"{source} holds too few training images: 3 are needed.")
    # Pixels are scaled by the brightest value, since some files hold only 0 and 1.
    white = np.float32(max(1, data.train.images.max(), data.test.images.max()))

    def scaled(digits: Bunch, rows: slice) -> _Digits:
        # Every second pixel is kept, as in Arjovsky et al.
        return _Digits(digits.images[rows, ::2, ::2] / white, digits.labels[rows])

    return [
        scaled(data.train, slice(n_train)),
        scaled(data.train, slice(n_train, None)),
        scaled(data.test, slice(None)),
    ]


def _resample_bundled_digits(rng: np.random.RandomState) -> list[_Digits]:
    """Draw splits of MNIST's sizes, with replacement, from scikit-learn's digits."""
    data = load_digits()
    images = (data.images / 16).astype(np.float32)  # their pixels run from 0 to 16
    labels = data.target.astype(np.int64)
    # The 1,797 images are split into pools of 1,197 for training, 300 for validation
    # and 300 for testing. The pools are the same for every seed, so that a model
    # trained on one seed's data has seen no test image of another seed.
    pools = np.split(np.random.RandomState(0).permutation(len(images)), [1197, 1497])
    splits = []
    for pool, n_rows in zip(pools, (50_000, 10_000, 10_000), strict=True):
        rows = rng.choice(pool, n_rows)
        splits.append(_Digits(images[rows], labels[rows]))
    return splits
