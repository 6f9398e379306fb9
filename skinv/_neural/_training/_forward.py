"""Run a batch through the network, and package the result for the risk and a penalty.

Under the adjustment for label shift, the risk and a penalty see the batch differently.
The risk adds each environment's intercept to the output. A penalty that compares
environments sees the plain output, with weights or targets from which the label shift
has been removed.

A `Batch` is what a penalty takes: the rows' representation, output, targets and
weights, in one block of rows for each environment. `Inputs` holds a batch's features,
weights and environments before the network is applied.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from sklearn.utils import gen_batches
from torch import Tensor

from ..._core._types import Floats, Indices
from ...penalties import Batch
from ._data import Inputs, TrainingData
from ._intercepts import remove_label_shift
from ._modules import EncoderWithHead


@dataclass(frozen=True)
class ForwardPass:
    """The network's results for one batch."""

    batch: Batch  # for the risk: its output includes the intercepts
    output: Tensor  # without the intercepts, of shape (n_rows, n_outputs)
    intercepts: Tensor | None  # of the same shape; None without label shift

    def without_label_shift(self) -> Batch:
        """Return the batch as if all environments had the same label distribution."""
        if self.intercepts is None:
            return self.batch
        targets, weights = remove_label_shift(
            self.intercepts, self.batch.targets, self.batch.weights
        )
        return replace(self.batch, output=self.output, targets=targets, weights=weights)


def forward_pass(
    network: EncoderWithHead,
    inputs: Inputs,
    targets: Tensor,
    generator: torch.Generator,
    on_total: Callable[[Tensor], object] | None = None,
) -> ForwardPass:
    """Apply the network to a batch.

    A penalty that samples draws from `generator`. When a penalty adds up its terms for
    the environments, `on_total` is called with those terms, so that the history can
    record them.
    """
    representation, output = network.representation_and_output(inputs.X)
    if network.intercepts is None:
        intercepts = None
        adjusted_output = output
    else:
        # Intercepts follow the user's environments, even if small ones were merged.
        intercepts = network.intercepts(inputs.given_environments)
        adjusted_output = output + intercepts
    batch = Batch(
        representation,
        adjusted_output,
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
    """Predict `rows` of the training data, with their environments' intercepts.

    The result is class probabilities of shape (n_rows, n_classes), or the first
    standardised target, of shape (n_rows,).
    """
    network.eval()
    predictions = []
    for chunk in gen_batches(len(rows), batch_size):
        inputs, targets = data.take_in_order(rows[chunk])
        batch = forward_pass(network, inputs, targets, torch.Generator()).batch
        if batch.n_classes:  # there are none in regression
            predictions.append(batch.probabilities)
        else:
            predictions.append(batch.output[:, 0])
    return torch.cat(predictions).double().cpu().numpy()
