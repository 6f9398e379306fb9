"""Put users' names, and numbers, into messages."""

from collections.abc import Iterable
from datetime import datetime, time
from typing import Any

import numpy as np

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling


def printable(value: Any) -> str:
    """Return the value as text, with whatever could steer a terminal escaped."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, datetime) and value == value and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, tuple):
        return f"({', '.join(map(printable, value))})"
    return "".join(
        letter if letter.isprintable() or letter in _JOINERS else ascii(letter)[1:-1]
        for letter in str(value)
    )


def format_names(names: Iterable[Any], limit: int = 10) -> str:
    shown = [repr(str(n)) if isinstance(n, str) else printable(n) for n in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def in_words(items: Iterable[str], limit: int = 4) -> str:
    """Join them as "a, b and c", or as "a, b and 7 more"."""
    parts = list(items)
    if len(parts) > limit:
        parts[limit - 1 :] = [f"{len(parts) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_number(value: float, beside: Iterable[float] = ()) -> str:
    """Give three decimals below 1, and three digits above; nothing for NaN.

    A tiny value keeps two digits, or the decimals of those that it stands `beside`.
    """
    size, most = abs(value), max(map(abs, filter(np.isfinite, beside)), default=0)
    if size < 0.01 and (most >= 1e-6 or size < 1e-9 * most):
        decimals = int(np.clip(1 - np.floor(np.log10(most)), 3, 7))
        return f"{round(value, decimals) + 0.0:.{decimals}f}"
    if not np.isfinite(value):
        return "" if np.isnan(value) else "-∞" if value < 0 else "∞"
    if size >= 1e9 or 0 < size < 0.01:
        return f"{value:.3g}" if size > 1 else f"{value:.2g}"
    return f"{value + 0.0:,.{3 - np.searchsorted([1, 10, 100], size, 'right')}f}"
