"""Network layers that leave torch's global random state alone."""

import torch
from torch import nn


class _UninitializedLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Skip torch's initialisation, which draws from the global generator."""


def seeded_linear(
    n_inputs: int, n_outputs: int, generator: torch.Generator, *, bias: bool = True
) -> nn.Linear:
    """Return a layer with Glorot-uniform weights and a zero bias."""
    layer = _UninitializedLinear(n_inputs, n_outputs, bias=bias, dtype=torch.float32)
    nn.init.xavier_uniform_(layer.weight, generator=generator)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
