"""The weights under which an average of held-out predictions loses least."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from .._core._sites import shrink
from .._core._types import Floats
from ..metrics import HeldOutPredictions

# A few environments can't tell near-equal candidates apart, and then the even blend is
# the safer. A squared distance from it costs a share of the best loss: the first
# number, plus the second over the number of environments.
_PULL_TO_EVEN = (0.04, 0.6)
_LEAST_WEIGHT = 0.04
# The worst loss is smoothed over this share of the best candidate's, to have a slope.
_SMOOTHING = 0.02


def overall_loss(record: HeldOutPredictions, model: str, aggregate: str) -> float:
    """Return the "mean" or the "worst" loss over the environments."""
    losses, sites = record.loss(model), record.sites
    if aggregate == "mean":
        return float(np.average(losses, weights=sites.weights))
    return float(shrink(losses, sites.weights)[sites.is_counted].max())


def blend_weights(
    record: HeldOutPredictions, aggregate: str, long_shots: list[str], margin: float
) -> dict[str, float]:
    """Return the weights of the models that have any, heaviest first.

    A long shot has no part in the even blend, and must earn all its weight. So must
    a model whose loss is above the best one's by more than the share `margin`.
    """
    names = np.array(list(record.responses), dtype=object)
    alone = np.array([overall_loss(record, name, aggregate) for name in names])
    is_long_shot = np.isin(names, long_shots) | (alone / (1 + margin) > alone.min())
    values = np.array(
        [
            record.outcome.loss.statistic(record.target, record.prediction(n))
            for n in names
        ]
    )
    weights = 1.0 * (np.arange(len(names)) == alone.argmin())
    # One that is far off would only spoil the scale of the search.
    kept = alone <= 1e4 * alone.min()
    while alone.min() > 0 and kept.sum() > 1:
        found, even = np.zeros(len(names)), np.where(is_long_shot[kept], 1e-9, 1)
        found[kept] = _minimise(
            record, values[kept], even / even.sum(), aggregate, alone.min()
        )
        is_light = kept & (found < min(_LEAST_WEIGHT, found.max()))
        if not is_light.any():
            weights = found / found.sum()
            break
        kept &= ~is_light
        weights = kept / kept.sum()
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return dict(zip(names[order], weights[order].tolist(), strict=True))


def _minimise(
    record: HeldOutPredictions,
    values: Floats,
    even: Floats,
    aggregate: str,
    unit: float,
) -> Any:
    sites = record.sites
    strength = _PULL_TO_EVEN[0] + _PULL_TO_EVEN[1] / sites.weights.sum()

    def objective(weights: Floats) -> tuple[float, Floats]:
        losses, slopes = record.outcome.loss.value_and_slope(
            record.target, weights @ values
        )
        losses, emphasis = (
            sites.mean(losses) / unit,
            sites.weights / sites.weights.sum(),
        )
        total = emphasis @ losses
        if aggregate == "worst":
            shrunk = shrink(losses, sites.weights) / _SMOOTHING
            total, own = _SMOOTHING * logsumexp(shrunk), softmax(shrunk) * sites.weights
            emphasis = own + (1 - own.sum()) * emphasis
        slopes = sites.row_weights(emphasis) * slopes / unit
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
