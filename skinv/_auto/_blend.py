"""Stacking (Breiman 1996): find the weighted average of models with the lowest loss.

The weights are not negative and sum to 1. They are fitted to the candidates' held-out
predictions, with a ridge penalty that pulls them towards equal weights. Model selection
calls this module once the candidates are cross-validated.

A `record` holds those predictions, with the rows' targets and environments (`sites`).
`sites.weights` has a weight for each environment: 1, or less for a small environment.
`sites.is_counted` marks the environments whose weight is above 0. ``shrink(losses,
weights)`` returns weight * loss + (1 - weight) * mean loss for each environment.
"""

from collections.abc import Collection

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from .._core._small_environments import shrink
from .._core._types import Floats
from ..metrics import HeldOutPredictions

# With few environments, the losses of similar candidates differ mostly by chance, and
# equal weights are then safer than fitted weights. The penalty is the squared distance
# from equal weights, times `_PENALTY + _PENALTY_FOR_FEW_SITES / n_environments`, in
# units of the best candidate's loss. Both numbers were chosen with the tables of
# docs/results/new_sites.md in view.
_PENALTY = 0.04
_PENALTY_FOR_FEW_SITES = 0.6
# A member with less weight would change the blend little, yet would have to be
# refitted, and run for every prediction.
_LEAST_WEIGHT = 0.04
# The worst environment's loss is approximated by a soft maximum, which has a gradient.
# The approximation blurs differences below about this share of the best candidate's
# loss.
_SOFTNESS = 0.02
# A candidate is left out if its loss is this many times the best loss. Such large
# numbers would make the optimiser inaccurate.
_HOPELESS_RATIO = 1e4


def overall_loss(record: HeldOutPredictions, model: str, aggregate: str) -> float:
    """Return a model's "mean" or "worst" loss over the held-out environments."""
    losses = record.loss(model)
    sites = record.sites
    if aggregate == "mean":
        return float(np.average(losses, weights=sites.weights))
    # A small environment's loss is noisy, so it is shrunk towards the mean first.
    return float(shrink(losses, sites.weights)[sites.is_counted].max())


def blend_weights(
    record: HeldOutPredictions,
    aggregate: str,
    unfavoured: Collection[str],
    margin: float,
) -> dict[str, float]:
    """Return the weights that are above 0, by the model's name, heaviest first.

    `aggregate` says whether to minimise the environments' "mean" or "worst" loss. The
    penalty pulls the weights of the `unfavoured` models towards 0, and not towards an
    equal share. A model is also unfavoured if its loss exceeds the best loss by more
    than the share `margin`.
    """
    names = list(record.responses)
    losses = np.array([overall_loss(record, name, aggregate) for name in names])
    best = losses.min()
    is_unfavoured = np.array([name in unfavoured for name in names])
    is_unfavoured |= losses / (1 + margin) > best
    # The penalty pulls towards these weights, once they are scaled to sum to 1. The
    # 1e-9 in place of 0 keeps that possible if only unfavoured models remain.
    prior = np.where(is_unfavoured, 1e-9, 1)
    # A row's loss depends on its prediction through one statistic, such as the
    # probability of the true class. The blend's statistic is the weighted mean of its
    # members' statistics. The array has the shape (n_models, n_rows).
    loss = record.outcome.loss
    statistics = np.array(
        [loss.statistic(record.target, record.prediction(name)) for name in names]
    )

    weights = np.zeros(len(names))
    weights[losses.argmin()] = 1
    # Fit the weights, drop the models whose weight is too low, and repeat until all the
    # remaining weights are high enough. If the loop never runs, the best model keeps
    # all the weight.
    is_kept = losses <= _HOPELESS_RATIO * best
    while best > 0 and is_kept.sum() > 1:
        prior_weights = prior[is_kept] / prior[is_kept].sum()
        found = np.zeros(len(names))
        found[is_kept] = _minimise(
            record, statistics[is_kept], prior_weights, aggregate, best
        )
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
    prior_weights: Floats,
    aggregate: str,
    best_loss: float,
) -> Floats:
    """Return the weights that minimise the blend's penalised loss.

    The loss is divided by `best_loss`, so that the penalty suits a loss in any unit.
    The penalty is on the squared distance from `prior_weights`.
    """
    sites = record.sites
    penalty = _PENALTY + _PENALTY_FOR_FEW_SITES / sites.weights.sum()
    site_shares = sites.weights / sites.weights.sum()

    def value_and_gradient(weights: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient. A "slope" is a derivative."""
        row_losses, row_slopes = record.outcome.loss.value_and_slope(
            record.target, weights @ statistics
        )
        site_losses = sites.mean(row_losses) / best_loss
        # `site_slopes` is the derivative of the total by each environment's loss.
        if aggregate == "mean":
            total = site_shares @ site_losses
            site_slopes = site_shares
        else:
            # The soft maximum of the losses L is s * log(sum(exp(L / s))), where s is
            # `_SOFTNESS`. Its derivative by L is softmax(L / s).
            scaled = shrink(site_losses, sites.weights) / _SOFTNESS
            total = _SOFTNESS * logsumexp(scaled)
            # A shrunk loss mixes the environment's own loss, in the proportion
            # `sites.weights`, with the mean loss of all environments. So the derivative
            # has a direct term, and a term through the mean.
            direct = softmax(scaled) * sites.weights
            site_slopes = direct + (1 - direct.sum()) * site_shares
        # By the chain rule, spread each environment's slope over its rows.
        row_slopes = sites.row_weights(site_slopes) * row_slopes / best_loss
        pull = penalty * (weights - prior_weights)
        value = total + pull @ (weights - prior_weights)
        gradient = statistics @ row_slopes + 2 * pull
        return value, gradient

    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    result = minimize(
        value_and_gradient,
        prior_weights,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(prior_weights),
        constraints=sums_to_one,
        tol=1e-8,
    )
    return result.x
