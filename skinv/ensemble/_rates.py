"""The blend's learners for a rate, whose exposure is the row's weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._core._types import Floats
from .._outcomes import Positive
from ..linear_model._anchor import AnchorClassifier, _BaseLinear
from ._anchor_boosting import _BaseBoosting
from ._forest import _Forest


class _RateMixin(RegressorMixin):
    """Learns the rate over its mean, so that the exposure's unit changes nothing."""

    _fixed_outcome = Positive(1)

    def _fit(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> None:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.mean_ = float(np.average(y, weights=weights)) or 1.0
        super()._fit(X, y / self.mean_, groups, weights * self.mean_)

    def _predict(self, X: Any) -> Floats:
        return self.mean_ * super()._predict(X)


@dataclass(eq=False, repr=False)
class _LinearRate(_RateMixin, _BaseLinear):
    gamma: float = 1
    alpha: float = 1.0
    max_iter: int = 100

    _minimise = np.errstate(over="ignore", invalid="ignore")(AnchorClassifier._minimise)


class _BoostingRate(_RateMixin, _BaseBoosting):
    pass


class _ForestRate(_RateMixin, _Forest):
    """Its trees can split on the linear model's log rate. A leaf needs some events."""

    _least_rows = 12

    def _linear(self) -> _LinearRate:
        return _LinearRate(alpha=10)

    def _start(self, X: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        if not self.after_linear:
            return X, 0
        logs = X @ self.coef_ + self.intercept_
        return np.hstack([X, logs, logs]), 0

    def _bounded(self, means: Floats) -> Floats:
        return means.clip(0.02 * self.center_)
