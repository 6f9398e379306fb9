"""The network: an encoder and a linear head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from scipy import sparse
from torch import Tensor, nn

from ..._kernels import seeded_linear
from ._sparse import SparseProduct


class _MLPEncoder(nn.ModuleList):
    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        for layer in self:
            if isinstance(X, Tensor):
                X = layer(X)
            else:
                X = SparseProduct.apply(X, layer.weight)
                X = X if layer.bias is None else X.add_(layer.bias)
            X = X.relu_()
        return X


def make_mlp_encoder(
    widths: Sequence[int], generator: torch.Generator, *, bias: bool
) -> nn.Module:
    """Return ReLU layers from ``widths[0]`` inputs; one width is the identity."""
    return _MLPEncoder(
        seeded_linear(*shape, generator, bias=bias) for shape in pairwise(widths)
    )


class EncoderWithHead(nn.Module):
    """An encoder h and a linear head f."""

    def __init__(self, encoder: nn.Module, head: nn.Linear, *, center: bool):
        super().__init__()
        self.encoder = encoder
        self.head = head
        # Softmax ignores a shift of all logits, so the spurious feature could hide
        # there from a penalty on the output.
        self.center = center

    @property
    def has_trainable_encoder(self) -> bool:
        return any(weight.requires_grad for weight in self.encoder.parameters())

    def layers(self, X: Tensor | sparse.csr_array) -> tuple[Tensor, Tensor]:
        """Return the representation and the output."""
        representation = self.encoder(X).reshape(X.shape[0], -1)
        output = self.head(representation)
        if self.center:
            output = output - output.mean(dim=1, keepdim=True)
        return representation, output

    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        return self.layers(X)[1]
