"""Match the names that a user or a model gives to a file's columns and sheets.

Names match regardless of letter case, spacing and underscores. The same matching finds
the header among a file's first rows, which may start with a title.
"""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..._core._text import format_names
from ._source import MOST_COLUMNS, Row

# A "name" may be a whole line of a misread file, so a message shows only this much.
_QUOTED_LETTERS = 40


class Header(NamedTuple):
    """A row that may be the header. By default it is the first."""

    number: int = 1
    n_wanted: int = 0  # how many of the wanted names it has
    n_words: int = 0  # how many of its cells start with a letter

    @property
    def rank(self) -> tuple[int, int, int]:
        """A key that is greater for a likelier header. The earlier row wins a tie."""
        return self.n_wanted, self.n_words, -self.number


def clean_name(cell: object) -> str:
    """Return a header's cell as a name, with single spaces and no byte order mark."""
    if cell is None:
        return ""
    text = unicodedata.normalize("NFC", str(cell).lstrip("\ufeff"))
    return " ".join(text.split())


def match_key(name: object) -> str:
    """Return the same for names that differ in case, spaces or underscores."""
    cleaned = clean_name(name)
    words = cleaned.casefold().replace("_", " ").split()
    if not words:  # it is empty, or all underscores
        return cleaned
    return " ".join(words)


def find_header(rows: Iterable[Row], wanted: Collection[str]) -> Header:
    """Find the first row with the most `wanted` names, and then with the most words."""
    wanted_keys = set(map(match_key, wanted))
    best = Header()
    for number, cells in rows:
        keys = [match_key(c) for c in cells[:MOST_COLUMNS] if isinstance(c, str)]
        header = Header(
            number,
            n_wanted=len(wanted_keys.intersection(keys)),
            n_words=sum(key[:1].isalpha() for key in keys),
        )
        if header.rank > best.rank:
            best = header
        if best.n_wanted == len(wanted_keys):
            break
    return best


def suggest(name: str, names: Sequence[str]) -> str:
    """Return a sentence with the `names` that a misspelt one may mean, or with all."""
    by_key = {match_key(each): each for each in names}
    near = difflib.get_close_matches(match_key(name), by_key, cutoff=0.5)
    if near:
        return f"The nearest are {format_names(by_key[key] for key in near)}."
    return f"It has {format_names(each[:_QUOTED_LETTERS] for each in names)}."
