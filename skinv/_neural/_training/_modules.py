"""The network: an encoder and a linear head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from ..._core._checks import MatrixLike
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


def precision(encoder: nn.Module) -> torch.dtype:
    is_double = any(weight.dtype == torch.float64 for weight in encoder.parameters())
    return torch.float64 if is_double else torch.float32


def as_input(X: MatrixLike, encoder: nn.Module) -> MatrixLike:
    """Cast X to the encoder's precision, but leave token ids as integers."""
    embeddings = nn.Embedding | nn.EmbeddingBag
    if X.dtype.kind in "iu" and any(
        isinstance(m, embeddings) for m in encoder.modules()
    ):
        return X.astype(np.int64, copy=False)
    is_double = precision(encoder) == torch.float64
    return X.astype(np.float64 if is_double else np.float32, copy=False)


@torch.no_grad()
def encode(encoder: nn.Module, X: MatrixLike, device: torch.device) -> NDArray[Any]:
    X = as_input(X, encoder)
    result = encoder(
        torch.tensor(X.toarray() if sparse.issparse(X) else X.copy()).to(device)
    )
    if not isinstance(result, Tensor) or result.shape[:1] != X.shape[:1]:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result)
        raise ValueError(
            f"The encoder must return one tensor with a row for each of the "
            f"{X.shape[0]} input rows, but returned {found}. Wrap it in a module that "
            "picks the features."
        )
    return result.reshape(X.shape[0], -1).cpu().numpy()
