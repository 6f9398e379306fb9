"""Cell suppression: keep what rests on a few subjects off a page."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_scalar

from .._core._sites import Sites
from .._core._subjects import count_subjects
from .._core._types import Mask
from ._tables import Table

WITHHELD = "(withheld)"
# A text as `repr` quotes it, unless it is an argument such as dates='ymd'.
_QUOTED = re.compile(r"""(?<![\w=])('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")


def check_min_cell_size(size: int) -> int:
    return int(check_scalar(size, "min_cell_size", Integral, min_val=1))


def cross_count(sites: Sites, codes: NDArray[Any], rows: Any = slice(None)) -> Any:
    """Count the subjects of those rows by environment and by code."""
    width = int(codes.max()) + 1
    cells = (sites.index * width + codes)[rows]
    subjects = None if sites.subjects is None else sites.subjects[rows]
    return count_subjects(cells, subjects, len(sites) * width).reshape(-1, width)


def is_small(counts: NDArray[Any], least: int) -> Any:
    """Mark the groups with a cell under that size. An empty cell shows nobody."""
    return np.any((counts > 0) & (counts < least), axis=-1)


def suppressed(counts: NDArray[Any], least: int) -> Mask:
    """Mark the groups with a small cell, and others that a total would give away.

    `counts` has a row for each group. The smallest groups are added until the marked
    ones are several, and have no small cell together (complementary suppression).
    """
    is_marked = is_small(counts, least)
    if not is_marked.any():
        return is_marked
    sizes = counts.sum(axis=1)
    for group in np.argsort(sizes, kind="stable"):
        if is_marked.sum() > 1 and not is_small(counts[is_marked].sum(axis=0), least):
            break
        is_marked[group] |= sizes[group] > 0
    return is_marked


@dataclass(frozen=True)
class SmallCells:
    """The groups that are `tiny`, and those whose `sizes` or `outcomes` are withheld.

    Each set holds the one before it.
    """

    tiny: frozenset[Any]
    sizes: frozenset[Any]
    outcomes: frozenset[Any]

    @classmethod
    def of(cls, sites: Sites, classes: NDArray[Any], least: int) -> Self:
        subjects = cross_count(sites, np.zeros_like(sites.index))
        hides_size = suppressed(subjects, least)
        hides_outcome = hides_size | suppressed(cross_count(sites, classes), least)
        marks = is_small(subjects, least), hides_size, hides_outcome
        return cls(*(frozenset(compress(sites.keys, each)) for each in marks))

    def __or__(self, other: Self) -> Self:
        return type(self)(
            self.tiny | other.tiny,
            self.sizes | other.sizes,
            self.outcomes | other.outcomes,
        )

    def blank(
        self, table: Table, harmless: Collection[str] = (), key: str = "environment"
    ) -> Table:
        """Empty the withheld cells. `harmless` columns give no count away."""
        rows = []
        for row in table:
            if row[key] not in self.outcomes:
                rows.append(row)
                continue
            kept = {key}
            if row[key] not in self.tiny:
                kept.update(harmless)
            if row[key] not in self.sizes:
                kept.update(["size", "rows", "subjects"])
            rows.append(blanked(row, row.keys() - kept))
        return rows


def blanked(row: dict[str, Any], columns: Iterable[str]) -> dict[str, Any]:
    return row | {name: _blank(row[name]) for name in columns}


def _blank(value: Any) -> Any:
    if isinstance(value, float):
        return np.nan
    return "" if isinstance(value, str) else None


def explain_blanks(least: int) -> str:
    return (
        f"Figures that rest on fewer than {least} subjects are withheld, with those "
        "from which they could be worked out."
    )


def without_cells(text: str, names: Sequence[str]) -> str:
    """Take the cells that a message quotes out of it, and leave those `names`."""
    allowed = set(map(repr, names))
    return _QUOTED.sub(lambda it: it[0] if it[0] in allowed else WITHHELD, text)
