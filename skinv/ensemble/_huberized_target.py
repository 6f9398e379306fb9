"""Learn a target whose noise has heavy tails."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin, clone

from .._core._persistence import VersionedStateMixin
from .._core._routing import fit_routed
from .._core._types import Floats

# Errors are clipped at this many times their median size.
_ROUNDS, _REACH = 3, 2.5


class _HuberizedTarget(VersionedStateMixin, RegressorMixin, BaseEstimator):
    """Refits on its own predictions plus the clipped errors, towards Huber's fit."""

    def __init__(self, estimator: BaseEstimator):
        self.estimator = estimator

    def fit(self, X: NDArray[Any], y: Floats, sample_weight: Floats) -> Self:
        predicted = np.full(len(y), np.median(y))
        for _ in range(_ROUNDS):
            reach = _REACH * np.median(np.abs(y - predicted))
            tamed = y.clip(predicted - reach, predicted + reach)
            self.estimator_ = clone(self.estimator)
            fit_routed(self.estimator_, X, tamed, {"sample_weight": sample_weight})
            predicted = self.predict(X)
        return self

    def predict(self, X: NDArray[Any]) -> Floats:
        return self.estimator_.predict(X)
