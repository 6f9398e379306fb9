"""Penalties that match moments: of the features (CORAL), of gradients (Fishr)."""

import torch
from torch import Tensor

from ._base import Penalty
from ._batch import Batch


def _squared_deviations(statistics: Tensor) -> Tensor:
    """Square each environment's deviation from the mean, one row per environment."""
    return (statistics - statistics.mean(dim=0)).square().flatten(1)


class CORAL(Penalty):
    """Match the representation's mean and covariance (Sun and Saenko 2016).

    The penalty is the mean squared difference between the means' entries plus that
    between the (population) covariances' entries, averaged over pairs of environments.
    """

    default_weight = 1e3
    layer = "representation"
    is_noisy = True

    def forward(self, batch: Batch) -> Tensor:
        means = batch.environment_means(batch.representation)
        deviations = batch.center(batch.representation, means)
        covariances = batch.outer_means(deviations, deviations)
        spread = _squared_deviations(means).mean(dim=1)
        spread = spread + _squared_deviations(covariances).mean(dim=1)
        # The mean over m (m - 1) / 2 pairs, without visiting them.
        return batch.total(2 * spread / (len(means) - 1))


class Fishr(Penalty):
    """Match the variance of the head's gradients (Rame et al. 2022).

    A row's gradient with respect to the head is its residual times [h, 1]. The
    penalty is the squared distance between an environment's variances of those
    entries and their mean over environments, averaged over environments.
    """

    default_weight = 1e4
    is_noisy = True

    def forward(self, batch: Batch) -> Tensor:
        def head_means(residuals: Tensor, features: Tensor) -> Tensor:
            by_bias = batch.environment_means(residuals)[:, :, None]
            return torch.cat([batch.outer_means(residuals, features), by_bias], dim=2)

        residuals, features = batch.residuals, batch.representation
        variances = head_means(residuals.square(), features.square())
        variances = variances - head_means(residuals, features).square()
        return batch.total(_squared_deviations(variances).sum(dim=1) / len(variances))
