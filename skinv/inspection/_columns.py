"""Read raw features, with text and gaps, as named numeric columns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._checks import MatrixLike, is_missing
from .._core._columns import as_numbers, categorical_columns, raw_columns, standardise
from .._core._nested import InvariantModel, unwrap
from ..metrics._responses import layer_values

_MOST_LEVELS = 10
_MOST_SPARSE_FEATURES = 1000


@dataclass
class NumericTable:
    """A table's numbers, and indicators of its categories, with NaN for gaps."""

    names: list[str]
    values: sparse.csc_array
    # These are by raw column. A doubt says how text was read that may be numbers.
    raw_names: list[str]
    gaps: sparse.csc_array
    doubts: dict[str, str]

    @classmethod
    def of(cls, X: MatrixLike) -> Self:
        if sparse.issparse(X):
            values = sparse.csc_array(X, dtype=np.float64, copy=True)
            values.sum_duplicates()
            gaps = values.copy()
            gaps.data = np.where(np.isfinite(values.data), 0.0, 1.0)
            values.data[gaps.data > 0] = np.nan
            for j in np.flatnonzero(np.diff(values.indptr) == X.shape[0]):
                full = values.data[values.indptr[j] : values.indptr[j + 1]]
                full -= np.median(np.nan_to_num(full))  # an offset would cost precision
            names = [f"x{i}" for i in range(X.shape[1])]
            return cls(names, values, names, gaps, {})
        names, columns, raw_names, masks, doubts = [], [], [], [], {}
        categorical = categorical_columns(X)
        for i, (name, raw) in enumerate(raw_columns(X)):
            numbers = None
            if i not in categorical:
                numbers, _, doubts[name] = as_numbers(raw)
            missing = is_missing(raw if numbers is None else numbers)
            raw_names.append(name)
            masks.append(_as_column(missing))
            parts = _indicators(name, raw) if numbers is None else {name: numbers}
            for label, part in parts.items():
                # Measured from the median, which a zeroed gap then stands for.
                middle = 0 if missing.all() else np.median(part[~missing])
                names.append(label)
                columns.append(_as_column(np.where(missing, np.nan, part - middle)))
        if not columns:
            raise ValueError("X holds no values. Pass at least one feature.")
        doubts = {name: doubt for name, doubt in doubts.items() if doubt}
        return cls(
            names, sparse.hstack(columns), raw_names, sparse.hstack(masks), doubts
        )


def _as_column(values: NDArray[Any]) -> sparse.csc_array:
    (rows,) = np.nonzero(values)
    parts = values[rows].astype(np.float64), rows, [0, len(rows)]
    return sparse.csc_array(parts, shape=(len(values), 1))


def _indicators(name: str, raw: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    text = raw.astype(str)
    levels, counts = np.unique(text[~is_missing(raw)], return_counts=True)
    common = levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
    return {f"{name}={level}": 1.0 * (text == level) for level in common}


def dense_numbers(X: MatrixLike) -> NDArray[np.float64]:
    """Return any table as finite numbers; of a sparse one, the fullest columns."""
    values = NumericTable.of(X).values
    if sparse.issparse(X):
        fullest = np.argsort(-np.diff(values.indptr), kind="stable")
        values = values[:, fullest[:_MOST_SPARSE_FEATURES]]
    return np.nan_to_num(values.toarray())


def features_of(fitted: BaseEstimator, X: MatrixLike) -> NDArray[np.float64]:
    """Return the representation, or else the input, on a scale that has no units."""
    with suppress(TypeError):
        X = layer_values(fitted, X, "representation")
    features, model = dense_numbers(X), unwrap(fitted)[1]
    # A network chose its units' scales, and scaling would blow up the idle ones.
    if isinstance(model, InvariantModel) and model._learns_representation:
        return features
    return standardise(features)
