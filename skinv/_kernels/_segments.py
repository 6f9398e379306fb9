"""Operations on rows that are sorted by environment."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ._device import send


class Segments:
    """The layout of rows that come one environment after another.

    Neighbouring environments of equal size form a block, which one batched operation
    handles. With environments ordered by size, the number of Python-level operations
    follows the number of distinct sizes, not the number of environments.
    """

    def __init__(self, sizes: Iterable[int], device: torch.device | str = "cpu"):
        self.sizes = tuple(sizes)
        self._shapes = [(len(list(run)), size) for size, run in groupby(self.sizes)]
        index = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.index = send(torch.from_numpy(index), torch.device(device))
        self._scratch: Tensor | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def blocks(self, rows: Tensor) -> list[Tensor]:
        """View (rows, ...) as blocks of shape (environments, rows of each, ...)."""
        parts = _split(rows, [count * size for count, size in self._shapes])
        return [
            part.view(*shape, *part.shape[1:])
            for part, shape in zip(parts, self._shapes, strict=True)
        ]

    def sum(self, rows: Tensor) -> Tensor:
        # One call is quicker than one for each block, but on a GPU not deterministic.
        if rows.is_cpu and rows.ndim == 1 and len(self._shapes) > 2:
            return rows.new_zeros(len(self)).index_add(0, self.index, rows)
        return _join([block.sum(dim=1) for block in self.blocks(rows)])

    def outer_sum(self, left: Tensor, right: Tensor) -> Tensor:
        """Return each environment's ``left.T @ right``."""
        pairs = zip(self.blocks(left), self.blocks(right), strict=True)
        return _join([a.mT @ b for a, b in pairs])

    def multiply_(self, tile: Tensor, columns: Tensor, factors: Tensor) -> Tensor:
        """Multiply each environment's rows of `tile` by their ``columns @ factors``."""
        # Kept between tiles: fresh pages would cost more than the product does.
        if (
            self._scratch is None
            or len(self._scratch) < tile.numel()
            or self._scratch.dtype != tile.dtype
        ):
            self._scratch = tile.new_empty(tile.numel())
        products = self._scratch[: tile.numel()].view_as(tile)
        by_block = _split(factors, [count for count, _ in self._shapes])
        for left, right, out in zip(
            self.blocks(columns), by_block, self.blocks(products), strict=True
        ):
            torch.bmm(left, right, out=out)
        return tile.mul_(products)


def _split(values: Tensor, lengths: list[int]) -> Sequence[Tensor]:
    # The gradient of a split is a copy, even with one part.
    return values.split(lengths) if len(lengths) > 1 else [values]


def _join(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]
