"""The outcomes of regression, whose targets are measured numbers.

An outcome reads the user's y into an array, the *target*. It also names the *family*
(the link function and likelihood) by which models are fitted, and the *loss* by which
their predictions are judged. Each class here is chosen in a different place.

- Reading the user's y gives `Continuous`, or `MultiOutput` if y has several columns.
- The automatic estimators switch to `HeavyTailed` through `Continuous.for_selection`.
- `adapt` takes `Median`, `Transformed` or `Positive` if the user's model was fitted in
  that way, so that it corrects the model on the model's own scale.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from .._core._text import format_names
from .._core._types import Floats, Target
from ._base import Outcome
from ._families import Family, Gaussian, GaussianForMedian, TransformedGaussian, Tweedie
from ._losses import (
    AbsoluteError,
    CauchyLoss,
    Deviance,
    LinkedSquaredError,
    Loss,
    SquaredError,
)

# The limits below are round numbers. Stricter limits would more often let a few rows
# decide between models. Looser ones would more often give up the squared error, and
# with it the aim of predicting the mean.

# These quantiles bound the bulk of the target, which is its middle 80%.
_BULK_QUANTILES = [0.1, 0.9]
# Outliers are two-sided if one side has at most this many times the other's number.
_MOST_TAIL_IMBALANCE = 6
# Outliers matter if they multiply the target's variance by more than this.
_LEAST_VARIANCE_RATIO = 1.5


class Continuous(Outcome):
    """One number for each row, which is fitted and judged by the squared error."""

    task = "regression"

    @property
    def family(self) -> Family:
        return Gaussian()

    @property
    def loss(self) -> Loss:
        return SquaredError()

    def encode(self, y: ArrayLike) -> Target:
        """Turn the user's y into floats of shape (rows,)."""
        return np.asarray(y, dtype=np.float64).ravel()

    def columns(self, target: Target) -> Floats:
        """Return the target in the shape (rows, outputs), in which models fit it."""
        return target.reshape(len(target), -1)

    def baseline(self, target: Target) -> Floats:
        """Return the best constant prediction, the mean, once for each row."""
        return np.full(target.shape, target.mean(axis=0))

    def for_selection(self, target: Target) -> Outcome:
        """Return the outcome by whose loss the candidate models are compared.

        That is `HeavyTailed` if outliers on both sides make up much of the variance,
        since those few rows would decide a comparison of squared errors. Otherwise it
        is this outcome.
        """
        low, high = np.quantile(target, _BULK_QUANTILES)
        # A value is an outlier if it lies more than the bulk's width outside the bulk.
        winsorised = target.clip(2 * low - high, 2 * high - low)
        n_below = np.sum(target < winsorised)
        n_above = np.sum(target > winsorised)
        fewer, more = sorted([n_below, n_above])
        # Outliers on just one side mean that the target is skewed, as costs are. A
        # robust loss would then favour models that underestimate the long tail.
        is_two_sided = fewer >= max(1, more / _MOST_TAIL_IMBALANCE)
        if not (high > low and is_two_sided):
            return self
        if target.var() > _LEAST_VARIANCE_RATIO * winsorised.var():
            # The bulk of a normal target is 2.56 standard deviations wide, so a third
            # of the width is a little under one standard deviation.
            return HeavyTailed(float(high - low) / 3)
        return self


@dataclass(eq=False)
class MultiOutput(Continuous):
    """Several numbers for each row.

    skinv has no standard metrics for them, so reports need a scorer from the user.
    """

    n_outputs: int

    def encode(self, y: ArrayLike) -> Target:
        """Turn the user's y into floats of shape (rows, n_outputs)."""
        return np.asarray(y, dtype=np.float64)


@dataclass(eq=False)
class HeavyTailed(Continuous):
    """A number with outliers, whose predictions are judged by the Cauchy loss.

    That loss is close to the squared error for errors below `scale`, which is in the
    target's unit. For larger errors it grows only as a logarithm.
    """

    scale: float

    @property
    def loss(self) -> Loss:
        return CauchyLoss(self.scale)


class Median(Continuous):
    """A number whose median the model predicts, judged by the absolute error."""

    @property
    def family(self) -> Family:
        return GaussianForMedian()

    @property
    def loss(self) -> Loss:
        return AbsoluteError()


@dataclass(eq=False)
class Transformed(Continuous):
    """A number that the model learnt on another scale, such as its logarithm.

    `transformer` comes from a fitted ``TransformedTargetRegressor``. It serves as the
    link function, and the squared error is measured after the transformation.
    """

    transformer: TransformerMixin

    @property
    def family(self) -> Family:
        return TransformedGaussian(self.transformer)

    @property
    def loss(self) -> Loss:
        return LinkedSquaredError(self.family)


@dataclass(eq=False)
class Positive(Continuous):
    """A number that is never negative, with a log link and the Tweedie deviance.

    The variance grows as the mean to the `power`: 1 for Poisson, and 2 for gamma.
    """

    power: float

    @property
    def family(self) -> Tweedie:
        return Tweedie(self.power)

    @property
    def loss(self) -> Loss:
        return Deviance(self.family)

    def encode(self, y: ArrayLike) -> Target:
        """Turn the user's y into floats of shape (rows,), and refuse negative ones."""
        return read_non_negative(y)


def read_non_negative(y: ArrayLike) -> Floats:
    """Return y as floats of shape (rows,), or raise if any value is negative."""
    values = np.asarray(y, dtype=np.float64).ravel()
    if np.any(values < 0):
        raise ValueError(
            f"y holds {format_names(np.unique(values[values < 0]), limit=3)}, but "
            "the model is one of counts or amounts, which are never negative. If "
            "that stands for an unknown target, replace it by NaN."
        )
    return values
