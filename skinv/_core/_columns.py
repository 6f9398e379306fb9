"""Take a table apart into columns, and bring numbers to one scale."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._types import Floats, Indices, MatrixLike


def raw_columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the values of each column of a frame or a dense array."""
    if hasattr(X, "columns"):
        for i, name in enumerate(X.columns):
            yield str(name), np.asarray(X.iloc[:, i] if hasattr(X, "iloc") else X[:, i])
    else:
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        for i, values in enumerate(X.reshape(len(X), -1).T):
            yield f"x{i}", values


def as_fields(**columns: NDArray[Any]) -> NDArray[Any]:
    """Join columns in a structured array, whose rows are taken like any others."""
    kinds = [(name, values.dtype) for name, values in columns.items()]
    joined = np.empty(len(next(iter(columns.values()))), kinds)
    for name, values in columns.items():
        joined[name] = values
    return joined


def fields_of(y: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the fields of a structured array, or else the array."""
    return [y[name] for name in y.dtype.names] if y.dtype.names else [y]


def categorical_columns(X: MatrixLike) -> set[int]:
    """Return the places of the columns that a frame declares to be categories."""
    kinds = (str(kind).lower() for kind in getattr(X, "dtypes", []))
    return {i for i, kind in enumerate(kinds) if kind.startswith(("categor", "enum"))}


def fullest_columns(X: MatrixLike, n_columns: int) -> Indices:
    """Return the columns of a sparse matrix that store most values, fullest first."""
    counts = np.bincount(X.tocsr().indices, minlength=X.shape[1])
    return np.argsort(-counts, kind="stable")[:n_columns]


def clip_outliers(values: Floats) -> Floats:
    """Bring each column's wild values in to three ranges beyond its middle 80%.

    Where that range is empty, as in a mostly zero column, the middle 98% stand in.
    """
    lows = np.quantile(values, [0.1, 0.01], axis=0, method="higher")
    highs = np.quantile(values, [0.9, 0.99], axis=0, method="lower")
    low, high = (np.where(highs[0] > lows[0], a, b) for a, b in (lows, highs))
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def standardise(values: Floats) -> Floats:
    """Clip each column's wild values, and give it a mean of 0 and a spread of 1."""
    values = clip_outliers(values)
    values = values / np.where(values.any(axis=0), np.abs(values).max(axis=0), 1)
    spread = values.std(axis=0)  # what is left of a constant is rounding error
    return (values - values.mean(axis=0)) / np.where(spread > 1e-13, spread, np.inf)
