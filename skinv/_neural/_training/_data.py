"""Training data, served a whole batch at a time."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from skorch.dataset import Dataset
from torch import Tensor

from ..._core._types import Floats, Indices, MatrixLike
from ..._kernels import send
from ._sampling import BalancedSampler
from ._sparse import SparseRows

# A batch of all rows is served this many times more before it is shuffled anew.
_REPEATS = 9


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device to train on, or say why it can't be used."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise ValueError(
            f"device={device!r} is not supported. Use 'auto', 'cpu', 'cuda' or "
            "'cuda:<index>'."
        )
    n_gpus = torch.cuda.device_count()
    if resolved.type == "cuda" and (resolved.index or 0) >= n_gpus:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} sees "
            f"{n_gpus} CUDA devices. Use device='auto' or 'cpu', or check the driver, "
            "CUDA_VISIBLE_DEVICES and that torch is a CUDA build."
        )
    if resolved.type == "cuda" and resolved.index is None:  # torch 2.4 needs an index
        return torch.device("cuda", torch.cuda.current_device())
    return resolved


class Inputs(NamedTuple):
    """Everything in a batch but the targets, which skorch expects beside it.

    `origins` has each row's environment as it was given, even if that has been merged.
    """

    X: Tensor | sparse.csr_array
    weights: Tensor
    sizes: list[int]
    environments: Tensor
    origins: Tensor


class TrainingData:
    """All rows of a fit. A batch is one indexing operation, never a collation."""

    def __init__(
        self,
        X: MatrixLike,
        targets: NDArray[Any],
        weights: Floats,
        environments: Indices,
        device: torch.device,
        dtype: torch.dtype,
    ):
        self.environments = environments
        self.device, self.dtype = device, dtype
        self._X = X
        self._buffer: NDArray[Any] | None = None
        if device.type == "cuda" and isinstance(X, np.ndarray):
            free_bytes, _ = torch.cuda.mem_get_info(device)
            if X.nbytes < free_bytes / 2:  # or else it streams from the host
                self._X = torch.tensor(X, device=device)
        target_dtype = dtype if targets.dtype.kind == "f" else torch.long
        self._targets = torch.tensor(targets, dtype=target_dtype, device=device)
        self._weights = torch.tensor(weights, dtype=dtype, device=device)
        self._origins = torch.tensor(environments, device=device)

    def pooled(self) -> "TrainingData":
        """Return the same rows as one environment."""
        other = copy(self)
        other.environments = np.zeros_like(self.environments)
        return other

    def release_buffer(self) -> None:
        """Leave the last batch's memory to it, so that the next can't overwrite it."""
        self._buffer = None

    def take(
        self, rows: Indices, sizes: list[int], environments: Indices
    ) -> tuple[Inputs, Tensor]:
        index = self._send(rows)
        inputs = Inputs(
            self._take_features(rows, index),
            self._weights[index],
            sizes,
            self._send(environments),
            self._origins[index],
        )
        return inputs, self._targets[index]

    def take_in_order(self, rows: Indices) -> tuple[Inputs, Tensor]:
        """Take rows to predict, which need not be sorted by environment."""
        return self.take(rows, [len(rows)], np.zeros(1, dtype=np.intp))

    def _take_features(self, rows: Indices, index: Tensor) -> Tensor | sparse.csr_array:
        if isinstance(self._X, SparseRows):
            return self._X.matrix[rows]
        if isinstance(self._X, Tensor):
            features = self._X[index]
        elif sparse.issparse(self._X):
            features = self._send(self._X[rows].toarray())
        else:
            features = self._send(self._gather(rows))
        return features.to(self.dtype) if features.is_floating_point() else features

    def _gather(self, rows: Indices) -> NDArray[Any]:
        # Reused, as fresh pages for a large batch cost more than the copy does.
        if self._buffer is None or len(self._buffer) < len(rows):
            self._buffer = np.empty((len(rows), *self._X.shape[1:]), self._X.dtype)
        out = self._buffer[: len(rows)]
        if not self._X.flags.writeable:  # torch would warn
            return np.take(self._X, rows, axis=0, out=out, mode="clip")
        source, index, target = map(torch.from_numpy, (self._X, rows, out))
        torch.index_select(source, 0, index, out=target)  # on all cores
        return out

    def _send(self, array: NDArray[Any]) -> Tensor:
        return send(torch.from_numpy(array), self.device)


class Batches(Dataset):
    """Some rows of the data. Iterating over it yields the batches of one epoch."""

    def __init__(
        self,
        data: TrainingData,
        rows: Indices,
        batch_size: int,
        seed: int,
        *,
        fixed: bool = False,
        may_repeat: bool = False,
    ):
        self._data = data
        self._rows = rows
        self._last: Any = None
        self._may_repeat, self._n_repeats = may_repeat, 0
        rng = np.random.default_rng(seed)
        self._sampler = BalancedSampler(rows, data.environments, batch_size, rng)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        # Held-out batches repeat, so that epochs differ only by the model.
        self._fixed_draws = list(self._draw_epoch()) if fixed else None

    def __len__(self) -> int:
        return len(self._rows)

    # Under these names, skorch's scoring callbacks look for the rows.
    @property
    def X(self) -> Self:
        return self

    @property
    def y(self) -> Tensor:
        return self._data._targets[self._data._send(self._rows)]

    def in_order(self) -> Iterator[tuple[Inputs, Tensor]]:
        """Yield every row once, in the order of `y`, for predictions."""
        for rows in np.array_split(self._rows, self.steps_per_epoch):
            yield self._data.take_in_order(rows)

    def __iter__(self) -> Iterator[tuple[Inputs, Tensor]]:
        if self._n_repeats:
            self._n_repeats -= 1
            yield self._last
            return
        for draw in self._fixed_draws or self._draw_epoch():
            batch = self._data.take(*draw)
            if len(draw[0]) == len(self) and self._may_repeat:
                self._data.release_buffer()
                self._last, self._n_repeats = batch, _REPEATS
            yield batch

    def _draw_epoch(self) -> Iterator[tuple[Indices, list[int], Indices]]:
        return (self._sampler.draw() for _ in range(self.steps_per_epoch))
