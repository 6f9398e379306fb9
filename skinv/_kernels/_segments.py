"""Segment sums: sums and matrix products over the rows of each environment.

The rows must be sorted by environment. The penalties and their kernel sums use
`Segments` in every training step, where a Python loop over hundreds of environments
would take longer than the arithmetic. (`send` copies a tensor to a device.)
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ._torch import send


class Segments:
    """The layout of rows that come one environment after another.

    Neighbouring environments of equal size form a block, which one batched operation
    handles. With environments ordered by size, the number of Python-level operations
    grows with the number of distinct sizes, not with the number of environments.

    Attributes
    ----------
    sizes : tuple of int
        The number of rows of each environment, in the order of the rows.
    index : Tensor of shape (rows,)
        The position in `sizes` of each row's environment.
    """

    def __init__(self, sizes: Iterable[int], device: torch.device | str = "cpu"):
        self.sizes = tuple(sizes)
        index = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.index = send(torch.from_numpy(index), torch.device(device))
        # For each block: its number of environments, and each environment's number of
        # rows.
        self._shapes = [(len(list(run)), size) for size, run in groupby(self.sizes)]
        self._scratch: Tensor | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def blocks(self, rows: Tensor) -> list[Tensor]:
        """View (rows, ...) as blocks of shape (environments, rows of each, ...)."""
        blocks = _split(rows, [count * size for count, size in self._shapes])
        return [
            block.view(*shape, *block.shape[1:])
            for block, shape in zip(blocks, self._shapes, strict=True)
        ]

    def sum(self, rows: Tensor) -> Tensor:
        """Sum (rows, ...) to (environments, ...)."""
        # With more than two blocks, a single `index_add` is quicker than a sum for each
        # block. It is used only on a CPU, because on a GPU it is not deterministic.
        if rows.is_cpu and rows.ndim == 1 and len(self._shapes) > 2:
            return rows.new_zeros(len(self)).index_add(0, self.index, rows)
        return _join([block.sum(dim=1) for block in self.blocks(rows)])

    def outer_sum(self, left: Tensor, right: Tensor) -> Tensor:
        """Return each environment's ``left.T @ right``.

        The shapes (rows, a) and (rows, b) give (environments, a, b).
        """
        pairs = zip(self.blocks(left), self.blocks(right), strict=True)
        return _join([a.mT @ b for a, b in pairs])

    def multiply_(self, tile: Tensor, columns: Tensor, factors: Tensor) -> Tensor:
        """Multiply row j of `tile`, in place, by ``columns[j] @ factors[index[j]]``.

        `tile` is (rows, queries), `columns` is (rows, k), and `factors` is
        (environments, k, queries). The callers' tile is a slice of a kernel matrix,
        whose columns belong to a few chosen rows, the queries.
        """
        products = self._scratch_like(tile)
        factor_blocks = _split(factors, [count for count, _ in self._shapes])
        for left, right, out in zip(
            self.blocks(columns), factor_blocks, self.blocks(products), strict=True
        ):
            torch.bmm(left, right, out=out)
        return tile.mul_(products)

    def _scratch_like(self, tile: Tensor) -> Tensor:
        """Return uninitialised memory with the tile's shape and type."""
        # The memory is kept between calls, because allocating it anew would take longer
        # than the matrix product that fills it.
        if (
            self._scratch is None
            or len(self._scratch) < tile.numel()
            or self._scratch.dtype != tile.dtype
        ):
            self._scratch = tile.new_empty(tile.numel())
        return self._scratch[: tile.numel()].view_as(tile)


def _split(values: Tensor, lengths: list[int]) -> Sequence[Tensor]:
    """Split `values` along axis 0 into pieces of those lengths."""
    if len(lengths) <= 1:  # torch's split would copy the gradient, even for one piece
        return [values]
    return values.split(lengths)


def _join(pieces: list[Tensor]) -> Tensor:
    """Concatenate the pieces along axis 0."""
    if len(pieces) == 1:  # torch.cat would copy even a single piece
        return pieces[0]
    return torch.cat(pieces)
