"""Decide what each column holds, and turn its cells into values."""

import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._core._columns import is_blank
from ...exceptions import ColumnWarning
from . import _spelling as spelling
from ._table import Block, Table

_SAMPLE, _MOST_STRAY, _MOST_LEVELS, _FEW_VALUES, _EXACT_DIGITS = 1000, 0.1, 200, 20, 15
# "None" and "-" are missing among numbers, but are often meant among words.
_MISSING_WORDS = {"?", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class Column:
    """How a column is read. A model stores it as a dictionary."""

    name: str
    kind: str  # "numbers", "dates" or "text"
    levels: list[str] | None = None  # of text with few values, the commonest first
    as_typed: bool = False  # whether even "NA" is a value


@dataclass(frozen=True)
class _Habit:
    """A way of spelling that differs between files, under the name of its flag."""

    flag: str
    evidence: Callable[[Iterable[str]], spelling.Evidence]
    choices: tuple[str, str]
    question: str


_HABITS = {
    "numbers": _Habit(
        "decimal",
        spelling.decimal_evidence,
        (".", ","),
        "which mark is the decimal one",
    ),
    "dates": _Habit(
        "dates", spelling.date_evidence, ("dmy", "mdy"), "whether day or month is first"
    ),
}


class _Cells:
    """A column's distinct cells without their padding, and each row's place there."""

    def __init__(self, block: Block, name: str, missing: Collection[str]):
        self.name, self._numbers, cells = name, block.numbers, block.cells[name]
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError:  # Parquet has lists and records
            codes, distinct = pd.factorize(np.fromiter(map(as_text, cells), object))
        self.values = [v.strip() if isinstance(v, str) else v for v in distinct] + [""]
        if missing:
            self.values = ["" if _is_among(v, missing) else v for v in self.values]
        self.codes = codes % len(self.values)
        self.texts = [value for value in self.values if isinstance(value, str)]

    def rows(self, is_chosen: Sequence[bool] | NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the numbers of the rows whose value is among the chosen."""
        return self._numbers[np.asarray(is_chosen)[self.codes]]

    def first_row(self, value: Any) -> int:
        return self.rows([each == value for each in self.values])[0]


class Converter:
    """Reads the columns of one table, block by block, and always in the same way.

    `usual` has the habits of the file that a model was fitted on.
    """

    def __init__(self, table: Table, usual: dict[str, Any] | None = None):
        self._table = table
        # Under another separator the file comes from elsewhere, and so may its habits.
        self._usual = usual if usual and usual["separator"] == table.separator else {}
        self._chosen: dict[str, str] = {}
        self._shown: dict[str, set[str]] = {h.flag: set() for h in _HABITS.values()}
        self._examples: dict[str, str] = {}

    @property
    def habits(self) -> dict[str, Any]:
        habits = {flag: self._habit_of_file(flag) for flag in self._shown}
        return {"separator": self._table.separator, **habits}

    def typed(self, block: Block, name: str) -> NDArray[np.object_]:
        """Return a column's texts, which are empty for gaps."""
        cells = _Cells(block, name, ())
        return np.array(list(map(as_text, cells.values)), object)[cells.codes]

    def environments(self, block: Block, name: str) -> NDArray[np.object_]:
        """Like `typed`, but "?" and the like are gaps too. "NA" may be a site."""
        cells = _Cells(block, name, self._table.options.missing)
        texts = map(as_text, cells.values)
        kept = ["" if text.lower() in _MISSING_WORDS else text for text in texts]
        return np.array(kept, object)[cells.codes]

    def choose(self, block: Block, name: str, kind: str | None = None) -> Column | None:
        """Tell how to read a column, unless it is empty. `kind` is the user's word."""
        cells = _Cells(block, name, self._table.options.missing)
        as_typed, kind = kind == "text", kind or self._kind_of(cells)
        if kind != "text":
            return Column(name, kind) if kind else None
        texts = pd.Series(list(map(as_text, cells.values)))
        counts = texts.iloc[cells.codes].value_counts()
        levels = [t for t in counts.index if t and (as_typed or not _is_missing(t))]
        few = levels if len(levels) <= _MOST_LEVELS else None
        return Column(name, kind, few, as_typed)

    def convert(self, block: Block, columns: Sequence[Column]) -> pd.DataFrame:
        missing = self._table.options.missing
        found = [(each, _Cells(block, each.name, missing)) for each in columns]
        # All evidence comes first, as one column may settle the doubt about another.
        evidence = {c.name: self._evidence(c, cells) for c, cells in found}
        values = {
            column.name: self._text(column, cells)
            if column.kind == "text"
            else self._parsed(column, cells, evidence[column.name])
            for column, cells in found
        }
        return pd.DataFrame(values, index=pd.RangeIndex(len(block.numbers)))

    def _kind_of(self, cells: _Cells) -> str | None:
        is_present = ~np.array(list(map(_is_gap, cells.values)))
        if not len(codes := cells.codes[is_present[cells.codes]]):
            return "text" if len(set(cells.texts)) > 2 else None
        if code := _looks_like_a_code(cells):
            self._warn(cells, "text", f"it has codes such as {code!r}", "--numbers")
            return "text"
        codes, counts = np.unique(
            codes[:: 1 + len(codes) // _SAMPLE], return_counts=True
        )
        sample = [cells.values[code] for code in codes]
        is_number = np.array(
            [any(not np.isnan(spelling.to_number(v, m)) for m in ".,") for v in sample]
        )
        share = np.average(is_number, weights=counts)
        # Many measurements and a word or two: the words stand for gaps.
        has_words_for_gaps = is_number.sum() > _FEW_VALUES and (~is_number).sum() <= 2
        if share >= 1 - _MOST_STRAY or has_words_for_gaps:
            return "numbers"
        orders = self._table.options.dates or "dmy", "mdy"
        is_date = ~np.isnat([spelling.to_dates(sample, o) for o in orders]).all(axis=0)
        if np.average(is_date, weights=counts) >= 1 - _MOST_STRAY:
            if text := next(filter(spelling.has_short_year, cells.texts), None):
                flags = "--dates or --text"
                self._warn(cells, "dates from 1930 to 2029", f"it has {text!r}", flags)
            return "dates"
        is_other = is_number | is_date
        if np.average(is_other, weights=counts) > 0.5:
            word = sample[np.argmin(is_other)]
            where = self._table.at(cells.first_row(word))
            self._warn(cells, "text", f"it has {_short(word)} {where}", "--missing")
        elif len(sample) > _FEW_VALUES and all(str(v)[0].isdigit() for v in sample):
            self._warn(cells, "text", f"it has {_short(sample[0])}", "--drop")
        return "text"

    def _warn(self, cells: _Cells, kind: str, reason: str, flag: str) -> None:
        warnings.warn(
            f"The column {cells.name!r} is read as {kind}, since {reason}. If that is "
            f"wrong, correct the file or use {flag}.",
            ColumnWarning,
            stacklevel=2,
        )

    def _evidence(self, column: Column, cells: _Cells) -> spelling.Evidence:
        if (habit := _HABITS.get(column.kind)) is None:
            return {}
        evidence = habit.evidence(cells.texts)
        self._shown[habit.flag] |= {choice for choice in evidence if choice}
        return evidence

    def _habit_of_file(self, flag: str) -> str | None:
        shown, given = self._shown[flag], getattr(self._table.options, flag)
        if given or len(shown) == 1:
            return given or next(iter(shown))
        return None if shown else self._usual.get(flag)

    def _settle(self, habit: _Habit, cells: _Cells, evidence: spelling.Evidence) -> str:
        """Choose by the flag, the column, the file's other columns, or the model."""
        if (given := getattr(self._table.options, habit.flag)) or not evidence:
            return given or self._chosen.get(cells.name, habit.choices[0])

        def refuse(text: str, trouble: str) -> ValueError:
            flags = " or ".join(
                f"--{habit.flag} {choice!r}" for choice in habit.choices
            )
            return ValueError(
                f"{text!r} in the column {cells.name!r}, "
                f"{self._table.at(cells.first_row(text))} of {self._table.path}, "
                f"{trouble} {habit.question}. Pass {flags}."
            )

        shown = sorted(
            filter(None, evidence), key=lambda c: cells.values.index(evidence[c])
        )
        choice = self._chosen.get(cells.name) or next(iter(shown), None)
        choice = choice or self._habit_of_file(habit.flag)
        if choice is None:
            # 1.234 is as plain as a number gets, except beside semicolons.
            is_plain = habit.flag == "decimal" and "," not in evidence[None]
            if not is_plain or self._table.separator == ";" or self._shown["decimal"]:
                raise refuse(evidence[None], "doesn't show")
            choice = "."
        if others := [each for each in shown if each != choice]:
            raise refuse(evidence[others[0]], "disagrees with earlier rows about")
        self._chosen[cells.name] = choice
        return choice

    def _parsed(
        self, column: Column, cells: _Cells, evidence: spelling.Evidence
    ) -> NDArray[Any]:
        choice = self._settle(_HABITS[column.kind], cells, evidence)
        values: NDArray[Any]
        if column.kind == "dates":
            values = spelling.to_dates(cells.values, choice)
        else:
            values = np.array([spelling.to_number(v, choice) for v in cells.values])
            values[np.isinf(values)] = np.nan
            if "%" in "".join(cells.texts):
                what = f"Percentages in {column.name!r} are read as shares, 5% as 0.05"
                has_sign = [str(value).endswith("%") for value in cells.values]
                self._table.count(what, cells.rows(has_sign))
        is_stray = pd.isna(values)
        is_stray[is_stray] = [
            not _is_gap(cells.values[i]) for i in np.flatnonzero(is_stray)
        ]
        if is_stray.any():
            stray, rows = _short(cells.values[is_stray.argmax()]), cells.rows(is_stray)
            # One word throughout stands for a gap, but several are another kind.
            if pd.isna(values).all() and is_stray.sum() > 1:
                raise ValueError(
                    f"The column {column.name!r} should hold {column.kind}, but has "
                    f"{stray} {self._table.at(rows[0])} of {self._table.path}, and "
                    "none that can be read. Correct the file, or pass such gaps to "
                    "--missing."
                )
            what = f"Text among the {column.kind} of {column.name!r} is read as missing"
            self._count(what, stray, rows)
        return values[cells.codes]

    def _text(self, column: Column, cells: _Cells) -> pd.Categorical:
        texts = list(map(as_text, cells.values))
        if not column.as_typed:
            is_na = [text == "NA" for text in texts]
            what = f"'NA' in {column.name!r} is read as missing (--text would keep it)"
            self._table.count(what, cells.rows(is_na))
            texts = ["" if _is_missing(text) else text for text in texts]
        if column.levels is not None:
            known = {_loosely(level): level for level in reversed(column.levels)}
            exact = {"", *column.levels}
            texts = [t if t in exact else known.get(_loosely(t), t) for t in texts]
            is_new = [text not in exact for text in texts]
            if any(is_new):
                what = f"The model has never seen some values of {column.name!r}"
                self._count(what, _short(texts[np.argmax(is_new)]), cells.rows(is_new))
        return pd.Categorical(np.array([t or None for t in texts], object)[cells.codes])

    def _count(self, what: str, example: str, rows: NDArray[np.intp]) -> None:
        """Count under the first example, so that all blocks add to one note."""
        example = self._examples.setdefault(what, example)
        self._table.count(f"{what}, such as {example}", rows)


def as_text(cell: Any) -> str:
    """Spell a cell of a workbook or of Parquet as a CSV file would."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    return "" if cell is None else unicodedata.normalize("NFC", str(cell))


def _is_among(cell: Any, missing: Collection[str]) -> bool:
    """Match -999 however it is written."""
    text = as_text(cell)
    return text in missing or text.replace(",", ".").removesuffix(".0") in missing


def _is_gap(cell: Any) -> bool:
    if not isinstance(cell, str):
        return cell in (np.inf, -np.inf)
    is_error = cell[:1] == "#" and cell[-1] in "!?"  # such as #DIV/0!
    return (
        is_blank(cell) or is_error or cell.lower().lstrip("+-") in ("inf", "infinity")
    )


def _is_missing(text: str) -> bool:
    return text == "NA" or text.lower() in _MISSING_WORDS


def _loosely(text: str) -> str:
    """Undo what a trip through a spreadsheet does to TRUE, to 007 and to 3.0."""
    text = text.casefold().removesuffix(".0")
    return text.lstrip("0") if text.isdigit() else text


def _looks_like_a_code(cells: _Cells) -> str | None:
    """Return digits that a number would not keep, if all the texts are digits."""
    if not all(text.isdigit() or _is_gap(text) for text in cells.texts):
        return None
    codes = (t for t in cells.texts if t.isdigit() and len(t) > 1)
    return next((t for t in codes if t[0] == "0" or len(t) > _EXACT_DIGITS), None)


def _short(cell: Any) -> str:
    return repr(as_text(cell)[:40])
