"""Read raw features, with text and gaps, as named numeric columns."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._checks import MatrixLike, is_missing
from ..metrics._responses import layer_values

_MOST_LEVELS = 10


def raw_columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each column's name and values, one dense column at a time."""
    if hasattr(X, "columns"):
        for i, name in enumerate(X.columns):
            yield str(name), np.asarray(X.iloc[:, i] if hasattr(X, "iloc") else X[:, i])
    elif sparse.issparse(X):
        X = sparse.csc_array(X)
        for i in range(X.shape[1]):
            yield f"x{i}", X[:, [i]].toarray()[:, 0]
    else:
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        for i, values in enumerate(X.reshape(len(X), -1).T):
            yield f"x{i}", values


def numeric_columns(
    name: str, values: NDArray[Any]
) -> tuple[dict[str, NDArray[np.float64]], NDArray[np.bool_]]:
    """Return a column as numbers, or indicators of its top levels, and its gaps."""
    missing = is_missing(values)
    present = values[~missing]
    if values.dtype.kind in "mM":
        present = present.astype(np.int64)
    try:
        parts = {name: present.astype(np.float64)}
    except (TypeError, ValueError):
        text = present.astype(str)
        levels, counts = np.unique(text, return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
        parts = {f"{name}={level}": text == level for level in common}
    columns = {}
    for label, part in parts.items():
        columns[label] = np.full(len(values), np.nan)
        columns[label][~missing] = np.where(np.isfinite(part), part, np.nan)
    return columns, missing


def features_of(fitted: BaseEstimator, X: MatrixLike) -> NDArray[np.float64]:
    """Return the representation as a dense array; without one, the input."""
    with suppress(TypeError):
        X = layer_values(fitted, X, "representation")
    columns = [
        values
        for name, raw in raw_columns(X)
        for values in numeric_columns(name, raw)[0].values()
    ]
    return np.nan_to_num(np.column_stack(columns))
