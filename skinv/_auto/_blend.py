"""The weights under which an average of held-out predictions loses least."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from .._core._groups import verdict_weights
from ..metrics._by_environment import shrink

_Floats = NDArray[np.float64]

# Added to probabilities, so that no one row decides by a class that was never seen.
_FLOOR = 1e-3
# A few environments can't tell near-equal candidates apart, and then the even blend is
# the safer. A squared distance from it costs a share of the best loss: the first
# number, plus the second over the number of environments.
_PULL_TO_EVEN = (0.04, 0.6)
_LEAST_WEIGHT = 0.04
# The worst loss is smoothed over this share of the best candidate's, to have a slope.
_SMOOTHING = 0.02


@dataclass
class HeldOutLoss:
    """The loss by environment, of the true class's probability or of the error."""

    index: NDArray[np.intp]
    row_weights: _Floats
    is_classes: bool

    def __post_init__(self) -> None:
        self.index = np.unique(self.index, return_inverse=True)[1]
        self.shares = (
            self.row_weights / np.bincount(self.index, self.row_weights)[self.index]
        )
        self.weights = verdict_weights(np.bincount(self.index))

    def by_environment(self, values: _Floats) -> NDArray[Any]:
        losses = (
            -np.log((values + _FLOOR) / (1 + _FLOOR)) if self.is_classes else values**2
        )
        return np.bincount(self.index, self.shares * losses)

    def mean_and_worst(self, values: _Floats) -> tuple[float, float]:
        losses = self.by_environment(values)
        worst = shrink(losses, self.weights)[self.weights > 0].max()
        return float(np.average(losses, weights=self.weights)), float(worst)

    def with_slopes(
        self, values: _Floats, aggregate: str, unit: float
    ) -> tuple[float, _Floats]:
        """Return the mean or the smoothed worst loss, and its slope in each row."""
        losses = self.by_environment(values) / unit
        emphasis = self.weights / self.weights.sum()
        total = emphasis @ losses
        if aggregate == "worst":
            shrunk = shrink(losses, self.weights) / _SMOOTHING
            total, own = _SMOOTHING * logsumexp(shrunk), softmax(shrunk) * self.weights
            emphasis = own + (1 - own.sum()) * emphasis
        slopes = -1 / (values + _FLOOR) if self.is_classes else 2 * values
        return total, emphasis[self.index] * self.shares * slopes / unit


def blend_weights(
    values: _Floats,
    loss: HeldOutLoss,
    aggregate: str,
    is_long_shot: NDArray[np.bool_],
    margin: float,
) -> _Floats:
    """Return a weight for each row of `values`, which holds one candidate's.

    A long shot has no part in the even blend, and must earn all its weight. So must
    a candidate whose loss is above the best one's by more than the share `margin`.
    """
    alone = np.array(
        [loss.mean_and_worst(each)[aggregate == "worst"] for each in values]
    )
    is_long_shot = is_long_shot | (alone / (1 + margin) > alone.min())
    weights = 1.0 * (np.arange(len(values)) == alone.argmin())
    # One that is far off would only spoil the scale of the search.
    kept = alone <= 1e4 * alone.min()
    while alone.min() > 0 and kept.sum() > 1:
        found = np.zeros(len(values))
        even = np.where(is_long_shot[kept], 1e-9, 1)
        found[kept] = _minimise(
            values[kept], even / even.sum(), loss, aggregate, alone.min()
        )
        is_light = kept & (found < min(_LEAST_WEIGHT, found.max()))
        if not is_light.any():
            return found / found.sum()
        kept &= ~is_light
        weights = kept / kept.sum()
    return weights


def _minimise(
    values: _Floats, even: _Floats, loss: HeldOutLoss, aggregate: str, unit: float
) -> Any:
    strength = _PULL_TO_EVEN[0] + _PULL_TO_EVEN[1] / loss.weights.sum()

    def objective(weights: _Floats) -> tuple[float, _Floats]:
        total, slopes = loss.with_slopes(weights @ values, aggregate, unit)
        pull = strength * (weights - even)
        return total + pull @ (weights - even), values @ slopes + 2 * pull

    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    return minimize(
        objective,
        even,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(even),
        constraints=sums_to_one,
        tol=1e-8,
    ).x
