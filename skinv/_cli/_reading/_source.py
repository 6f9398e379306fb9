"""What each format's reader is given, and what it returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

# A row's number in its file, and its cells.
Row = tuple[int, Sequence[Any]]

# The header must be among this many rows.
HEAD_ROWS, MOST_COLUMNS = 100, 25_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of the same names."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    duplicates: str | None = None
    ragged: str | None = None
    no_quotes: bool = False


@dataclass
class Source:
    """What people lay out comes as `rows`, and what programs store as `columns`."""

    header: Row
    rows: Iterator[Row] | None = None
    columns: Iterator[list[Any]] | None = None
    separator: str | None = None
    # By column, a row with a formula that was never computed.
    formulas: dict[int, int] = field(default_factory=dict)
