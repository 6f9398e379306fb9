"""Invariant risk minimisation and its information-bottleneck variant."""

from numbers import Real
from typing import Any

import torch
from scipy.stats import loguniform
from torch import Tensor

from .._core._sklearn import Interval
from ._base import Penalty
from ._batch import Batch


def _squared_gradients(batch: Batch, *, unbiased: bool) -> Tensor:
    # Each row's d loss(w * output) / dw at w = 1.
    gradients = (batch.output * batch.residuals).sum(dim=1)
    if not unbiased:
        return batch.environment_means(gradients).square()
    # Rows come shuffled, so alternate rows are two independent halves.
    parity = torch.arange(len(gradients), device=gradients.device) % 2
    halves = torch.stack([1 - parity, parity], dim=1).to(gradients)
    mass = batch.environment_means(halves)
    means = batch.environment_means(halves * gradients[:, None])
    means = means / mass.masked_fill(mass == 0, 1)
    return means[:, 0] * means[:, 1]


class IRM(Penalty):
    """IRMv1 (Arjovsky et al. 2019): no environment gains by rescaling the output.

    The penalty is the mean over environments of g^2, where g = dR(w z)/dw at w = 1
    for the environment's risk R and the output z.

    Parameters
    ----------
    unbiased : bool, default=False
        Use the product of g on two halves of the rows. That is free of the sampling
        variance that g^2 includes, but noisier, and can be negative.
    """

    default_weight = 1e4
    is_noisy = True
    _parameter_constraints = {"unbiased": ["boolean"]}

    def __init__(self, unbiased: bool = False):
        self.unbiased = unbiased

    def forward(self, batch: Batch) -> Tensor:
        squares = _squared_gradients(batch, unbiased=self.unbiased)
        return batch.total(squares / len(squares))

    def search_space(self) -> dict[str, Any]:
        return {"penalty_weight": loguniform(1e2, 1e6)}


class IBIRM(Penalty):
    """IRM with an information bottleneck (Ahuja et al. 2021).

    The penalty is IRM's plus `bottleneck_weight` times the variance of the
    representation within an environment, averaged over features and environments.

    Parameters
    ----------
    bottleneck_weight : float, default=1e-4
        The weight of the variance, relative to IRM's term.
    """

    default_weight = 1e4
    layer = "representation"
    is_noisy = True
    _parameter_constraints = {
        "bottleneck_weight": [Interval(Real, 0, None, closed="left")]
    }

    def __init__(self, bottleneck_weight: float = 1e-4):
        self.bottleneck_weight = bottleneck_weight

    def forward(self, batch: Batch) -> Tensor:
        features = batch.representation
        deviations = batch.center(features, batch.environment_means(features))
        variances = batch.environment_means(deviations.square().mean(dim=1))
        squares = _squared_gradients(batch, unbiased=False)
        shares = squares + self.bottleneck_weight * variances
        return batch.total(shares / len(shares))

    def search_space(self) -> dict[str, Any]:
        return {
            **IRM().search_space(),
            "penalty__bottleneck_weight": loguniform(1e-5, 1e-2),
        }
