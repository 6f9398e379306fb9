"""The rows of a fit, served to the training loop a whole batch at a time.

torch's DataLoader collates a batch row by row, which is slow for the thousands of rows
that a penalty needs. `TrainingData` gathers a batch in one indexing operation, and
`Batches` yields an epoch of them in the form that skorch expects.

`BalancedSampler` chooses the rows of each batch, equally many of each environment, and
returns them as `BatchRows`. `SparseRows` wraps a CSR matrix whose batches are to stay
sparse.
"""

from collections.abc import Iterable, Iterator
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
from ._sampling import BalancedSampler, BatchRows
from ._sparse import SparseRows

# A batch that holds all rows is reused this many times before it is shuffled anew. That
# saves nine copies of X in ten, and a penalty that subsamples still sees new orders.
_FULL_BATCH_REUSES = 9


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that the parameter ``device`` names, or raise if unusable."""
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
    if resolved.type == "cpu":
        return resolved

    n_gpus = torch.cuda.device_count()
    n_needed = 1 if resolved.index is None else resolved.index + 1
    if n_gpus < n_needed:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} sees "
            f"{n_gpus} CUDA devices. Use device='auto' or 'cpu', or check the driver, "
            "CUDA_VISIBLE_DEVICES and that torch is a CUDA build."
        )
    if resolved.index is None:  # torch 2.4 needs an index
        return torch.device("cuda", torch.cuda.current_device())
    return resolved


class Inputs(NamedTuple):
    """Everything in a batch but the targets, which skorch expects beside it.

    The rows of each environment lie together, in one block.
    """

    X: Tensor | sparse.csr_array
    weights: Tensor  # of each row
    sizes: list[int]  # the number of rows in each block
    environments: Tensor  # the environment of each block
    given_environments: Tensor  # of each row, before any small ones were merged


class TrainingData:
    """All rows of a fit, from which batches are taken onto the device.

    `X` is an array, a CSR matrix or `SparseRows`. Only `SparseRows` gives sparse
    batches. `targets` are class indices of shape (n_rows,), or floats of shape (n_rows,
    n_outputs). `environments` has each row's environment index. It may be replaced
    later, to change which rows the sampler and the penalty treat as one environment.
    """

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
        self.device = device
        self.dtype = dtype
        self._X = _on_gpu_if_it_fits(X, device)
        self._buffer: NDArray[Any] | None = None
        target_dtype = dtype if targets.dtype.kind == "f" else torch.long
        self._targets = torch.tensor(targets, dtype=target_dtype, device=device)
        self._weights = torch.tensor(weights, dtype=dtype, device=device)
        self._given_environments = torch.tensor(environments, device=device)

    def pooled(self) -> Self:
        """Return the same rows as one environment."""
        other = copy(self)
        other.environments = np.zeros_like(self.environments)
        return other

    def release_buffer(self) -> None:
        """Keep later batches from overwriting the memory of the last one."""
        self._buffer = None

    def take(self, batch: BatchRows) -> tuple[Inputs, Tensor]:
        """Return the inputs and the targets of a batch that the sampler has drawn."""
        index = self._to_device(batch.rows)
        inputs = Inputs(
            X=self._take_features(batch.rows, index),
            weights=self._weights[index],
            sizes=batch.sizes,
            environments=self._to_device(batch.environments),
            given_environments=self._given_environments[index],
        )
        return inputs, self._targets[index]

    def take_in_order(self, rows: Indices) -> tuple[Inputs, Tensor]:
        """Take rows to predict, as one block, whatever their environments."""
        return self.take(BatchRows(rows, [len(rows)], np.zeros(1, dtype=np.intp)))

    def take_targets(self, rows: Indices) -> Tensor:
        return self._targets[self._to_device(rows)]

    def _take_features(self, rows: Indices, index: Tensor) -> Tensor | sparse.csr_array:
        """Return those rows of X. `index` holds the `rows` on the device."""
        if isinstance(self._X, SparseRows):
            return self._X.matrix[rows]
        if isinstance(self._X, Tensor):
            features = self._X[index]
        elif sparse.issparse(self._X):
            features = self._to_device(self._X[rows].toarray())
        else:
            features = self._to_device(self._gather(rows))
        if not features.is_floating_point():  # token ids
            return features
        return features.to(self.dtype)

    def _gather(self, rows: Indices) -> NDArray[Any]:
        """Return ``X[rows]``, in a buffer that the next call overwrites."""
        # The buffer is reused, since allocating memory for a large batch takes longer
        # than copying the rows into it.
        if self._buffer is None or len(self._buffer) < len(rows):
            self._buffer = np.empty((len(rows), *self._X.shape[1:]), self._X.dtype)
        out = self._buffer[: len(rows)]
        if not self._X.flags.writeable:  # torch would warn of a read-only array
            return np.take(self._X, rows, axis=0, out=out, mode="clip")
        # Unlike NumPy, torch copies on all cores.
        source = torch.from_numpy(self._X)
        torch.index_select(source, 0, torch.from_numpy(rows), out=torch.from_numpy(out))
        return out

    def _to_device(self, array: NDArray[Any]) -> Tensor:
        return send(torch.from_numpy(array), self.device)


def _on_gpu_if_it_fits(X: MatrixLike, device: torch.device) -> MatrixLike:
    """Copy a dense X to the GPU if it fits. Otherwise each batch is sent in turn."""
    if device.type == "cuda" and isinstance(X, np.ndarray):
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if X.nbytes < free_bytes / 2:  # the other half is for the training itself
            return torch.tensor(X, device=device)
    return X


class Batches(Dataset):
    """Some `rows` of the data. Iterating over it yields the batches of one epoch.

    With `fixed`, every epoch has the same batches, so that held-out losses differ only
    by the model. `may_reuse` lets a batch of all rows serve for several epochs, which
    is safe only if the network doesn't change its input in place.
    """

    def __init__(
        self,
        data: TrainingData,
        rows: Indices,
        batch_size: int,
        seed: int,
        *,
        fixed: bool = False,
        may_reuse: bool = False,
    ):
        self._data = data
        self._rows = rows
        self._fixed = fixed
        self._may_reuse = may_reuse
        rng = np.random.default_rng(seed)
        self._sampler = BalancedSampler(rows, data.environments, batch_size, rng)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._fixed_draws: list[BatchRows] = []
        self._full_batch: tuple[Inputs, Tensor] | None = None
        self._reuses_left = 0

    def __len__(self) -> int:
        return len(self._rows)

    # skorch's scoring callbacks look for a data set's rows under the names X and y.
    @property
    def X(self) -> Self:
        return self

    @property
    def y(self) -> Tensor:
        return self._data.take_targets(self._rows)

    def in_order(self) -> Iterator[tuple[Inputs, Tensor]]:
        """Yield every row once, in the order of `y`, for predictions."""
        for rows in np.array_split(self._rows, self.steps_per_epoch):
            yield self._data.take_in_order(rows)

    def __iter__(self) -> Iterator[tuple[Inputs, Tensor]]:
        """Yield the inputs and the targets of each batch of one epoch."""
        if self._full_batch is not None and self._reuses_left > 0:
            self._reuses_left -= 1
            yield self._full_batch
            return
        for draw in self._draws_of_epoch():
            batch = self._data.take(draw)
            if self._may_reuse and len(draw.rows) == len(self):
                self._data.release_buffer()
                self._full_batch = batch
                self._reuses_left = _FULL_BATCH_REUSES
            yield batch

    def _draws_of_epoch(self) -> Iterable[BatchRows]:
        """Return the rows of each batch of an epoch: new draws, or the fixed draws."""
        draws = (self._sampler.draw() for _ in range(self.steps_per_epoch))
        if not self._fixed:
            return draws
        if not self._fixed_draws:
            self._fixed_draws = list(draws)
        return self._fixed_draws
