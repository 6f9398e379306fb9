"""Cell suppression: keep figures that rest on a few subjects off a report's page.

This is the usual rule of statistical disclosure control. A *small cell* is a count of
fewer than ``min_cell_size`` subjects, such as two deaths at one clinic. A small cell is
withheld. So are enough other cells that it can't be worked out from a total, which is
called complementary suppression. Every report applies this rule to its page and its
printed text, but not to its data frames.

In the functions here, `least` is ``min_cell_size``. A `Sites` gives each row's group
(``index``) and subject (``subjects``), and the groups' names (``keys``).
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
# This matches a string in single or double quotes, as `repr` writes one. It skips a
# string after "=", which is an argument such as dates='ymd' rather than a user's data.
_QUOTED = re.compile(r"""(?<![\w=])('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")


def check_min_cell_size(size: int) -> int:
    return int(check_scalar(size, "min_cell_size", Integral, min_val=1))


def cross_count(
    sites: Sites, codes: Indices, rows: Mask | Indices | slice = slice(None)
) -> Indices:
    """Count the subjects in a table of shape (n_groups, n_codes).

    `codes` gives each row a number from 0, such as that of its class. Only the given
    `rows` are counted. If there are no subjects, each row counts as one.
    """
    n_codes = int(codes.max()) + 1
    # Number the table's cells row by row, and find the cell of each data row.
    cells = (sites.index * n_codes + codes)[rows]
    subjects = None if sites.subjects is None else sites.subjects[rows]
    return count_subjects(cells, subjects, len(sites) * n_codes).reshape(-1, n_codes)


def is_small(counts: Indices, least: int) -> Any:
    """Return whether any count along the last axis is above 0 but under `least`."""
    return np.any((counts > 0) & (counts < least), axis=-1)


def suppressed(counts: Indices, least: int) -> Mask:
    """Mark the groups whose counts must be withheld.

    These are the groups with a small cell, and enough other groups to keep a total from
    revealing that cell. `counts` has a row for each group, and a column for each class.
    """
    is_marked = is_small(counts, least)
    if not is_marked.any():
        return is_marked
    # A reader can subtract the shown groups from the total, and so get the sum of the
    # marked groups. So mark further groups, the smallest first, until at least two are
    # marked and their sum has no small cell.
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

    The groups are environments or subgroups. `tiny` is a subset of `sizes`, which is a
    subset of `outcomes`.
    """

    # The groups with so few subjects that no figure about them is shown.
    tiny: frozenset[Any]
    # The groups whose numbers of rows and of subjects are withheld.
    sizes: frozenset[Any]
    # The groups for which any figure that reveals the count of a class is withheld.
    outcomes: frozenset[Any]

    @classmethod
    def of(cls, sites: Sites, classes: Indices, least: int) -> Self:
        """Find the groups to withhold, from each row's group and its class's number."""
        # With the same code for every row, this counts each group's subjects.
        n_subjects = cross_count(sites, np.zeros_like(sites.index))
        hides_size = suppressed(n_subjects, least)
        hides_outcome = hides_size | suppressed(cross_count(sites, classes), least)
        return cls(
            tiny=frozenset(compress(sites.keys, is_small(n_subjects, least))),
            sizes=frozenset(compress(sites.keys, hides_size)),
            outcomes=frozenset(compress(sites.keys, hides_outcome)),
        )

    def __or__(self, other: Self) -> Self:
        """Withhold everything that either of the two withholds."""
        return type(self)(
            self.tiny | other.tiny,
            self.sizes | other.sizes,
            self.outcomes | other.outcomes,
        )

    def blank(
        self, table: Table, harmless: Collection[str] = (), key: str = "environment"
    ) -> Table:
        """Empty the withheld cells of a table that has a row for each group.

        The column `key` names the group. The `harmless` columns reveal no count, so
        they are blanked only for tiny groups. A row with nothing to withhold is not
        copied, so a caller can recognise the blanked rows by their identity.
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
    """Return the empty value that suits this value's type."""
    if isinstance(value, float):
        return np.nan
    if isinstance(value, str):
        return ""
    return None


def explain_blanks(least: int) -> str:
    """Return the footnote for a report that has withheld figures."""
    return (
        f"Figures that rest on fewer than {least} subjects are withheld, with those "
        "from which they could be worked out."
    )


def without_cells(text: str, names: Sequence[str]) -> str:
    """Withhold each quoted text in a message, apart from the columns' `names`.

    A warning may quote a cell of the user's table, which could identify a person. Use
    this function only for a finished message. If the cell's value is still at hand, put
    `WITHHELD` in its place before the message is written.
    """
    allowed = set(map(repr, names))

    def withhold(match: re.Match[str]) -> str:
        return match[0] if match[0] in allowed else WITHHELD

    return _QUOTED.sub(withhold, text)
