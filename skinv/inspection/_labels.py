"""The label's distribution in each environment."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, stats

from .._core._checks import Task, as_keys, check_labels, encode_target
from .._core._columns import standardise
from .._core._groups import (
    check_groups,
    encode_groups,
    refuse_row_ids,
    rows_by_code,
    sample_evenly,
    verdict_weights,
)
from .._core._text import format_names, format_number, printable
from .._reporting._report import Table
from ..metrics._by_environment import shrink
from ..model_selection._held_out import Split

# Differences that are real but smaller than this, in class shares or in standard
# deviations of the target, are not called a shift.
_NOTABLE_SHARE, _NOTABLE_DEVIATIONS = 0.05, 0.2


@dataclass
class LabelSummary:
    environments: list[Any]
    index: NDArray[np.intp]
    members: list[NDArray[np.intp]]
    # A column per class (one for two classes) or per output, and what each is called.
    columns: NDArray[np.float64]
    names: list[str]
    is_continuous: bool

    @classmethod
    def of(
        cls,
        y: ArrayLike,
        groups: ArrayLike,
        task: Task,
        n_rows: int,
        caller: str,
        *,
        compares: bool = True,
    ) -> "LabelSummary":
        encode = check_groups if compares else encode_groups
        environments, index = encode(groups, n_rows, caller)
        refuse_row_ids(index)
        columns = encode_target(y, task, n_rows)
        if task == "regression":
            n_outputs = columns.shape[1]
            names = [f"mean of y{i if n_outputs > 1 else ''}" for i in range(n_outputs)]
        else:
            classes = np.unique(check_labels(y, "y", n_rows))
            shown = np.arange(len(classes))[len(classes) == 2 :]
            columns = (columns[:, None] == shown).astype(np.float64)
            names = [f"prevalence of {classes[i]}" for i in shown]
        return cls(
            as_keys(environments),
            index,
            rows_by_code(index),
            columns,
            names,
            task == "regression",
        )

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.index)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        return verdict_weights(self.sizes)

    @cached_property
    def membership(self) -> sparse.csr_array:
        """The matrix whose product with the rows sums them by environment."""
        rows = np.arange(len(self.index))
        return sparse.csr_array((np.ones(len(rows)), (self.index, rows)))

    def standardised(self) -> NDArray[np.float64]:
        """Return `columns`; a continuous target's without units or wild values."""
        return standardise(self.columns) if self.is_continuous else self.columns

    def name(self, chosen: NDArray[np.bool_]) -> str:
        return format_names(compress(self.environments, chosen))

    def sample(
        self, n_rows: int, n_environments: int, rng: np.random.RandomState
    ) -> NDArray[np.intp]:
        return sample_evenly(self.members, n_rows, n_environments, rng)

    def has_contrast(self, rows: NDArray[Any]) -> bool:
        """Tell whether those rows hold more than one class, or a continuous target."""
        return self.is_continuous or bool(np.ptp(self.columns[rows], axis=0).any())

    def learnable(self, splits: Iterable[Split]) -> list[Split]:
        """Drop the splits whose training rows hold one class."""
        kept = [(train, test) for train, test in splits if self.has_contrast(train)]
        if not kept:
            raise ValueError(
                "Whichever environment is held out, the others hold one class, so "
                "there is nothing to learn. Check that groups is not the label."
            )
        return kept

    def means(self, values: Any) -> NDArray[np.float64]:
        sums = self.membership @ values
        return (sums.toarray() if sparse.issparse(sums) else sums) / self.sizes[:, None]

    def table(self) -> Table:
        return [
            {
                "environment": name,
                "size": len(rows),
                **dict(zip(self.names, means, strict=True)),
            }
            for name, rows, means in zip(
                self.environments,
                self.members,
                self.means(self.columns).tolist(),
                strict=True,
            )
        ]

    def differences(self, values: Any) -> NDArray[np.float64]:
        """Return the range of each column's means, or 0 where it may be noise."""
        counts = self.weights > 0
        means, sizes = self.means(values)[counts], self.sizes[counts]
        variances = self.means(values * values)[counts] - means**2
        deviations = means - sizes @ means / sizes.sum()
        pooled = sizes @ (variances + deviations**2) / sizes.sum()
        # An environment's own variance, where larger, allows for skew and rare classes.
        statistic = sizes @ (deviations**2 / np.maximum(variances, pooled).clip(1e-12))
        is_real = stats.chi2.sf(statistic, len(sizes) - 1) < 0.01 / means.shape[1]
        return is_real * np.ptp(shrink(means.T, self.weights[counts]), axis=1)

    def extremes(self, values: NDArray[np.float64]) -> tuple[int, int]:
        """Return where the value is lowest and highest, tiny environments aside."""
        (known,) = np.nonzero(~np.isnan(values))
        weights = verdict_weights(self.sizes[known])
        known = known[weights > 0]
        shrunk = shrink(values[known], weights[weights > 0])
        return known[shrunk.argmin()], known[shrunk.argmax()]

    def shift(self) -> str | None:
        """Describe the label shift, if there is one beyond sampling noise."""
        notable = _NOTABLE_DEVIATIONS if self.is_continuous else _NOTABLE_SHARE
        differences = self.differences(self.standardised())
        if differences.max() <= notable:
            return None
        column = differences.argmax()
        means = self.means(self.columns)[:, column]
        show = format_number if self.is_continuous else "{:.0%}".format
        low, high = (
            f"{show(means[i])} ({printable(self.environments[i])})"
            for i in self.extremes(means)
        )
        return f"Label shift: the {self.names[column]} runs from {low} to {high}."
