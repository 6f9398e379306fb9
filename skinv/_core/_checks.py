"""Checks of labels and targets, shared by every entry point."""

from collections.abc import Callable, Hashable
from datetime import UTC, date, datetime
from numbers import Integral, Number, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ._types import Floats, Indices, Mask, MatrixLike


def _is_missing_value(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def is_missing(values: NDArray[Any]) -> Mask:
    if values.dtype == object:
        return np.fromiter(map(_is_missing_value, values), bool, count=len(values))
    return values != values


def check_labels(values: ArrayLike, name: str, n_rows: int) -> NDArray[Any]:
    """Return one label per row as a 1-d array, with none missing."""
    # NumPy would turn a NaN in a list of strings into the string "nan".
    is_list = isinstance(values, list | tuple)
    labels = np.asarray(values, dtype=object if is_list else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"{name} has shape {labels.shape}. Pass one value per row: a single "
            "column, not its name and not several columns."
        )
    if len(labels) != n_rows:
        raise ValueError(
            f"{name} has {len(labels)} values, but the data has {n_rows} rows. "
            "Pass one value per row, so that the lengths match."
        )
    missing = is_missing(labels)
    if missing.any():
        raise ValueError(
            f"{name} contains NaN or another missing value in {missing.sum()} rows, "
            f"first at position {missing.argmax()}. Drop those rows, or give them "
            "a value."
        )
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(
                f"{name} mixes strings with other types. Convert it to one type, "
                "for example with .astype(str)."
            )
        if is_list:
            labels = np.asarray(values).reshape(n_rows)
    return labels


def native_labels(y: Any) -> Any:
    """Turn labels that are Python objects into numbers, datetime64 or else text.

    scikit-learn's metrics take no objects as classes but strings.
    """
    values = np.asarray(y)
    items: Any = values.ravel() if values.dtype == object else []
    if not len(items) or isinstance(items[0], str) or is_missing(values.ravel()).any():
        return y
    convert: Callable[[Any], Any] = str
    if all(isinstance(item, Number | np.bool_) for item in items):
        convert = np.asarray
    elif all(isinstance(item, date) for item in items):
        convert = _as_datetime64
    elif any(type(item) is not type(items[0]) for item in items):
        return y  # for check_labels to explain
    return np.reshape(list(map(convert, items)), values.shape)


def _as_datetime64(moment: date) -> np.datetime64:
    if isinstance(moment, datetime) and moment.tzinfo:  # NumPy has no time zones
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(moment)


def count_rows(X: MatrixLike) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def count_columns(X: MatrixLike) -> int:
    """Count the values in a row, be it of a table or an image."""
    return int(np.prod(X.shape[1:]) if hasattr(X, "shape") else np.size(X[0]))


def as_keys(labels: NDArray[Any]) -> list[Hashable]:
    """Convert labels to Python scalars; dates stay, or they would become integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def check_sample_weight(weights: ArrayLike | None, n_rows: int) -> Floats:
    if weights is None:
        return np.ones(n_rows)
    checked = check_array(
        check_labels(weights, "sample_weight", n_rows),
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if not checked.any():
        raise ValueError("Every sample_weight is zero. Give some rows a weight.")
    return checked


def as_seed(random_state: Any) -> int:
    """Return a whole number as it is, and else draw one."""
    rng = check_random_state(random_state)
    return int(
        random_state if isinstance(random_state, Integral) else rng.randint(2**31)
    )


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(
            f"coverage must be a share between 0 and 1, such as 0.9, got {coverage!r}."
        )


def check_classes(y: ArrayLike, n_rows: int) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each row's index among them."""
    if getattr(getattr(y, "dtype", None), "names", None):
        raise ValueError(
            "y has fields, not classes. AutoSurvival takes times to an event."
        )
    labels = native_labels(check_labels(y, "y", n_rows))
    column_or_1d(y, warn=True)
    if labels.dtype.kind not in "mM":
        check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def require_target(estimator: Any, y: ArrayLike | None) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def labelled_rows(y: Any, n_rows: int) -> tuple[Indices, NDArray[Any]]:
    """Return the rows that have a label, and those labels."""
    if y is None:
        return np.arange(0), np.arange(0)
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    check_labels(np.zeros(values.shape, dtype=bool), "y", n_rows)
    (rows,) = np.nonzero(~is_missing(values.ravel()))
    return rows, values.ravel()[rows]
