"""Small helpers for columns, which work without knowing a table's library.

Users pass X as a pandas or a polars frame, an array, a sparse matrix or a list of rows.
The table encoder and the reports read its columns through these functions.

- `raw_columns` and `categorical_columns` read a dense table.
- `fullest_columns` picks columns of a sparse matrix that is too wide to use whole.
- `as_fields` and `fields_of` join and split the columns of a target that has several,
  such as a time and an event. skinv keeps such a target in a NumPy structured array.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._types import Indices, MatrixLike


def raw_columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the values of each column of a frame or a dense array.

    The values are raw in that nothing is parsed or encoded. An array's columns are
    named x0, x1 and so on. An array of images is flattened to a column for each pixel.
    """
    if hasattr(X, "columns"):
        # Select columns by position, since pandas allows two columns with the same
        # name. pandas does that through `iloc`, whereas a polars frame is indexed
        # directly.
        cells = X.iloc if hasattr(X, "iloc") else X
        for i, name in enumerate(X.columns):
            yield str(name), np.asarray(cells[:, i])
    else:
        # If one cell of a list is text, NumPy would turn all cells into text. The type
        # `object` keeps each cell as it is.
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        for i, values in enumerate(X.reshape(len(X), -1).T):
            yield f"x{i}", values


def as_objects(values: NDArray[Any]) -> NDArray[np.object_]:
    """Return a column's values as Python objects, with dates as datetime objects."""
    if values.dtype.kind == "M":
        # NumPy would turn dates in nanoseconds into integers.
        values = values.astype("datetime64[us]")
    return values.astype(object)


def as_fields(**columns: NDArray[Any]) -> NDArray[Any]:
    """Join columns of equal length into a structured array, with a field for each.

    After ``y = as_fields(time=time, event=event)``, ``y["time"]`` is one column, and
    ``y[rows]`` selects the same rows of both columns.
    """
    dtype = [(name, values.dtype) for name, values in columns.items()]
    first_column = next(iter(columns.values()))
    joined = np.empty(len(first_column), dtype)
    for name, values in columns.items():
        joined[name] = values
    return joined


def fields_of(y: NDArray[Any]) -> list[NDArray[Any]]:
    """Return a structured array's fields as a list. A plain array gives ``[y]``."""
    if y.dtype.names:
        return [y[name] for name in y.dtype.names]
    return [y]


def categorical_columns(X: MatrixLike) -> set[int]:
    """Return the positions of the columns that a frame declares to be categorical."""
    # pandas calls the type "category", and polars calls it "Categorical" or "Enum".
    # Comparing the types' names avoids importing polars, which may not be installed.
    dtypes = [str(dtype).lower() for dtype in getattr(X, "dtypes", [])]
    return {i for i, name in enumerate(dtypes) if name.startswith(("categor", "enum"))}


def fullest_columns(X: MatrixLike, n_columns: int) -> Indices:
    """Return the positions of a sparse matrix's `n_columns` fullest columns.

    A column is fuller if it stores more values. The fullest column comes first.
    """
    # In a CSR matrix, `indices` holds the column of every stored value.
    counts = np.bincount(X.tocsr().indices, minlength=X.shape[1])
    return np.argsort(-counts, kind="stable")[:n_columns]
