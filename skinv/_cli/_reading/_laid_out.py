"""Split text files and workbooks into numbered rows, from their header on."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

from openpyxl.utils import coordinate_to_tuple
from python_calamine import load_workbook

from ..._core._text import format_names
from ._names import find_header, key, suggest
from ._source import HEAD_ROWS, Options, Row, Source

_CELL_LETTERS, _LINE_LETTERS = 1_000_000, 20_000_000
# A formula without a stored value, which calamine reads as an empty cell.
_FORMULA = re.compile(rb'<c r="(\w+)"(?: s="\d+")?><f[^>]*>[^<]*</f>(<v ?/>|<v><|</c)')


def read_text(file: IO[bytes], options: Options, wanted: Collection[str]) -> Source:
    csv.field_size_limit(_CELL_LETTERS)
    quoting = csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
    dialect: dict[str, Any] = {"skipinitialspace": True, "quoting": quoting}
    lines = _lines(io.TextIOWrapper(file, options.encoding or "utf-8-sig", newline=""))
    head = list(islice(lines, HEAD_ROWS))

    def header_under(separator: str) -> tuple[int, bool, int, int]:
        found = 0, 0, -1
        with suppress(ValueError):
            found = find_header(_split(head, 1, delimiter=separator, **dialect), wanted)
        return found[0], separator != " ", *found[1:]

    # In the order of preference, as a comma is the likeliest to be part of a name.
    separator = max("\t;|, ", key=header_under)
    first = -header_under(separator)[-1]
    dialect["escapechar"] = "\\" if separator == " " else None  # as R writes a quote
    rest = chain(head[first - 1 :], lines)
    rows = _split(rest, first, delimiter=separator, strict=True, **dialect)
    (_, header), top = next(rows, (1, [])), list(islice(rows, HEAD_ROWS))
    # R's write.table starts each row with its name, which has no heading.
    filled = [cells for _, cells in top if cells]
    ends = {cells[0]: cells[-1] for cells in filled if len(cells) == len(header) + 1}
    if len(ends) == len(filled) and any(ends.values()):
        header = ["", *header]
    return Source((first, header), chain(top, rows), separator=separator)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_LINE_LETTERS):
        if len(line) == _LINE_LETTERS:
            raise ValueError(
                f"The file has a line of over {_LINE_LETTERS:,} characters, which is "
                "the limit. Leave out the longest columns."
            )
        yield line


def _split(lines: Iterable[str], first: int, **dialect: Any) -> Iterator[Row]:
    reader, number = csv.reader(lines, **dialect), first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f'The row on line {number} has a " that is not closed where its cell ends, '
            f"or a cell of over {_CELL_LETTERS:,} characters ({error}). Correct it, or "
            "pass --no-quotes if the file quotes no cells."
        ) from error


def read_workbook(file: IO[bytes], options: Options, wanted: Collection[str]) -> Source:
    book, asked = load_workbook(file), options.sheet
    names = [n for n in book.sheet_names if asked is None or key(n) == key(asked)]
    if not names:
        near = suggest(asked or "", book.sheet_names)
        raise ValueError(f"The workbook has no sheet {asked!r}. {near}")
    sheets = {name: book.get_sheet_by_name(name) for name in names}
    heads = (enumerate(each.to_python(False, HEAD_ROWS), 1) for each in sheets.values())
    headers = {n: find_header(h, wanted) for n, h in zip(names, heads, strict=True)}
    best = max(headers, key=headers.__getitem__)
    if len(alike := [n for n in names if headers[n][0] == headers[best][0] > 0]) > 1:
        raise ValueError(
            f"The sheets {format_names(alike)} all have these columns. Choose one with "
            "--sheet, or join them into one."
        )
    grid, first = sheets[best].to_python(False), -headers[best][-1]
    for (top, left), (bottom, _) in sheets[best].merged_cell_ranges or []:
        for cells in grid[top + 1 : bottom + 1] if top >= first else []:
            cells[left : left + 1] = grid[top][left : left + 1]
    rows = enumerate(grid[first - 1 :], first)
    formulas = _formulas(file, book.sheet_names.index(best))
    return Source(next(rows, (1, [])), rows, formulas=formulas)


def _formulas(file: IO[bytes], place: int) -> dict[int, int]:
    """Only scripts write such formulas, and they number their sheets in order."""
    with suppress(KeyError, zipfile.BadZipFile):
        xml = zipfile.ZipFile(file).read(f"xl/worksheets/sheet{place + 1}.xml")
        cells = (coordinate_to_tuple(at.decode()) for at, _ in _FORMULA.findall(xml))
        return {column - 1: row for row, column in cells}
    return {}
