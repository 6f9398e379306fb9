"""Parse a raw table or a target in one call, without fitting an encoder.

The reports use this to see the same numbers, dates and texts as a model would.
"""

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
from ._diagnostics import Diagnostic, Topic


class TypedTable(NamedTuple):
    """A parsed table."""

    columns: Columns  # float64, datetime64[us], or strings with None for missing
    diagnostics: list[Diagnostic]  # what the parser had to assume or leave out


def read_table(X: MatrixLike, known: Iterable[Column] = ()) -> TypedTable:
    """Parse a frame, a dense array or a list of rows as an encoder would in `fit`.

    `known` says how a fitted model parses its columns. A column that the model has
    dropped is returned as NaN.
    """
    reader = Reader()
    table = dict(raw_columns(X))
    columns = reader.infer_columns(table, declared_kinds(X), known)
    parsed = reader.read(table, columns)
    typed = {name: with_standard_dtype(values) for name, values in parsed.items()}
    return TypedTable(typed, reader.diagnostics)


def read_amounts(y: Any, task: str) -> Any:
    """Parse a regression's target that is written as text, such as $1,200 or 76%.

    Any other target comes back as it is.
    """
    if not holds_amounts(task):  # only a continuous target or a count is parsed
        return y
    values = np.asarray(y)
    if values.dtype.kind not in "OUS" or values.ndim != 1:
        return y
    reader = Reader()
    amounts = reader.read({"y": values}, [Column("y", "numbers")])["y"]
    for diagnostic in reader.diagnostics:
        if diagnostic.topic in (Topic.SOME_UNPARSED, Topic.ALL_UNPARSED):
            raise ValueError(
                f"y holds {diagnostic.value!r}, which is no number. Correct such rows, "
                "or use a classifier."
            )
        message = f"{diagnostic.finding}. If that is wrong, convert y."
        warn(message, ColumnWarning, stacklevel=4)
    return amounts


def declared_kinds(X: MatrixLike) -> dict[str, str]:
    """Return the kind "categories" for each of a frame's categorical columns."""
    return {str(X.columns[i]): "categories" for i in categorical_columns(X)}


def with_standard_dtype(values: NDArray[Any]) -> NDArray[Any]:
    """Return numbers as float64, with NaN for infinity, and dates in microseconds."""
    if values.dtype.kind in "biuf":
        return np.where(np.isfinite(values), values.astype(np.float64), np.nan)
    if values.dtype.kind == "M":
        return values.astype("M8[us]")
    return values
