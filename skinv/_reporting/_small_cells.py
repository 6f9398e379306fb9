"""Cell suppression: keep what rests on a few subjects off a page.

This is the usual rule of statistical disclosure control. A *small cell* is a count of
fewer than ``min_cell_size`` subjects, such as two deaths at one clinic. It is withheld,
and so are enough other cells that it can't be worked out from a total, which is called
complementary suppression. Every report applies this to its page and its printed text,
but not to its data frames. In the functions here, `least` is ``min_cell_size``.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._core._sites import Sites
from .._core._subjects import count_subjects
from .._core._types import Indices, Mask
from ._tables import Row, Table

WITHHELD = "(withheld)"
# A text as `repr` quotes it, unless it is an argument such as dates='ymd'.
_QUOTED = re.compile(r"""(?<![\w=])('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")


def check_min_cell_size(size: int) -> int:
    return int(check_scalar(size, "min_cell_size", Integral, min_val=1))


def cross_count(
    sites: Sites, codes: Indices, rows: Mask | Indices | slice = slice(None)
) -> Indices:
    """Count the subjects of those rows, in an array of environments by codes."""
    n_codes = int(codes.max()) + 1
    cells = (sites.index * n_codes + codes)[rows]
    subjects = None if sites.subjects is None else sites.subjects[rows]
    return count_subjects(cells, subjects, len(sites) * n_codes).reshape(-1, n_codes)


def is_small(counts: Indices, least: int) -> Any:
    """Tell whether any count along the last axis is small. A count of 0 is not."""
    return np.any((counts > 0) & (counts < least), axis=-1)


def suppressed(counts: Indices, least: int) -> Mask:
    """Mark the groups with a small cell, and others that a total would give away.

    `counts` has a row for each group, and a column for each class.
    """
    is_marked = is_small(counts, least)
    if not is_marked.any():
        return is_marked
    # The total minus the shown groups gives the marked ones together. So mark more,
    # from the smallest, until they are several and their sum has no small cell.
    sizes = counts.sum(axis=1)
    for group in np.argsort(sizes, kind="stable"):
        if is_marked.sum() > 1 and not is_small(counts[is_marked].sum(axis=0), least):
            break
        if sizes[group] > 0:
            is_marked[group] = True
    return is_marked


@dataclass(frozen=True)
class SmallCells:
    """The names of the groups about which something is withheld.

    The groups are environments or subgroups. Each set holds the one before it.
    """

    tiny: frozenset[Any]  # they have few subjects, and nothing of them is shown
    sizes: frozenset[Any]  # their numbers of rows and subjects are withheld
    outcomes: frozenset[Any]  # whatever gives their counts of each class is withheld

    @classmethod
    def of(cls, sites: Sites, classes: Indices, least: int) -> Self:
        """Find them, given each row's group and the number of its class."""
        n_subjects = cross_count(sites, np.zeros_like(sites.index))
        hides_size = suppressed(n_subjects, least)
        hides_outcome = hides_size | suppressed(cross_count(sites, classes), least)
        return cls(
            tiny=frozenset(compress(sites.keys, is_small(n_subjects, least))),
            sizes=frozenset(compress(sites.keys, hides_size)),
            outcomes=frozenset(compress(sites.keys, hides_outcome)),
        )

    def __or__(self, other: Self) -> Self:
        return type(self)(
            self.tiny | other.tiny,
            self.sizes | other.sizes,
            self.outcomes | other.outcomes,
        )

    def blank(
        self, table: Table, harmless: Collection[str] = (), key: str = "environment"
    ) -> Table:
        """Empty the withheld cells of a table with a row for each group.

        The column `key` names the group, and the `harmless` ones give no count away. A
        row with nothing to withhold is returned itself, and not as a copy.
        """
        rows = []
        for row in table:
            group = row[key]
            if group not in self.outcomes:
                rows.append(row)
                continue
            kept = {key}
            if group not in self.tiny:
                kept.update(harmless)
            if group not in self.sizes:
                kept.update(["size", "rows", "subjects"])
            rows.append(blanked(row, row.keys() - kept))
        return rows


def blanked(row: Row, columns: Iterable[str]) -> Row:
    """Return a copy of the row in which those columns are NaN, "" or None."""
    return row | {name: _blank(row[name]) for name in columns}


def _blank(value: object) -> float | str | None:
    if isinstance(value, float):
        return np.nan
    if isinstance(value, str):
        return ""
    return None


def explain_blanks(least: int) -> str:
    return (
        f"Figures that rest on fewer than {least} subjects are withheld, with those "
        "from which they could be worked out."
    )


def without_cells(text: str, names: Sequence[str]) -> str:
    """Withhold all that a message quotes, apart from those `names` of columns.

    It is for a message that is only text. Where the quoted cell is at hand as data, put
    `WITHHELD` in its place before the message is written.
    """
    allowed = set(map(repr, names))

    def withhold(match: re.Match[str]) -> str:
        return match[0] if match[0] in allowed else WITHHELD

    return _QUOTED.sub(withhold, text)
