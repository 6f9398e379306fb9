"""Wrappers that fit a regressor on a transformed target.

`_LogTarget` is for a target that is skewed to the right, and `_HuberizedTarget` for one
whose noise has heavy tails. The automatic estimators try them as candidates.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin, clone

from .._core._persistence import VersionedStateMixin
from .._core._routing import fit_routed
from .._core._types import Floats

# `factor_` is estimated from at most this many rows. More rows would take longer to
# predict, and change the factor little.
_MOST_ROWS = 20_000
# Each round costs a whole fit, so the iteration stops well short of convergence.
_HUBER_ROUNDS = 3
# Residuals are winsorised at this many times their median size. For normal noise that
# is 1.7 standard deviations. A lower threshold would resist outliers better, but would
# also clip more ordinary rows, and so lose precision.
_HUBER_THRESHOLD = 2.5


class _LogTarget(VersionedStateMixin, RegressorMixin, BaseEstimator):
    """Fits the `estimator` to log(y - origin), and predicts the mean of y.

    Merely undoing the logarithm, as ``TransformedTargetRegressor`` does, would give
    about the median. A factor corrects that retransformation bias.

    Attributes
    ----------
    origin_ : float
        A little below the least y, so that every logarithm exists.
    range_ : tuple of float
        The least and the greatest logarithm in training, which bound a prediction.
    factor_ : float
        Makes the mean prediction equal the mean of y in training.
    """

    def __init__(self, estimator: BaseEstimator):
        self.estimator = estimator

    def fit(self, X: NDArray[Any], y: Floats, sample_weight: Floats) -> Self:
        """Fit a clone of the estimator to the logarithms, and then find ``factor_``."""
        self.origin_ = y.min() - _offset(y)
        logs = np.log(y - self.origin_)
        self.range_ = (logs.min(), logs.max())
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, logs, sample_weight=sample_weight)

        self.factor_ = 1.0  # for the uncorrected predictions below
        rows = slice(None, None, 1 + len(y) // _MOST_ROWS)
        observed = sample_weight[rows] @ np.exp(logs[rows])
        predicted = sample_weight[rows] @ (self.predict(X[rows]) - self.origin_)
        self.factor_ = observed / predicted
        return self

    def predict(self, X: NDArray[Any]) -> Floats:
        logs = self.estimator_.predict(X).clip(*self.range_)
        return self.origin_ + self.factor_ * np.exp(logs)


def _offset(y: Floats) -> float:
    """Return how far below the least y to put the origin of the logarithms.

    The distance is above 0, and small on y's own scale. It is usually a fifth, by
    judgement, of the way from the least y to the median.
    """
    offset = (np.median(y) - y.min()) / 5
    if offset > 0:
        return offset
    if y.std() > 0:  # half of the rows or more have the least value
        return y.std()
    return 1.0


class _HuberizedTarget(VersionedStateMixin, RegressorMixin, BaseEstimator):
    """Makes a least-squares `estimator` robust, by Huber's pseudo-observations.

    Each round fits the last round's predictions plus the winsorised residuals. That
    converges to the fit under Huber's loss (Huber, Robust Statistics, 1981).
    """

    def __init__(self, estimator: BaseEstimator):
        self.estimator = estimator

    def fit(self, X: NDArray[Any], y: Floats, sample_weight: Floats) -> Self:
        """Start from the median of y, and refit the estimator in each round."""
        predicted = np.full(len(y), np.median(y))
        for _ in range(_HUBER_ROUNDS):
            half_width = _HUBER_THRESHOLD * _typical_size(y - predicted)
            winsorised = y.clip(predicted - half_width, predicted + half_width)
            self.estimator_ = clone(self.estimator)
            # `fit_routed` also gets the weights to the steps of a pipeline.
            fit_routed(self.estimator_, X, winsorised, {"sample_weight": sample_weight})
            predicted = self.predict(X)
        return self

    def predict(self, X: NDArray[Any]) -> Floats:
        return self.estimator_.predict(X)


def _typical_size(residuals: Floats) -> float:
    """Return the median absolute residual, leaving out the zeros if that is 0.

    Over half of the residuals are 0 if most rows have one value of y. Winsorising at 0
    would then make the target a constant.
    """
    sizes = np.abs(residuals)
    if np.median(sizes) == 0 and sizes.any():
        sizes = sizes[sizes > 0]
    return np.median(sizes)
