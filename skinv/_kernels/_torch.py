"""Two torch helpers that the penalties and the networks' training share.

`send` copies a tensor to a GPU without waiting for the GPU. `seeded_linear` makes a
layer whose initial weights depend on the fit's seed alone.
"""

import torch
from torch import Tensor, nn


def send(values: Tensor, device: torch.device) -> Tensor:
    """Copy a CPU tensor to the device, without waiting for the work queued there."""
    if device.type == "cuda":
        # Only a copy from pinned (page-locked) memory can run without waiting.
        values = values.pin_memory()
    return values.to(device, non_blocking=True)


class _UninitializedLinear(nn.Linear):
    """A linear layer whose weights are left for the caller to initialise."""

    def reset_parameters(self) -> None:
        """Skip torch's initialisation, which draws from the global generator."""


def seeded_linear(
    n_inputs: int, n_outputs: int, generator: torch.Generator, *, bias: bool = True
) -> nn.Linear:
    """Return a layer with Glorot-uniform weights from `generator`, and a zero bias."""
    layer = _UninitializedLinear(n_inputs, n_outputs, bias=bias, dtype=torch.float32)
    nn.init.xavier_uniform_(layer.weight, generator=generator)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
