"""How long each row was at risk, on a grid of cells of time."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._types import Floats, Indices, Mask


@dataclass(frozen=True)
class Stays:
    """Each row's last cell, and the share of that cell for which it was at risk."""

    cells: Indices
    shares: Floats
    is_event: Mask
    n_cells: int

    def under(self, hazards: Floats) -> Self:
        """Put each event where it is expected, given the row's hazard in its last cell.

        The mean of a truncated exponential is half of the cell under a low hazard, and
        less under a high one. Half would understate the risk where many times are tied.
        """
        hazards = hazards.clip(1e-4, 500)
        expected = 1 / hazards - 1 / np.expm1(hazards)
        return replace(self, shares=np.where(self.is_event, expected, self.shares))

    def hazard(self, events: NDArray[Any], rates: Any = 1.0) -> Floats:
        """Return Breslow's estimate of each cell's hazard at a rate of 1."""
        leaving, partly, struck = (
            np.bincount(self.cells, np.ones(len(self.cells)) * each, self.n_cells)
            for each in (rates, rates * self.shares, events)
        )
        return struck / (leaving.sum() - leaving.cumsum() + partly).clip(1e-9)

    def exposure(self, hazard: Floats) -> Floats:
        """Sum a hazard by cell over each row's stay."""
        return hazard.cumsum()[self.cells] - (1 - self.shares) * hazard[self.cells]
