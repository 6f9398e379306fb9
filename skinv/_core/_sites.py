"""`Sites`: which environment, and which subject, each row belongs to.

Nearly every estimate in skinv is made for each environment (or *site*), so nearly every
package passes a `Sites` along with its rows. It gives sums and means by environment,
the design effect of repeated subjects, and summaries across environments. `_folds.py`
and `_sampling.py` choose rows with it.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ._checks import as_keys
from ._groups import check_groups, encode_groups, refuse_row_ids, rows_by_code
from ._persistence import VersionedStateMixin
from ._small_environments import environment_weights, shrink
from ._subjects import find_duplicates, read_subjects
from ._text import format_names
from ._types import Floats, Indices, Mask, MatrixLike, Target

# A choice of rows, in any form that indexes an array.
Rows = Indices | Mask | slice

# An environment's own design effect is averaged with an estimate from all environments,
# which has the weight of this many subjects. A variance that is estimated from 10
# subjects has a relative standard error of about 45%, so fewer can't stand alone.
_PRIOR_SUBJECTS = 10


@dataclass(eq=False)
class Sites(VersionedStateMixin):
    """The environments of a table's rows. Every environment has at least one row.

    Its length is the number of environments. Unless a method says otherwise, its
    `values` have an entry for each row, and its result an entry for each environment.
    """

    # The environments' names, sorted.
    names: NDArray[Any]
    # Each row's position in `names`.
    index: Indices
    # Each row's weight in sums and means. None gives every row a weight of 1.
    sample_weight: Floats | None = None
    # Each row's subject, such as a patient, as a number. Rows of one subject are not
    # independent. None means that all rows are.
    subjects: Indices | None = None

    @classmethod
    def read(
        cls,
        groups: ArrayLike | None,
        n_rows: int,
        caller: str,
        *,
        min_environments: int = 2,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Check a user's ``groups`` and ``subjects``. Errors name the `caller`.

        `min_environments` is 2 if the caller compares environments, and otherwise 1.
        """
        # Both number the environments, and `check_groups` also refuses a single one.
        encode = check_groups if min_environments > 1 else encode_groups
        names, index = encode(groups, n_rows, caller)
        refuse_row_ids(index)
        return cls(names, index, subjects=read_subjects(subjects, n_rows))

    @classmethod
    def single(cls, n_rows: int, subjects: ArrayLike | None = None) -> Self:
        """Put that many rows into one environment, whose name is None."""
        index = np.zeros(n_rows, dtype=np.intp)
        return cls(np.array([None]), index, subjects=read_subjects(subjects, n_rows))

    @classmethod
    def of(cls, codes: ArrayLike, sample_weight: Floats | None = None) -> Self:
        """Group rows by any codes, such as those of bins, without checking them."""
        names, index = np.unique(codes, return_inverse=True)
        return cls(names, index, sample_weight)

    def take(self, rows: Rows) -> Self:
        """Keep those rows, and the environments that have any of them."""
        present, index = np.unique(self.index[rows], return_inverse=True)
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        subjects = None if self.subjects is None else self.subjects[rows]
        return type(self)(self.names[present], index, weights, subjects)

    def regrouped(self, codes: ArrayLike) -> Self:
        """Group the same rows by other codes. Subjects are kept, and weights aren't."""
        return replace(self.of(codes), subjects=self.subjects)

    def as_one(self) -> Self:
        """Put all rows into one environment, named "all"."""
        merged = self.regrouped(np.zeros_like(self.index))
        return replace(merged, names=np.array(["all"]))

    def spread_over(self, rows: Indices, n_rows: int) -> Self:
        """Embed these rows in a larger table of `n_rows` that is one environment.

        `rows` gives their positions in that table, where they keep their subjects. All
        the other rows of the table count as one more subject.
        """
        whole = self.single(n_rows)
        if self.subjects is not None:
            whole.subjects = np.full(n_rows, self.subjects.max() + 1)
            whole.subjects[rows] = self.subjects
        return whole

    def with_duplicates(self, X: MatrixLike, target: Target) -> Self:
        """If no subjects are named, treat rows that are exact copies as one subject."""
        if self.subjects is not None:
            return self
        return replace(self, subjects=find_duplicates(X, target, self.index))

    def __len__(self) -> int:
        return len(self.names)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to save, without the cached properties."""
        cached = vars(self).keys() - {field.name for field in fields(self)}
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in cached}

    @cached_property
    def keys(self) -> list[Any]:
        """The names as plain Python values, for tables and dictionaries."""
        return as_keys(self.names)

    def listed(self, chosen: Mask) -> str:
        """Return the names of the chosen environments, for a message."""
        return format_names(compress(self.keys, chosen))

    @cached_property
    def members(self) -> list[Indices]:
        """The positions of each environment's rows."""
        return rows_by_code(self.index)

    @cached_property
    def sizes(self) -> Indices:
        """Each environment's number of rows, whatever their weights."""
        return np.bincount(self.index)

    # Statistics of each environment

    def holding(self, rows: Rows) -> Mask:
        """Mark the environments that have any of those rows."""
        return np.bincount(self.index[rows], minlength=len(self)) > 0

    @cached_property
    def total_weights(self) -> NDArray[Any]:
        """The sum of each environment's sample weights."""
        return np.bincount(self.index, self.sample_weight)

    @cached_property
    def membership(self) -> sparse.csr_array:
        """The rows' weights, in a matrix of shape (environments, rows)."""
        rows = np.arange(len(self.index))
        weights = self.sample_weight
        if weights is None:
            weights = np.ones(len(rows))
        return sparse.csr_array((weights, (self.index, rows)))

    def sum(self, values: NDArray[Any]) -> Floats:
        """Return weighted sums. The values may have several columns."""
        return self.membership @ values

    def mean(self, values: NDArray[Any]) -> Floats:
        """Return weighted means, and 0 for an environment without any weight."""
        totals = np.where(self.total_weights > 0, self.total_weights, 1)
        return (self.sum(values).T / totals).T

    def centre(self, values: NDArray[Any]) -> Floats:
        """Subtract from each row the mean of its environment."""
        return values - self.mean(values)[self.index]

    def variance_of_mean(self, values: Floats) -> Floats:
        """Return each mean's squared standard error, which allows for subjects."""
        variances = self.mean(self.centre(values) ** 2) / (self.sizes - 1)
        return variances * self.design_effect(values)

    def range(self, values: Floats, where: Rows = slice(None)) -> tuple[Floats, Floats]:
        """Return each environment's least and greatest value among the rows `where`.

        An environment without any such value gets inf and -inf.
        """
        low = np.full(len(self), np.inf)
        high = np.full(len(self), -np.inf)
        np.fmin.at(low, self.index[where], values[where])
        np.fmax.at(high, self.index[where], values[where])
        return low, high

    def row_weights(self, totals: NDArray[Any]) -> Floats:
        """Return row weights whose sum in each environment is its entry of `totals`."""
        factors = (totals / self.total_weights.clip(1e-300))[self.index]
        if self.sample_weight is None:
            return factors
        return self.sample_weight * factors

    # Subjects

    @cached_property
    def clusters(self) -> "Sites | None":
        """The rows grouped by environment and subject together.

        It is None without subjects, or if no environment has more than one subject.
        """
        if self.subjects is None:
            return None
        # Combine the environment and the subject into one code for each pair.
        clusters = Sites.of(self.index * (self.subjects.max() + 1) + self.subjects)
        if len(clusters) > len(self):
            return clusters
        return None

    @cached_property
    def first_of_subjects(self) -> Indices:
        """The first row of each subject in each environment."""
        if self.clusters is None:
            return np.arange(len(self.index))
        _, first_rows = np.unique(self.clusters.index, return_index=True)
        return np.sort(first_rows)

    @cached_property
    def n_subjects(self) -> Indices:
        """Each environment's number of subjects, or of rows if none are named."""
        return np.bincount(self.index[self.first_of_subjects])

    @np.errstate(divide="ignore", invalid="ignore")
    def design_effect(self, influence: NDArray[Any]) -> Floats:
        """Return the factor by which subjects raise the variance of a statistic.

        `influence` is each row's contribution to the statistic: for a mean, its value.
        The factor is the cluster-robust variance over the one for independent rows, and
        at least 1. Sample weights are ignored.
        """
        clusters = self.clusters
        if clusters is None:
            return np.ones(len(self))

        # First estimate each environment's design effect from its own rows, with the
        # small-sample corrections of both variances. `excess` is the design effect
        # minus 1, weighted by its degrees of freedom.
        unweighted = Sites(self.names, self.index)
        values = unweighted.centre(np.nan_to_num(np.asarray(influence, dtype=float)))
        subject_totals = clusters.sum(values)[clusters.index]
        robust = unweighted.sum(values * subject_totals)
        own = robust / unweighted.sum(values**2) * (1 - 1 / self.sizes)
        own /= 1 - 1 / self.n_subjects
        freedom = np.where(np.isfinite(own), self.n_subjects - 1, 0)
        excess = freedom * np.nan_to_num(own - 1)

        # That estimate is noisy where subjects are few. By Kish's formula the design
        # effect is 1 + correlation * n_siblings, where a row's siblings are its
        # subject's other rows. So estimate one intraclass correlation from all
        # environments. Its prior is the cautious value 1, with the weight of one degree
        # of freedom.
        n_siblings = unweighted.mean(clusters.sizes[clusters.index]) - 1
        prior = n_siblings.mean()
        correlation = (excess.sum() + prior) / (freedom @ n_siblings + prior)

        # Average each environment's own estimate with the one from Kish's formula.
        excess += _PRIOR_SUBJECTS * np.nan_to_num(correlation) * n_siblings
        return 1 + (excess / (freedom + _PRIOR_SUBJECTS)).clip(0)

    # Summaries across environments. Here `values` has an entry for each environment.

    @cached_property
    def weights(self) -> Floats:
        """How much each environment counts: 1, or less if it has very few rows."""
        return environment_weights(self.sizes)

    @cached_property
    def is_counted(self) -> Mask:
        """Marks the environments that have enough rows to count at all."""
        return self.weights > 0

    def average(self, values: Floats) -> float:
        """Average over the environments that count and have a value."""
        usable = np.isfinite(values) & self.is_counted
        if not usable.any():
            return np.nan
        return float(np.average(values[usable], weights=self.weights[usable]))

    def extremes(self, values: Floats) -> tuple[int, int]:
        """Return the positions of the lowest and the highest value.

        Small environments' values are first shrunk towards the mean, or left out.
        """
        with_value = np.flatnonzero(~np.isnan(values))
        weights = environment_weights(self.sizes[with_value])
        counted = with_value[weights > 0]
        shrunk = shrink(values[counted], weights[weights > 0])
        return counted[shrunk.argmin()], counted[shrunk.argmax()]
