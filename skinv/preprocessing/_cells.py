"""The one reading of cells, for frames and files, in training and afterwards.

It neither warns nor stops at a doubt. It makes a `Note`, and its caller decides.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from . import _spelling as spelling
from ._kinds import Cells, kind_of
from ._notes import HABITS, Note

Columns = dict[str, NDArray[Any]]

_MOST_RARE_LEVELS, _FEW_ROWS = 200, 5
# Levels that cover this share of the rows make any other value worth a note.
_NEARLY_ALL = 0.95
_GAPS_OF_PANDAS = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "<NA>"}
_EVIDENCE = {"numbers": spelling.decimal_evidence, "dates": spelling.date_evidence}
# The kinds of NumPy array that hold such a column already.
_DTYPES = {"numbers": "biuf", "dates": "M"}
_MANY_ROWS, _MOST_NUMBERED = 1000, 20


@dataclass(frozen=True)
class Column(VersionedStateMixin):
    """How a column is read. A fitted encoder keeps one for each."""

    name: str
    kind: str  # "numbers", "dates", "text", "empty" or "dropped"
    missing: Sequence[str] = ()  # further ways to write a gap

    habit: str | None = None  # its decimal mark or order of dates, if that is known
    per_cent: int = 100  # what a percentage is divided by
    largest_share: float | None = None  # of its percentages, if it had any
    has_points: bool = False  # whether it had 1.234 for over a thousand, and no commas

    levels: Sequence[str] = ()  # the commonest first; the empty one is a gap
    coverage: float = 0  # the share of training's rows that the levels stand for
    as_typed: bool = False  # whether even "NA" is a value


class Reader:
    """Reads the columns of one table, block by block, and always in the same way.

    `decimal` and `dates` overrule what the cells show. `doubts_points` is for a table
    in which even 1.234 is unclear.
    """

    def __init__(
        self,
        missing: Iterable[Any] = (),
        decimal: str | None = None,
        dates: str | None = None,
        *,
        doubts_points: bool = False,
    ):
        self.notes: list[Note] = []
        self._missing = list(map(spelling.as_text, missing))
        self._given = {"numbers": decimal, "dates": dates}
        self._doubts_points = doubts_points
        # By kind: the habits that cells have shown, and whether one was not the usual.
        self._shown = defaultdict[str, set[str]](set)
        self._is_foreign = defaultdict[str, bool](bool)
        self._written: set[str] = set()  # the columns that had any text
        # By column: the habit that it is read with, and what else training should keep.
        self._chosen: dict[str, str] = {}
        self._learnt = defaultdict[str, dict[str, Any]](dict)

    def choose(self, name: str, values: NDArray[Any], kind: str | None) -> Column:
        """Tell how to read a column. `kind` is the user's word, or "categories"."""
        as_typed = kind == "text"
        if kind is None and values.dtype.kind in "biufmM":
            kind = "dates" if values.dtype.kind == "M" else "numbers"
            kind = "empty" if pd.isna(values).all() else kind
        if kind is None:
            cells = Cells(name, values, self._missing)
            kind, notes = kind_of(cells, self._given["dates"])
            self.notes += notes
        elif kind == "categories":
            is_dates = pd.api.types.infer_dtype(values).startswith("date")
            kind = "dates" if is_dates else "text"
            cells = Cells(name, values)  # as SPSS's labelled measurements are loaded
            is_measured = [isinstance(value, float) for value in cells.values]
            if sum(is_measured) > _MOST_NUMBERED:
                self.notes += cells.note("measured", is_measured)
        return Column(name, kind, self._missing, as_typed=as_typed)

    def choose_all(
        self, table: Columns, kinds: dict[str, str], known: Iterable[Column]
    ) -> list[Column]:
        """Choose for the columns that are not `known`, and find the levels of all."""
        by_name = {column.name: column for column in known}
        return [
            _with_levels(
                by_name.get(name) or self.choose(name, values, kinds.get(name)), values
            )
            for name, values in table.items()
        ]

    def read(
        self, table: Columns, columns: Sequence[Column], exact: Collection[str] = ()
    ) -> Columns:
        """Return numbers, dates, and texts with None for a gap.

        An array of numbers or dates keeps its type. In the `exact` columns, pandas has
        not made gaps of any words.
        """
        unread = [
            c
            for c in columns
            if c.kind in HABITS and table[c.name].dtype.kind not in _DTYPES[c.kind]
        ]
        plain = {
            c.name: v
            for c in unread
            if (v := self._plain(c, table[c.name])) is not None
        }
        # All evidence comes first, as one column may settle the doubt about another.
        found = {
            c.name: self._survey(c, table[c.name])
            for c in unread
            if c.name not in plain
        }
        if self._is_foreign["numbers"]:
            found = {c.name: self._survey(c, table[c.name]) for c in unread}
        else:
            self._chosen |= dict.fromkeys(plain, ".")
            table = table | plain
        read = {}
        for column in columns:
            name, values = column.name, table[column.name]
            if column.kind == "text":
                read[name] = self._text(column, values, is_exact=name in exact)
            elif column.kind in HABITS:
                values = self._parse(column, *found[name]) if name in found else values
                read[name] = _without(values, [*column.missing, *self._missing])
                self._doubt_size(column, read[name], was_text=name in found)
            else:
                read[name] = np.full(len(values), np.nan)
        return read

    def _plain(self, column: Column, values: NDArray[Any]) -> NDArray[Any] | None:
        """Read many numbers at once, if all are written as those of training were."""
        habits = {
            column.habit,
            self._given["numbers"] or ".",
            self._chosen.get(column.name, "."),
        }
        if habits != {"."} or len(values) < _MANY_ROWS or column.has_points:
            return None
        try:
            texts = pa.array(values, pa.string(), from_pandas=True)
            texts = pc.if_else(pc.equal(texts, ""), None, texts)
            numbers = np.array(texts.cast(pa.float64()))
        except (TypeError, ValueError):
            return None
        return (
            numbers
            if np.isfinite(numbers).sum() + texts.null_count == len(values)
            else None
        )

    def learnt(self, column: Column) -> Column:
        """Add what the rows that were read have shown, for reading later ones."""
        if column.kind not in HABITS:
            return column
        # Cells that came as numbers or dates needn't share the others' habit.
        usual = self._usual(column) if column.name in self._written else column.habit
        column = replace(column, habit=self._given[column.kind] or usual)
        return replace(column, **self._learnt[column.name])

    def _cells(self, column: Column, values: NDArray[Any]) -> Cells:
        return Cells(column.name, values, [*column.missing, *self._missing])

    def _survey(
        self, column: Column, values: NDArray[Any]
    ) -> tuple[Cells, spelling.Evidence]:
        cells = self._cells(column, values)
        texts = cells.texts
        if column.habit == "ymd":  # 24/01/31 would seem to show that the day is first
            texts = [text for text in texts if not spelling.has_short_year(text)]
        evidence = _EVIDENCE[column.kind](texts)
        if any(cells.texts):
            self._written.add(column.name)
        shown = set(filter(None, evidence))
        self._shown[column.kind] |= shown
        self._is_foreign[column.kind] |= bool(column.habit and shown - {column.habit})
        return cells, evidence

    def _usual(self, column: Column) -> str | None:
        """Return the habit of training, unless the table's cells show another."""
        if column.habit and not self._is_foreign[column.kind]:
            return column.habit
        shown = self._shown[column.kind]
        return next(iter(shown)) if len(shown) == 1 else None

    def _settle(self, column: Column, cells: Cells, evidence: spelling.Evidence) -> str:
        """Choose by the user's word, the column, the other columns, or training."""
        name, kind = column.name, column.kind
        default = column.habit or ("." if kind == "numbers" else "mdy")
        if (given := self._given[kind]) or not evidence:
            return given or self._chosen.get(name, default)

        def n_unread(habit: str) -> int:
            return pd.isna(_parsed(column, cells, habit))[cells.codes].sum()

        shown = sorted(
            filter(None, evidence), key=lambda h: cells.values.index(evidence[h])
        )
        habit: str | None
        if len(shown) > 1:
            habit = self._chosen.get(name, column.habit or min(shown, key=n_unread))
        else:
            habit = self._chosen.get(name) or next(iter(shown), self._usual(column))
        if habit is None:
            habit, text = default, evidence[None]
            is_plain = kind == "numbers" and "," not in text
            if is_plain and not (self._doubts_points or self._shown[kind]):
                return self._chosen.setdefault(name, ".")
            self.notes += cells.note_on("unclear", text, kind, habit)
        elif others := [each for each in shown if each != habit]:
            later = others[0] if name in self._chosen else shown[-1]
            self.notes += cells.note_on("mixed", evidence[later], kind, habit)
        elif habit == "," != column.habit and "." in evidence.get(None, ""):
            self.notes += cells.note_on("comma", evidence[None], kind, habit)
        self._chosen[name] = self._learnt[name]["habit"] = habit
        return habit

    def _parse(
        self, column: Column, cells: Cells, evidence: spelling.Evidence
    ) -> NDArray[Any]:
        habit, letters = self._settle(column, cells, evidence), "".join(cells.texts)
        values = _parsed(column, cells, habit)
        if habit == "," and "." in letters and "," not in letters:
            self._learnt[column.name]["has_points"] = True
        is_known = column.largest_share is not None or column.per_cent == 1
        if column.kind == "numbers" and "%" in letters and not is_known:
            largest = np.nan_to_num(abs(values)).max()
            self._learnt[column.name]["largest_share"] = float(largest)
            self.notes += cells.note("percent", ["%" in str(v) for v in cells.values])
        if column.kind == "dates" and (is_left := pd.isna(values)).any():
            serials = [
                spelling.from_serial(cells.values[i]) for i in is_left.nonzero()[0]
            ]
            values[is_left] = np.array(serials, "M8[us]")
            self.notes += cells.note("serial", is_left & ~pd.isna(values))
        is_stray = pd.isna(values)
        is_stray[is_stray] = [
            not spelling.is_gap(cells.values[i]) for i in np.flatnonzero(is_stray)
        ]
        # One word throughout stands for a gap, but several are another kind.
        topic = "unread" if pd.isna(values).all() and is_stray.sum() > 1 else "stray"
        self.notes += cells.note(topic, is_stray, column.kind)
        return values[cells.codes]

    def _doubt_size(self, column: Column, values: Any, *, was_text: bool) -> None:
        """Notice 76 for 76%, and what pandas makes of 1.234 for over a thousand."""
        if column.largest_share:
            topic, is_odd = "no percent", abs(values) > 10 * column.largest_share
        elif column.has_points and not was_text:
            topic, is_odd = "points", (abs(values) < 1000) & (abs(values) % 1 > 0)
        else:
            return
        if len(rows := np.flatnonzero(is_odd)):
            self.notes.append(Note(topic, column.name, values[rows[0]], rows))

    def _text(self, column: Column, values: Any, *, is_exact: bool) -> NDArray[Any]:
        cells, levels = self._cells(column, values), set(column.levels)
        texts = _texts(column, cells)
        if not column.as_typed:
            self.notes += cells.note("NA", [str(v) == "NA" for v in cells.values])
        if not levels.issuperset(filter(None, texts)):
            known = {spelling.loosely(each): each for each in reversed(column.levels)}
            if "" in levels and not column.as_typed:
                known.setdefault("none", "")  # of which pandas may have made the gaps
            texts = [
                t if t in levels else known.get(spelling.loosely(t), t) for t in texts
            ]
        self._note_unseen(column, cells, [bool(t) and t not in levels for t in texts])
        lost = [each for each in column.levels if each in _GAPS_OF_PANDAS]
        if lost and not is_exact and set(lost).isdisjoint(texts):
            rows = np.flatnonzero(pd.isna(values))
            if len(rows):
                self.notes.append(Note("lost", column.name, lost[0], rows))
        return cells.spread([text or None for text in texts])

    def _note_unseen(self, column: Column, cells: Cells, is_new: list[bool]) -> None:
        for note in cells.note("unseen", is_new):
            if column.coverage >= _NEARLY_ALL:
                self.notes.append(note)
            is_most = len(note.rows) >= max(_FEW_ROWS, len(cells.codes) / 2)
            if is_most and column.coverage > 0.8:  # unlike ids and free text
                self.notes.append(replace(note, topic="mostly unseen"))


def count_levels(column: Column, values: NDArray[Any]) -> pd.Series:
    """Return the number of rows of each text, the commonest first."""
    cells = Cells(column.name, values, column.missing)
    return pd.Series(cells.spread(_texts(column, cells))).value_counts()


def _with_levels(column: Column, values: NDArray[Any]) -> Column:
    """Give a column of text the levels that these rows have."""
    if column.kind != "text":
        return column
    counts = count_levels(column, values)
    if (counts == 1).sum() > min(_MOST_RARE_LEVELS, len(values) / 10):
        counts = counts[counts > 1]  # ids and free text have no spelling to match
    coverage = float(counts.sum() / len(values))
    if not column.as_typed:  # a single Yes among many a yes is a slip, and no level
        counts = counts[(counts > 1) | ~counts.index.map(spelling.loosely).duplicated()]
    return replace(column, levels=list(counts.index), coverage=coverage)


def _texts(column: Column, cells: Cells) -> list[str]:
    texts = list(map(spelling.as_text, cells.values))
    if column.as_typed:
        return texts
    return [
        "" if t == "NA" or t.lower() in spelling.MISSING_WORDS else " ".join(t.split())
        for t in texts
    ]


def _parsed(column: Column, cells: Cells, habit: str) -> NDArray[Any]:
    if column.kind == "dates":
        return spelling.to_dates(cells.values, habit)
    return spelling.to_numbers(cells.values, habit, column.per_cent)


def _without(values: NDArray[Any], missing: Sequence[str]) -> NDArray[Any]:
    """Make gaps of the codes for "missing", however they were spelt or stored."""
    if not missing:
        return values
    if values.dtype.kind == "M":
        days = spelling.to_dates(missing, "dmy"), spelling.to_dates(missing, "mdy")
        return np.where(np.isin(values, days), np.datetime64("NaT", "us"), values)
    codes = spelling.to_numbers([code.replace(",", ".") for code in missing], ".")
    in_float32 = codes[codes % 1 != 0].astype(np.float32)
    return np.where(np.isin(values, [*codes, *in_float32]), np.nan, values)
