"""Take a table apart into columns, whichever library it comes from.

A table is a pandas or a polars frame, an array or a list of rows. A target with several
parts, such as a time and an event, is a structured array with a field for each.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._types import Indices, MatrixLike


def raw_columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the values of each column of a frame or a dense array.

    An array's columns are named x0, x1 and so on. Any further axes are flattened.
    """
    if hasattr(X, "columns"):
        # By position, since pandas allows two columns of one name.
        cells = X.iloc if hasattr(X, "iloc") else X
        for i, name in enumerate(X.columns):
            yield str(name), np.asarray(cells[:, i])
    else:
        # NumPy would turn all cells of a list into text if one of them is.
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        for i, values in enumerate(X.reshape(len(X), -1).T):
            yield f"x{i}", values


def as_fields(**columns: NDArray[Any]) -> NDArray[Any]:
    """Join columns into a structured array, whose rows can be indexed together."""
    dtype = [(name, values.dtype) for name, values in columns.items()]
    n_rows = len(next(iter(columns.values())))
    joined = np.empty(n_rows, dtype)
    for name, values in columns.items():
        joined[name] = values
    return joined


def fields_of(y: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the fields of a structured array, or a list of just the plain array."""
    if y.dtype.names:
        return [y[name] for name in y.dtype.names]
    return [y]


def categorical_columns(X: MatrixLike) -> set[int]:
    """Return the positions of the columns that a frame declares to be categorical."""
    # pandas has the type "category", and polars has "Categorical" and "Enum". Their
    # names tell them without importing polars.
    dtypes = [str(dtype).lower() for dtype in getattr(X, "dtypes", [])]
    return {i for i, name in enumerate(dtypes) if name.startswith(("categor", "enum"))}


def fullest_columns(X: MatrixLike, n_columns: int) -> Indices:
    """Return the columns of a sparse matrix that store most values, fullest first."""
    counts = np.bincount(X.tocsr().indices, minlength=X.shape[1])
    return np.argsort(-counts, kind="stable")[:n_columns]
