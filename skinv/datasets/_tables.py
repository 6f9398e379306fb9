"""Small synthetic tables whose last column is a shortcut, or spurious feature.

The shortcut's relation to the target differs between environments. The manual's
examples and the tests train on these tables.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state, check_scalar

from .._core._types import Floats


def make_spurious_classification(
    n_samples: int = 6000,
    *,
    spurious_flips: Sequence[float] = (0.05, 0.25, 0.9),
    label_noise: float = 0.2,
    n_informative: int = 2,
    n_noise: int = 2,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
    """Make a binary task with a shortcut whose reliability varies by environment.

    The label is the sign of the informative columns' sum, flipped at the rate
    `label_noise` everywhere. The last column is the label as -1 or 1, flipped at each
    environment's own rate. With the defaults, a model trained on environments 0 and
    1 can reach 80% in environment 2, or 10% if it takes the shortcut.

    Parameters
    ----------
    n_samples : int, default=6000
        Rows in all, shared evenly among the environments.
    spurious_flips : sequence of float, default=(0.05, 0.25, 0.9)
        For each environment, how often the last column contradicts the label.
    label_noise : float, default=0.2
        How often the label is flipped.
    n_informative, n_noise : int, default=2
        Standard normal columns that do, and that do not, determine the label.
    random_state : int, RandomState or None, default=None
        Seeds the draw.

    Returns
    -------
    X : ndarray of shape (n_samples, n_informative + n_noise + 1)
    y : ndarray of shape (n_samples,)
    groups : ndarray of shape (n_samples,)
        Each row's position in `spurious_flips`.

    See Also
    --------
    make_spurious_regression : A similar problem with a continuous target.
    make_cmnist : The same problem with images.

    Examples
    --------
    The last column agrees with the label at two sites, and contradicts it at the third.

    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(random_state=0)
    >>> agrees = (X[:, -1] > 0) == y
    >>> [round(float(agrees[site == i].mean()), 2) for i in range(3)]
    [0.95, 0.75, 0.1]
    """
    check_scalar(label_noise, "label_noise", Real, min_val=0, max_val=1)
    check_scalar(n_informative, "n_informative", Integral, min_val=1)
    check_scalar(n_noise, "n_noise", Integral, min_val=0)
    rng = check_random_state(random_state)
    flip_rates = _check_per_environment(spurious_flips, "spurious_flips", upper=1)
    groups = _draw_groups(n_samples, len(flip_rates), rng)
    X = rng.standard_normal((n_samples, n_informative + n_noise))
    is_label_flipped = rng.random_sample(n_samples) < label_noise
    is_shortcut_flipped = rng.random_sample(n_samples) < flip_rates[groups]
    y = (X[:, :n_informative].sum(axis=1) > 0) ^ is_label_flipped
    shortcut = np.where(y ^ is_shortcut_flipped, 1.0, -1.0)
    return np.column_stack([X, shortcut]), y.astype(np.int64), groups


def make_spurious_regression(
    n_samples: int = 6000,
    *,
    scales: Sequence[float] = (0.2, 2.0, 5.0),
    n_noise: int = 0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """Make a regression with one cause and one effect of the target as features.

    In an environment of scale s, the cause is x ~ N(0, s^2), the target is y = x + N(0,
    s^2), and the effect is z = y + N(0, 1). Least squares relies on z, to a degree that
    depends on s. The invariant weights on (x, z) are (1, 0).

    Parameters
    ----------
    n_samples : int, default=6000
        Rows in all, shared evenly among the environments.
    scales : sequence of float, default=(0.2, 2.0, 5.0)
        Each environment's s.
    n_noise : int, default=0
        Unrelated standard normal columns between x and z.
    random_state : int, RandomState or None, default=None
        Seeds the draw.

    Returns
    -------
    X : ndarray of shape (n_samples, n_noise + 2)
    y : ndarray of shape (n_samples,)
    groups : ndarray of shape (n_samples,)
        Each row's position in `scales`.

    See Also
    --------
    make_spurious_classification : A similar problem with classes.
    skinv.InvariantMLPRegressor : Recovers the cause.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, "Invariant risk minimization",
    arXiv:1907.02893, 2019.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(random_state=0)
    >>> LinearRegression().fit(X, y).coef_.round(1)  # it relies on the effect
    array([0.1, 0.9])
    """
    check_scalar(n_noise, "n_noise", Integral, min_val=0)
    rng = check_random_state(random_state)
    environment_scales = _check_per_environment(scales, "scales", upper=np.inf)
    groups = _draw_groups(n_samples, len(environment_scales), rng)
    row_scales = environment_scales[groups]
    cause = rng.normal(0, row_scales)
    y = rng.normal(cause, row_scales)
    noise = rng.standard_normal((n_samples, n_noise))
    effect = rng.normal(y, 1)
    return np.column_stack([cause, noise, effect]), y, groups


def _check_per_environment(
    values: Sequence[float], name: str, *, upper: float
) -> Floats:
    """Return the argument `name` as an array, if it lists numbers in [0, upper]."""
    array = np.asarray(values, dtype=np.float64)
    is_in_range = (array >= 0) & (array <= upper)
    if array.ndim != 1 or array.size == 0 or not is_in_range.all():
        raise ValueError(
            f"{name} must list one number in [0, {upper}] per environment, got "
            f"{values!r}."
        )
    return array


def _draw_groups(
    n_samples: int, n_environments: int, rng: np.random.RandomState
) -> NDArray[np.int64]:
    """Assign the rows at random to environments of equal size, give or take one."""
    check_scalar(n_samples, "n_samples", Integral, min_val=n_environments)
    return rng.permutation(n_samples) % n_environments
