"""An intercept for each environment, which only training sees."""

import torch
from torch import Tensor, nn

from ..._core._types import Floats

# Adam moves every parameter by about the learning rate. A share has a range of 1, where
# a weight's is nearer a tenth, so it is stored at that scale.
_SHARE_SCALE = 10


class EnvironmentIntercepts(nn.Module):
    """Tells the loss each environment's level, so that the network need not learn it.

    For classes this is logit adjustment (Menon et al. 2021). The intercepts start at
    the environments' whole `levels`, and training may scale them down as far as 0. It
    does so where a cause explains the levels, as age does at a hospital for the old,
    and the network then keeps that cause.
    """

    levels: Tensor

    def __init__(self, levels: Floats):
        super().__init__()
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.explained = nn.Parameter(torch.zeros(()))

    def forward(self, environments: Tensor) -> Tensor:
        """Return what to add to each row's output."""
        explained = _SHARE_SCALE * self.explained
        return (self.levels * (1 - explained)).index_select(0, environments)

    def clip_(self) -> None:
        """Bring the explained share back between 0 and 1, after a step."""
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
        # One logit b stands for -b / 2 and b / 2 on the two classes.
        own = intercepts[:, 0] * (targets - 0.5)
    else:
        own = intercepts.gather(1, targets[:, None])[:, 0]
    return targets, weights * torch.exp(-own)
