"""Tell from its cells whether a column holds numbers, dates or text."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import _spelling as spelling
from ._notes import Note

_SAMPLE, _MOST_STRAY, _FEW_VALUES, _EXACT_DIGITS = 1000, 0.1, 20, 15
_LETTERED_CODE = re.compile(r"[A-Z]{1,2}\d+(\.\d+)?")
# Three zeros could be thousands, so they wait until the decimal mark is known.
_ZEROS = re.compile(r"\.00?$")
_DATED = re.compile(r"dat(e|um)|(?<![a-z])(dob|day)(?![a-z])", re.IGNORECASE)
# Spaces that look like the plain one, and those that can't be seen.
_SPACES = str.maketrans("\u00a0\u2007\u2009\u202f\u3000", " " * 5, "\u200b\ufeff")


class Cells:
    """A column's distinct cells without their padding, and each row's place there.

    The last is the empty text, which stands for None, NaN and their like.
    """

    def __init__(self, name: str, values: NDArray[Any], missing: Collection[str] = ()):
        if values.dtype.kind in "mM":
            values = pd.Series(values).to_numpy(object)
        try:
            codes, distinct = pd.factorize(values)
        except TypeError as error:
            raise TypeError(
                f"The column {name!r} can't be read: {error}. Give each cell one value."
            ) from error
        self.name, self.values = name, [*map(_bare, distinct), ""]
        if gaps := set(map(_as_code, missing)):
            self.values = ["" if _is_among(v, gaps) else v for v in self.values]
        self.codes = codes % len(self.values)
        self.texts = [value for value in self.values if isinstance(value, str)]

    def spread(self, by_value: Sequence[Any]) -> NDArray[np.object_]:
        """Give each row what belongs to its value."""
        return np.array(by_value, object)[self.codes]

    def note(self, topic: str, is_meant: Any, *how: str) -> list[Note]:
        """Return a note on the rows whose values are marked, if there are any."""
        if not any(is_meant):
            return []
        (rows,) = np.nonzero(np.asarray(is_meant)[self.codes])
        return [
            Note(topic, self.name, self.values[self.codes[row]], rows, *how)
            for row in rows[:1]
        ]

    def note_on(self, topic: str, value: Any, *how: str) -> list[Note]:
        return self.note(topic, [each is value for each in self.values], *how)


def kind_of(cells: Cells, order: str | None) -> tuple[str, list[Note]]:
    """Return "numbers", "dates", "text" or "empty", and why where there is doubt."""
    is_present = ~np.array(list(map(spelling.is_gap, cells.values)))
    if not len(present := cells.codes[is_present[cells.codes]]):
        return "text" if len(set(cells.texts)) > 2 else "empty", []
    labelled = [v for v in cells.values if isinstance(v, spelling.Labelled)]
    if len(labelled) > max(1, is_present.sum() / 2):
        return "text", []
    if labelled:  # such as the ends of a scale, or 999 for "refused"
        return "numbers", cells.note_on("labelled", max(labelled, key=abs))
    if code := _padded_code(cells):
        return "text", cells.note_on("codes", code)
    codes, counts = np.unique(
        present[:: 1 + len(present) // _SAMPLE], return_counts=True
    )
    sample = [cells.values[code] for code in codes]
    is_number = ~np.isnan([spelling.to_numbers(sample, m) for m in ".,"]).all(axis=0)
    # Many measurements and a word or two: the words stand for gaps.
    has_words_for_gaps = is_number.sum() > _FEW_VALUES and (~is_number).sum() <= 2
    if np.average(is_number, weights=counts) >= 1 - _MOST_STRAY or has_words_for_gaps:
        if notes := _lettered_codes(cells, len(present)):
            return "text", notes
        is_dated = _DATED.search(cells.name) and all(map(spelling.from_serial, sample))
        return "numbers", cells.note_on("like serials", sample[0] if is_dated else None)
    orders = order or "dmy", "mdy"
    is_date = ~np.isnat([spelling.to_dates(sample, o) for o in orders]).all(axis=0)
    if np.average(is_date, weights=counts) > 1 / 3:
        is_date |= np.array(list(map(spelling.looks_dated, sample)))
    if np.average(is_date, weights=counts) >= 1 - _MOST_STRAY:
        short = next(filter(spelling.has_short_year, cells.texts), None)
        return "dates", [] if order else cells.note_on("short year", short)
    is_other = is_number | is_date
    if np.average(is_other, weights=counts) > 0.5:
        word = sample[np.argmin(is_other)]
        topic = "codes" if _LETTERED_CODE.fullmatch(str(word)) else "words"
        return "text", cells.note_on(topic, word)
    # So many measurements with a unit, say, are no levels.
    if len(sample) > _FEW_VALUES and all(str(v)[0].isdigit() for v in sample):
        return "text", cells.note_on("words", sample[np.argmin(is_other)])
    return "text", []


def are_units(rows: Sequence[Sequence[Any]]) -> bool:
    """Tell whether the first row has words, and no number, above columns of numbers."""

    def is_number(cell: Any) -> bool:
        return any(np.isfinite(spelling.to_number(_bare(cell), mark)) for mark in ".,")

    n_cells = n_units = 0
    for first, *others in zip(*rows, strict=True):
        if is_number(first) or str(first).startswith(("<", ">")):
            return False
        if not spelling.is_gap(_bare(first)):
            is_numeric = sum(map(is_number, others)) > len(others) / 2
            n_cells, n_units = (
                n_cells + 1,
                n_units + (is_numeric and first not in others),
            )
    return n_units >= min(2, n_cells) > 0


def _padded_code(cells: Cells) -> str | None:
    """Return digits that a number would not keep, if all the texts are digits."""
    if not all(text.isdigit() or spelling.is_gap(text) for text in cells.texts):
        return None
    codes = (t for t in cells.texts if t.isdigit() and len(t) > 1)
    return next((t for t in codes if t[0] == "0" or len(t) > _EXACT_DIGITS), None)


def _lettered_codes(cells: Cells, n_present: int) -> list[Note]:
    """Find V57 among 250.01. One may be a slip, and measurements hardly repeat."""
    if len(cells.values) > 0.8 * n_present:
        return []
    is_code = [isinstance(v, str) and _LETTERED_CODE.fullmatch(v) for v in cells.values]
    notes = cells.note("codes", list(map(bool, is_code)))
    return [note for note in notes if len(note.rows) > 1]


def _bare(cell: Any) -> Any:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if not isinstance(cell, str):
        return cell
    return (cell if cell.isascii() else cell.translate(_SPACES)).strip()


def _is_among(cell: Any, codes: set[str]) -> bool:
    forms = [cell, float(cell)] if isinstance(cell, spelling.Labelled) else [cell]
    return not codes.isdisjoint(map(_as_code, forms))


def _as_code(cell: Any) -> str:
    """Spell -999 in one way."""
    return _ZEROS.sub("", spelling.as_text(cell).replace(",", "."))
