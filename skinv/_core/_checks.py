"""Check and convert the arguments that many entry points share.

Those are labels, sample weights, seeds and coverages. A *label* here is a row's class
or the name of its environment. scikit-learn's own checks are used where they fit. The
functions here also accept labels that are dates or other Python objects, and their
errors say how to mend the input.
"""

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
    """Mark the entries of a 1-d array that are None, NaN, NaT or ``pandas.NA``."""
    if values.dtype == object:
        return np.fromiter(map(_is_missing_value, values), bool, count=len(values))
    return values != values  # only NaN and NaT differ from themselves


def check_labels(values: ArrayLike, name: str, n_rows: int) -> NDArray[Any]:
    """Return one label per row as a 1-d array, or raise if any is missing.

    `name` is the name of the user's argument, such as "groups", for error messages.
    """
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
            # With gaps and mixed types ruled out, NumPy may choose the type.
            labels = np.asarray(values).reshape(n_rows)
    return labels


def native_labels(y: Any) -> Any:
    """Turn labels that are Python objects into numbers, datetime64 or else text.

    scikit-learn's metrics take no objects as classes, except for strings. Labels with
    gaps or of mixed types come back unchanged, so that `check_labels` can refuse them
    with a clear message.
    """
    values = np.asarray(y)
    if values.dtype != object or values.size == 0:
        return y
    items = values.ravel()
    if isinstance(items[0], str) or is_missing(items).any():
        return y

    convert: Callable[[Any], Any]
    if all(isinstance(item, Number | np.bool_) for item in items):
        convert = np.asarray
    elif all(isinstance(item, date) for item in items):
        convert = _as_datetime64
    elif all(type(item) is type(items[0]) for item in items):
        convert = str
    else:
        return y
    return np.reshape([convert(item) for item in items], values.shape)


def _as_datetime64(moment: date) -> np.datetime64:
    if isinstance(moment, datetime) and moment.tzinfo:  # NumPy has no time zones
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(moment)


def count_rows(X: MatrixLike) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def count_columns(X: MatrixLike) -> int:
    """Count the values in one row of X, such as its cells or an image's pixels."""
    if hasattr(X, "shape"):
        return int(np.prod(X.shape[1:]))
    return int(np.size(X[0]))


def as_keys(labels: NDArray[Any]) -> list[Hashable]:
    """Convert labels to Python scalars, to serve as the keys of a dictionary.

    Dates and durations stay NumPy's, since ``tolist`` could turn them into integers.
    """
    if labels.dtype.kind in "mM":
        return list(labels)
    return labels.tolist()


def check_sample_weight(weights: ArrayLike | None, n_rows: int) -> Floats:
    """Return non-negative weights that are not all 0. None gives every row 1."""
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


def as_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return an integer `random_state` as it is, and otherwise draw a seed from it."""
    rng = check_random_state(random_state)  # it also refuses a negative integer
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(rng.randint(2**31))


def check_coverage(coverage: object) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(
            f"coverage must be a share between 0 and 1, such as 0.9, got {coverage!r}."
        )


def check_classes(y: ArrayLike, n_rows: int) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, and each row's index among them."""
    dtype = getattr(y, "dtype", None)
    if getattr(dtype, "names", None):
        raise ValueError(
            "y has fields, not classes. AutoSurvival takes times to an event."
        )
    labels = native_labels(check_labels(y, "y", n_rows))
    column_or_1d(y, warn=True)  # only for scikit-learn's warning about a 2-d column
    # Dates may be classes, though scikit-learn doesn't know them as such.
    if labels.dtype.kind not in "mM":
        check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def require_target(estimator: object, y: ArrayLike | None) -> None:
    """Raise if y is None, in the words that scikit-learn's estimator checks expect."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def labelled_rows(y: ArrayLike | None, n_rows: int) -> tuple[Indices, NDArray[Any]]:
    """Return the positions of the rows whose y is not missing, and their y."""
    if y is None:
        return np.arange(0), np.arange(0)
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    # Gaps are allowed here, so check only the shape.
    check_labels(np.zeros(values.shape, dtype=bool), "y", n_rows)
    values = values.ravel()
    rows = np.flatnonzero(~is_missing(values))
    return rows, values[rows]
