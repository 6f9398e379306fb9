"""A fast first layer for inputs that are mostly zero, such as digits or one-hot codes.

An MLP on the CPU keeps such inputs in compressed sparse row (CSR) form, and multiplies
them with its first layer's weights by `SparseProduct`. This path is chosen by the share
of zeros, whether X is an array or a sparse matrix, so that a dense and a sparse copy of
the same data train the same model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ..._core._types import MatrixLike

# The largest share of non-zero entries, a round number. The denser X, the less this
# path saves.
_MAX_DENSITY = 0.2
# Below this many entries in a batch, a dense product is too quick to be worth saving.
_MIN_ENTRIES = 500_000
# This many floats of the output's gradient, 512 KiB, fit in one core's cache.
_CACHED_FLOATS = 2**17
# A dense X is scanned this many entries at a time, to keep temporary arrays small.
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class SparseRows:
    """Marks an X whose batches stay sparse. Those of a plain matrix become dense."""

    matrix: sparse.csr_array  # with sorted indices, no duplicates and no stored zeros


def suits_sparse_products(X: MatrixLike, batch_size: int) -> bool:
    """Tell whether X, dense or CSR, is large and sparse enough for this path."""
    n_rows, n_columns = X.shape
    if batch_size * n_columns < _MIN_ENTRIES:
        return False
    limit = _MAX_DENSITY * n_rows * n_columns
    if sparse.issparse(X):
        return bool(np.count_nonzero(X.data != 0) <= limit)
    n_nonzero = 0
    for chunk in _chunks(X):
        n_nonzero += int(np.count_nonzero(chunk != 0))
        if n_nonzero > limit:  # spares most of the scan of dense data
            return False
    return True


def to_sparse_rows(X: MatrixLike) -> SparseRows:
    """Convert a dense or CSR matrix, and leave the caller's arrays as they are."""
    if not sparse.issparse(X):
        return SparseRows(_dense_to_csr(X))
    matrix = sparse.csr_array(X)
    if not (matrix.has_canonical_format and X.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return SparseRows(matrix)


def _chunks(X: MatrixLike) -> list[MatrixLike]:
    n_rows = max(1, _CHUNK_ENTRIES // X.shape[1])
    return [X[start : start + n_rows] for start in range(0, X.shape[0], n_rows)]


def _dense_to_csr(X: MatrixLike) -> sparse.csr_array:
    """Convert an array to a CSR matrix, a chunk of rows at a time."""
    # scipy's own conversion goes through the COO format, and takes several times the
    # time and memory.
    n_columns = X.shape[1]
    n_nonzero = sum(np.count_nonzero(chunk != 0) for chunk in _chunks(X))
    index_type = np.int32 if n_nonzero < 2**31 else np.int64
    data = np.empty(n_nonzero, X.dtype)
    indices = np.empty(n_nonzero, index_type)
    indptr_pieces = [np.zeros(1, np.intp)]
    start = 0
    for chunk in _chunks(X):
        # Positions count through the chunk's entries, row after row.
        positions = np.flatnonzero(chunk != 0)
        stop = start + len(positions)
        data[start:stop] = chunk.ravel()[positions]
        indices[start:stop] = positions % n_columns
        row_ends = np.arange(1, len(chunk) + 1) * n_columns
        indptr_pieces.append(start + np.searchsorted(positions, row_ends))
        start = stop
    indptr = np.concatenate(indptr_pieces).astype(index_type)
    return sparse.csr_array((data, indices, indptr), shape=X.shape)


def _compressed_product(
    matrix: sparse.csr_array | sparse.csc_array, dense: Tensor
) -> Tensor:
    """Return ``matrix @ dense`` for CSR, and ``matrix.T @ dense`` for CSC."""
    # Each row of the product is a weighted sum of rows of `dense`: an embedding bag.
    return functional.embedding_bag(
        torch.from_numpy(matrix.indices),
        dense.detach().contiguous(),
        torch.from_numpy(matrix.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(matrix.data),
        include_last_offset=True,
    )


class SparseProduct(torch.autograd.Function):
    """``X @ weight.T`` for a scipy CSR matrix X, with a gradient for the weight."""

    @staticmethod
    def forward(ctx: Any, X: sparse.csr_array, weight: Tensor) -> Tensor:
        ctx.X = X
        return _compressed_product(X, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        """The weight's gradient is ``(X.T @ gradient).T``."""
        X = ctx.X
        (gradient,) = upstream
        n_rows, n_columns = X.shape
        # Every column of X reads scattered rows of the gradient. To keep those reads in
        # the cache, X is cut into bands of rows, which are laid out block-diagonally.
        # Each band gives its own product, and those are summed. The number of bands is
        # limited so that their products take no more memory than the gradient itself.
        n_bands = max(1, min(gradient.numel() // _CACHED_FLOATS, n_rows // n_columns))
        first_rows = np.arange(n_bands + 1) * n_rows // n_bands
        band_bounds = X.indptr[first_rows]  # positions among the stored entries
        # Move each band's entries into a block of columns of its own.
        band_offsets = np.arange(n_bands, dtype=X.indices.dtype) * n_columns
        indices = X.indices + np.repeat(band_offsets, np.diff(band_bounds))
        block_diagonal = sparse.csr_array(
            (X.data, indices, X.indptr), shape=(n_rows, n_bands * n_columns)
        )
        band_products = _compressed_product(block_diagonal.tocsc(), gradient)
        return None, band_products.view(n_bands, n_columns, -1).sum(dim=0).T
