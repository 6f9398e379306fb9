"""Poisson regression by a linear model, boosted trees or extremely randomised trees.

Each learner takes a rate (a count over its exposure) as y, and the exposure as the
row's weight. That gives the same estimates as a Poisson model of the counts. The
automatic estimators use these learners for counts, and the survival model
`_HazardModel` uses them for relative hazards.

Each class combines `_RateMixin`, which sets the Poisson loss, with a base class that
fits one kind of model under any loss.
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

# A leaf without events would predict a rate of 0, under which a single event has an
# infinite loss. So a forest predicts at least this share of the mean rate. The share is
# a round number.
_LEAST_RELATIVE_RATE = 0.02


class _RateMixin(RegressorMixin):
    """Learns the rate over its mean, so that the exposure's unit has no effect."""

    # The base class uses this outcome's loss, and doesn't infer an outcome from y. The
    # argument is the Tweedie power, and the power 1 is the Poisson distribution.
    _fixed_outcome = Positive(1)

    def _fit(
        self, X: MatrixLike, y: Any, groups: ArrayLike | None, sample_weight: Any
    ) -> None:
        """Store the mean rate as ``mean_``, and fit the rates relative to that mean."""
        if sample_weight is None:
            sample_weight = np.ones(len(y))
        self.mean_ = float(np.average(y, weights=sample_weight))
        if self.mean_ == 0:
            self.mean_ = 1.0
        # The exposure is scaled up as the rate is scaled down, so the counts are kept.
        super()._fit(X, y / self.mean_, groups, sample_weight * self.mean_)

    def _predict(self, X: MatrixLike) -> Floats:
        """Return the rates, in their original unit."""
        return self.mean_ * super()._predict(X)


@dataclass(eq=False, repr=False)
class _LinearRate(_RateMixin, _BaseLinear):
    """Log-linear Poisson regression, with the parameters of `AnchorClassifier`."""

    gamma: float = 1
    alpha: float = 1.0
    max_iter: int = 100

    # `_minimise` fits the coefficients. The classifier's version runs L-BFGS under any
    # link function, so it is reused. A trial step of L-BFGS may overflow exp, which is
    # harmless, so NumPy's warnings are silenced.
    _minimise = np.errstate(over="ignore", invalid="ignore")(AnchorClassifier._minimise)


class _BoostingRate(_RateMixin, _BaseBoosting):
    """Boosted trees for the log rate, with `AnchorBoostingRegressor`'s parameters."""


class _ForestRate(_RateMixin, _Forest):
    """Extremely randomised trees for the rate.

    With the parameter `after_linear`, a log-linear model is fitted first, and the trees
    can also split on its log rate.
    """

    # Events may be rare, so a leaf needs more rows than for other targets.
    _least_leaf_rows = 12

    def _linear_model(self) -> _LinearRate:
        """Return the unfitted model for `after_linear`, with a round penalty."""
        return _LinearRate(alpha=10)

    def _tree_inputs(self, X: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """Return the columns to split on, and 0 as the offset of the trees' output."""
        return self._with_linear_scores(X), 0

    def _bounded(self, means: Floats) -> Floats:
        """Keep the predicted rates above 0. ``center_`` is the mean training rate."""
        return means.clip(_LEAST_RELATIVE_RATE * self.center_)
