"""Poisson regression by a linear model, boosted trees or extremely randomised trees.

Each learner takes a rate (a count over its exposure) as y, and the exposure as the
row's weight, which has the same likelihood as the counts. The automatic estimators use
them for counts, and `_HazardModel` for times to an event.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin

from .._core._types import Floats, MatrixLike
from .._outcomes import Positive
from ..linear_model._anchor import AnchorClassifier, _BaseLinear
from ._anchor_boosting import _BaseBoosting
from ._forest import _Forest

# Leaves without events would give a rate of 0, at which one event has an infinite loss.
# So a forest predicts at least this share of the mean rate, a round number.
_LEAST_RELATIVE_RATE = 0.02


class _RateMixin(RegressorMixin):
    """Learns the rate over its mean, so that the exposure's unit changes nothing."""

    _fixed_outcome = Positive(1)  # the Tweedie power 1 is the Poisson distribution

    def _fit(
        self, X: MatrixLike, y: Any, groups: ArrayLike | None, sample_weight: Any
    ) -> None:
        if sample_weight is None:
            sample_weight = np.ones(len(y))
        self.mean_ = float(np.average(y, weights=sample_weight))
        if self.mean_ == 0:
            self.mean_ = 1.0
        super()._fit(X, y / self.mean_, groups, sample_weight * self.mean_)

    def _predict(self, X: MatrixLike) -> Floats:
        return self.mean_ * super()._predict(X)


@dataclass(eq=False, repr=False)
class _LinearRate(_RateMixin, _BaseLinear):
    """Log-linear Poisson regression, with the parameters of `AnchorClassifier`."""

    gamma: float = 1
    alpha: float = 1.0
    max_iter: int = 100

    # The classifier's solver suits any link. A trial step may overflow exp, harmlessly.
    _minimise = np.errstate(over="ignore", invalid="ignore")(AnchorClassifier._minimise)


class _BoostingRate(_RateMixin, _BaseBoosting):
    """Boosted trees for the log rate, with `AnchorBoostingRegressor`'s parameters."""


class _ForestRate(_RateMixin, _Forest):
    """With `after_linear`, the trees can also split on a linear model's log rate."""

    # Events may be rare, so a leaf needs more rows than for other targets.
    _least_leaf_rows = 12

    def _linear_model(self) -> _LinearRate:
        return _LinearRate(alpha=10)

    def _tree_inputs(self, X: NDArray[Any]) -> tuple[NDArray[Any], float]:
        return self._with_linear_scores(X), 0

    def _bounded(self, means: Floats) -> Floats:
        return means.clip(_LEAST_RELATIVE_RATE * self.center_)
