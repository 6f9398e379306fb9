"""What the reader of each file format is given, and what it returns."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from numpy.typing import NDArray

# A row's number in its file, from 1, and its cells.
Row = tuple[int, Sequence[Any]]

# The header must be among this many rows, which leaves room for any title above it.
HEAD_ROWS = 100
# A limit of time and memory. It is above Excel's 16,384.
MOST_COLUMNS = 25_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command's flags of the same names, for a file that is ambiguous."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None  # the order of day, month and year
    missing: Sequence[str] = ()  # further codes for a missing value
    duplicates: str | None = None  # keep the "first" or "both" of two namesake columns
    ragged: str | None = None  # "skip" or "fill" rows with too few or too many cells
    no_quotes: bool = False

    @classmethod
    def from_args(cls, args: Namespace) -> Self:
        return cls(**{each.name: getattr(args, each.name) for each in fields(cls)})


@dataclass
class Source:
    """An open file's header and cells. It has either `rows` or `columns`."""

    header: Row  # its number is 0 in a format that stores the names apart
    # Of a text file or a workbook: the rows under the header, which may be untidy.
    rows: Iterator[Row] | None = None
    # Of a format with typed columns: for each block of rows, an array for each column.
    columns: Iterator[list[NDArray[Any]]] | None = None
    separator: str | None = None  # of a text file
    # Of a workbook: by column, a row with a formula that was never computed.
    formulas: dict[int, int] = field(default_factory=dict)
