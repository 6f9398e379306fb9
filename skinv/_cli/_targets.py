"""Turn a file's target into classes, amounts, counts or times to an event."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._text import format_names, printable
from .._outcomes import Binary, guess_task, of_classes
from ._notes import note

MOST_CLASSES, _FEW_VALUES = 1000, 20
_OTHER_TASK = {
    "classification": ("classes", "regression"),
    "regression": ("amounts", "classification"),
}
_TRUTH = {"true", "false"}


def as_target(
    y: pd.Series, typed: NDArray[np.object_], task: str | None
) -> tuple[pd.Series, str]:
    """Return the target in the type that its cells suggest, and the task."""
    n_values, is_text = y.nunique(), y.dtype == "category"
    if n_values < 2:
        raise ValueError(
            f"All rows have the same {y.name!r}, so there is nothing to learn."
        )
    is_whole = not is_text and bool(((y % 1 == 0) & (y.abs() < 2**53)).all())
    if task is None:
        task, n_whole = guess_task(y)
        if n_whole > 2:
            taken, other = _OTHER_TASK[task]
            note(
                f"The {n_values:,} whole numbers in {y.name!r} are taken as {taken}. "
                f"If that is wrong, pass --task {other}."
            )
    if task == "regression":
        if is_text:
            raise ValueError(
                "A target under --text has classes, so drop --task regression."
            )
        return y, task
    if n_values > min(MOST_CLASSES, max(_FEW_VALUES, len(y) / 2)):
        raise ValueError(
            f"The target {y.name!r} has {n_values:,} classes in {len(y):,} rows. The "
            f"limit is {MOST_CLASSES:,} classes, and half the rows. If it holds "
            "amounts, pass --task regression."
        )
    if not is_whole:
        return y.astype(object).map(str), task
    return y.astype(bool if {t.lower() for t in set(typed)} <= _TRUTH else int), task


def event_codes(status: pd.Series, event: str | None) -> dict[str, int] | None:
    """Return each value's cause, or 0 for censored, unless they are just those."""
    values = np.array(sorted(status.dropna().unique()))
    if values.dtype.kind == "f" and (event is None or len(values) != 2):
        return None
    names = np.array([_as_name(value) for value in values])
    outcome = of_classes(names)
    says_yes = set(map(str.casefold, names)) == {"no", "yes"}
    if not (isinstance(outcome, Binary) and (event or says_yes)):
        raise ValueError(
            f"The target {status.name!r} holds {format_names(names)}. With --time, "
            "code it as 0 for censored and 1, 2 and so on for the causes, or if it has "
            "two values, name the event with --event."
        )
    meant: Any = outcome.with_event(event or "yes")
    return {str(name): int(name == meant.label) for name in names}


def as_events(
    status: pd.Series, time: pd.Series, codes: dict[str, int] | None
) -> pd.DataFrame:
    if codes is not None:
        names = status.astype(object).map(_as_name, na_action="ignore")
        if unknown := set(names.dropna()) - codes.keys():
            raise ValueError(
                f"The target {status.name!r} holds {format_names(unknown)}, but the "
                f"model knows {format_names(codes)}."
            )
        status = names.map(codes).astype(float)
    name = "cause" if str(status.name).casefold() == "cause" else "event"
    return pd.DataFrame({"time": time, name: status})


def _as_name(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else printable(value)
