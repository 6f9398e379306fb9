"""The local sample: which of a site's rows have a label, and how those rows are
related.

Every adapted model's fit makes one `LocalSample`, and hands it to its steps.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import indexable

from .._core._checks import count_rows
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._types import Indices, Mask, MatrixLike, Target
from ._periods import read_periods


@dataclass(frozen=True)
class LocalSample:
    """The labelled rows among the `n_rows` rows that were passed to `adapt`.

    `target`, `site` and `periods` describe just the labelled rows. A `Sites` is a
    partition of rows that also knows each row's subject, such as its patient.
    """

    n_rows: int
    rows: Indices  # the positions in X of the labelled rows
    target: Target  # the encoded labels of those rows
    site: Sites  # the labelled rows as one environment, with their subjects
    periods: Sites | None  # the rows' batches or months, numbered in order of time

    @classmethod
    def of(
        cls,
        X: MatrixLike,
        rows: Indices,
        target: Target,
        subjects: ArrayLike | None,
        periods: ArrayLike | None,
    ) -> Self:
        """Read the user's `subjects` and `periods`, which cover all rows of X."""
        n_rows = count_rows(X)
        site = Sites.single(n_rows, subjects).take(rows)
        if subjects is None and len(rows) > 0:
            # A copy of a row adds no information, so exact copies count as one subject.
            (X,) = indexable(X)
            site = site.with_duplicates(take_rows(X, rows), target)
        return cls(n_rows, rows, target, site, read_periods(periods, n_rows, rows))

    @property
    def n_labels(self) -> int:
        return len(self.rows)

    def without(self, is_dropped: Mask) -> Self:
        """Return the sample in which the labels under `is_dropped` count as missing."""
        kept = np.flatnonzero(~is_dropped)
        return type(self)(
            n_rows=self.n_rows,
            rows=self.rows[kept],
            target=self.target[kept],
            site=self.site.take(kept),
            periods=None if self.periods is None else self.periods.take(kept),
        )
