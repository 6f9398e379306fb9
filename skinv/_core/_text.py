"""Put users' names into messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling


def printable(value: Any) -> str:
    """Return the value as text, with whatever could steer a terminal escaped."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return "".join(
        letter if letter.isprintable() or letter in _JOINERS else ascii(letter)[1:-1]
        for letter in str(value)
    )


def format_names(names: Iterable[Any], limit: int = 10) -> str:
    shown = [repr(str(n)) if isinstance(n, str) else printable(n) for n in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
