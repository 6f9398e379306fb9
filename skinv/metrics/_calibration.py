"""The intercept and the slope that would calibrate predictions in each environment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

_Floats = NDArray[np.float64]

# Forests and neighbours give probabilities of 0 and 1, which have no logit.
LEAST_PROBABILITY = 1e-6
_MOST_STEPS = 60


class ByEnvironment:
    """Sums and means of rows, for all environments at once. None may be empty."""

    def __init__(self, index: NDArray[np.intp]):
        self.index, self.sizes = index, np.bincount(index)
        rows = np.arange(len(index))
        self._members = sparse.csr_array((np.ones(len(rows)), (index, rows)))

    def sum(self, values: NDArray[Any]) -> _Floats:
        return self._members @ values

    def mean(self, values: NDArray[Any]) -> _Floats:
        return (self.sum(values).T / self.sizes).T

    def centre(self, values: NDArray[Any]) -> _Floats:
        return values - self.mean(values)[self.index]

    def variance_of_mean(self, values: _Floats) -> _Floats:
        return self.mean(self.centre(values) ** 2) / (self.sizes - 1)

    def range(
        self, values: _Floats, where: Any = slice(None)
    ) -> tuple[_Floats, _Floats]:
        """Return the least and the greatest value; infinities where there is none."""
        low, high = np.full(len(self.sizes), np.inf), np.full(len(self.sizes), -np.inf)
        np.fmin.at(low, self.index[where], values[where])
        np.fmax.at(high, self.index[where], values[where])
        return low, high


def safe_logit(probabilities: _Floats) -> _Floats:
    return logit(probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))


def logistic_intercepts(
    logits: _Floats, y: NDArray[np.bool_], each: ByEnvironment
) -> tuple[_Floats, _Floats]:
    """Return what to add to the logits to match the prevalence, and its variance."""
    shift, observed = np.zeros(len(each.sizes)), each.sum(y)
    is_defined = (observed > 0) & (observed < each.sizes)
    for attempt in range(_MOST_STEPS):
        p = expit(logits + shift[each.index])
        information = each.sum(p * (1 - p)).clip(1e-12)
        step = is_defined * (observed - each.sum(p)) / information
        if np.abs(step).max() < 1e-8:
            break
        reach = 3 * 0.9**attempt  # Newton's full steps can swing for ever
        shift += step.clip(-reach, reach)
    return np.where(is_defined, shift, np.nan), 1 / information


def logistic_slopes(
    logits: _Floats, y: NDArray[np.bool_], each: ByEnvironment
) -> tuple[_Floats, _Floats]:
    """Regress the outcome on the logits, and return the slope and its variance.

    There is none where the logits are constant, or separate the classes.
    """
    (low, high), (other_low, other_high) = each.range(logits, y), each.range(logits, ~y)
    is_defined = (low < other_high - 1e-9) & (other_low < high - 1e-9)
    x, slope = each.centre(logits), np.zeros(len(each.sizes))
    intercept = safe_logit(each.mean(y))
    for _ in range(_MOST_STEPS):
        p = expit(intercept[each.index] + slope[each.index] * x)
        weights = (p * (1 - p)).clip(1e-12)
        total = each.sum(weights)
        middle = each.sum(weights * x) / total
        deviations = x - middle[each.index]
        information = each.sum(weights * deviations**2).clip(1e-300)
        step = np.where(is_defined, each.sum((y - p) * deviations) / information, 0)
        intercept += is_defined * (each.sum(y - p) / total - step * middle)
        slope += step
        if not (is_moving := np.abs(step) > 1e-7 * (1 + np.abs(slope))).any():
            break
    return np.where(is_defined & ~is_moving, slope, np.nan), 1 / information


def match_prevalences(
    probabilities: _Floats, is_class: NDArray[np.bool_], each: ByEnvironment
) -> _Floats:
    """Shift each class's logit by environment, to where the log loss is least."""
    shifted, observed = probabilities.clip(np.finfo(float).eps), each.sum(is_class)
    for _ in range(_MOST_STEPS):
        expected = each.sum(shifted)
        if np.all(1e-4 * each.sizes > np.abs(observed - expected).T):
            break
        shifted = shifted * (observed / expected.clip(1e-300))[each.index]
        shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted
