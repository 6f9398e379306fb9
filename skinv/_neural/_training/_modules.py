"""The torch network that the loop trains: an encoder and a linear head.

The encoder is either a multi-layer perceptron (MLP), built here, or the user's own
module. An MLP's first layer can take sparse rows, skip the columns that screening has
dropped, and read its inputs with the shortcuts erased. The functions at the end run any
encoder on NumPy rows.
"""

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
from ..._erasure import Factors
from ..._kernels import seeded_linear
from ._intercepts import EnvironmentIntercepts
from ._sparse import SparseProduct


class _ErasedWeight(nn.Module):
    """Folds an erasure, a linear map M of the inputs, into a layer's weight W.

    ``(X @ M) @ W.T`` equals ``X @ (W @ M.T).T``. The second form costs less than
    erasing every row, and leaves sparse rows sparse. M is given by its `factors`, as
    ``diag(diagonal) + left @ right``.
    """

    diagonal: Tensor
    left: Tensor
    right: Tensor

    def __init__(self, factors: Factors):
        super().__init__()
        for name, values in factors._asdict().items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.addmm(weight * self.diagonal, weight @ self.right.T, self.left.T)


def effective_weight(layer: nn.Linear) -> Tensor:
    """Return the layer's weight, with any erasure of its inputs folded in."""
    erasure = layer._modules.get("erasure")  # set by `erase_inputs`
    if erasure is None:
        return layer.weight
    return erasure(layer.weight)


def _apply_linear(layer: nn.Linear, X: Tensor | sparse.csr_array) -> Tensor:
    """Apply a layer to dense or sparse rows, and skip any columns that it ignores."""
    weight = effective_weight(layer)
    kept_columns = vars(layer).get("kept_columns")  # set by `ignore_inputs`
    if kept_columns is not None:
        kept_columns = kept_columns.to(weight.device, non_blocking=True)
        weight = weight.index_select(1, kept_columns)
        if isinstance(X, Tensor):
            X = X.index_select(1, kept_columns)
        else:
            X = X[:, kept_columns.numpy()]
    if isinstance(X, Tensor):
        return functional.linear(X, weight, layer.bias)
    product = SparseProduct.apply(X, weight)
    if layer.bias is not None:
        product.add_(layer.bias)
    return product


class MLPEncoder(nn.ModuleList):
    """Linear layers, each followed by a ReLU. With no layer it is the identity."""

    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        for layer in self:
            X = _apply_linear(layer, X).relu_()  # type: ignore[arg-type]
        return X


def make_mlp_encoder(
    widths: Sequence[int], generator: torch.Generator, *, bias: bool
) -> nn.Module:
    """Return an MLP whose initial weights are drawn from `generator`.

    `widths` has the number of inputs, and then the width of each hidden layer.
    """
    return MLPEncoder(
        seeded_linear(n_inputs, n_outputs, generator, bias=bias)
        for n_inputs, n_outputs in pairwise(widths)
    )


class EncoderWithHead(nn.Module):
    """An encoder, which makes the representation, and a linear head on top of it.

    `center` makes each row's outputs sum to 0. Softmax ignores a shift of all logits,
    so a shortcut could otherwise hide there from a penalty on the output.
    `will_unfreeze` says that a callback will make frozen parameters trainable.
    """

    def __init__(
        self,
        encoder: nn.Module,
        head: nn.Linear,
        *,
        center: bool,
        will_unfreeze: bool = False,
    ):
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.center = center
        self.will_unfreeze = will_unfreeze
        # Under label shift, the fit sets an offset to the output for each environment.
        # The offsets train with the network, but `forward` omits them.
        self.intercepts: EnvironmentIntercepts | None = None

    def train(self, mode: bool = True) -> Self:
        """Like torch's, but batch norm in a frozen block keeps its statistics."""
        super().train(mode)
        if not mode:
            return self
        for block in self._blocks_with_statistics:
            if _is_frozen(block):
                for layer in filter(_tracks_statistics, block.modules()):
                    layer.eval()
        return self

    @cached_property
    def _blocks_with_statistics(self) -> list[nn.Module]:
        """The encoder's modules, at any depth, that are or hold a batch norm."""
        return [
            block
            for block in self.encoder.modules()
            if any(map(_tracks_statistics, block.modules()))
        ]

    @property
    def _first_layer(self) -> nn.Linear:
        """An MLP's first hidden layer, or in a linear model the head."""
        return next(layer for layer in self.modules() if isinstance(layer, nn.Linear))

    def erase_inputs(self, steps: list[Factors]) -> None:
        """Have an MLP apply these linear maps, in order, to its inputs."""
        # The maps are folded into the weight, which reverses their order.
        folds = [_ErasedWeight(step) for step in reversed(steps)]
        self._first_layer.erasure = nn.Sequential(*folds)

    def ignore_inputs(self, columns: Indices) -> None:
        """Have an MLP skip those columns, and set their weights to 0."""
        layer = self._first_layer
        kept_columns = np.delete(np.arange(layer.in_features), columns)
        layer.kept_columns = torch.tensor(kept_columns)
        layer.weight.detach()[:, columns] = 0

    @property
    def has_trainable_encoder(self) -> bool:
        """False for a linear model, and for an encoder that stays frozen."""
        return any(
            weight.requires_grad or self.will_unfreeze
            for weight in self.encoder.parameters()
        )

    def representation_and_output(
        self, X: Tensor | sparse.csr_array
    ) -> tuple[Tensor, Tensor]:
        """Return tensors of the shapes (n_rows, n_features) and (n_rows, n_outputs)."""
        representation = self.encoder(X)
        if isinstance(representation, Tensor) and representation.ndim != 2:
            representation = representation.reshape(X.shape[0], -1)
        output = _apply_linear(self.head, representation)
        if not isinstance(representation, Tensor):
            # A linear model has passed sparse rows through. That is allowed only under
            # a penalty that reads no features, so a tensor without columns will do.
            representation = output[:, :0]
        if self.center:
            output = output - output.mean(dim=1, keepdim=True)
        return representation, output

    def forward(self, X: Tensor | sparse.csr_array) -> Tensor:
        _, output = self.representation_and_output(X)
        return output


def _tracks_statistics(layer: nn.Module) -> bool:
    return getattr(layer, "track_running_stats", False)


def _is_frozen(module: nn.Module) -> bool:
    """Return whether a module has parameters, none of which is trained."""
    weights = list(module.parameters())
    return len(weights) > 0 and not any(weight.requires_grad for weight in weights)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Suspend any no_grad, inference_mode or autocast that the caller has entered."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def encoder_dtype(encoder: nn.Module) -> torch.dtype:
    """Return the precision to compute in: float64 if any parameter has it."""
    if any(weight.dtype == torch.float64 for weight in encoder.parameters()):
        return torch.float64
    return torch.float32


def _has_embedding(encoder: nn.Module) -> bool:
    embeddings = (nn.Embedding, nn.EmbeddingBag)
    return any(isinstance(layer, embeddings) for layer in encoder.modules())


def cast_for_encoder(X: MatrixLike, encoder: nn.Module) -> MatrixLike:
    """Cast X to the encoder's precision, but leave token ids as integers."""
    if X.dtype.kind in "iu" and _has_embedding(encoder):
        return X.astype(np.int64, copy=False)
    if encoder_dtype(encoder) == torch.float64:
        return X.astype(np.float64, copy=False)
    return X.astype(np.float32, copy=False)


@plain_torch()
@torch.no_grad()
def encode(encoder: nn.Module, X: MatrixLike, device: torch.device) -> NDArray[Any]:
    """Return the encoder's output for X, flattened to (n_rows, n_features)."""
    X = cast_for_encoder(X, encoder)
    # The copy also mends negative strides, which torch refuses.
    dense = X.toarray() if sparse.issparse(X) else X.copy()
    result = encoder(torch.tensor(dense).to(device))
    if not isinstance(result, Tensor) or result.shape[:1] != X.shape[:1]:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result)
        raise ValueError(
            f"The encoder must return one tensor with a row for each of the "
            f"{X.shape[0]} input rows, but returned {found}. Wrap it in a module that "
            "picks the features."
        )
    return result.reshape(X.shape[0], -1).cpu().numpy()
