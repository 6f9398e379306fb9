"""An intercept for each environment, which only training sees."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

# Adam moves every parameter by about the learning rate. The shares have a range of 1,
# where a weight's is nearer a tenth, so they are stored at that scale.
_SHARE_SCALE = 10


class EnvironmentIntercepts(nn.Module):
    """Tells the loss each environment's level, so that the network need not learn it.

    For classes this is logit adjustment (Menon et al. 2021). Each intercept starts at
    the environment's whole `level`, and training may lower it as far as 0. It does so
    where a cause explains the level, as age does at a hospital for the old, and the
    network then keeps that cause.
    """

    levels: Tensor

    def __init__(self, levels: NDArray[np.float64]):
        super().__init__()
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        # It is flat because the L2 term takes every matrix for weights.
        self.explained = nn.Parameter(torch.zeros(levels.size))

    def forward(self, environments: Tensor) -> Tensor:
        """Return what to add to each row's output."""
        explained = _SHARE_SCALE * self.explained.view_as(self.levels)
        return (self.levels * (1 - explained)).index_select(0, environments)

    def clip_(self) -> None:
        """Bring the explained shares back between 0 and 1, after a step."""
        self.explained.detach().clamp_(0, 1 / _SHARE_SCALE)


def at_common_level(
    intercepts: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the targets and weights under which rows look as if they had no intercept.

    Adding b to a class's logit multiplies its odds by exp(b), so a weight of exp(-b) on
    that class's rows takes it out again.
    """
    intercepts = intercepts.detach()
    if targets.is_floating_point():
        return targets - intercepts, weights
    if intercepts.shape[1] == 1:
        own = intercepts[:, 0] * (targets - 0.5)
    else:
        own = intercepts.gather(1, targets[:, None])[:, 0]
    return targets, weights * torch.exp(-own)
