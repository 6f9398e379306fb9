"""Compare the names of environments, which users spell in more than one way.

A model that was fitted on site 7 may be asked to predict for site "007", and a table
may hold both "Oslo" and "oslo ". Two functions normalise such names.

- `_as_displayed` removes the differences that a reader would overlook, such as letter
  case and spaces. A fit keeps such names apart as environments, but warns of them.
- `_matching_key` also ignores the type, so 7 matches "007". A prediction uses it to
  find each row's environment among those that the model knows.

A *label* here is a row's value of ``groups``, and is a tuple if ``groups`` has several
columns. The automatic and the adapted estimators call this module.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..exceptions import EnvironmentWarning
from ._checks import as_keys
from ._columns import as_objects, raw_columns
from ._quiet import warn
from ._text import format_names, printable
from ._types import Indices

# The limit on digits keeps `int` from refusing a very long text.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,100}(\.0)?")
_PERIOD = re.compile(
    r"""
    (FY\ ?)?                 # a fiscal year
    (19\d\d|20[0-4]\d)       # the year, from 1900 to 2049
    ( \.0                    # which was read as a float,
    | [-/\ ]?[QHW]\d\d?      # or has a quarter, a half or a week,
    | ([-/]\d\d){0,2}        # or perhaps a month and a day
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def row_environments(
    groups: Any, n_rows: int, names: Sequence[Any] | NDArray[Any]
) -> NDArray[np.object_]:
    """Return a label for each row, from ``groups`` as `predict` takes it.

    ``groups`` may be a column, several columns, or one label for all rows. Labels may
    be missing. `names` are the environments that the model knows.
    """
    if hasattr(groups, "columns") or np.ndim(groups) == 2:
        columns = [as_objects(values) for _, values in raw_columns(groups)]
        groups = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    elif _is_one_label(groups, names):
        groups = [groups] * n_rows
    labels = pd.Series(list(groups), dtype=object).to_numpy()
    if len(labels) != n_rows:
        raise ValueError(
            f"groups has {len(labels)} values, but X has {n_rows} rows. Pass one "
            "environment for each row, or a single one for all."
        )
    return labels


def _is_one_label(groups: Any, names: Sequence[Any] | NDArray[Any]) -> bool:
    """Return whether `groups` is a single label that stands for all rows."""
    if np.ndim(groups) == 0:
        return True
    # A tuple is one label only if the model's own labels are tuples.
    return isinstance(groups, tuple) and len(names) > 0 and isinstance(names[0], tuple)


def find_environments(groups: Any, n_rows: int, names: NDArray[Any]) -> Indices:
    """Return each row's position among the known `names`, or -1 if it has none.

    A name that is spelt exactly is preferred to one in another type or letter case.
    """
    # `printable` gives a name's exact text, apart from escaping control characters.
    by_text = {}
    by_key = defaultdict(list)
    for position, name in enumerate(as_keys(names)):
        by_text[printable(name)] = position
        by_key[_matching_key(name)].append(position)

    codes, labels = pd.factorize(row_environments(groups, n_rows, names))
    # A missing label has the code -1, and so takes the extra entry at the end.
    positions = np.full(len(labels) + 1, -1, dtype=np.intp)
    for code, label in enumerate(labels):
        text = printable(label)
        matches = [by_text[text]] if text in by_text else by_key[_matching_key(label)]
        if len(matches) == 1:
            positions[code] = matches[0]
        elif len(matches) > 1:
            warn(
                f"The environment {text!r} could be {format_names(names[matches])}, "
                "and is taken to be a new one. Spell it as in training.",
                EnvironmentWarning,
                stacklevel=4,
            )
    return positions[codes]


def distinct_environments(labels: NDArray[np.object_]) -> list[Any]:
    """Return the distinct environments among the labels, as text or tuples of texts.

    Text can be stored in any file, whatever type the labels had. Of several spellings
    of one name, the first is kept. Missing and empty labels are left out.
    """
    names: dict[Hashable, Any] = {}
    for label in pd.factorize(labels)[1]:
        names.setdefault(_matching_key(label), _as_text(label))
    return [name for name in names.values() if any(name)]


def warn_of_look_alikes(names: NDArray[Any]) -> None:
    """Warn of distinct names that a reader would take for the same."""
    spellings = defaultdict(list)
    for name in names.tolist():
        spellings[_as_displayed(name)].append(ascii(name))
    alike = [name for same in spellings.values() if len(same) > 1 for name in same]
    if alike:
        warn(
            f"The environments {', '.join(alike[:10])} differ only in letter case, "
            "spaces, a last full stop, invisible characters, Unicode form or rounding, "
            "and are treated as distinct. If they are the same, spell them alike.",
            EnvironmentWarning,
            stacklevel=4,
        )


def are_times(names: NDArray[Any]) -> bool:
    """Tell whether environments are dates, years, or periods such as "2021Q3"."""
    if len(names) == 0:
        return False
    if names.dtype.kind == "M":
        return True
    if all(isinstance(name, date | pd.Period) for name in names):
        return True
    texts = [printable(name) for name in as_keys(names)]
    # Alphabetical order is chronological only if all texts have their digits in the
    # same places. Replacing every digit by 0 shows each text's pattern.
    formats = {re.sub(r"\d", "0", text) for text in texts}
    return len(formats) == 1 and all(_PERIOD.fullmatch(text) for text in texts)


def _as_text(label: Hashable) -> str | tuple[Any, ...]:
    if isinstance(label, tuple):
        return tuple(map(_as_text, label))
    return printable(label)


def _as_displayed(name: Any) -> Any:
    """Return the same value for names that a reader would take for the same."""
    if isinstance(name, tuple):
        return tuple(map(_as_displayed, name))
    if isinstance(name, float | np.floating):
        # Round to the seven digits of single precision, so that a float32 matches its
        # float64. Large numbers keep three decimals, or distinct ids would merge.
        return f"{name:.3f}" if abs(float(name)) >= 1e4 else f"{name:.7g}"
    if not isinstance(name, str):
        return name
    text = unicodedata.normalize("NFKC", name).casefold().rstrip(". ")
    text = " ".join(text.split())
    return "".join(filter(str.isprintable, text)).strip()


def _matching_key(name: Any) -> Hashable:
    """Return the same key for 7, 7.0 and "007", and for a date and its text.

    Other texts keep their digits, since "1.10" and "1.1" may be different versions.
    """
    if isinstance(name, tuple):
        return tuple(map(_matching_key, name))
    if isinstance(name, bool | np.bool_):
        return int(name)
    if isinstance(name, float | np.floating):
        return int(name) if name.is_integer() else _as_displayed(name)
    text = _as_displayed(name if isinstance(name, str) else printable(name))
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.removesuffix(".0"))
    return text
