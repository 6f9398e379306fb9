"""Digits whose colour is a spurious feature: CMNIST and 10CMNIST."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.utils import Bunch, check_random_state

from .._core._types import Floats32
from ._idx import read_folder
from ._mnist import fetch_mnist

_Path = str | os.PathLike[str]
_Digits = tuple[Floats32, NDArray[np.int64]]

_RED, _GREEN = (255, 0, 0), (0, 255, 0)
_LABEL_FLIP = 0.25
_COLOR_FLIPS = np.array([0.2, 0.1, 0.9])
_MIN_SQUARED_COLOR_DISTANCE = 2500


def make_cmnist(
    source: _Path = "mnist",
    *,
    grayscale: bool = False,
    data_home: _Path | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Make Colored MNIST (CMNIST): digits whose colour is a shortcut to their label.

    The label says whether the digit is 5 or more, and is flipped for a quarter of
    the rows, so shape can predict 75% of them. The colour follows the label but for
    flips in 20% and 10% of the rows of the training environments 0 and 1, and in 90%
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
        and ``image_shape``. Each part has ``X`` (float32 in [0, 1], flattened from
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
    train, test, _ = _load_parts(source, data_home, rng)
    palette = np.full((2, 3), 255) if grayscale else np.array([_RED, _GREEN])

    def color_part(part: _Digits, groups: NDArray[np.int64]) -> Bunch:
        images, digit = part
        y = (digit >= 5) ^ (rng.random_sample(len(digit)) < _LABEL_FLIP)
        flipped = rng.random_sample(len(digit)) < _COLOR_FLIPS[groups]
        color = (y ^ flipped).astype(np.int64)
        X = _paint(images, palette[color])
        return Bunch(X=X, y=y.astype(np.int64), groups=groups, digit=digit, color=color)

    return Bunch(
        train=color_part(train, rng.permutation(len(train[1])) % 2),
        test=color_part(test, np.full(len(test[1]), 2)),
        image_shape=(3, *train[0].shape[1:]),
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
        colours in 0-255; the first ten are the classes'). Each part has ``X``, ``y``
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
    train, validation, test = _load_parts(source, data_home, rng)

    def color_part(part: _Digits, color: NDArray[np.int64]) -> Bunch:
        images, digit = part
        return Bunch(X=_paint(images > 0.5, palette[color]), y=digit, color=color)

    return Bunch(
        train=color_part(train, train[1].copy()),
        validation=color_part(validation, rng.randint(10, 20, len(validation[1]))),
        test=color_part(test, (test[1] + rng.randint(1, 10, len(test[1]))) % 10),
        image_shape=(3, *train[0].shape[1:]),
        palette=palette,
    )


def _draw_palette(rng: np.random.RandomState) -> NDArray[np.int64]:
    palette = np.array([_RED, _GREEN])
    while len(palette) < 20:
        color = rng.randint(256, size=3)
        if ((palette - color) ** 2).sum(axis=1).min() > _MIN_SQUARED_COLOR_DISTANCE:
            palette = np.vstack([palette, color])
    return palette


def _paint(images: NDArray[np.generic], rgb: NDArray[np.int64]) -> Floats32:
    channels = (rgb / 255).astype(np.float32)[:, :, None, None]
    return np.multiply(channels, images[:, None]).reshape(len(images), -1)


def _load_parts(
    source: _Path, data_home: _Path | None, rng: np.random.RandomState
) -> list[_Digits]:
    """Return three sets of images in [0, 1] that share none, with their digits."""
    if source == "digits":
        return _resample_bundled_digits(rng)
    if source == "mnist":
        data = fetch_mnist(data_home=data_home)
    elif (folder := Path(source).expanduser()).is_dir():
        data = read_folder(folder)
    else:
        raise ValueError(
            f"source must be 'mnist', 'digits' or a folder of IDX files, but "
            f"{str(source)!r} is none of them."
        )
    cut = len(data.train.labels) * 5 // 6
    if cut < 2:
        raise ValueError(f"{source} holds too few training images: 3 are needed.")
    parts = (data.train, slice(cut)), (data.train, slice(cut, None)), (data.test, ...)
    # Not every file runs up to 255: some hold only 0 and 1.
    white = np.float32(max(1, data.train.images.max(), data.test.images.max()))
    return [
        (part.images[rows][:, ::2, ::2] / white, part.labels[rows])
        for part, rows in parts
    ]


def _resample_bundled_digits(rng: np.random.RandomState) -> list[_Digits]:
    data = load_digits()
    images, digits = (data.images / 16).astype(np.float32), data.target.astype(np.int64)
    # The split is the same for every seed, so that an encoder trained on one draw
    # has seen no test image of another.
    pools = np.split(np.random.RandomState(0).permutation(len(images)), [1197, 1497])
    draws = map(rng.choice, pools, (50_000, 10_000, 10_000))
    return [(images[rows], digits[rows]) for rows in draws]
