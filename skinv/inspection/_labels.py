"""The label's distribution in each environment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from .._core._checks import Task, as_keys, check_labels, encode_target
from .._core._groups import (
    balanced_counts,
    check_groups,
    encode_groups,
    refuse_row_ids,
    rows_by_code,
)
from ._report import Table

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

    def sample(
        self, n_rows: int, n_environments: int, rng: np.random.RandomState
    ) -> NDArray[np.intp]:
        """Draw rows evenly from the largest environments, in random order."""
        largest = sorted(self.members, key=lambda rows: (-len(rows), rows[0]))[
            :n_environments
        ]
        counts = balanced_counts(np.array([len(rows) for rows in largest]), n_rows)
        drawn = [
            rng.permutation(rows)[:n] for rows, n in zip(largest, counts, strict=True)
        ]
        return rng.permutation(np.concatenate(drawn))

    def means(self) -> NDArray[np.float64]:
        return np.array([self.columns[rows].mean(axis=0) for rows in self.members])

    def table(self) -> Table:
        return [
            {
                "environment": name,
                "size": len(rows),
                **dict(zip(self.names, means.tolist(), strict=True)),
            }
            for name, rows, means in zip(
                self.environments, self.members, self.means(), strict=True
            )
        ]

    def shift(self) -> str | None:
        """Describe the label shift, if there is one beyond sampling noise."""
        means, spread = self.means(), self.columns.std(axis=0)
        sizes = np.bincount(self.index)
        deviations = (means - self.columns.mean(axis=0)) / np.where(spread, spread, 1)
        statistic = sizes @ deviations**2  # chi-squared, where nothing shifts
        is_real = stats.chi2.sf(statistic, len(sizes) - 1) < 0.01 / len(self.names)
        notable = _NOTABLE_DEVIATIONS * spread if self.is_continuous else _NOTABLE_SHARE
        shifted = is_real & (np.ptp(means, axis=0) > notable)
        if not shifted.any():
            return None
        column = np.argmax(statistic * shifted)
        style = ".3g" if self.is_continuous else ".0%"
        low, high = (
            f"{means[i, column]:{style}} ({self.environments[i]})"
            for i in (means[:, column].argmin(), means[:, column].argmax())
        )
        return f"Label shift: the {self.names[column]} runs from {low} to {high}."
