"""One batch's pass through the network, as the risk and as a penalty see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from sklearn.utils import gen_batches
from torch import Tensor

from ..._core._types import Floats, Indices
from ...penalties import Batch
from ._data import Inputs, TrainingData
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


@torch.no_grad()
def predict_rows(
    network: EncoderWithHead, data: TrainingData, rows: Indices, batch_size: int
) -> Floats:
    """Return class probabilities, or one standardised target, with intercepts."""
    network.eval()
    predictions = []
    for chunk in gen_batches(len(rows), batch_size):
        inputs, targets = data.take_in_order(rows[chunk])
        batch = forward_pass(network, inputs, targets, torch.Generator()).batch
        predictions.append(
            batch.probabilities if batch.n_classes else batch.output[:, 0]
        )
    return torch.cat(predictions).double().cpu().numpy()
