"""One batch's pass through the network, as the risk and as a penalty see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...penalties import Batch
from ._data import Inputs
from ._intercepts import at_common_level
from ._modules import EncoderWithHead


@dataclass(frozen=True)
class ForwardPass:
    """The risk is that of `batch`, whose output is `output` plus any `intercepts`."""

    batch: Batch
    output: Tensor
    intercepts: Tensor | None

    def for_comparing(self) -> Batch:
        """Return the batch as if the environments had no label shift."""
        if self.intercepts is None:
            return self.batch
        batch = self.batch
        targets, weights = at_common_level(
            self.intercepts, batch.targets, batch.weights
        )
        return replace(batch, output=self.output, targets=targets, weights=weights)


def forward_pass(
    network: EncoderWithHead,
    inputs: Inputs,
    targets: Tensor,
    generator: torch.Generator,
    on_total: Callable[[Tensor], object] | None = None,
) -> ForwardPass:
    representation, output = network.layers(inputs.X)
    intercepts = None
    adjusted = output
    if network.intercepts is not None:
        intercepts = network.intercepts(inputs.origins)
        adjusted = output + intercepts
    batch = Batch(
        representation,
        adjusted,
        targets,
        inputs.sizes,
        weights=inputs.weights,
        environments=inputs.environments,
        generator=generator,
        on_total=on_total,
    )
    return ForwardPass(batch, output, intercepts)
