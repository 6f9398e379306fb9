"""What a user may settle about a file, and the limits of what is read."""

from collections.abc import Sequence
from dataclasses import dataclass

MOST_COLUMNS = 25_000
MOST_CELL_LETTERS = 1_000_000
MOST_LINE_LETTERS = 20_000_000
# The header must be among this many rows.
HEAD_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of the same names."""

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    duplicates: str | None = None
    ragged: str | None = None
    no_quotes: bool = False
