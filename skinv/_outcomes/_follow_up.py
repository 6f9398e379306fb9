"""Read a user's y of times to an event: a frame, or scikit-survival's structured array.

Such a y has a time and an event for each row. The event is 0 for a row that was
censored at that time, and otherwise the number of its cause. The survival outcome reads
every y through this module.
"""

from typing import Any

import numpy as np
import pandas as pd

from .._core._text import format_names, in_words
from .._core._types import Floats, Indices

# An event code above this is more likely a time, or a wrong column, than a cause.
_MOST_CAUSES = 10
_HOW_TO_PASS = (
    "Pass a frame with the columns time and event, which is 0 for a censored row and "
    "otherwise its cause, 1, 2 and so on, or scikit-survival's structured array."
)


def is_timed(y: object) -> bool:
    """Return whether y is a structured array, or a frame with a time and an event."""
    if _field_names(y):
        return True
    names = {str(name).casefold() for name in getattr(y, "columns", ())}
    return "time" in names and not names.isdisjoint({"event", "cause"})


def as_times(y: Any) -> pd.DataFrame:
    """Return a frame of two numeric columns, the time and the event. Gaps are NaN.

    The second column is named "event", or "cause" if the user named it so. That name
    declares that its codes are competing causes.
    """
    fields = _field_names(y)
    if fields:
        frame = pd.DataFrame({name: y[name] for name in fields})
    elif hasattr(y, "columns"):
        frame = pd.DataFrame({name: np.asarray(y[name]) for name in y.columns})
    else:
        raise ValueError(
            f"y must hold times to an event, but has no columns. {_HOW_TO_PASS}"
        )
    frame = frame.rename(columns=lambda name: str(name).casefold())
    if _starts_with_event(frame, is_array=bool(fields)):
        frame.columns = pd.Index(["event", "time"])

    names = ["time", "cause" if "cause" in frame else "event"]
    if not set(names) <= set(frame) or {"event", "cause"} <= set(frame):
        raise ValueError(
            f"y has the columns {format_names(frame.columns)}. {_HOW_TO_PASS}"
        )
    for name in names:
        column = frame[name]
        is_dated = column.dtype.kind in "Mm"
        if is_dated or pd.to_numeric(column, errors="coerce").count() < column.count():
            raise ValueError(
                f"The {name} in y must be a number, such as days or a code, but holds "
                f"{format_names(column.dropna().unique(), 3)}. {_HOW_TO_PASS}"
            )
    return frame[names].apply(pd.to_numeric).astype(np.float64)


def read_times(
    y: object, n_rows: int, *, checks_coding: bool
) -> tuple[Floats, Indices]:
    """Return each row's time and event, and refuse gaps and impossible values.

    With `checks_coding`, events such as 1 and 2 without any 0 are refused too. They
    could be two causes, or R's codes for censored and dead.
    """
    frame = as_times(y)
    time, event = frame.to_numpy().T
    if len(time) != n_rows:
        raise ValueError(f"y has {len(time):,} rows, but X has {n_rows:,}.")
    is_known = np.isfinite(time + event)
    if not is_known.all():
        raise ValueError(
            f"y lacks a finite time or an event in {np.sum(~is_known):,} rows, first "
            f"at position {is_known.argmin()}. A censored row needs the event 0."
        )
    if not np.isin(event, range(_MOST_CAUSES + 1)).all():
        hint = _HOW_TO_PASS
        if len(np.unique(time)) <= _MOST_CAUSES:
            hint = "Are the two swapped?"
        raise ValueError(
            f"The event in y runs from {event.min():g} to {event.max():g}, but must be "
            f"0 or a cause from 1 to {_MOST_CAUSES}. {hint}"
        )
    if time.min() < 0:
        raise ValueError(
            f"The time in y is negative in {np.sum(time < 0):,} rows, first at "
            f"position {np.argmax(time < 0)}. Count it from the start of each row's "
            "follow-up."
        )
    if checks_coding and 0 < event.min() < event.max() and "cause" not in frame:
        codes = in_words(f"{code:g}" for code in np.unique(event))
        raise ValueError(
            f"The event is coded {codes}, with no 0. "
            "If 1 means censored, as in R, subtract 1 (or of two codes, pass --event "
            "2). If all are causes and no row is censored, name the column cause."
        )
    return time, event.astype(np.intp)


def _field_names(y: object) -> tuple[str, ...] | None:
    """Return the names of a structured array's fields, or None for anything else."""
    return getattr(getattr(y, "dtype", None), "names", None)


def _starts_with_event(frame: pd.DataFrame, *, is_array: bool) -> bool:
    """Return whether the columns are in scikit-survival's order: event, then time.

    That library allows any names. `is_array` says that y was a structured array.
    """
    if frame.shape[1] != 2:
        return False
    kind = frame.dtypes.iloc[0].kind
    if kind == "b":
        return True
    # scikit-survival codes competing causes as integers. Times may be integers too, so
    # only the order distinguishes the two, unless their names say otherwise.
    is_named = frame.columns[0] in ("time", "cause") or frame.columns[1] == "event"
    return is_array and kind in "iu" and not is_named
