"""Find the table in a file, and hand it out in blocks."""

import bz2
import gzip
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyarrow import ArrowException
from pyreadstat import PyreadstatError, ReadstatError
from python_calamine import CalamineError

from ..._core._text import format_names
from ..._core._types import Indices
from ...preprocessing._kinds import are_units
from .._notes import note
from ._laid_out import read_text, read_workbook
from ._names import key, name_of, suggest
from ._source import HEAD_ROWS, MOST_COLUMNS, Options, Source
from ._stored import STATISTICAL, read_parquet, read_statistical

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READERS: dict[str, Any] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"], read_workbook),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys(STATISTICAL, read_statistical),
}
_OTHERS = {".numbers", ".json", ".zip", ".zst", ".rds", ".rdata", ".joblib", ".skops"}
_DAMAGE = (ArrowException, CalamineError, ReadstatError, PyreadstatError)
# A block ends at about this many bytes, which allow for each row's predictions.
_BLOCK_BYTES, _BYTES_PER_ROW, _BYTES_PER_CELL = 80_000_000, 1000, 80
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*(\t|$)", re.IGNORECASE)
_RAGGED = {"skip": "left out", "fill": "filled or cut"}


@dataclass
class Block:
    """Some rows: their numbers in the file, and their cells by column."""

    numbers: Indices
    cells: dict[str, NDArray[Any]]

    def take(self, rows: NDArray[Any]) -> "Block":
        return Block(self.numbers[rows], {n: c[rows] for n, c in self.cells.items()})


class Table:
    """The rows under a header. What is left out or changed on the way is counted."""

    def __init__(self, path: Path, source: Source, options: Options, wanted: Any):
        self.path, self.options, self.separator = path, options, source.separator
        self._source, self.tally = source, dict[str, tuple[int, str]]()
        self._wanted, (self._first, self._header) = wanted, source.header
        if len(self._header) > MOST_COLUMNS:
            raise ValueError(
                f"{path} has {len(self._header):,} columns, and the limit is "
                f"{MOST_COLUMNS:,}. Leave some out, or use skinv from Python."
            )
        self._places, seen = dict[str, list[int]](), Counter[str]()
        for place, name in enumerate(map(name_of, self._header)):
            seen[name] += 1
            if name and seen[name] > 1 and options.duplicates == "both":
                name = f"{name} ({seen[name]})"
            self._places.setdefault(name, []).append(place)
        self._unnamed = self._places.pop("", [])
        self.names, self._alike = list(self._places), dict[str, list[str]]()
        if not self.names:
            raise ValueError(f"{path} is empty in its first {HEAD_ROWS} rows.")
        for name in self.names:
            self._alike.setdefault(key(name), []).append(name)

    def has(self, name: str) -> bool:
        return key(name) in self._alike

    def find(self, name: str) -> str:
        """Return the column's name as the file spells it."""
        if name in self._places:
            return name
        if not self.has(name):
            near = suggest(name, self.names)
            if self._source.rows and not any(map(self.has, self._wanted)):
                near += f" The header must be within the first {HEAD_ROWS} rows."
            raise ValueError(f"{self.path} has no column {name!r}. {near}")
        if len(alike := self._alike[key(name)]) > 1:
            raise ValueError(
                f"{name!r} could be any of the columns {format_names(alike)} of "
                f"{self.path}. Spell one of them exactly so."
            )
        return alike[0]

    def find_all(self, words: Iterable[str]) -> list[str]:
        """Like `find`, for names that may also be joined by commas."""
        names = chain.from_iterable([w] if self.has(w) else w.split(",") for w in words)
        return list(dict.fromkeys(map(self.find, names)))

    def at(self, number: int) -> str:
        return f"on line {number}" if self.separator else f"in row {number}"

    def count(self, what: str, numbers: Sequence[int] | Indices) -> None:
        """Add these rows to the note that starts with `what`."""
        if len(numbers):
            n_rows, first = self.tally.get(what, (0, self.at(numbers[0])))
            self.tally[what] = n_rows + len(numbers), first

    def read(self, names: Collection[str]) -> Block:
        blocks = list(self.blocks(names))
        return Block(
            np.concatenate([block.numbers for block in blocks]),
            {n: np.concatenate([block.cells[n] for block in blocks]) for n in names},
        )

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        places, last = {name: self._place(name) for name in names}, 0
        with _readable(self.path, self.options):
            for columns in self._source.columns or []:
                numbers = 1 + np.arange(last, last := last + len(columns[0]))
                yield Block(numbers, {name: columns[i] for name, i in places.items()})
            for rows in self._batches():
                numbers, grid = np.array(list(rows)), np.array([*rows.values()], object)
                for i in self._unnamed:
                    what = f"Column {i + 1} has no name, so its cells are ignored"
                    self.count(what, numbers[grid[:, i] != ""])
                last = numbers[-1]
                yield Block(numbers, {name: grid[:, i] for name, i in places.items()})
        if not last:
            raise ValueError(f"{self.path} has a header, but no rows under it.")

    def _place(self, name: str) -> int:
        first, *others = self._places[self.find(name)]
        if others and not self.options.duplicates:
            raise ValueError(
                f"Columns {first + 1} and {others[0] + 1} are both named {name!r}, "
                f"{self.at(self._first or 1)} of {self.path}. Rename one, or pass "
                "--duplicates first or --duplicates both."
            )
        if (row := self._source.formulas.get(first, 0)) > self._first:
            raise ValueError(
                f"The column {name!r} of {self.path} has a formula without a stored "
                f"value, in row {row}. Open the workbook in Excel and save it."
            )
        return first

    def _batches(self) -> Iterator[dict[int, Sequence[Any]]]:
        """Leave out a first row of units, and a last one of totals."""
        body, rows, size, n_totals = self._even(), dict[int, Sequence[Any]](), 0, 0
        top = list(islice(body, HEAD_ROWS))
        if len(top) > 1 and are_units([cells for _, cells, _ in top]):
            self.count("A row of units is left out", [top.pop(0)[0]])
        # Each block costs time for each column, so a wide table gets larger blocks.
        cost = _BYTES_PER_ROW + _BYTES_PER_CELL * min(len(self._header), 1000)
        for number, cells, text in chain(top, body):
            if size >= _BLOCK_BYTES:
                yield rows
                rows, size = {}, 0
            rows[number], size = cells, size + cost + len(text)
            n_totals += bool(_TOTAL.match(text))
        if n_totals == 1 < len(top) and _TOTAL.match(text):
            self.count("A row of totals is left out", [rows.popitem()[0]])
        yield from filter(None, [rows])

    def _even(self) -> Iterator[tuple[int, Sequence[Any], str]]:
        """Yield the rows that hold data, as wide as the header, with their text."""
        width, usual, way = len(self._header), 0, self.options.ragged
        for number, cells in self._source.rows or []:
            text = "\t".join(cells if self.separator else map(str, cells)).strip()
            if cells == self._header:  # where files were joined
                self.count("Repeats of the header are left out", [number])
            if cells == self._header or not text:
                continue
            # Some programs end each row with a separator, or only the header.
            usual = usual or max(len(cells), 1 + max(map(max, self._places.values())))
            if (n := len(cells)) != width and (n != usual or any(cells[width:])):
                if not way:
                    raise ValueError(
                        f"The row {self.at(number)} of {self.path} has {n} cells, but "
                        f"the header has {width}. Correct it, or pass --ragged skip or "
                        "--ragged fill."
                    )
                self.count(f"Ragged rows are {_RAGGED[way]}", [number])
                if way == "skip":
                    continue
            yield number, cells if n == width else [*cells, *[""] * width][:width], text


@contextmanager
def _readable(path: Path, options: Options) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in {options.encoding or 'utf-8'}. Save it as UTF-8, "
            "or pass its --encoding, such as cp1252 or utf-16."
        ) from None
    except (*_DAMAGE, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} is damaged, misnamed or too big: {error}") from error


@contextmanager
def open_table(
    path: Path, options: Options, wanted: Collection[str]
) -> Iterator[Table]:
    """Open the table whose header has the `wanted` names. Notes follow at the end."""
    if (suffix := path.suffix.lower()) in _OTHERS:
        raise ValueError(f"skinv reads no {suffix} files. Save {path} as CSV or xlsx.")
    with _OPENERS.get(suffix, open)(path, "rb") as file:
        with _readable(path, options):
            source = _READERS.get(suffix, read_text)(file, options, wanted)
        yield (table := Table(path, source, options, wanted))
    for what, (n_rows, first) in table.tally.items():
        rows = "1 row" if n_rows == 1 else f"{n_rows:,} rows, first"
        note(f"{what}: {rows} {first}.")
