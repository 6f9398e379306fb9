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
from torch.nn import functional

from ..._core._types import Indices, MatrixLike
from ..._erasure._maps import Factors
from ..._kernels import seeded_linear
from ._intercepts import EnvironmentIntercepts
from ._sparse import SparseProduct


class _Erased(nn.Module):
    """Gives a layer's weights the effect of erasing its inputs first.

    That costs less than erasing the rows, and leaves sparse ones sparse.
    """

    def __init__(self, factors: Factors):
        super().__init__()
        for name, values in zip(("kept", "left", "right"), factors, strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        kept, left, right = self.buffers()
        return torch.addmm(weight * kept, weight @ right.T, left.T)


def effective_weight(layer: nn.Linear) -> Tensor:
    erased = layer._modules.get("erased")
    return layer.weight if erased is None else erased(layer.weight)


def _apply(layer: nn.Linear, X: Tensor | sparse.csr_array) -> Tensor:
    """Apply a layer to dense or sparse rows; if it has kept columns, to just those."""
    weight = effective_weight(layer)
    if (kept := vars(layer).get("kept")) is not None:
        kept = kept.to(weight.device, non_blocking=True)
        weight = weight.index_select(1, kept)
        X = X.index_select(1, kept) if isinstance(X, Tensor) else X[:, kept.numpy()]
    if isinstance(X, Tensor):
        return functional.linear(X, weight, layer.bias)
    product = SparseProduct.apply(X, weight)
    return product if layer.bias is None else product.add_(layer.bias)


class MLPEncoder(nn.ModuleList):
    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        for layer in self:
            X = _apply(layer, X).relu_()  # type: ignore[arg-type]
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
        self.intercepts: EnvironmentIntercepts | None = None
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

    @property
    def _first(self) -> nn.Linear:
        return next(layer for layer in self.modules() if isinstance(layer, nn.Linear))

    def erase(self, steps: list[Factors]) -> None:
        """Have an MLP's first layer read its inputs as those steps would leave them."""
        self._first.erased = nn.Sequential(*map(_Erased, reversed(steps)))

    def ignore(self, columns: Indices) -> None:
        """Have an MLP's first layer skip those inputs, and set their weights to 0."""
        first = self._first
        first.kept = torch.tensor(np.delete(np.arange(first.in_features), columns))
        first.weight.detach()[:, columns] = 0

    @property
    def has_trainable_encoder(self) -> bool:
        return any(self.thaws or w.requires_grad for w in self.encoder.parameters())

    def layers(self, X: Tensor | sparse.csr_array) -> tuple[Tensor, Tensor]:
        """Return the representation and the output."""
        representation = self.encoder(X)
        if isinstance(representation, Tensor) and representation.ndim != 2:
            representation = representation.reshape(X.shape[0], -1)
        output = _apply(self.head, representation)
        if not isinstance(representation, Tensor):
            # A linear model of sparse rows, under a penalty that reads no features.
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
