"""The network: an encoder and a linear head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from ..._core._checks import MatrixLike
from ..._kernels import seeded_linear
from ._sparse import SparseProduct


class MLPEncoder(nn.ModuleList):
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
    return MLPEncoder(
        seeded_linear(*shape, generator, bias=bias) for shape in pairwise(widths)
    )


class EncoderWithHead(nn.Module):
    """An encoder h and a linear head f."""

    def __init__(
        self, encoder: nn.Module, head: nn.Linear, *, center: bool, thaws: bool = False
    ):
        super().__init__()
        self.thaws = thaws  # a callback will unfreeze some of the encoder
        self.encoder = encoder
        self.head = head
        # Softmax ignores a shift of all logits, so the spurious feature could hide
        # there from a penalty on the output.
        self.center = center

    def train(self, mode: bool = True) -> Self:
        """Like torch's, but frozen layers keep their running statistics too."""
        super().train(mode)
        for part in self._parts_with_statistics if mode else ():
            weights = list(part.parameters())
            if weights and not any(weight.requires_grad for weight in weights):
                for layer in filter(_keeps_statistics, part.modules()):
                    layer.eval()
        return self

    @cached_property
    def _parts_with_statistics(self) -> list[nn.Module]:
        parts = self.encoder.modules()
        return [part for part in parts if any(map(_keeps_statistics, part.modules()))]

    def ignore(self, columns: NDArray[np.intp]) -> None:
        """Hold the first layer's weights of those inputs at 0."""
        weight = next(self.parameters())
        self._mask = torch.ones_like(weight[0]).index_fill_(0, torch.tensor(columns), 0)
        weight.register_hook(lambda gradient: gradient * self._mask.to(gradient))

    def zero_ignored(self) -> None:
        if hasattr(self, "_mask"):
            weight = next(self.parameters()).detach()
            weight.mul_(self._mask.to(weight))

    @property
    def has_trainable_encoder(self) -> bool:
        return any(self.thaws or w.requires_grad for w in self.encoder.parameters())

    def layers(self, X: Tensor | sparse.csr_array) -> tuple[Tensor, Tensor]:
        """Return the representation and the output."""
        representation = self.encoder(X)
        if isinstance(representation, Tensor):
            if representation.ndim != 2:
                representation = representation.reshape(X.shape[0], -1)
            output = self.head(representation)
        else:  # a linear model of sparse rows, under a penalty that reads no features
            output = SparseProduct.apply(X, self.head.weight) + self.head.bias
            representation = output[:, :0]
        if self.center:
            output = output - output.mean(dim=1, keepdim=True)
        return representation, output

    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        return self.layers(X)[1]


def _keeps_statistics(layer: nn.Module) -> bool:
    return getattr(layer, "track_running_stats", False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Leave the caller's no_grad, inference_mode and autocast for a while."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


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


@plain_torch()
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
