"""A fast first layer for inputs that are mostly zero, such as digits or one-hot codes.

The path is chosen by the values, not by their container, so that a dense and a
sparse copy of the same data train the same model.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ..._core._types import MatrixLike

_MAX_DENSITY = 0.2
# Below this many entries in a batch, a dense product is too quick to be worth saving.
_MIN_ENTRIES = 500_000
# The floats of upstream gradient that stay in a core's cache.
_CACHED_FLOATS = 2**17
_CHUNK_ENTRIES = 2**20


def _chunks(X: MatrixLike) -> list[MatrixLike]:
    step = max(1, _CHUNK_ENTRIES // X.shape[1])
    return [X[start : start + step] for start in range(0, X.shape[0], step)]


def suits_sparse_products(X: MatrixLike, batch_size: int) -> bool:
    if batch_size * X.shape[1] < _MIN_ENTRIES:
        return False
    parts = [X.data] if sparse.issparse(X) else _chunks(X)
    n_set = accumulate(np.count_nonzero(part != 0) for part in parts)
    return all(n <= _MAX_DENSITY * X.shape[0] * X.shape[1] for n in n_set)


class SparseRows:
    """X in canonical CSR form, whose batches stay sparse."""

    def __init__(self, X: MatrixLike):
        if not sparse.issparse(X):
            self.matrix = _compress(X)
            return
        self.matrix = sparse.csr_array(X)
        if not (self.matrix.has_canonical_format and X.data.all()):
            self.matrix = self.matrix.copy()  # the caller's arrays stay as they are
            self.matrix.sum_duplicates()
            self.matrix.eliminate_zeros()


def _compress(X: MatrixLike) -> sparse.csr_array:
    # scipy's own conversion goes through COO, in several times the time and memory.
    n_set = sum(np.count_nonzero(part != 0) for part in _chunks(X))
    index_type = np.int32 if n_set < 2**31 else np.int64
    values, columns = np.empty(n_set, X.dtype), np.empty(n_set, index_type)
    ends, start = [np.zeros(1, np.intp)], 0
    for part in _chunks(X):
        positions = np.flatnonzero(part != 0)
        filled = slice(start, start + len(positions))
        values[filled], columns[filled] = (
            part.ravel()[positions],
            positions % X.shape[1],
        )
        row_ends = np.arange(1, len(part) + 1) * X.shape[1]
        ends.append(start + np.searchsorted(positions, row_ends))
        start = filled.stop
    parts = values, columns, np.concatenate(ends).astype(index_type)
    return sparse.csr_array(parts, shape=X.shape)


def _compressed_product(matrix: Any, dense: Tensor) -> Tensor:
    """Return ``matrix @ dense`` for CSR, and ``matrix.T @ dense`` for CSC."""
    return functional.embedding_bag(
        torch.from_numpy(matrix.indices),
        dense.detach().contiguous(),
        torch.from_numpy(matrix.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(matrix.data),
        include_last_offset=True,
    )


class SparseProduct(torch.autograd.Function):
    """``X @ weight.T`` for a scipy CSR matrix X."""

    @staticmethod
    def forward(ctx: Any, X: sparse.csr_array, weight: Tensor) -> Tensor:
        ctx.X = X
        return _compressed_product(X, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        X, (gradient,) = ctx.X, upstream
        n_rows, n_columns = X.shape
        # Every column reads scattered rows of the gradient. Giving each band of rows
        # columns of its own keeps those reads in the cache.
        n_bands = max(1, min(gradient.numel() // _CACHED_FLOATS, n_rows // n_columns))
        band_ends = X.indptr[np.arange(n_bands + 1) * n_rows // n_bands]
        shifts = np.arange(n_bands, dtype=X.indices.dtype) * n_columns
        banded = sparse.csr_array(
            (X.data, X.indices + np.repeat(shifts, np.diff(band_ends)), X.indptr),
            shape=(n_rows, n_bands * n_columns),
        )
        products = _compressed_product(banded.tocsc(), gradient)
        return None, products.view(n_bands, n_columns, -1).sum(dim=0).T
