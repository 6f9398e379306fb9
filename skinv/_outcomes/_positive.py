"""A target that is never negative, modelled on a logarithmic scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import format_names
from .._core._types import Floats
from ._base import Target
from ._continuous import Continuous, tamed

_LEAST = 1e-30


@dataclass(eq=False)
class Positive(Continuous):
    """The variance grows as the mean to a `power`: 1 for Poisson, and 2 for gamma.

    The loss is the Tweedie deviance of that power.
    """

    power: float

    constant_hessian = False

    def encode(self, y: Any) -> Target:
        target = super().encode(y)
        if np.any(target < 0):
            raise ValueError(
                f"y holds {format_names(np.unique(target[target < 0]), 3)}, but the "
                "model is one of counts or amounts, which are never negative. If that "
                "stands for an unknown target, replace it by NaN."
            )
        return target

    def lowest(self, *values: NDArray[Any]) -> float:
        return 0.0

    def link(self, prediction: Floats) -> Floats:
        return np.log(prediction.clip(_LEAST))[:, None]

    def inverse(self, raw: Floats) -> Floats:
        return np.exp(raw[:, 0])

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        return prediction

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        columns = self.columns(target)
        at_prediction, at_best = (
            self.objective(columns, self.link(mean)) for mean in (values, target)
        )
        slopes = (values - target) / values.clip(_LEAST) ** self.power
        return 2 * (at_prediction - at_best), 2 * slopes

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        def integral(order: float) -> Floats:
            return np.expm1(order * raw) / order if order else raw

        return (integral(2 - self.power) - columns * integral(1 - self.power))[:, 0]

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        """The Hessian is the expected one, which is never negative."""
        hessian = np.exp((2 - self.power) * raw)
        return hessian - columns * np.exp((1 - self.power) * raw), hessian

    def intercept(self, mean: Floats) -> Floats:
        return self.link(mean)[:, 0]

    def unit(self, columns: Floats, weights: Floats | None = None) -> float:
        return 1.0

    def _spreads(self, means: Floats) -> Floats:
        return means.clip(_LEAST) ** (self.power / 2)

    def working(self, target: Target, raw: Floats, noise: float | None) -> Floats:
        means = np.exp(raw)
        spreads = self._spreads(means)
        errors = tamed((self.columns(target) - means) / spreads, noise)
        return (means + spreads * errors).clip(0)

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        means = np.exp(raw)
        if centred:
            means *= columns.sum() / means.sum()
        return float(np.mean(((columns - means) / self._spreads(means)) ** 2))

    def nonconformity(self, target: Target, prediction: Floats) -> Floats:
        return np.abs(target - prediction) / self._spreads(prediction)

    def region(self, prediction: Floats, limits: Any, lowest: float) -> NDArray[Any]:
        reach = limits * self._spreads(prediction)
        return np.column_stack([prediction - reach, prediction + reach]).clip(0)
