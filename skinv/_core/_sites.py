"""Which rows belong together: sums, weights, folds and samples by environment."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.model_selection import GroupKFold

from ._checks import as_keys
from ._groups import (
    balanced_counts,
    check_groups,
    encode_groups,
    refuse_row_ids,
    rows_by_code,
)
from ._persistence import VersionedStateMixin
from ._text import format_names

_Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]

# An environment of this many rows counts in full, however large the others are.
_ENOUGH_ROWS = 32


@dataclass(eq=False)
class Sites(VersionedStateMixin):
    """The environments' sorted `names`, and each row's `index` among them.

    None is without rows. Sums and means follow `sample_weight`, if there is one.
    """

    names: NDArray[Any]
    index: Rows
    sample_weight: _Floats | None = None

    @classmethod
    def read(
        cls, groups: ArrayLike | None, n_rows: int, caller: str, *, least: int = 2
    ) -> Self:
        """Check a user's ``groups``, of which there must be at `least` one or two."""
        encode = check_groups if least > 1 else encode_groups
        names, index = encode(groups, n_rows, caller)
        refuse_row_ids(index)
        return cls(names, index)

    @classmethod
    def of(cls, codes: ArrayLike, sample_weight: _Floats | None = None) -> Self:
        return cls(*np.unique(codes, return_inverse=True), sample_weight)

    def take(self, rows: Any) -> Self:
        present, index = np.unique(self.index[rows], return_inverse=True)
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        return type(self)(self.names[present], index, weights)

    def as_one(self) -> Self:
        return type(self)(np.array(["all"]), np.zeros_like(self.index))

    def __len__(self) -> int:
        return len(self.names)

    def __getstate__(self) -> dict[str, Any]:
        cached = vars(self).keys() - {field.name for field in fields(self)}
        return {k: v for k, v in super().__getstate__().items() if k not in cached}

    @cached_property
    def keys(self) -> list[Any]:
        """The names as plain Python values, for tables and dictionaries."""
        return as_keys(self.names)

    def listed(self, chosen: NDArray[np.bool_]) -> str:
        return format_names(compress(self.keys, chosen))

    @cached_property
    def members(self) -> list[Rows]:
        return rows_by_code(self.index)

    @cached_property
    def sizes(self) -> Rows:
        return np.bincount(self.index)

    # From rows to environments

    def holding(self, rows: Any) -> NDArray[np.bool_]:
        """Mark the environments that have any of those rows."""
        return np.bincount(self.index[rows], minlength=len(self)) > 0

    @cached_property
    def masses(self) -> NDArray[Any]:
        return np.bincount(self.index, self.sample_weight)

    @cached_property
    def membership(self) -> sparse.csr_array:
        """The matrix whose product with the rows sums them by environment."""
        rows, weights = np.arange(len(self.index)), self.sample_weight
        weights = np.ones(len(rows)) if weights is None else weights
        return sparse.csr_array((weights, (self.index, rows)))

    def sum(self, values: NDArray[Any]) -> _Floats:
        return self.membership @ values

    def mean(self, values: NDArray[Any]) -> _Floats:
        return (self.sum(values).T / np.where(self.masses > 0, self.masses, 1)).T

    def centre(self, values: NDArray[Any]) -> _Floats:
        return values - self.mean(values)[self.index]

    def variance_of_mean(self, values: _Floats) -> _Floats:
        return self.mean(self.centre(values) ** 2) / (self.sizes - 1)

    def range(
        self, values: _Floats, where: Any = slice(None)
    ) -> tuple[_Floats, _Floats]:
        """Return the least and the greatest value; infinities where there is none."""
        low, high = np.full(len(self), np.inf), np.full(len(self), -np.inf)
        np.fmin.at(low, self.index[where], values[where])
        np.fmax.at(high, self.index[where], values[where])
        return low, high

    def row_weights(self, totals: NDArray[Any]) -> _Floats:
        """Share out each environment's total among its rows."""
        weights = 1 if self.sample_weight is None else self.sample_weight
        return weights * (totals / self.masses.clip(1e-300))[self.index]

    # From environments to a verdict

    @cached_property
    def weights(self) -> _Floats:
        return verdict_weights(self.sizes)

    @cached_property
    def counts(self) -> NDArray[np.bool_]:
        """Marks the environments that are more than a few stray rows."""
        return self.weights > 0

    def average(self, values: _Floats) -> float:
        """Average over the environments that count and have a value."""
        known = np.isfinite(values) & self.counts
        if not known.any():
            return np.nan
        return float(np.average(values[known], weights=self.weights[known]))

    def extremes(self, values: _Floats) -> tuple[int, int]:
        """Return where the value is lowest and highest, tiny environments aside."""
        (known,) = np.nonzero(~np.isnan(values))
        weights = verdict_weights(self.sizes[known])
        known = known[weights > 0]
        shrunk = shrink(values[known], weights[weights > 0])
        return known[shrunk.argmin()], known[shrunk.argmax()]

    # Subsets of the rows

    def folds(self, n_folds: int, *, tests_strays: bool = True) -> list[Split]:
        """Split into at most that many folds of whole environments, alike in size."""
        rows = np.arange(len(self.index))
        tested = rows if tests_strays else rows[self.counts[self.index]]
        # By first appearance, so that renaming the environments changes no fold.
        firsts = np.array([members[0] for members in self.members])[self.index[tested]]
        if (n_tested := len(np.unique(firsts))) < 2:
            return []
        folds = GroupKFold(min(n_folds, n_tested)).split(tested, groups=firsts)
        return [(np.delete(rows, tested[test]), tested[test]) for _, test in folds]

    def sample(self, n_rows: int, n_sites: int, rng: np.random.RandomState) -> Rows:
        """Draw rows evenly from the largest environments, in random order."""
        largest = sorted(self.members, key=lambda rows: (-len(rows), rows[0]))[:n_sites]
        counts = balanced_counts(np.array([len(rows) for rows in largest]), n_rows)
        pairs = zip(largest, counts, strict=True)
        return rng.permutation(np.hstack([rng.permutation(r)[:n] for r, n in pairs]))


def verdict_weights(sizes: Rows) -> _Floats:
    """Return how much each environment counts when they are judged together.

    Environments count alike, except those too small for their score to mean much: below
    32 rows and a quarter of the typical size, the weight falls with the size squared,
    and in the end to 0.
    """
    ascending = np.sort(sizes)
    totals = ascending.cumsum()
    typical, small = ascending[
        np.searchsorted(totals, totals[-1] * np.array([0.5, 0.05]))
    ]
    # Small environments that hold a twentieth of the rows together are no strays.
    is_many = np.sum(sizes <= small) >= 5
    enough = min(_ENOUGH_ROWS, typical / 4, small if is_many else np.inf)
    weights = np.minimum(1, sizes / enough) ** 2
    return np.where(weights < 0.05, 0, weights)


def shrink(scores: _Floats, weights: _Floats) -> _Floats:
    """Move the scores of light environments towards the mean, to find the worst by.

    The environments lie along the last axis.
    """
    weights = np.broadcast_to(weights, scores.shape)
    mean = np.average(scores, axis=-1, weights=weights, keepdims=True)
    return np.where(weights < 1, mean + weights * (scores - mean), scores)
