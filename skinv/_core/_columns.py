"""Read the columns of a raw table, with its text, dates and gaps."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._checks import MatrixLike, is_missing, native_labels
from ._text import format_names

_Floats = NDArray[np.float64]

_BLANKS = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none"}
# By decimal mark: a number whose digits may be grouped in threes by the other mark.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SIGNS_OF_UNITS = " %$€£¥"
_MOST_STRAY_TEXT = 0.1


def raw_columns(X: MatrixLike) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and the values of each column of a frame or a dense array."""
    if hasattr(X, "columns"):
        for i, name in enumerate(X.columns):
            yield str(name), np.asarray(X.iloc[:, i] if hasattr(X, "iloc") else X[:, i])
    else:
        X = np.asarray(X, dtype=object if isinstance(X, list) else None)
        for i, values in enumerate(X.reshape(len(X), -1).T):
            yield f"x{i}", values


def categorical_columns(X: MatrixLike) -> set[int]:
    """Return the places of the columns that a frame declares to be categories."""
    kinds = (str(kind).lower() for kind in getattr(X, "dtypes", []))
    return {i for i, kind in enumerate(kinds) if kind.startswith(("categor", "enum"))}


def as_numbers(values: NDArray[Any]) -> tuple[_Floats | None, str, str]:
    """Return a column as floats with NaN for gaps, or None if it holds categories.

    Then come its decimal mark, and how it was read where its type left doubt.
    """
    missing = is_missing(values)
    present, mark, note = values[~missing], ".", ""
    if len(present) and isinstance(present[0], date):
        present = native_labels(present)
    elif len(present) and isinstance(present[0], timedelta):
        present = present.astype("timedelta64[us]")
    numbers = np.full(len(values), np.nan)
    try:
        numbers[~missing] = present.astype(np.float64)
    except (TypeError, ValueError):
        texts, index, counts = np.unique(
            present.astype(str), return_inverse=True, return_counts=True
        )
        parsed, mark, note = _parse_texts(texts, counts)
        if parsed is None:
            return None, mark, note
        numbers[~missing] = parsed[index]
    return np.where(np.isfinite(numbers), numbers, np.nan), mark, note


def is_blank(text: str) -> bool:
    return text.strip().lower() in _BLANKS


def parse_number(text: str, mark: str) -> float:
    """Read a number with that decimal mark; NaN if it is none."""
    text = " ".join(text.lower().split()).strip(_SIGNS_OF_UNITS)
    if not _NUMBERS[mark].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))


def _parse_texts(
    texts: NDArray[np.str_], counts: NDArray[np.intp]
) -> tuple[_Floats | None, str, str]:
    readings = {m: np.array([parse_number(t, m) for t in texts]) for m in _NUMBERS}
    mark = min(readings, key=lambda mark: counts @ np.isnan(readings[mark]))
    unread = np.isnan(readings[mark])
    is_stray = unread & ~np.array([is_blank(text) for text in texts])
    n_read, n_stray = counts @ ~unread, counts @ is_stray
    if not n_read or n_stray > _MOST_STRAY_TEXT * (n_read + n_stray):
        note = f"categories, as it holds {format_names(texts[is_stray], 3)}"
        # So many measurements with a unit, say, are no levels.
        n_numeric = sum(text.lstrip("<>+- ")[:1].isdigit() for text in texts)
        is_numeric = n_read > n_stray or n_numeric > max(50, 0.9 * len(texts))
        return None, mark, note if is_numeric else ""
    note = "numbers with a decimal " + ("point" if mark == "." else "comma")
    if unread.any():
        note += f", and {format_names(texts[unread], 3)} as missing"
    return readings[mark], mark, note


def clip_outliers(values: _Floats) -> _Floats:
    """Bring each column's wild values in to three ranges beyond its middle 80%.

    Where that range is empty, as in a mostly zero column, the middle 98% stand in.
    """
    lows = np.quantile(values, [0.1, 0.01], axis=0, method="higher")
    highs = np.quantile(values, [0.9, 0.99], axis=0, method="lower")
    low, high = (np.where(highs[0] > lows[0], a, b) for a, b in (lows, highs))
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def standardise(values: _Floats) -> _Floats:
    """Clip each column's wild values, and give it a mean of 0 and a spread of 1."""
    values = clip_outliers(values)
    values = values / np.where(values.any(axis=0), np.abs(values).max(axis=0), 1)
    spread = values.std(axis=0)  # what is left of a constant is rounding error
    return (values - values.mean(axis=0)) / np.where(spread > 1e-13, spread, np.inf)
