"""Write a table block by block, whole or not at all, and never over an input."""

import csv
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from .._core._files import atomically, destination
from .._core._text import in_words, printable

_FORMULA = re.compile(r"(?![+-][\d.,]*$)\s*[=+\-@]|[\t\r]")
_NO_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_LETTERS = 1_048_575, 32_767


def check_out(
    out: Path | None, inputs: Collection[Path], suffixes: Collection[str] = ()
) -> None:
    """Refuse now what would fail, or do harm, after the work is done."""
    if out is None:
        return
    file = destination(out)
    if file.exists() and any(path.exists() and file.samefile(path) for path in inputs):
        raise ValueError(f"--out {out} is also an input. Choose another name.")
    if file.exists() and not file.is_file():
        raise ValueError(f"--out {out} is a folder or a device. Name a file.")
    if suffixes and out.suffix.lower() not in suffixes:
        raise ValueError(f"--out {out} must end in one of {in_words(suffixes)}.")
    if not suffixes and out.suffix.lower() in {*WRITERS, ".gz", ".html"}:
        raise ValueError(
            f"--out names the model file, so end {out} in .joblib or .skops."
        )
    folder = next(path for path in file.parents if path.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"--out {out} can't be written in {folder}. Choose another.")


def write_table(out: Path, blocks: Iterator[pd.DataFrame]) -> None:
    with atomically(out) as scratch:
        WRITERS[out.suffix.lower()](scratch, blocks)


def _defused(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _text_writer(separator: str) -> Callable[[Path, Iterator[pd.DataFrame]], None]:
    def write(path: Path, blocks: Iterator[pd.DataFrame]) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=separator)
            for i, block in enumerate(blocks):
                if i == 0:
                    writer.writerow(map(_defused, block))
                columns = (
                    column.tolist()
                    if column.dtype.kind == "f"
                    else map(_defused, column.tolist())
                    for _, column in block.items()
                )
                writer.writerows(zip(*columns, strict=True))

    return write


def _write_parquet(path: Path, blocks: Iterator[pd.DataFrame]) -> None:
    import pyarrow.parquet

    with ExitStack() as stack:
        writer = None
        for block in blocks:
            table = pyarrow.Table.from_pandas(block, preserve_index=False)
            writer = writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(path, table.schema)
            )
            writer.write_table(table)


def _write_workbook(path: Path, blocks: Iterator[pd.DataFrame]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet, n_rows = book.create_sheet("predictions"), 0

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        value = _NO_XML.sub(lambda found: printable(found[0]), value)
        text = openpyxl.cell.WriteOnlyCell(sheet, value[:_SHEET_LETTERS])
        text.data_type = "s"  # or "=1+1" would be a formula
        return text

    try:
        for block in blocks:
            if not n_rows:
                sheet.append(list(map(cell, block)))
            if (n_rows := n_rows + len(block)) > _SHEET_ROWS:
                raise ValueError(
                    f"A sheet holds only {_SHEET_ROWS:,} rows. Write .csv or .parquet."
                )
            for row in block.itertuples(index=False):
                sheet.append(list(map(cell, row)))
    finally:
        book.save(path)  # which also removes openpyxl's own scratch file


WRITERS = {
    ".csv": _text_writer(","),
    ".tsv": _text_writer("\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
