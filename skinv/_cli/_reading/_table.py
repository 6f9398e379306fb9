"""Find the table among a file's rows, and hand it out in blocks."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core._text import format_names
from ...exceptions import ColumnWarning
from ._formats import Source, open_source
from ._names import Row, key, name_of, suggest
from ._options import MOST_CELL_LETTERS, MOST_COLUMNS, Options

# A block ends at about this many bytes, which allow for each row's predictions.
_BLOCK_BYTES, _BYTES_PER_ROW, _BYTES_PER_CELL = 20_000_000, 1000, 80
# Each block costs time for each column, so a wide table gets larger blocks.
_COUNTED_CELLS = 1000
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\W*", re.IGNORECASE)


@dataclass
class Block:
    """Some rows: their numbers in the file, and their cells by column."""

    numbers: NDArray[np.intp]
    cells: dict[str, NDArray[np.object_]]

    def take(self, rows: NDArray[Any]) -> "Block":
        return Block(self.numbers[rows], {n: c[rows] for n, c in self.cells.items()})


class Table:
    """The rows under a header. What is left out or changed on the way is counted."""

    def __init__(self, path: Path, source: Source, options: Options):
        self.path, self.options, self.separator = path, options, source.separator
        self._rows, self._tally = source.rows, dict[str, tuple[int, str]]()
        self._first, self._header = next(self._rows, (1, []))
        if len(self._header) > MOST_COLUMNS:
            raise ValueError(
                f"{path} has {len(self._header):,} columns, and the limit is "
                f"{MOST_COLUMNS:,}. Leave some out, or use skinv from Python."
            )
        self._places: dict[str, list[int]] = {}
        seen = Counter[str]()
        for place, name in enumerate(map(name_of, self._header)):
            seen[name] += 1
            if name and seen[name] > 1 and options.duplicates == "both":
                name = f"{name} ({seen[name]})"
            if name:
                self._places.setdefault(name, []).append(place)
        self.names, self._alike = list(self._places), dict[str, list[str]]()
        if not self.names:
            raise ValueError(f"{path} is empty. It needs a header and rows under it.")
        for name in self.names:
            self._alike.setdefault(key(name), []).append(name)

    def has(self, name: str) -> bool:
        return key(name) in self._alike

    def find(self, name: str) -> str:
        """Return the column's name as the file spells it."""
        if name in self._places:
            return name
        if not self.has(name):
            raise ValueError(
                f"{self.path} has no column {name!r}. {suggest(name, self.names)}"
            )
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

    def count(self, what: str, numbers: Sequence[int] | NDArray[np.intp]) -> None:
        """Add these rows to the note that starts with `what`."""
        if len(numbers):
            n_rows, first = self._tally.get(what, (0, self.at(numbers[0])))
            self._tally[what] = n_rows + len(numbers), first

    def announce(self) -> None:
        for what, (n_rows, first) in self._tally.items():
            rows = "1 row" if n_rows == 1 else f"{n_rows:,} rows, first"
            warnings.warn(f"{what}: {rows} {first}.", ColumnWarning, stacklevel=2)

    def read(self, names: Collection[str]) -> Block:
        blocks = list(self.blocks(names))
        return Block(
            np.concatenate([block.numbers for block in blocks]),
            {n: np.concatenate([block.cells[n] for block in blocks]) for n in names},
        )

    def blocks(self, names: Collection[str]) -> Iterator[Block]:
        places = {name: self._place(name) for name in names}
        numbers, rows, size, n_blocks = [], [], 0, 0
        for number, cells in self._without_totals(self._even(self._filled())):
            numbers.append(number)
            rows.append(cells)
            size += _BYTES_PER_ROW + _BYTES_PER_CELL * min(len(cells), _COUNTED_CELLS)
            size += self._letters(number, cells)
            if size >= _BLOCK_BYTES:
                yield self._block(numbers, rows, places)
                numbers, rows, size, n_blocks = [], [], 0, n_blocks + 1
        if rows:
            yield self._block(numbers, rows, places)
        elif not n_blocks:
            raise ValueError(f"{self.path} has a header, but no rows under it.")

    def _place(self, name: str) -> int:
        first, *others = self._places[self.find(name)]
        if others and not self.options.duplicates:
            raise ValueError(
                f"Columns {first + 1} and {others[0] + 1} are both named {name!r}, "
                f"{self.at(self._first or 1)} of {self.path}. Rename one, or pass "
                "--duplicates first or --duplicates both."
            )
        return first

    def _block(
        self, numbers: list[int], rows: list[Sequence[Any]], places: dict[str, int]
    ) -> Block:
        columns = list(zip(*rows, strict=True))
        for place, name in enumerate(self._header):
            if not name_of(name):
                held = zip(numbers, columns[place], strict=True)
                what = f"Column {place + 1} has no name, and is left out"
                self.count(what, [number for number, cell in held if name_of(cell)])
        cells = {name: np.fromiter(columns[i], object) for name, i in places.items()}
        return Block(np.array(numbers), cells)

    def _letters(self, number: int, cells: Sequence[Any]) -> int:
        texts = cells if self.separator else [c for c in cells if isinstance(c, str)]
        n_letters = sum(map(len, texts))
        if n_letters > MOST_CELL_LETTERS and max(map(len, texts)) > MOST_CELL_LETTERS:
            raise ValueError(
                f"A cell {self.at(number)} of {self.path} has over "
                f"{MOST_CELL_LETTERS:,} characters, which is the limit. Shorten it."
            )
        return n_letters

    def _filled(self) -> Iterator[Row]:
        """Skip empty rows, and the header where files were joined."""
        for number, cells in self._rows:
            if cells == self._header:
                self.count("Repeats of the header are left out", [number])
            elif any(cell is not None and str(cell).strip() for cell in cells):
                yield number, cells

    def _even(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Give each row as many cells as the header has."""
        width, usual = len(self._header), None
        n_named = 1 + max(map(max, self._places.values()))
        for number, cells in rows:
            # Some programs end each row with a separator, or only the header.
            usual = usual or max(len(cells), n_named)
            if len(cells) == width:
                yield number, cells
                continue
            is_ragged = self.separator and len(cells) != usual
            if any(map(name_of, cells[width:])) or is_ragged:
                if not self.options.ragged:
                    raise ValueError(
                        f"The row {self.at(number)} of {self.path} has {len(cells)} "
                        f"cells, but the header has {width}. Correct it, or pass "
                        "--ragged skip or --ragged fill."
                    )
                is_skipped = self.options.ragged == "skip"
                done = "left out" if is_skipped else "filled or cut"
                self.count(f"Ragged rows are {done}", [number])
                if is_skipped:
                    continue
            yield number, [*cells[:width], *[""] * (width - len(cells))]

    def _without_totals(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Skip a last row that starts with "Total", unless that is a usual value."""
        is_usual = False
        for (number, cells), after in pairwise(chain(rows, [None])):  # type: ignore[misc]
            label = next((cell for cell in cells if cell), "")
            is_total = isinstance(label, str) and bool(_TOTAL.fullmatch(label))
            if is_total and after is None and not is_usual and number > self._first + 1:
                self.count("A row of totals is left out", [number])
            else:
                yield number, cells
            is_usual |= is_total


@contextmanager
def open_table(
    path: Path, options: Options, wanted: Collection[str]
) -> Iterator[Table]:
    """Open the table whose header has the `wanted` names. Notes follow at the end."""
    with ExitStack() as stack:
        table = Table(path, open_source(path, options, wanted, stack), options)
        yield table
        table.announce()
