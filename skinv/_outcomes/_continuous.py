"""The outcomes of regression, which differ only in their link and their loss."""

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


class Continuous(Outcome):
    """A number for each row, under the squared error."""

    task = "regression"

    @property
    def family(self) -> Family:
        return Gaussian()

    @property
    def loss(self) -> Loss:
        return SquaredError()

    def encode(self, y: ArrayLike) -> Target:
        return np.asarray(y, dtype=np.float64).ravel()

    def columns(self, target: Target) -> Floats:
        return target.reshape(len(target), -1)

    def baseline(self, target: Target) -> Floats:
        return np.full(target.shape, target.mean(axis=0))

    def for_selection(self, target: Target) -> Outcome:
        """Take a robust loss if outliers on both sides make up much of the variance."""
        low, high = np.quantile(target, [0.1, 0.9])
        winsorised = target.clip(2 * low - high, 2 * high - low)
        fewer, more = sorted([np.sum(target < winsorised), np.sum(target > winsorised)])
        # A tail on one side alone is skew, which belongs to the mean.
        is_two_sided = fewer >= max(1, more / 6)
        if high > low and is_two_sided and target.var() > 1.5 * winsorised.var():
            # For a normal target, this is a little under its standard deviation.
            return HeavyTailed(float(high - low) / 3)
        return self


@dataclass(eq=False)
class MultiOutput(Continuous):
    """Several numbers for each row. Only a user's scorer can measure them."""

    n_outputs: int

    def encode(self, y: ArrayLike) -> Target:
        return np.asarray(y, dtype=np.float64)


@dataclass(eq=False)
class HeavyTailed(Continuous):
    """A number with outliers beyond `scale`, which would decide any squared error."""

    scale: float

    @property
    def loss(self) -> Loss:
        return CauchyLoss(self.scale)


class Median(Continuous):
    """A number whose median a model predicts, under the absolute error."""

    @property
    def family(self) -> Family:
        return GaussianForMedian()

    @property
    def loss(self) -> Loss:
        return AbsoluteError()


@dataclass(eq=False)
class Transformed(Continuous):
    """A number that a model has learnt through a `transformer`, such as a log."""

    transformer: TransformerMixin

    @property
    def family(self) -> Family:
        return TransformedGaussian(self.transformer)

    @property
    def loss(self) -> Loss:
        return LinkedSquaredError(self.family)


@dataclass(eq=False)
class Positive(Continuous):
    """A number that is never negative, under the Tweedie deviance of that `power`."""

    power: float

    @property
    def family(self) -> Tweedie:
        return Tweedie(self.power)

    @property
    def loss(self) -> Loss:
        return Deviance(self.family)

    def encode(self, y: ArrayLike) -> Target:
        return read_non_negative(y)


def read_non_negative(y: ArrayLike) -> Floats:
    values = np.asarray(y, dtype=np.float64).ravel()
    if np.any(values < 0):
        raise ValueError(
            f"y holds {format_names(np.unique(values[values < 0]), 3)}, but the "
            "model is one of counts or amounts, which are never negative. If that "
            "stands for an unknown target, replace it by NaN."
        )
    return values
