"""Split each kind of file into numbered rows of cells, from its header on."""

import csv
import gzip
import io
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from ..._core._text import format_names
from ._names import Row, find_header, key, suggest
from ._options import HEAD_ROWS, MOST_LINE_LETTERS, Options

# In the order of preference, as a comma is the likeliest to be part of a name.
_SEPARATORS = "\t;|,"
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".zip", ".joblib"}
_PARQUET_CELLS = 200_000


@dataclass
class Source:
    """Only a text file has a separator, and only its cells are all strings."""

    rows: Iterator[Row]
    separator: str | None = None


def open_source(
    path: Path, options: Options, wanted: Collection[str], stack: ExitStack
) -> Source:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"{path} is a {suffix} file, but a table in CSV, TSV, Parquet or xlsx is "
            "needed. Save it as one of those."
        )
    opener: Any = gzip.open if suffix == ".gz" else open
    file = stack.enter_context(opener(path, "rb"))
    if suffix in (".xlsx", ".xlsm"):
        return Source(_workbook_rows(path, file, options, wanted))
    if suffix in (".parquet", ".pq"):
        return Source(_parquet_rows(path, file))
    return _text_source(path, file, options, wanted)


@contextmanager
def _readable(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    errors += (OSError, EOFError, zlib.error)
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{path} is damaged, or is no {kind} file ({error}). Save it again."
        ) from error


def _text_source(
    path: Path, file: IO[bytes], options: Options, wanted: Collection[str]
) -> Source:
    csv.field_size_limit(MOST_LINE_LETTERS)
    quoting = csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
    dialect: dict[str, Any] = {"skipinitialspace": True, "quoting": quoting}
    lines = _lines(path, file, options.encoding)
    head = list(islice(lines, HEAD_ROWS))

    def header_under(separator: str) -> tuple[int, int, int]:
        with suppress(ValueError):
            return find_header(_split(head, 1, delimiter=separator, **dialect), wanted)
        return 0, 0, -1

    headers = {separator: header_under(separator) for separator in _SEPARATORS}
    separator = max(headers, key=headers.__getitem__)
    first = -headers[separator][-1]
    rest = chain(head[first - 1 :], lines)
    rows = _split(rest, first, delimiter=separator, strict=True, **dialect)
    return Source(rows, separator)


def _lines(path: Path, file: IO[bytes], encoding: str) -> Iterator[str]:
    try:
        with _readable(path, "CSV"):
            text = io.TextIOWrapper(file, encoding, newline="")
            while line := text.readline(MOST_LINE_LETTERS):
                if len(line) == MOST_LINE_LETTERS:
                    raise ValueError(
                        f"{path} has a line of over {MOST_LINE_LETTERS:,} characters, "
                        "which is the limit. Leave out the longest columns."
                    )
                yield line
    except LookupError:
        raise ValueError(
            f"--encoding {encoding} is unknown. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in {encoding.removesuffix('-sig')}. Save it as CSV "
            "UTF-8, or pass its --encoding, such as cp1252 or utf-16."
        ) from None


def _split(lines: Iterable[str], first: int, **dialect: Any) -> Iterator[Row]:
    reader, number = csv.reader(lines, **dialect), first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f'The row on line {number} has a " that is not closed where its cell ends '
            f"({error}). Correct it, or pass --no-quotes if the file quotes no cells."
        ) from error


def _workbook_rows(
    path: Path, file: IO[bytes], options: Options, wanted: Collection[str]
) -> Iterator[Row]:
    import openpyxl

    # Its warnings are about styles and rules, which don't touch the values.
    warnings.filterwarnings("ignore", module="openpyxl")
    errors = BadZipFile, KeyError, ParseError, TypeError
    with (
        _readable(path, "xlsx", *errors),
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        names = [
            n for n in sheets if options.sheet is None or key(n) == key(options.sheet)
        ]
        if not names:
            raise ValueError(
                f"{path} has no sheet {options.sheet!r}. "
                + suggest(options.sheet or "", list(sheets))
            )
        headers = {
            name: find_header(islice(_sheet_rows(sheets[name]), HEAD_ROWS), wanted)
            for name in names
        }
        best = max(headers, key=headers.__getitem__)
        alike = [name for name in names if headers[name][0] == headers[best][0] > 0]
        if len(alike) > 1:
            raise ValueError(
                f"The sheets {format_names(alike)} of {path} all have these columns. "
                "Choose one with --sheet, or join them into one."
            )
        first = -headers[best][-1]
        yield from dropwhile(lambda row: row[0] < first, _sheet_rows(sheets[best]))


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too few rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [_as_shown(cell) for cell in cells]


def _as_shown(cell: Any) -> Any:
    """Keep the zeros of a number that is formatted to look like 007."""
    if type(cell.value) is int and cell.number_format.startswith("00"):
        return str(cell.value).zfill(cell.number_format.partition(".")[0].count("0"))
    return cell.value


def _parquet_rows(path: Path, file: IO[bytes]) -> Iterator[Row]:
    import pyarrow.parquet

    with _readable(path, "Parquet", pyarrow.ArrowException):
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        # pandas stores an index without a name under such a one.
        yield 0, ["" if name.startswith("__index_level_") else name for name in names]
        batches = table.iter_batches(1 + _PARQUET_CELLS // (1 + len(names)))
        columns = (map(_parquet_cells, batch) for batch in batches)
        yield from enumerate(
            chain.from_iterable(zip(*each, strict=True) for each in columns), 1
        )


def _parquet_cells(column: Any) -> list[Any]:
    cells = column.to_pylist()
    if column.type.num_fields:  # lists and records
        return [None if cell is None else str(cell) for cell in cells]
    return cells
