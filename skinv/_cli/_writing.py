"""Write a table block by block, whole or not at all, and never over an input."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from .._core._files import atomically, destination
from .._core._text import in_words, printable

_FORMULA = r"^([\s\pZ]*[=+\-@]|[\t\r])"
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


def _as_cells(column: pd.Series, separator: str) -> Any:
    """Quote text where needed, and put an apostrophe before any formula."""
    if column.dtype.kind == "f":
        return pa.array(column.to_numpy()).cast(pa.string())
    texts = pa.array(column.astype(str), pa.string())
    is_number = pc.match_substring_regex(texts, r"^[+-][\d.,]*$")
    defused = pc.replace_substring_regex(texts, _FORMULA, r"'\0", max_replacements=1)
    texts = pc.if_else(is_number, texts, defused)
    quoted = pc.binary_join_element_wise(
        '"', pc.replace_substring(texts, '"', '""'), '"', ""
    )
    return pc.if_else(
        pc.match_substring_regex(texts, f'["\r\n{separator}]'), quoted, texts
    )


def _write_text(separator: str, path: Path, blocks: Iterator[pd.DataFrame]) -> None:
    """Arrow's own writer would quote every text, and Python's is far slower."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for i, block in enumerate(blocks):
            for part in [pd.DataFrame([block.columns]), block][i > 0 :]:
                cells = (_as_cells(column, separator) for _, column in part.items())
                lines = pc.binary_join_element_wise(*cells, separator).to_pylist()
                file.write("\r\n".join([*lines, ""]))


def _write_parquet(path: Path, blocks: Iterator[pd.DataFrame]) -> None:
    with ExitStack() as stack:
        writer = None
        for block in blocks:
            table = pa.Table.from_pandas(block, preserve_index=False)
            writer = writer or stack.enter_context(
                parquet.ParquetWriter(path, table.schema)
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


WRITERS: dict[str, Callable[[Path, Iterator[pd.DataFrame]], None]] = {
    ".csv": partial(_write_text, ","),
    ".tsv": partial(_write_text, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
