"""Match the names that a user or a model gives to those in a file."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ..._core._text import format_names
from ._source import MOST_COLUMNS, Row


def name_of(cell: Any) -> str:
    text = "" if cell is None else str(cell).lstrip("\ufeff")
    return " ".join(unicodedata.normalize("NFC", text).split())


def key(name: Any) -> str:
    """Return the same for names that differ in case, spaces or underscores."""
    return " ".join(name_of(name).casefold().replace("_", " ").split()) or name_of(name)


def find_header(head: Iterable[Row], wanted: Collection[str]) -> tuple[int, int, int]:
    """Find the first row with the most wanted names, and then with the most words.

    Return those two counts and the row's number negated, so that greater is better.
    """
    keys, best = set(map(key, wanted)), (0, 0, -1)
    for number, cells in head:
        names = [key(c) for c in cells[:MOST_COLUMNS] if isinstance(c, str)]
        n_words = sum(name[:1].isalpha() for name in names)
        best = max(best, (len(keys.intersection(names)), n_words, -number))
        if best[0] == len(keys):
            break
    return best


def suggest(name: str, names: Sequence[str]) -> str:
    by_key = {key(each): each for each in names}
    if near := difflib.get_close_matches(key(name), by_key, cutoff=0.5):
        return f"The nearest are {format_names(by_key[each] for each in near)}."
    return f"It has {format_names(each[:40] for each in names)}."
