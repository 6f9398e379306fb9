"""Stacking (Breiman 1996): the weights under which an average of models loses least.

The weights are not negative and sum to 1. They are fitted to the candidates' held-out
predictions, with a ridge penalty that pulls them towards equal weights. Model selection
calls this once the candidates are cross-validated.
"""

from collections.abc import Collection

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from .._core._small_environments import shrink
from .._core._types import Floats
from ..metrics import HeldOutPredictions

# A few environments can't tell near-equal candidates apart, and then equal weights are
# safer. The squared distance from them costs this share of the best candidate's loss,
# plus the second number over the number of environments. Both were chosen with the
# tables of docs/results/new_sites.md in view.
_PENALTY = 0.04
_PENALTY_FOR_FEW_SITES = 0.6
# A lighter member changes little, and would still cost a refit and each prediction.
_LEAST_WEIGHT = 0.04
# The worst loss is a soft maximum, so that it has a gradient. It blurs differences
# below about this share of the best candidate's loss.
_SOFTNESS = 0.02
# A loss this many times the best would spoil the optimiser's numerical scale.
_HOPELESS_RATIO = 1e4


def overall_loss(record: HeldOutPredictions, model: str, aggregate: str) -> float:
    """Return a model's "mean" or "worst" loss over the held-out environments."""
    losses = record.loss(model)
    sites = record.sites
    if aggregate == "mean":
        return float(np.average(losses, weights=sites.weights))
    # A tiny environment's loss is noisy, so it is shrunk towards the mean first.
    return float(shrink(losses, sites.weights)[sites.is_counted].max())


def blend_weights(
    record: HeldOutPredictions,
    aggregate: str,
    unfavoured: Collection[str],
    margin: float,
) -> dict[str, float]:
    """Return the weights of the models that have any, heaviest first.

    The penalty pulls the `unfavoured` models towards 0, and not towards an equal share.
    So it does any model whose loss is above the best one's by more than the share
    `margin`.
    """
    names = list(record.responses)
    losses = np.array([overall_loss(record, name, aggregate) for name in names])
    best = losses.min()
    is_unfavoured = np.array([name in unfavoured for name in names])
    is_unfavoured |= losses / (1 + margin) > best
    prior = np.where(is_unfavoured, 1e-9, 1)
    # For each model and row, the number that the loss depends on, such as the chance of
    # the true class. A blend's number is the weighted mean of its members'.
    loss = record.outcome.loss
    statistics = np.array(
        [loss.statistic(record.target, record.prediction(name)) for name in names]
    )

    weights = np.zeros(len(names))
    weights[losses.argmin()] = 1
    # Drop the models that come out light, and fit the others again, until none does.
    is_kept = losses <= _HOPELESS_RATIO * best
    while best > 0 and is_kept.sum() > 1:
        centre = prior[is_kept] / prior[is_kept].sum()
        found = np.zeros(len(names))
        found[is_kept] = _minimise(record, statistics[is_kept], centre, aggregate, best)
        is_light = is_kept & (found < min(_LEAST_WEIGHT, found.max()))
        if not is_light.any():
            weights = found / found.sum()
            break
        is_kept &= ~is_light
        weights = is_kept / is_kept.sum()  # the answer, if only one is left

    heaviest_first = np.argsort(-weights, kind="stable")
    return {names[i]: float(weights[i]) for i in heaviest_first if weights[i] != 0}


def _minimise(
    record: HeldOutPredictions,
    statistics: Floats,
    centre: Floats,
    aggregate: str,
    best_loss: float,
) -> Floats:
    """Minimise the blend's loss over `best_loss`, plus the pull towards `centre`."""
    sites = record.sites
    penalty = _PENALTY + _PENALTY_FOR_FEW_SITES / sites.weights.sum()
    site_shares = sites.weights / sites.weights.sum()

    def value_and_gradient(weights: Floats) -> tuple[float, Floats]:
        row_losses, row_slopes = record.outcome.loss.value_and_slope(
            record.target, weights @ statistics
        )
        site_losses = sites.mean(row_losses) / best_loss
        # `site_slopes` is the derivative of the total by each environment's loss.
        if aggregate == "mean":
            total = site_shares @ site_losses
            site_slopes = site_shares
        else:
            scaled = shrink(site_losses, sites.weights) / _SOFTNESS
            total = _SOFTNESS * logsumexp(scaled)
            # A shrunk loss depends on the environment's own, and on the mean of all.
            direct = softmax(scaled) * sites.weights
            site_slopes = direct + (1 - direct.sum()) * site_shares
        row_slopes = sites.row_weights(site_slopes) * row_slopes / best_loss
        pull = penalty * (weights - centre)
        return total + pull @ (weights - centre), statistics @ row_slopes + 2 * pull

    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    result = minimize(
        value_and_gradient,
        centre,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(centre),
        constraints=sums_to_one,
        tol=1e-8,
    )
    return result.x
