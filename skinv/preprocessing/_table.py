"""A raw table's typed columns and the doubts about them, for reports."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core._columns import categorical_columns, raw_columns
from .._core._quiet import warn
from .._core._types import MatrixLike
from .._outcomes import holds_amounts
from ..exceptions import ColumnWarning
from ._cells import Column, Columns, Reader
from ._notes import Note


class TypedTable(NamedTuple):
    """The columns hold float64, datetime64[us], or texts with None for a gap."""

    columns: Columns
    doubts: list[Note]


def read_table(X: MatrixLike, known: Iterable[Column] = ()) -> TypedTable:
    """Read a frame, a dense array or a list of rows as an encoder would in `fit`.

    `known` is a fitted model's reading, whose dropped columns come back empty.
    """
    reader, table, kinds = Reader(), dict(raw_columns(X)), declared_kinds(X)
    read = reader.read(table, reader.choose_all(table, kinds, known))
    return TypedTable({name: plain(v) for name, v in read.items()}, reader.notes)


def read_amounts(y: Any, task: str) -> Any:
    """Read a regression's target that is written as text, such as $1,200 or 76%."""
    values = np.asarray(y if holds_amounts(task) else None)
    if values.dtype.kind not in "OUS" or values.ndim != 1:
        return y
    reader = Reader()
    amounts = reader.read({"y": values}, [Column("y", "numbers")])["y"]
    for note in reader.notes:
        if note.topic in ("stray", "unread"):
            raise ValueError(
                f"y holds {note.value!r}, which is no number. Correct such rows, or "
                "use a classifier."
            )
        warn(f"{note.finding}. If that is wrong, convert y.", ColumnWarning, 4)
    return amounts


def declared_kinds(X: MatrixLike) -> dict[str, str]:
    return {str(X.columns[i]): "categories" for i in categorical_columns(X)}


def plain(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "biuf":
        return np.where(np.isfinite(values), values.astype(np.float64), np.nan)
    return values.astype("M8[us]") if values.dtype.kind == "M" else values
