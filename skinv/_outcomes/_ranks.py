"""Sums over the rows that rank below or above each row, within many sets at once.

The AUC, the concordance and the Kaplan-Meier estimate are all made of such sums. A set
is usually an environment. One sort serves all sets, whereas a loop over thousands of
environments would take minutes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._core._types import Floats, Indices


class RankSums(NamedTuple):
    """For each row, the sums over its set's rows with a lower, equal or higher value.

    `tied` includes the row itself.
    """

    below: Floats
    tied: Floats
    above: Floats


@dataclass(frozen=True)
class Ranking:
    """The rows' order by set and then by value, in which tied rows share a position."""

    # Each array has an entry for each row: the row's own position, the first position
    # of the row's set, and the position after the last of that set.
    position: Indices
    start: Indices
    stop: Indices

    @classmethod
    def of(cls, values: NDArray[Any], sets: Indices) -> Self:
        """Rank the rows by their `values`. `sets` has the number of each row's set."""
        n_rows = len(sets)
        _, ranks = np.unique(values, return_inverse=True)
        # Ranks are below n_rows, so this one integer sorts by set and then by value.
        keys, position = np.unique(sets * n_rows + ranks, return_inverse=True)
        set_at = keys // n_rows
        start = np.searchsorted(set_at, set_at, side="left")
        stop = np.searchsorted(set_at, set_at, side="right")
        return cls(position, start[position], stop[position])

    def sums(self, weights: NDArray[Any]) -> RankSums:
        """Sum the `weights`, one for each row, below, at and above each row's rank."""
        at = np.bincount(self.position, weights).astype(np.float64)
        before = np.r_[0, at.cumsum()]
        return RankSums(
            below=before[self.position] - before[self.start],
            tied=at[self.position],
            above=before[self.stop] - before[self.position + 1],
        )

    def concordant(self, cases: NDArray[Any], controls: NDArray[Any]) -> Floats:
        """Weigh each row's pairs in which the case ranks above the control.

        The arguments are each row's weight as a case and as a control. A tie counts a
        half, and each pair counts for both of its rows.
        """
        of_cases = self.sums(cases)
        of_controls = self.sums(controls)
        as_case = cases * (of_controls.below + of_controls.tied / 2)
        as_control = controls * (of_cases.above + of_cases.tied / 2)
        return as_case + as_control
