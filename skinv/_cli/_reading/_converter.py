"""Parse a file's raw cells, and report what was assumed in the command's terms.

The parsing is that of `skinv.preprocessing`, so a cell means the same as in Python. Its
diagnostics become errors or notes that name the line of the file and the flag to pass.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...preprocessing._cells import Column, Reader
from ...preprocessing._diagnostics import Topic
from ...preprocessing._parsing import MISSING_WORDS, as_text
from ...preprocessing._table import with_standard_dtype
from ...preprocessing._type_inference import DistinctCells
from .._notes import note
from ._table import Block, Table

_WHERE = "{value!r} in the column {column!r}, {at} of {path},"
_PASS_A_FLAG = "Pass --{option} {choices[0]!r} or --{option} {choices[1]!r}."
# These end the command, since a wrong guess would spoil a whole column.
_ERRORS = {
    Topic.AMBIGUOUS_FORMAT: _WHERE + " doesn't show {question}. " + _PASS_A_FLAG,
    Topic.MIXED_FORMATS: (
        _WHERE + " disagrees with earlier rows about {question}. " + _PASS_A_FLAG
    ),
    Topic.ALL_UNPARSED: (
        "The column {column!r} should hold {kind}, but has {value!r} {at} of {path}, "
        "and none that can be read. Correct the file, or pass such gaps to --missing."
    ),
}
# These are noted at once, with the flags that would change the column's type.
_FLAGS_TO_SUGGEST = {
    Topic.CODES: "--numbers",
    Topic.WORDS_AMONG_NUMBERS: "--missing or --drop",
    Topic.TWO_DIGIT_YEAR: "--dates or --text",
    Topic.LIKE_SERIAL_DATES: "--drop",
    Topic.LABELLED_CODE: "--missing or --text",
}
# These are noted at the end, with their number of rows in all blocks.
_COUNTED_NOTES = {
    Topic.SOME_UNPARSED: (
        "Text among the {kind} of {column!r} is read as missing, such as {value!r}"
    ),
    Topic.UNSEEN_LEVELS: "{finding}, such as {value!r}",
    Topic.PERCENTAGES: "{finding}",
    Topic.SERIAL_DATES: "{finding}",
    Topic.NA_AS_MISSING: "{finding} (--text would keep it)",
}


class Converter:
    """Parses the blocks of one `Table`, all with the same formats."""

    def __init__(self, table: Table):
        self._table = table
        self.reader = Reader(
            table.options.missing,
            table.options.decimal,
            table.options.dates,
            # Files are separated by semicolons where the decimal mark is a comma.
            point_is_ambiguous=table.separator == ";",
        )
        # By topic and column: the wording from the first block, with its example.
        self._counted_notes: dict[tuple[Topic, str], str] = {}

    def texts(
        self, block: Block, name: str, blank_missing: bool = False
    ) -> NDArray[np.object_]:
        """Return a column's cells as text, unparsed.

        With `blank_missing`, "?" and the codes of --missing become "". "NA" doesn't,
        since it may name a site.
        """
        missing = self._table.options.missing if blank_missing else ()
        cells = DistinctCells(name, block.cells[name], missing)
        texts = [as_text(value) for value in cells.values]
        if blank_missing:
            texts = ["" if text.lower() in MISSING_WORDS else text for text in texts]
        return cells.to_rows(texts)

    def identifiers(self, block: Block, names: Sequence[str]) -> pd.DataFrame | None:
        """Return columns of sites or subjects as text or NaN, or None without any."""
        if not names:
            return None
        ids = pd.DataFrame(
            {name: self.texts(block, name, blank_missing=True) for name in names}
        )
        return ids.mask(ids == "")

    def infer_column(self, block: Block, name: str, kind: str | None = None) -> Column:
        """Decide whether a column holds numbers, dates or text, unless `kind` says."""
        column = self.reader.infer_column(name, block.cells[name], kind)
        self._report_diagnostics(block)
        return column

    def convert(self, block: Block, columns: Sequence[Column]) -> pd.DataFrame:
        """Return the `columns` as floats, dates and categoricals."""
        parsed = self.reader.read(block.cells, columns, exact=block.cells)
        self._report_diagnostics(block)
        typed = {}
        for name, values in parsed.items():
            if values.dtype == object:  # as categories, no later step parses them again
                typed[name] = pd.Categorical(values)
            else:
                typed[name] = with_standard_dtype(values)
        return pd.DataFrame(typed)

    def _report_diagnostics(self, block: Block) -> None:
        """Raise, note or count what the reader has found since the last call."""
        diagnostics = self.reader.diagnostics
        self.reader.diagnostics = []
        for found in diagnostics:
            numbers = block.numbers[found.rows]
            at = self._table.at(numbers[0])
            if found.topic in _ERRORS:
                path = str(self._table.path)
                raise ValueError(found.fill(_ERRORS[found.topic], at=at, path=path))
            if found.topic in _FLAGS_TO_SUGGEST:
                note(
                    f"{found.finding} {at}. If that is wrong, correct the file or use "
                    f"{_FLAGS_TO_SUGGEST[found.topic]}."
                )
            elif found.topic in _COUNTED_NOTES:
                text = found.fill(_COUNTED_NOTES[found.topic], finding=found.finding)
                text = self._counted_notes.setdefault((found.topic, found.column), text)
                self._table.count(text, numbers)
