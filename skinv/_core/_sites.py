"""Which rows belong together: sums, weights, folds and samples by environment."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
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
from ._subjects import find_duplicates, read_subjects
from ._text import format_names
from ._types import Floats, Indices, Mask, MatrixLike, Split

# An environment of this many rows counts in full, however large the others are.
_ENOUGH_ROWS = 32
# What all environments suggest of a design effect counts as this many subjects of one.
_BORROWED_SUBJECTS = 10


@dataclass(eq=False)
class Sites(VersionedStateMixin):
    """The environments' sorted `names`, and each row's `index` among them.

    None is without rows. Sums and means follow `sample_weight`, if there is one. Rows
    with the same number in `subjects` are not independent.
    """

    names: NDArray[Any]
    index: Indices
    sample_weight: Floats | None = None
    subjects: Indices | None = None

    @classmethod
    def read(
        cls,
        groups: ArrayLike | None,
        n_rows: int,
        caller: str,
        *,
        least: int = 2,
        subjects: Any = None,
    ) -> Self:
        """Check a user's ``groups``, of which there must be at `least` one or two."""
        encode = check_groups if least > 1 else encode_groups
        names, index = encode(groups, n_rows, caller)
        refuse_row_ids(index)
        return cls(names, index, None, read_subjects(subjects, n_rows))

    @classmethod
    def single(cls, n_rows: int, subjects: Any = None) -> Self:
        index = np.zeros(n_rows, dtype=np.intp)
        return cls(np.array([None]), index, None, read_subjects(subjects, n_rows))

    @classmethod
    def of(cls, codes: ArrayLike, sample_weight: Floats | None = None) -> Self:
        return cls(*np.unique(codes, return_inverse=True), sample_weight)

    def take(self, rows: Any) -> Self:
        present, index = np.unique(self.index[rows], return_inverse=True)
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        subjects = None if self.subjects is None else self.subjects[rows]
        return type(self)(self.names[present], index, weights, subjects)

    def regrouped(self, codes: ArrayLike) -> Self:
        """Take other sets of the same rows, such as folds, for the environments."""
        return replace(self.of(codes), subjects=self.subjects)

    def as_one(self) -> Self:
        return replace(self.regrouped(0 * self.index), names=np.array(["all"]))

    def spread_over(self, rows: Indices, n_rows: int) -> Self:
        """Place these `rows` in one environment. Its others count as one subject."""
        whole = self.single(n_rows)
        if self.subjects is not None:
            whole.subjects = np.full(n_rows, self.subjects.max() + 1)
            whole.subjects[rows] = self.subjects
        return whole

    def with_duplicates(self, X: MatrixLike, target: NDArray[Any]) -> Self:
        """Where there are no subjects, take exact duplicates for one."""
        if self.subjects is not None:
            return self
        return replace(self, subjects=find_duplicates(X, target, self.index))

    def __len__(self) -> int:
        return len(self.names)

    def __getstate__(self) -> dict[str, Any]:
        cached = vars(self).keys() - {field.name for field in fields(self)}
        return {k: v for k, v in super().__getstate__().items() if k not in cached}

    @cached_property
    def keys(self) -> list[Any]:
        """The names as plain Python values, for tables and dictionaries."""
        return as_keys(self.names)

    def listed(self, chosen: Mask) -> str:
        return format_names(compress(self.keys, chosen))

    @cached_property
    def members(self) -> list[Indices]:
        return rows_by_code(self.index)

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.index)

    # From rows to environments

    def holding(self, rows: Any) -> Mask:
        """Mark the environments that have any of those rows."""
        return np.bincount(self.index[rows], minlength=len(self)) > 0

    @cached_property
    def total_weights(self) -> NDArray[Any]:
        return np.bincount(self.index, self.sample_weight)

    @cached_property
    def membership(self) -> sparse.csr_array:
        """The matrix whose product with the rows sums them by environment."""
        rows, weights = np.arange(len(self.index)), self.sample_weight
        weights = np.ones(len(rows)) if weights is None else weights
        return sparse.csr_array((weights, (self.index, rows)))

    def sum(self, values: NDArray[Any]) -> Floats:
        return self.membership @ values

    def mean(self, values: NDArray[Any]) -> Floats:
        return (
            self.sum(values).T / np.where(self.total_weights > 0, self.total_weights, 1)
        ).T

    def centre(self, values: NDArray[Any]) -> Floats:
        return values - self.mean(values)[self.index]

    def variance_of_mean(self, values: Floats) -> Floats:
        variances = self.mean(self.centre(values) ** 2) / (self.sizes - 1)
        return variances * self.design_effect(values)

    def range(self, values: Floats, where: Any = slice(None)) -> tuple[Floats, Floats]:
        """Return the least and the greatest value; infinities where there is none."""
        low, high = np.full(len(self), np.inf), np.full(len(self), -np.inf)
        np.fmin.at(low, self.index[where], values[where])
        np.fmax.at(high, self.index[where], values[where])
        return low, high

    def row_weights(self, totals: NDArray[Any]) -> Floats:
        """Share out each environment's total among its rows."""
        weights = 1 if self.sample_weight is None else self.sample_weight
        return weights * (totals / self.total_weights.clip(1e-300))[self.index]

    # Subjects

    @cached_property
    def clusters(self) -> "Sites | None":
        """Each subject's rows in each environment, unless those are all of them."""
        if self.subjects is None:
            return None
        found = Sites.of(self.index * (self.subjects.max() + 1) + self.subjects)
        return found if len(found) > len(self) else None

    @cached_property
    def first_of_subjects(self) -> Indices:
        """The first row of each subject in each environment."""
        if self.clusters is None:
            return np.arange(len(self.index))
        return np.sort(np.unique(self.clusters.index, return_index=True)[1])

    @cached_property
    def n_subjects(self) -> Indices:
        return np.bincount(self.index[self.first_of_subjects])

    @np.errstate(divide="ignore", invalid="ignore")
    def design_effect(self, influence: NDArray[Any]) -> Floats:
        """Return the factor by which subjects raise the variance of a statistic.

        It is the cluster-robust variance of the rows' `influence` over the plain one.
        Where subjects are few, it leans on the correlation within all of them.
        """
        if (clusters := self.clusters) is None:
            return np.ones(len(self))
        plain = Sites(self.names, self.index)
        values = plain.centre(np.nan_to_num(1.0 * influence))
        robust = plain.sum(values * clusters.sum(values)[clusters.index])
        own = robust / plain.sum(values**2) * (1 - 1 / self.sizes)
        own /= 1 - 1 / self.n_subjects
        freedom = np.where(np.isfinite(own), self.n_subjects - 1, 0)
        excess = freedom * np.nan_to_num(own - 1)
        room = plain.mean(clusters.sizes[clusters.index]) - 1
        # With nothing to go by, a subject's rows are taken to be all alike.
        correlation = (excess.sum() + room.mean()) / (freedom @ room + room.mean())
        excess += _BORROWED_SUBJECTS * np.nan_to_num(correlation) * room
        return 1 + (excess / (freedom + _BORROWED_SUBJECTS)).clip(0)

    # From environments to a verdict

    @cached_property
    def weights(self) -> Floats:
        return verdict_weights(self.sizes)

    @cached_property
    def is_counted(self) -> Mask:
        """Marks the environments that are more than a few stray rows."""
        return self.weights > 0

    def average(self, values: Floats) -> float:
        """Average over the environments that count and have a value."""
        known = np.isfinite(values) & self.is_counted
        if not known.any():
            return np.nan
        return float(np.average(values[known], weights=self.weights[known]))

    def extremes(self, values: Floats) -> tuple[int, int]:
        """Return where the value is lowest and highest, tiny environments aside."""
        (known,) = np.nonzero(~np.isnan(values))
        weights = verdict_weights(self.sizes[known])
        known = known[weights > 0]
        shrunk = shrink(values[known], weights[weights > 0])
        return known[shrunk.argmin()], known[shrunk.argmax()]

    # Subsets of the rows

    def folds(self, n_folds: int, *, tests_tiny: bool = True) -> list[Split]:
        """Split into at most that many folds of whole environments, alike in size."""
        rows = np.arange(len(self.index))
        tested = rows if tests_tiny else rows[self.is_counted[self.index]]
        # By first appearance, so that renaming the environments changes no fold.
        firsts = np.array([members[0] for members in self.members])[self.index[tested]]
        if (n_tested := len(np.unique(firsts))) < 2:
            return []
        folds = GroupKFold(min(n_folds, n_tested)).split(tested, groups=firsts)
        return self.without_shared_subjects(
            (np.delete(rows, tested[t]), tested[t]) for _, t in folds
        )

    def assign_folds(self, n_folds: int, rng: np.random.RandomState) -> Indices:
        """Give each subject a fold, so that each has its share of every environment."""
        units: Any = self.subjects if self.clusters else np.arange(len(self.index))
        _, starts, units = np.unique(units, return_index=True, return_inverse=True)
        firsts = np.array([members[0] for members in self.members])
        order = rng.permutation(len(starts))
        order = order[np.argsort(firsts[self.index[starts[order]]], kind="stable")]
        return np.argsort(order)[units] % n_folds

    def without_shared_subjects(self, splits: Iterable[Split]) -> list[Split]:
        """Train on no row of a subject who is tested.

        Where that would take most rows, as when the same subjects return every year,
        they are tested a third at a time.
        """
        if (subjects := self.subjects) is None:
            return list(splits)
        found, rows = [], np.arange(len(subjects))
        for train, test in ((rows[a], rows[b]) for a, b in splits):
            is_most = np.isin(subjects[train], subjects[test]).mean() > 0.5
            for k in range(n_parts := 3 if is_most else 1):
                part = test[subjects[test] % n_parts == k]
                found.append((train[~np.isin(subjects[train], subjects[part])], part))
        return [(train, test) for train, test in found if len(train) and len(test)]

    def sample(self, n_rows: int, n_sites: int, rng: np.random.RandomState) -> Indices:
        """Draw rows evenly from the largest environments, in random order."""
        largest = sorted(self.members, key=lambda rows: (-len(rows), rows[0]))[:n_sites]
        counts = balanced_counts(np.array([len(rows) for rows in largest]), n_rows)
        pairs = zip(largest, counts, strict=True)
        return rng.permutation(np.hstack([rng.permutation(r)[:n] for r, n in pairs]))


def as_splits(folds: Indices) -> list[Split]:
    pairs = ((folds != k, folds == k) for k in np.unique(folds))
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in pairs]


def verdict_weights(sizes: Indices) -> Floats:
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


def shrink(scores: Floats, weights: Floats) -> Floats:
    """Move the scores of light environments towards the mean, to find the worst by.

    The environments lie along the last axis.
    """
    weights = np.broadcast_to(weights, scores.shape)
    mean = np.average(scores, axis=-1, weights=weights, keepdims=True)
    return np.where(weights < 1, mean + weights * (scores - mean), scores)
