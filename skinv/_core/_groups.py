"""Environments: reading ``groups``, and sharing rows out among them."""

import re
import unicodedata
from collections import defaultdict
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..exceptions import EnvironmentWarning
from ._checks import as_keys, check_labels
from ._columns import raw_columns
from ._quiet import warn
from ._text import format_names, printable
from ._types import Indices, Mask

# Below this many environments, lone rows among them may be just that.
_FEW_VALUES = 20
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,100}(\.0)?")
_PERIOD = re.compile(
    r"(?i)(FY ?)?(19\d\d|20[0-4]\d)(\.0|[-/ ]?[QHW]\d\d?|([-/]\d\d){0,2})"
)


def missing_groups_error(caller: str, advice: str = "") -> ValueError:
    return ValueError(
        f"{caller} needs groups, the environment of each row, but got none. Pass "
        "groups=... Inside a search, cross_validate or a Pipeline, scikit-learn hands "
        "them on only after sklearn.set_config(enable_metadata_routing=True) (then "
        "cross_validate takes params={'groups': ...}); EnvironmentSearchCV needs no "
        f"such setting. {advice}".strip()
    )


def read_groups(groups: Any, n_rows: int, caller: str) -> NDArray[Any]:
    """Return one label per row. That of several columns is a tuple."""
    if groups is None:
        raise missing_groups_error(caller)
    table = groups
    if not hasattr(groups, "columns"):
        table = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
        if table.ndim == 1 and len(table) and isinstance(table[0], tuple | np.void):
            table = np.array(table.tolist(), dtype=object)
    if len(table.shape) != 2 or table.shape[1] < 2:
        return check_labels(groups, "groups", n_rows)
    columns = [check_labels(part, "groups", n_rows) for _, part in raw_columns(table)]
    parts = (c.astype("M8[us]") if c.dtype.kind == "M" else c for c in columns)
    return np.fromiter(zip(*(p.tolist() for p in parts), strict=True), object, n_rows)


def encode_groups(
    groups: ArrayLike | None, n_rows: int, caller: str
) -> tuple[NDArray[Any], Indices]:
    """Return the sorted environments, and each row's index among them."""
    labels = read_groups(groups, n_rows, caller)
    environments, index = np.unique(labels, return_inverse=True)
    _warn_about_look_alikes(environments)
    return environments, index


def check_groups(
    groups: ArrayLike | None, n_rows: int, caller: str
) -> tuple[NDArray[Any], Indices]:
    """Like `encode_groups`, for callers that compare environments."""
    environments, index = encode_groups(groups, n_rows, caller)
    if len(environments) < 2:
        raise ValueError(
            f"{caller} compares environments, but groups holds only one environment "
            f"({format_names(environments)}; n_samples={n_rows}). Pass rows from at "
            "least two environments."
        )
    refuse_row_ids(index)
    return environments, index


def refuse_row_ids(index: Indices) -> None:
    sizes = np.bincount(index)
    n_single = np.sum(sizes == 1)
    if len(sizes) > _FEW_VALUES and n_single > len(sizes) / 2:
        raise ValueError(
            f"{n_single} of the {len(sizes)} values in groups occur only "
            "once, so it looks like a row id or a measurement, not an environment. "
            "Pass a label that many rows share (a site, a year), or bin the values."
        )


def is_tiny(sizes: Indices) -> Mask:
    """Mark environments so small, beside the largest, that their noise drowns it."""
    return (sizes > 0) & (sizes < min(32, sizes.max() / 20))


def rows_by_code(codes: Indices) -> list[Indices]:
    """Return the positions of the rows with code 0, 1, ... in one sort."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def sample_within_environments(
    shuffled: Indices, index: Indices, fraction: float
) -> Indices:
    """Take that fraction of each environment's `shuffled` rows, but never all."""
    parts = [
        members[: min(round(fraction * len(members)), len(members) - 1)]
        for members in rows_by_code(index[shuffled])
    ]
    return np.sort(shuffled[np.concatenate(parts)])


def _appearance(name: Any) -> Any:
    """Return the same value for names that a reader would take for the same."""
    if isinstance(name, tuple):
        return tuple(map(_appearance, name))
    if isinstance(name, float | np.floating):
        # To single precision, but never so coarsely that whole units are lost.
        return f"{name:.3f}" if abs(float(name)) >= 1e4 else f"{name:.7g}"
    if not isinstance(name, str):
        return name
    words = unicodedata.normalize("NFKC", name).casefold().rstrip(". ").split()
    return "".join(filter(str.isprintable, " ".join(words))).strip()


def row_environments(groups: Any, n_rows: int, names: Any) -> NDArray[np.object_]:
    """Return a label for each row, from ``groups`` as `predict` takes them.

    One label stands for all rows. The known `names` tell whether a tuple is one.
    """
    if hasattr(groups, "columns") or np.ndim(groups) == 2:
        parts = [part.astype(object) for _, part in raw_columns(groups)]
        groups = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    elif np.ndim(groups) == 0 or (
        isinstance(groups, tuple) and any(isinstance(name, tuple) for name in names[:1])
    ):
        groups = [groups] * n_rows
    labels = pd.Series(list(groups), dtype=object).to_numpy()
    if len(labels) != n_rows:
        raise ValueError(
            f"groups has {len(labels)} values, but X has {n_rows} rows. Pass one "
            "environment for each row, or a single one for all."
        )
    return labels


def distinct_environments(labels: NDArray[np.object_]) -> list[Any]:
    """Name each environment among the labels once, in text that any file can hold."""
    names: dict[Any, Any] = {}
    for label in pd.factorize(labels)[1]:
        names.setdefault(_loosely(label), _as_text(label))
    return [name for name in names.values() if any(name)]


def _as_text(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_as_text, label))
    return printable(label)


def find_environments(groups: Any, n_rows: int, names: NDArray[Any]) -> Indices:
    """Return each row's place among the `names`, or -1 for another or a missing one.

    A name may come in another type or letter case.
    """
    codes, labels = pd.factorize(row_environments(groups, n_rows, names))
    exact, alike = {}, defaultdict(list)
    for place, name in enumerate(as_keys(names)):
        exact[printable(name)] = place
        alike[_loosely(name)].append(place)
    places = []
    for label in labels:
        found = (
            [exact[key]]
            if (key := printable(label)) in exact
            else alike[_loosely(label)]
        )
        if len(found) > 1:
            warn(
                f"The environment {key!r} could be {format_names(names[found])}, and "
                "is taken to be a new one. Spell it as in training.",
                EnvironmentWarning,
                stacklevel=4,
            )
        places.append(found[0] if len(found) == 1 else -1)
    return np.array([*places, -1], dtype=np.intp)[codes]


def _loosely(name: Any) -> Any:
    """Return the same for 7, 7.0 and "007", and for a date and its text.

    Other texts keep their digits, as "1.10" may come after "1.9".
    """
    if isinstance(name, tuple):
        return tuple(map(_loosely, name))
    if isinstance(name, bool | np.bool_):
        return int(name)
    if isinstance(name, float | np.floating):
        return int(name) if name.is_integer() else _appearance(name)
    text = _appearance(name if isinstance(name, str) else printable(name))
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.removesuffix(".0"))
    return text


def _warn_about_look_alikes(environments: NDArray[Any]) -> None:
    spellings = defaultdict(list)
    for name in environments.tolist():
        spellings[_appearance(name)].append(ascii(name))
    alike = [name for names in spellings.values() if len(names) > 1 for name in names]
    if alike:
        warn(
            f"The environments {', '.join(alike[:10])} differ only in letter case, "
            "spaces, a last full stop, invisible characters, Unicode form or rounding, "
            "and are treated as distinct. If they are the same, spell them alike.",
            EnvironmentWarning,
            stacklevel=4,
        )


def balanced_counts(sizes: Indices, total: int) -> Indices:
    """Share out at most `total` rows as equally as the sizes allow."""
    ascending = np.sort(sizes)
    left = total - (np.cumsum(ascending) - ascending)
    # The quota if the k smallest environments give all they have, at its best k.
    quota = np.max(left // np.arange(len(sizes), 0, -1))
    return np.minimum(sizes, quota)


def are_times(names: NDArray[Any]) -> bool:
    """Tell whether environments are dates, years, or texts that start with a year."""
    if len(names) == 0:
        return False
    if names.dtype.kind == "M" or all(isinstance(n, date | pd.Period) for n in names):
        return True
    texts = [printable(name) for name in as_keys(names)]
    is_even = len({re.sub(r"\d", "0", text) for text in texts}) == 1
    return is_even and all(map(_PERIOD.fullmatch, texts))
