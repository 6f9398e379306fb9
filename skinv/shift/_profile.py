"""A reference profile of the training columns, and the checks of new rows against it.

The automatic estimators keep a profile, so that `predict` and `check` can report broken
input: another unit, two swapped columns, new codes, a dead or a stuck sensor. A new
environment is expected to differ somewhat, so the bounds are wide, and wider for a
column in which the known environments differ.

The thresholds are round numbers that trade false alarms against missed faults. The
figures beside them are from the 18 real tables of ``benchmarks/service.py``. A false
alarm is an alarm on an untouched batch of a held-out environment.

`Columns` maps each column's name to an array of its values. `Sites` groups the rows by
environment, and its `mean` and `range` give one value for each environment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from .._core._persistence import VersionedStateMixin
from .._core._scaling import clip_outliers
from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask
from ..preprocessing._cells import Column, Columns

# If a smaller share of a column was missing in training, the model has not learnt what
# a missing value means there. The share is a round number.
RARE_MISSING_SHARE = 0.02

# The first two limits keep a check quick. The third keeps a saved model small: a column
# with more categories is not checked for new ones.
_MAX_TESTED_ROWS = 1000
_MAX_SWAP_COLUMNS = 20
_MAX_LEVELS = 1000
# Estimating the quantiles of 10% and 90% needs at least this many values.
_MIN_ROWS = 10

# A cell may lie beyond the training range by `_RANGE_MARGIN` times that range. It may
# also do so by `_EXTREME_MARGIN` times the distance between the two most extreme
# environments. Without the first margin there are a third more false alarms. Without
# the second margin, 5% more rows are marked as unusual.
_RANGE_MARGIN = 0.2
_EXTREME_MARGIN = 1.5
# A batch's median may lie this many standard deviations beyond the environments' own.
# Without that margin, false alarms are four times as frequent.
_MEDIAN_MARGIN = 2.5
# A batch has been scaled down if its median is below this quantile of the training
# values' magnitudes, and its spread is below their standard deviation divided by this
# factor. That finds 85% of columns divided by 1,000, instead of 36%. Either condition
# alone raises more false alarms.
_SMALL_QUANTILE = 0.05
_SMALL_SPREAD_FACTOR = 30
# The median and the spread of a column say little if this share of it is one value.
# If such columns were checked too, `stuck` would raise up to two thirds more false
# alarms.
_MAX_MODE_SHARE = 1 / 3

# A column is at fault if at least this share of its cells are unusual, or missing, on
# top of the worst known environment's. Without these two minimums, false alarms on 500
# rows are 3.7 and 1.6 times as frequent.
_MIN_UNUSUAL_SHARE = 0.1
_MIN_MISSING_SHARE = 0.5
# A share that was high in some environment also varies more. So the worst environment's
# share is added to the threshold a second time, up to this much. Without that, 2 of 24
# batches that each cover one month or one hour raise an alarm.
_MAX_EXTRA_SHARE = 0.2
# The excess must also be significant. Otherwise a batch of one row raises six times as
# many false alarms.
_ALPHA = 1e-3

# A column with at most 54 values (53 weeks, and the missing value) may hold a week or a
# month. Such a column is then constant in a weekly or a monthly batch. Without this,
# half of such batches are said to have a stuck column.
_MAX_CALENDAR_VALUES = 54
# So many equal values of a measurement are no coincidence.
_MIN_STUCK_ROWS = 20


class Fault(NamedTuple):
    """Something that is wrong with a column of a batch."""

    column: str
    problem: str  # words that follow the column's name, such as "is empty"
    share: float  # of the rows that have the problem


@dataclass(eq=False)
class _ReferenceProfile(VersionedStateMixin):
    """What each column looked like in training.

    Attributes
    ----------
    names : list of str
        The columns that were not constant, with the numeric ones first.
    cell_bounds, median_bounds : ndarray of shape (2, n_numeric)
        The lower and the upper bound for a single value, and for a batch's median.
    scale_floors : ndarray of shape (2, n_numeric)
        A batch has been scaled down if its absolute median is below the first row, and
        its spread below the second.
    levels : dict of list of str
        The common categories of each categorical column.
    max_missing_shares : ndarray of shape (n_columns,)
        The largest share of missing values that any environment had.
    max_unusual_shares : ndarray of shape (n_columns,)
        The largest share that any environment had of categories that were rare, or that
        no other environment had.
    always_varying : list of str
        The continuous columns, which are never constant in a batch without faults.
    """

    names: list[str]
    cell_bounds: Floats
    median_bounds: Floats
    scale_floors: Floats
    levels: dict[str, list[str]]
    max_missing_shares: Floats
    max_unusual_shares: Floats
    always_varying: list[str]

    @classmethod
    def of(cls, columns: Columns, sites: Sites, encoded: Sequence[Column]) -> Self:
        """Profile the training `columns`. `encoded` lists the model's categories.

        Only the categories that the model knows are kept, as rare ones may be personal.
        """
        varying = {
            name: values
            for name, values in columns.items()
            if len(pd.unique(values[~pd.isna(values)])) > 1
        }
        numeric = [name for name in varying if varying[name].dtype.kind in "iufb"]
        names = numeric + [name for name in varying if name not in numeric]

        cell_bounds = np.zeros((2, len(numeric)))
        median_bounds = np.tile([[-np.inf], [np.inf]], len(numeric))
        scale_floors = np.zeros((2, len(numeric)))
        always_varying = []
        for j, name in enumerate(numeric):
            all_values = varying[name].astype(np.float64)
            is_observed = np.isfinite(all_values)
            values = all_values[is_observed]
            own_sites = sites.take(is_observed)
            cell_bounds[:, j] = _cell_bounds(values, own_sites)
            _, counts = np.unique(values, return_counts=True)
            if counts.max() / len(values) > _MAX_MODE_SHARE:
                continue
            # Winsorised, so that one outlier in training doesn't blunt the checks.
            deviation = clip_outliers(values).std()
            median_bounds[:, j] = _median_bounds(values, own_sites, deviation)
            scale_floors[:, j] = _scale_floors(values, deviation)
            if _always_varies(all_values, sites):
                always_varying.append(name)

        known_levels = {column.name: set(column.levels) for column in encoded}
        levels = {}
        max_missing_shares = np.zeros(len(names))
        max_unusual_shares = np.zeros(len(names))
        for j, name in enumerate(names):
            values = varying[name]
            max_missing_shares[j] = _largest_share(pd.isna(values), sites)
            if values.dtype != object:
                continue
            codes, seen = pd.factorize(values)
            if len(seen) > _MAX_LEVELS:
                continue
            is_known = np.array([level in known_levels[name] for level in seen])
            levels[name] = list(seen[is_known])
            is_unusual = _unusual_categories(codes, is_known, sites)
            max_unusual_shares[j] = _largest_share(is_unusual, sites)

        return cls(
            names,
            cell_bounds,
            median_bounds,
            scale_floors,
            levels,
            max_missing_shares,
            max_unusual_shares,
            always_varying,
        )

    def faults(self, columns: Columns) -> list[Fault]:
        """Return the columns in which a batch is clearly unlike any environment."""
        # A large batch is thinned to every `step`-th row, to save time.
        step = 1 + _count_rows(columns) // _MAX_TESTED_ROWS
        numbers, is_missing, is_unusual = self._read_cells(
            columns, slice(0, None, step)
        )

        # A column gets one problem. Each check below overwrites the result of the
        # checks before it, as its message is more specific. `problems` maps a column's
        # position to its problem and the share of rows that have it.
        problems: dict[int, tuple[str, float]] = {}
        medians, moved = self._moved_columns(numbers)
        for j in moved:
            problems[j] = ("is at a level unlike any in training", 1.0)
        unusual = _excess_shares(
            is_unusual, self.max_unusual_shares, _MIN_UNUSUAL_SHARE
        )
        for j, share in unusual.items():
            if j < numbers.shape[1]:  # the numeric columns come first
                problems[j] = ("lies far outside its range in training", share)
            else:
                problems[j] = ("has values never seen in training", share)
        for i, j in self._swapped_pairs(medians, moved):
            problems[i] = (f"may be swapped with {self.names[j]!r}", 1.0)
            problems[j] = (f"may be swapped with {self.names[i]!r}", 1.0)
        missing = _excess_shares(
            is_missing, self.max_missing_shares, _MIN_MISSING_SHARE
        )
        for j, share in missing.items():
            problems[j] = ("is empty", share)
        return [Fault(self.names[j], *problems[j]) for j in sorted(problems)]

    def stuck(self, columns: Columns) -> list[Fault]:
        """Return the measurements with one value throughout, as a frozen sensor has."""
        faults = []
        for name in self.always_varying:
            values = columns[name][~pd.isna(columns[name])]
            if len(values) >= _MIN_STUCK_ROWS and np.all(values == values[0]):
                faults.append(Fault(name, f"is stuck at {float(values[0]):g}", 1.0))
        return faults

    def unusual_cells(self, columns: Columns) -> pd.DataFrame:
        """Mark the cells that are unusual, or missing where training had few gaps."""
        _, is_missing, is_unusual = self._read_cells(columns, slice(None))
        is_unexpectedly_missing = is_missing & (
            self.max_missing_shares < RARE_MISSING_SHARE
        )
        return pd.DataFrame(is_unusual | is_unexpectedly_missing, columns=self.names)

    def _read_cells(self, columns: Columns, rows: slice) -> tuple[Floats, Mask, Mask]:
        """Return the numeric columns, and masks of the missing and the unusual cells.

        An unusual cell is a number out of bounds, or a category that is not known.
        """
        n_rows = len(range(_count_rows(columns))[rows])
        n_numeric = self.cell_bounds.shape[1]
        is_missing = np.zeros((n_rows, len(self.names)), dtype=bool)
        is_unusual = np.zeros_like(is_missing)

        numeric = [columns[name][rows] for name in self.names[:n_numeric]]
        numbers = np.array(numeric, dtype=np.float64).reshape(n_numeric, n_rows).T
        lower, upper = self.cell_bounds
        is_missing[:, :n_numeric] = np.isnan(numbers)
        is_unusual[:, :n_numeric] = (numbers < lower) | (numbers > upper)

        for j, name in enumerate(self.names[n_numeric:], n_numeric):
            values = columns[name][rows]
            is_missing[:, j] = pd.isna(values)
            if not self.levels.get(name):
                continue
            unseen = set(values[~is_missing[:, j]]).difference(self.levels[name])
            if unseen:
                is_unusual[:, j] = pd.Series(values).isin(unseen)
        return numbers, is_missing, is_unusual

    def _moved_columns(self, numbers: Floats) -> tuple[Floats, list[int]]:
        """Return the medians, and the columns that are at another level or scale.

        This finds another unit even where each cell alone looks ordinary.
        """
        if len(numbers) < _MIN_ROWS:
            return np.full(numbers.shape[1], np.nan), []
        # One sort, which puts NaN last, is much faster than np.nanquantile.
        counts = np.sum(~np.isnan(numbers), axis=0)
        ranks = np.outer([0.1, 0.5, 0.9], counts).astype(np.intp)
        quantiles = np.take_along_axis(np.sort(numbers, axis=0), ranks, axis=0)
        quantiles[:, counts < _MIN_ROWS] = np.nan
        lows, medians, highs = quantiles
        spreads = highs - lows

        lower, upper = self.median_bounds
        is_shifted = (medians < lower) | (medians > upper)
        size_floors, spread_floors = self.scale_floors
        # A constant column is left to `stuck`, which raises fewer false alarms.
        is_narrow = (spreads > 0) & (spreads < spread_floors)
        is_scaled_down = is_narrow & (np.abs(medians) < size_floors)
        return medians, np.flatnonzero(is_shifted | is_scaled_down).tolist()

    def _swapped_pairs(
        self, medians: Floats, moved: list[int]
    ) -> list[tuple[int, int]]:
        """Return the pairs of moved columns with each median in the other's bounds."""
        lower, upper = self.median_bounds
        return [
            (i, j)
            for i, j in combinations(moved[:_MAX_SWAP_COLUMNS], 2)
            if lower[i] < medians[j] < upper[i] and lower[j] < medians[i] < upper[j]
        ]


def _count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _largest_share(is_marked: Mask, sites: Sites) -> float:
    """Return the largest share of marked rows in an environment that is not tiny."""
    return sites.mean(is_marked)[sites.is_counted].max()


def _excess_shares(
    is_marked: Mask, worst_shares: Floats, min_excess: float
) -> dict[int, float]:
    """Return the columns' shares of marked cells, where they exceed `worst_shares`.

    The excess must be a share `min_excess` of the other cells, and be significant in a
    binomial test with a Bonferroni correction.
    """
    n_rows, n_columns = is_marked.shape
    counts = is_marked.sum(axis=0)
    thresholds = worst_shares + min_excess * (1 - worst_shares)
    thresholds += np.minimum(worst_shares, _MAX_EXTRA_SHARE)
    (high,) = np.nonzero(counts / n_rows >= thresholds)
    # `bdtrc` is the binomial distribution's upper tail.
    p_values = special.bdtrc(counts[high] - 1, n_rows, worst_shares[high])
    significant = high[p_values * n_columns < _ALPHA]
    return {j: int(counts[j]) / n_rows for j in significant.tolist()}


def _cell_bounds(values: Floats, sites: Sites) -> tuple[float, float]:
    """Return the lowest and the highest value of a cell that is not unusual."""
    lows, highs = sites.range(values)
    lows = np.sort(lows)
    highs = np.sort(highs)
    margin_below = _RANGE_MARGIN * (highs[-1] - lows[0])
    margin_above = margin_below
    if len(sites) > 1:
        # If one known environment reaches beyond all others, a new one may do so too.
        margin_below = max(margin_below, _EXTREME_MARGIN * (lows[1] - lows[0]))
        margin_above = max(margin_above, _EXTREME_MARGIN * (highs[-1] - highs[-2]))
    return lows[0] - margin_below, highs[-1] + margin_above


def _median_bounds(
    values: Floats, sites: Sites, deviation: float
) -> tuple[float, float]:
    """Return the bounds for a batch's median, around the environments' medians."""
    medians = pd.Series(values).groupby(sites.index).median().to_numpy()
    medians = medians[sites.is_counted]
    margin = _MEDIAN_MARGIN * deviation + np.ptp(medians)
    return medians.min() - margin, medians.max() + margin


def _scale_floors(values: Floats, deviation: float) -> tuple[float, float]:
    """Return the magnitude and the spread below which a batch seems scaled down."""
    small_size = np.quantile(np.abs(values[values != 0]), _SMALL_QUANTILE)
    return small_size, deviation / _SMALL_SPREAD_FACTOR


def _always_varies(values: Floats, sites: Sites) -> bool:
    """Tell whether a column is neither a part of the date nor constant at some site.

    Without the second condition, `stuck` raises twice as many false alarms.
    """
    if len(pd.unique(values)) <= _MAX_CALENDAR_VALUES:
        return False
    by_site = pd.Series(values).groupby(sites.index)
    is_constant = (by_site.nunique() <= 1) & (by_site.count() >= _MIN_ROWS)
    return not is_constant.any()


def _unusual_categories(codes: Indices, is_known: Mask, sites: Sites) -> Mask:
    """Mark the training rows whose category would be unusual in a new environment.

    A category is unusual if the model doesn't know it, or if no other environment has
    it. `codes` number the categories, with -1 for a missing value, and `is_known` is by
    category.
    """
    is_observed = codes >= 0
    is_unusual = ~is_known
    if len(sites) > 1:
        # Group the rows by category. A category occurs in only one environment if the
        # lowest and the highest environment number among its rows are equal.
        categories = Sites.of(codes[is_observed])
        first, last = categories.range(sites.index[is_observed].astype(float))
        is_unusual |= first == last
    return is_observed & is_unusual[codes]
