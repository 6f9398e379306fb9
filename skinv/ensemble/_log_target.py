"""Learn a skewed target on a logarithmic scale."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin, clone

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats

_MOST_ROWS = 20_000


class _LogTarget(VersionedStateMixin, RegressorMixin, BaseEstimator):
    """Unlike ``TransformedTargetRegressor``, it predicts the mean, not the median."""

    def __init__(self, estimator: BaseEstimator):
        self.estimator = estimator

    def fit(self, X: NDArray[Any], y: Floats, sample_weight: Floats) -> Self:
        self.origin_ = y.min() - ((np.median(y) - y.min()) / 5 or y.std() or 1)
        logs = np.log(y - self.origin_)
        self.range_, self.factor_ = (logs.min(), logs.max()), 1.0
        self.estimator_ = clone(self.estimator).fit(
            X, logs, sample_weight=sample_weight
        )
        rows = slice(None, None, 1 + len(y) // _MOST_ROWS)
        observed, predicted = np.exp(logs[rows]), self.predict(X[rows]) - self.origin_
        self.factor_ = (sample_weight[rows] @ observed) / (
            sample_weight[rows] @ predicted
        )
        return self

    def predict(self, X: NDArray[Any]) -> Floats:
        return self.origin_ + self.factor_ * np.exp(
            self.estimator_.predict(X).clip(*self.range_)
        )
