"""Adjust training for label shift, with an intercept for each environment.

Where the class shares, or a target's mean, differ between environments, a network
gains by recognising the environment. Adding each environment's offset to the output
takes that gain away. For classes this is logit adjustment (Menon et al. 2021,
"Long-tail learning via logit adjustment"). Only training sees the intercepts.
"""

import torch
from torch import Tensor, nn

from ..._core._types import Floats

# Adam moves every parameter by about the learning rate. The share of the offsets that
# the features explain must be able to move from 0 to 1, whereas a typical weight moves
# by about a tenth. So the share is stored divided by this factor, which makes it learn
# that much faster.
_SHARE_SCALE = 10


class EnvironmentIntercepts(nn.Module):
    """Each environment's offset, times one learnt factor between 0 and 1.

    `offsets` has the shape (n_environments, n_outputs). The factor is 1 minus the
    explained share, and starts at 1. Training lowers it where a true cause explains a
    share of the offsets, as age does at a hospital for the old, and the network then
    keeps that cause.
    """

    offsets: Tensor

    def __init__(self, offsets: Floats):
        super().__init__()
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        self.explained = nn.Parameter(torch.zeros(()))

    def forward(self, environments: Tensor) -> Tensor:
        """Return what to add to each row's output, given its environment's index."""
        explained_share = _SHARE_SCALE * self.explained
        intercepts = self.offsets * (1 - explained_share)
        return intercepts.index_select(0, environments)

    def clip_(self) -> None:
        """Bring the explained share back between 0 and 1, after an optimiser step."""
        self.explained.detach().clamp_(0, 1 / _SHARE_SCALE)


def remove_label_shift(
    intercepts: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the targets and row weights under which no intercepts would be needed.

    A numeric target has its intercept subtracted. Classes get importance weights:
    adding b to a class's logit multiplies its odds by exp(b), so a weight of exp(-b) on
    that class's rows takes it out again. `intercepts` has the shape (n_rows,
    n_outputs).
    """
    intercepts = intercepts.detach()
    if targets.is_floating_point():
        return targets - intercepts, weights
    if intercepts.shape[1] == 1:
        # One logit b stands for -b / 2 and b / 2 on the two classes.
        of_own_class = intercepts[:, 0] * (targets - 0.5)
    else:
        of_own_class = intercepts.gather(1, targets[:, None])[:, 0]
    return targets, weights * torch.exp(-of_own_class)
