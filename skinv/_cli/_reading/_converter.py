"""Hand a file's cells to the one reading, and word its notes with lines and flags."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from ...preprocessing._cells import Column, Reader
from ...preprocessing._kinds import Cells
from ...preprocessing._spelling import MISSING_WORDS, as_text
from ...preprocessing._table import plain
from .._notes import note as tell
from ._table import Block, Table

_WHERE = "{value!r} in the column {column!r}, {at} of {path},"
_FLAGS = "{doubt}. Pass --{option} {choices[0]!r} or --{option} {choices[1]!r}."
# By the topic of a note: what ends the command, what is said at once, and what is
# counted over all blocks.
_REFUSALS = {
    "unclear": f"{_WHERE} doesn't show {_FLAGS}",
    "mixed": f"{_WHERE} disagrees with earlier rows about {_FLAGS}",
    "unread": "The column {column!r} should hold {kind}, but has {value!r} {at} of "
    "{path}, and none that can be read. Correct the file, or pass such gaps to "
    "--missing.",
}
_CHOICES = {
    "codes": "--numbers",
    "words": "--missing or --drop",
    "short year": "--dates or --text",
    "like serials": "--drop",
    "labelled": "--missing or --text",
}
_COUNTED = {
    "stray": "Text among the {kind} of {column!r} is read as missing, such as "
    "{value!r}",
    "unseen": "{finding}, such as {value!r}",
    "percent": "{finding}",
    "serial": "{finding}",
    "NA": "{finding} (--text would keep it)",
}


class Converter:
    """Reads the columns of one table, block by block."""

    def __init__(self, table: Table):
        options = table.options
        self._table, self._missing = table, options.missing
        self.reader = Reader(
            options.missing,
            options.decimal,
            options.dates,
            doubts_points=table.separator == ";",
        )
        self._counted: dict[tuple[str, str], str] = {}

    def typed(self, block: Block, name: str, gaps: bool = False) -> NDArray[Any]:
        """Return a column's texts. With `gaps`, "?" is empty too, but "NA" is not."""
        codes, words = (self._missing, MISSING_WORDS) if gaps else ((), ())
        texts = map(as_text, (cells := Cells(name, block.cells[name], codes)).values)
        return cells.spread(["" if t.lower() in words else t for t in texts])

    def choose(self, block: Block, name: str, kind: str | None = None) -> Column:
        column = self.reader.choose(name, block.cells[name], kind)
        self._tell(block)
        return column

    def convert(self, block: Block, columns: Sequence[Column]) -> pd.DataFrame:
        read = self.reader.read(block.cells, columns, exact=block.cells)
        self._tell(block)
        texts = {n: pd.Categorical(v) for n, v in read.items() if v.dtype == object}
        return pd.DataFrame({n: plain(v) for n, v in read.items()} | texts)

    def _tell(self, block: Block) -> None:
        table, notes, self.reader.notes = self._table, self.reader.notes, []
        for note in notes:
            numbers = block.numbers[note.rows]
            at = table.at(numbers[0])
            if refusal := _REFUSALS.get(note.topic):
                raise ValueError(note.fill(refusal, at=at, path=str(table.path)))
            if flags := _CHOICES.get(note.topic):
                advice = f"If that is wrong, correct the file or use {flags}."
                tell(f"{note.finding} {at}. {advice}")
            elif counted := _COUNTED.get(note.topic):
                # Under the first example, so that all blocks add to one note.
                what = note.fill(counted, finding=note.finding)
                what = self._counted.setdefault((note.topic, note.column), what)
                table.count(what, numbers)
