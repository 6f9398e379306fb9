"""Hand a file's cells to the one reading, and word its notes with lines and flags."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...exceptions import ColumnWarning
from ...preprocessing._cells import Column, Reader
from ...preprocessing._kinds import Cells
from ...preprocessing._spelling import MISSING_WORDS, as_text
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
}
_COUNTED = {
    "stray": "Text among the {kind} of {column!r} is read as missing, such as "
    "{value!r}",
    "unseen": "{finding}, such as {value!r}",
    "percent": "{finding}",
    "NA": "{finding} (--text would keep it)",
}


class Converter:
    """Reads the columns of one table, block by block."""

    def __init__(self, table: Table):
        self._table, options = table, table.options
        self.reader = Reader(
            options.missing,
            options.decimal,
            options.dates,
            doubts_points=table.separator == ";",
        )
        self._counted: dict[tuple[str, str], str] = {}

    def typed(self, block: Block, name: str) -> NDArray[np.object_]:
        """Return a column's texts, which are empty for gaps."""
        cells = Cells(name, block.cells[name])
        return cells.spread(list(map(as_text, cells.values)))

    def environments(self, block: Block, name: str) -> NDArray[np.object_]:
        """Like `typed`, but "?" and the like are gaps too. "NA" may be a site."""
        cells = Cells(name, block.cells[name], self._table.options.missing)
        texts = map(as_text, cells.values)
        return cells.spread(["" if t.lower() in MISSING_WORDS else t for t in texts])

    def choose(self, block: Block, name: str, kind: str | None = None) -> Column:
        column = self.reader.choose(name, block.cells[name], kind)
        self._tell(block)
        return column

    def convert(self, block: Block, columns: Sequence[Column]) -> pd.DataFrame:
        read = self.reader.read(block.cells, columns, exact=block.cells)
        self._tell(block)
        return pd.DataFrame(
            {n: pd.Categorical(v) if v.dtype == object else v for n, v in read.items()},
            index=pd.RangeIndex(len(block.numbers)),
        )

    def _tell(self, block: Block) -> None:
        table, notes, self.reader.notes = self._table, self.reader.notes, []
        for note in notes:
            numbers = block.numbers[note.rows]
            at = table.at(numbers[0])
            if refusal := _REFUSALS.get(note.topic):
                raise ValueError(note.fill(refusal, at=at, path=str(table.path)))
            if flags := _CHOICES.get(note.topic):
                advice = f"If that is wrong, correct the file or use {flags}."
                warnings.warn(f"{note.finding} {at}. {advice}", ColumnWarning, 2)
            elif counted := _COUNTED.get(note.topic):
                # Under the first example, so that all blocks add to one note.
                what = note.fill(counted, finding=note.finding)
                what = self._counted.setdefault((note.topic, note.column), what)
                table.count(what, numbers)
