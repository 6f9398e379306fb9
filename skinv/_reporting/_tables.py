"""Turn a report's tables into text cells, for a terminal and for a web page.

A table is a list of rows, and each row a dict with the same keys, which are the
headings. `Report` calls `text_table`, and the page's ``table`` macro calls `lay_out`.

`noun` is the report's word for an environment, such as "hospital", which replaces the
heading "environment".
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tabulate import tabulate

from .._core._text import format_number, printable
from ._noun import Noun

Row = dict[str, Any]
Table = list[Row]

# A longer table is cut off, since few readers would scroll further. Both limits are
# round numbers, and `to_frame` still gives every row.
_MOST_TEXT_ROWS = 50
MOST_PAGE_ROWS = 100
# A cell's text is shortened to this length, so that one long name can't fill the page.
_MOST_LETTERS = 200
# These columns hold the names of environments. A name may be a number such as 2020.5,
# which must be shown as it is, and not rounded.
_NAME_COLUMNS = {"environment", "most in"}


class Ranged(str):
    """A formatted number, perhaps with its interval.

    It is a class of its own so that a page can align it as a number rather than as
    text.
    """

    @classmethod
    def of(cls, value: float, low: float, high: float) -> Self:
        """Return "0.82 (0.79 to 0.85)", or the value alone if an end is NaN."""
        # `format_number` returns "" for NaN. Its second argument lets a tiny value take
        # the decimals of the interval's ends.
        shown, start, end = (format_number(v, (low, high)) for v in (value, low, high))
        if start and end:
            return cls(f"{shown} ({start} to {end})")
        return cls(shown)

    @classmethod
    def span(cls, low: float, high: float) -> Self:
        """Return "0.79 to 0.85", or nothing if an end is NaN."""
        start, end = (format_number(v, (low, high)) for v in (low, high))
        if start and end:
            return cls(f"{start} to {end}")
        return cls("")


@dataclass(frozen=True)
class Cell:
    """One cell of a table on a page."""

    text: str
    is_text: bool  # text is aligned to the left, and numbers to the right
    interval: str = ""  # such as "(0.79 to 0.85)", shown on a line below the text


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text, as names often differ only at one end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}…{text[-half + 1 :]}"


def text_table(table: Table, noun: Noun | None = None) -> str:
    """Lay out a table in plain text."""
    table = _without_empty_columns(table)
    return tabulate(
        _formatted_rows(table, _MOST_TEXT_ROWS),
        _headings(table, noun or Noun()),
        disable_numparse=True,
        colalign=["left", *["right"] * (len(table[0]) - 1)],
    )


def lay_out(table: Table, noun: Noun) -> list[list[Cell]]:
    """Return the cells for a page, row by row. The first row holds the headings."""
    table = _without_empty_columns(table)
    columns: list[list[Cell]] = []
    # Work column by column, since a column's first value other than None decides how
    # the column is aligned. Columns without any such value have been dropped.
    texts = zip(*_formatted_rows(table, MOST_PAGE_ROWS), strict=True)
    for key, heading, cells in zip(
        table[0], _headings(table, noun), texts, strict=True
    ):
        example = next(row[key] for row in table if row[key] is not None)
        is_first_column = not columns
        is_name = is_first_column or key in _NAME_COLUMNS
        is_ranged = isinstance(example, Ranged) and not is_name
        is_text = is_name or (isinstance(example, str) and not is_ranged)
        column = [Cell(heading, is_text)]
        for text in cells:
            if is_ranged:
                value, bracket, interval = text.partition("(")
                column.append(Cell(value, is_text, bracket + interval))
            else:
                column.append(Cell(text, is_text))
        columns.append(column)
    return [list(row) for row in zip(*columns, strict=True)]


def _headings(table: Table, noun: Noun) -> list[str]:
    return [str(noun) if key == "environment" else printable(key) for key in table[0]]


def _without_empty_columns(table: Table) -> Table:
    shown = [key for key in table[0] if any(_format_cell(row, key) for row in table)]
    return [{key: row[key] for key in shown} for row in table]


def _formatted_rows(table: Table, limit: int) -> list[list[str]]:
    """Format at most `limit` rows, and say in a last row how many are left out."""
    rows = [[_format_cell(row, key) for key in row] for row in table[:limit]]
    if len(table) > limit:
        last_row = [""] * len(table[0])
        last_row[0] = f"({len(table) - limit:,} more)"
        rows.append(last_row)
    return rows


def _format_cell(row: Row, key: str) -> str:
    """Return the text of one cell, which is empty for None and for NaN."""
    value = row[key]
    if value is None:
        return ""
    if not _is_float(value) or key in _NAME_COLUMNS:
        return shorten(printable(value), _MOST_LETTERS)
    if key == "p-value":
        # Formatting a p-value as if beside the number 1 gives it three decimals.
        return "<0.001" if value < 0.001 else format_number(value, beside=[1])
    # A tiny number gets the same decimals as the larger numbers in its row, so that a
    # mere rounding error is not shown with many digits.
    others = (float(v) for k, v in row.items() if _is_float(v) and k != "p-value")
    return format_number(float(value), others)


def _is_float(value: object) -> bool:
    return isinstance(value, float | np.floating)  # a float32 is no Python float
