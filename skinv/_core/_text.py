"""Format names, lists and numbers for messages and reports.

Names come from users' tables and may hold anything, so each is made `printable` first.
"""

from collections.abc import Iterable
from datetime import datetime, time

import numpy as np

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling


def printable(value: object) -> str:
    """Return the value as text, with control characters escaped.

    Such characters could otherwise change what a terminal shows. A time at midnight is
    shown as its date.
    """
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    # pandas.NaT is a datetime too. It differs from itself, and has no time.
    if isinstance(value, datetime) and value == value and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, tuple):
        return f"({', '.join(map(printable, value))})"
    return "".join(map(_escape, str(value)))


def _escape(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return ascii(character)[1:-1]  # without the quotes


def format_names(names: Iterable[object], limit: int = 10) -> str:
    """List up to `limit` names, with texts in quotes, and say how many more follow."""
    shown = [
        repr(str(name)) if isinstance(name, str) else printable(name) for name in names
    ]
    listed = ", ".join(shown[:limit])
    if len(shown) > limit:
        return f"{listed} and {len(shown) - limit} more"
    return listed


def in_words(items: Iterable[str], limit: int = 4) -> str:
    """Join items as "a, b and c", or beyond the `limit` as "a, b and 7 more"."""
    parts = list(items)
    if len(parts) > limit:
        n_shown = limit - 1
        parts = [*parts[:n_shown], f"{len(parts) - n_shown:,} more"]
    if len(parts) < 2:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def format_number(value: float, beside: Iterable[float] = ()) -> str:
    """Give three decimals below 1, and at least three significant digits above.

    NaN gives an empty text. A value under 0.01 keeps two significant digits, unless it
    is shown `beside` other values, as in a table's column. It then gets enough decimals
    to show two digits of the largest of those values, from three to seven.
    """
    if np.isnan(value):
        return ""
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"

    size = abs(value)
    largest = max((abs(other) for other in beside if np.isfinite(other)), default=0)
    # Follow the other values if seven decimals can show the largest of them, or if this
    # value is so much smaller that it is only rounding error.
    follows_others = largest >= 1e-6 or size < 1e-9 * largest
    # Adding 0.0, here and below, turns a -0.0 into 0.0.
    if size < 0.01 and follows_others:
        decimals = int(np.clip(1 - np.floor(np.log10(largest)), 3, 7))
        return f"{round(value, decimals) + 0.0:.{decimals}f}"
    if 0 < size < 0.01:
        return f"{value:.2g}"
    if size >= 1e9:
        return f"{value:.3g}"
    # Give 3 decimals below 1, 2 below 10, 1 below 100, and none from there on.
    decimals = 3 - int(np.searchsorted([1, 10, 100], size, "right"))
    return f"{value + 0.0:,.{decimals}f}"
