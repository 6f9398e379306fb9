"""What the known environments' columns look like, and whether new rows do too."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from .._core._columns import clip_outliers
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Mask
from ..preprocessing._cells import Column, Columns

_RISK, _TESTED_ROWS, _LEAST_ROWS = 1e-3, 1000, 10
_FEW_VALUES, _MOST_LEVELS, _WEEKS = 10, 1000, 54
# Below this share, a model has not learnt what a gap in the column means.
RARE_GAPS = 0.02


class Fault(NamedTuple):
    """`problem` follows the column's name, and holds for that `share` of the rows."""

    column: str
    problem: str
    share: float


@dataclass(eq=False)
class _ReferenceProfile(VersionedStateMixin):
    """Summaries of each column, with room for how much the environments differ.

    The first of the `names` are numbers, which have `limits` for a cell, `middles` for
    a batch's median, and `smallest` for a batch that is tiny in size and in spread.
    Texts that are categories have `levels`. `gaps` and `strange` are the greatest share
    of an environment's cells that were empty, or rare, or that no other had seen.
    The `lively` numbers vary in every environment, and are no part of a calendar.
    """

    names: list[str]
    limits: Floats
    middles: Floats
    smallest: Floats
    levels: dict[str, list[str]]
    gaps: Floats
    strange: Floats
    lively: list[str]

    @classmethod
    def of(cls, columns: Columns, sites: Sites, reading: Sequence[Column]) -> Self:
        """Keep only the levels that the model's `reading` has."""
        common = {column.name: set(column.levels) for column in reading}
        known = {n: v for n, v in columns.items() if len(pd.unique(v[~pd.isna(v)])) > 1}
        numbers = [
            name for name, values in known.items() if values.dtype.kind in "iufb"
        ]
        names = numbers + [name for name in known if name not in numbers]
        bounds = np.reshape(
            [_bounds(1.0 * known[name], sites) for name in numbers], (-1, 3, 2)
        )
        levels, gaps, strange = {}, np.zeros(len(names)), np.zeros(len(names))
        for j, name in enumerate(names):
            gaps[j] = sites.mean(is_gap := pd.isna(known[name]))[sites.is_counted].max()
            if known[name].dtype == object:
                codes, seen = pd.factorize(known[name])
                is_common = np.array([level in common[name] for level in seen])
                if len(seen) <= min(_MOST_LEVELS, len(codes) / 2):
                    first, last = Sites.of(codes).range(sites.index.astype(float))
                    is_own = (first == last)[codes + is_gap.any()] & (len(sites) > 1)
                    is_strange = (is_own | ~is_common[codes]) & ~is_gap
                    levels[name] = list(seen[is_common])
                    strange[j] = sites.mean(is_strange)[sites.is_counted].max()
        limits, middles, smallest = bounds.transpose(1, 2, 0)
        lively = [
            name
            for name, smallest_spread in zip(numbers, smallest[1], strict=True)
            if smallest_spread and _is_lively(1.0 * known[name], sites)
        ]
        return cls(names, limits, middles, smallest, levels, gaps, strange, lively)

    def stuck(self, columns: Columns) -> list[Fault]:
        """Name the columns with one value throughout, as a frozen sensor leaves."""
        filled = {name: columns[name][~pd.isna(columns[name])] for name in self.lively}
        return [
            Fault(name, f"is stuck at {float(values[0]):g}", 1.0)
            for name, values in filled.items()
            if len(values) >= 2 * _LEAST_ROWS and np.all(values == values[0])
        ]

    def odd_cells(self, columns: Columns) -> pd.DataFrame:
        """Mark the cells that training gives no grounds to predict from."""
        _, is_gap, is_strange = self._cells(columns, slice(None))
        return pd.DataFrame(
            is_strange | is_gap & (self.gaps < RARE_GAPS), columns=self.names
        )

    def faults(self, columns: Columns) -> list[Fault]:
        """Name the columns in which the batch is clearly unlike any environment."""
        n_rows = len(next(iter(columns.values())))
        numbers, is_gap, is_strange = self._cells(
            columns, slice(None, None, 1 + n_rows // _TESTED_ROWS)
        )
        found, width = dict[int, tuple[str, float]](), numbers.shape[1]
        if len(numbers) >= _LEAST_ROWS:
            found |= self._moved(numbers)
        for j, share in self._beyond(is_strange, self.strange, 0.1):
            what = (
                "lies far outside its range" if j < width else "has values never seen"
            )
            if j not in found or "swapped" not in found[j][0]:
                found[j] = f"{what} in training", share
        found |= {
            j: ("is empty", share) for j, share in self._beyond(is_gap, self.gaps, 0.5)
        }
        return [Fault(self.names[j], *found[j]) for j in sorted(found)]

    def _cells(self, columns: Columns, rows: slice) -> tuple[Floats, Mask, Mask]:
        values, width = (
            [columns[name][rows] for name in self.names],
            self.limits.shape[1],
        )
        n_rows = len(next(iter(columns.values()))[rows])
        numbers = 1.0 * np.reshape(values[:width], (width, n_rows)).T
        is_gap, is_strange = np.zeros((2, n_rows, len(values)), dtype=bool)
        is_gap[:, :width] = np.isnan(numbers)
        is_strange[:, :width] = (numbers < self.limits[0]) | (numbers > self.limits[1])
        for j in range(width, len(values)):
            is_gap[:, j] = pd.isna(values[j])
            levels = self.levels.get(self.names[j])
            if levels and (unseen := set(values[j][~is_gap[:, j]]).difference(levels)):
                is_strange[:, j] = pd.Series(values[j]).isin(unseen)
        return numbers, is_gap, is_strange

    def _beyond(
        self, cells: Mask, worst: Floats, excess: float
    ) -> list[tuple[int, float]]:
        """Return the columns whose share passes the worst environment's, and chance."""
        counts, n_rows = cells.sum(axis=0), len(cells)
        (places,) = np.nonzero(
            counts / n_rows >= worst + excess * (1 - worst) + np.minimum(worst, 0.2)
        )
        chances = special.bdtrc(counts[places] - 1, n_rows, worst[places])
        return [
            (j, int(counts[j]) / n_rows) for j in places[chances * len(worst) < _RISK]
        ]

    def _moved(self, numbers: Floats) -> dict[int, tuple[str, float]]:
        """Find another unit or a swap, where each cell alone may look ordinary."""
        ordered, counts = np.sort(numbers, axis=0), np.sum(~np.isnan(numbers), axis=0)
        places = (counts * np.array([[0.1], [0.5], [0.9]])).astype(np.intp)
        low, middle, high = np.where(
            counts >= _LEAST_ROWS, np.take_along_axis(ordered, places, 0), np.nan
        )
        is_tiny = (high > low) & np.all(
            [np.abs(middle), high - low] < self.smallest, axis=0
        )
        (moved,) = np.nonzero(
            (middle < self.middles[0]) | (middle > self.middles[1]) | is_tiny
        )
        found = dict.fromkeys(
            moved.tolist(), ("is at a level unlike any in training", 1.0)
        )
        for i, j in combinations(moved[:20].tolist(), 2):
            (least, most), others = self.middles[:, [i, j]], middle[[j, i]]
            if np.all((least < others) & (others < most)):
                found[i] = f"may be swapped with {self.names[j]!r}", 1.0
                found[j] = f"may be swapped with {self.names[i]!r}", 1.0
        return found


def _is_lively(values: Floats, sites: Sites) -> bool:
    n_values = pd.Series(values).groupby(sites.index).agg(["nunique", "count"])
    varies = (n_values["nunique"] > 1) | (n_values["count"] < _LEAST_ROWS)
    return bool(varies.all()) and len(pd.unique(values)) > _WEEKS


def _bounds(values: Floats, sites: Sites) -> list[tuple[float, float]]:
    """Return the `limits`, the `middles` and the `smallest` of a column of numbers."""
    is_known = np.isfinite(values)
    values, sites = values[is_known], sites.take(is_known)
    lows, highs = map(np.sort, sites.range(values))
    second = min(1, len(sites) - 1)
    # One environment may pass all the others, and so may the next.
    below, above = (
        1.5 * (lows[second] - lows[0]),
        1.5 * (highs[-1] - highs[-1 - second]),
    )
    least = 0.2 * (highs[-1] - lows[0])
    limits = lows[0] - max(below, least), highs[-1] + max(above, least)
    if (
        len(counts := np.unique(values, return_counts=True)[1]) <= _FEW_VALUES
        or counts.max() > len(values) / 3
    ):
        return [limits, (-np.inf, np.inf), (0, 0)]
    medians = (
        pd.Series(values).groupby(sites.index).median().to_numpy()[sites.is_counted]
    )
    spread = clip_outliers(values).std()
    room = 2.5 * spread + np.ptp(medians)
    small = np.quantile(np.abs(values[values != 0]), 0.05), spread / 30
    return [limits, (medians.min() - room, medians.max() + room), small]
