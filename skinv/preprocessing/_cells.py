"""Parse a table's columns into numbers, dates and text.

This is skinv's only parser. The table encoder, the reports and the command line all
use it, in training and afterwards, so a cell always means the same. A `Column` records
how one column is parsed, and a `Reader` applies that to the cells.

Numbers and dates that come as text have a *format*: the decimal mark ("." or ","), or
the order of day, month and year (such as "dmy"). Most of the work here is to choose it,
since a cell such as 1,234 or 02/01/24 fits several.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats
from . import _parsing as parsing
from ._diagnostics import Diagnostic, Topic
from ._type_inference import DistinctCells, infer_kind

# A table: each column's cells, by its name.
Columns = dict[str, NDArray[Any]]

# The kinds of column that have a format, and the format to assume without evidence.
_DEFAULT_FORMATS = {"numbers": ".", "dates": "mdy"}
# The kinds of NumPy dtype that need no parsing.
_PARSED_DTYPES = {"numbers": "biuf", "dates": "M"}
# Words that pandas.read_csv turns into NaN by default.
_NA_WORDS_OF_PANDAS = {"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "<NA>"}
# From this many rows on, plain numbers are parsed by Arrow. It only saves time.
_LEAST_ROWS_FOR_ARROW = 1000

# The rest are round numbers chosen by judgement.
# With more levels of a single row than this, or than a tenth of the rows, a column
# holds ids or free text, and those levels would only fill the model.
_MOST_SINGLETON_LEVELS = 200
# These trade a missed mistake against a needless message, and change no parsed value.
# A Categorical with more numbers for levels is probably a measurement.
_MOST_NUMERIC_LEVELS = 20
# If the levels covered this share of the training rows, any other value is a surprise.
_COVERAGE_TO_REPORT_UNSEEN = 0.95
# If they covered this share, it is one that half of the new rows have other values,
_COVERAGE_TO_REPORT_MOSTLY_UNSEEN = 0.8
# provided that those are at least this many.
_LEAST_UNSEEN_ROWS = 5
# A value this many times the largest percentage of training has lost its % sign.
_PERCENT_MARGIN = 10


@dataclass(frozen=True)
class Column(VersionedStateMixin):
    """How a column is parsed. A fitted encoder keeps one for each."""

    name: str
    kind: str  # "numbers", "dates", "text", "empty" or "dropped"
    missing: Sequence[str] = ()  # the user's further codes for a missing value

    # For numbers and dates:
    format: str | None = None  # the decimal mark or order of dates, if it is known
    percent_divisor: int = 100  # or 1 in the oldest models, which read 76% as 76
    largest_percentage: float | None = None  # as a share, if training had any
    has_thousands_points: bool = False  # training had 1.234 for 1234, and no commas

    # For text:
    levels: Sequence[str] = ()  # the commonest first; "" stands for a missing value
    coverage: float = 0  # the share of the training rows that have one of the levels
    as_typed: bool = False  # whether even "NA" and "?" are levels


class _Unparsed(NamedTuple):
    """A column of numbers or dates in text, and the formats that its cells reveal."""

    cells: DistinctCells
    evidence: parsing.Evidence


class Reader:
    """Parses one table, which may come in several blocks of rows.

    A format that is chosen for a column holds for all later blocks. The reader neither
    warns nor raises at an ambiguous cell, but appends to its `diagnostics`.

    Parameters
    ----------
    missing : iterable
        Further codes for a missing value, in any column.
    decimal, dates : str or None
        The user's formats, which overrule what the cells reveal.
    point_is_ambiguous : bool
        Whether 1.234 may mean 1234 even without other evidence, as in a file that is
        separated by semicolons.
    """

    def __init__(
        self,
        missing: Iterable[object] = (),
        decimal: str | None = None,
        dates: str | None = None,
        *,
        point_is_ambiguous: bool = False,
    ):
        self.diagnostics: list[Diagnostic] = []
        self._missing = list(map(parsing.as_text, missing))
        self._user_formats = {"numbers": decimal, "dates": dates}
        self._point_is_ambiguous = point_is_ambiguous
        # By kind of column: the formats that any cell of the table has revealed.
        self._revealed_formats: dict[str, set[str]] = defaultdict(set)
        # The kinds in which a cell has revealed another format than that of training.
        self._kinds_unlike_training: set[str] = set()
        self._columns_with_text: set[str] = set()
        # By column: its format here, and the fields of its `Column` to update.
        self._chosen_formats: dict[str, str] = {}
        self._learnt: dict[str, dict[str, Any]] = defaultdict(dict)

    def infer_column(self, name: str, values: NDArray[Any], kind: str | None) -> Column:
        """Decide a column's kind.

        `kind` is "numbers" or "text" if the user says so, "categories" for a frame's
        categorical dtype, and None to go by the cells.
        """
        if kind == "text":
            return Column(name, kind, self._missing, as_typed=True)
        if kind == "categories":
            kind = self._kind_of_categorical(name, values)
        elif kind is None:
            kind = self._kind_of_cells(name, values)
        return Column(name, kind, self._missing)

    def _kind_of_cells(self, name: str, values: NDArray[Any]) -> str:
        if values.dtype.kind not in "biufmM":
            cells = DistinctCells(name, values, self._missing)
            kind, diagnostics = infer_kind(cells, self._user_formats["dates"])
            self.diagnostics += diagnostics
            return kind
        if pd.isna(values).all():
            return "empty"
        return "dates" if values.dtype.kind == "M" else "numbers"

    def _kind_of_categorical(self, name: str, values: NDArray[Any]) -> str:
        # pandas loads a measurement from SPSS as categories if one value has a label.
        cells = DistinctCells(name, values)
        is_float = [isinstance(value, float) for value in cells.values]
        if sum(is_float) > _MOST_NUMERIC_LEVELS:
            self.diagnostics += cells.diagnose(Topic.NUMERIC_LEVELS, is_float)
        if pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64"):
            return "dates"
        return "text"

    def infer_columns(
        self, table: Columns, kinds: dict[str, str], known: Iterable[Column]
    ) -> list[Column]:
        """Infer the columns that are not `known`, and find the levels of all."""
        by_name = {column.name: column for column in known}
        columns = []
        for name, values in table.items():
            column = by_name.get(name)
            if column is None:
                column = self.infer_column(name, values, kinds.get(name))
            if column.kind == "text":
                column = _with_levels(column, values)
            columns.append(column)
        return columns

    def read(
        self, table: Columns, columns: Sequence[Column], exact: Collection[str] = ()
    ) -> Columns:
        """Return the `columns` as numbers, dates, or strings with None for missing.

        An array of numbers or dates keeps its dtype. `exact` names the columns in which
        pandas can't have turned words such as "None" into NaN.
        """
        to_parse = [
            column
            for column in columns
            if column.kind in _PARSED_DTYPES
            and table[column.name].dtype.kind not in _PARSED_DTYPES[column.kind]
        ]
        # All evidence comes first, as one column may reveal the format of another.
        plain_numbers, unparsed = self._collect_evidence(table, to_parse)

        result = {}
        for column in columns:
            name = column.name
            values = plain_numbers.get(name, table[name])
            if column.kind == "text":
                result[name] = self._read_text(column, values, is_exact=name in exact)
            elif column.kind in _PARSED_DTYPES:
                if name in unparsed:
                    values = self._parse(column, unparsed[name])
                result[name] = _mask_codes(values, [*column.missing, *self._missing])
                self._check_scale(column, result[name], was_text=name in unparsed)
            else:
                result[name] = np.full(len(values), np.nan)
        return result

    def learnt(self, column: Column) -> Column:
        """Return the column with what the rows so far have shown about its format."""
        if column.kind not in _DEFAULT_FORMATS:
            return column
        format = self._user_formats[column.kind]
        if format is None:
            # Cells that came as numbers or dates needn't share the others' format.
            had_text = column.name in self._columns_with_text
            format = self._fallback_format(column) if had_text else column.format
        return replace(column, **{"format": format, **self._learnt[column.name]})

    def _distinct_cells(self, column: Column, values: NDArray[Any]) -> DistinctCells:
        return DistinctCells(column.name, values, [*column.missing, *self._missing])

    def _collect_evidence(
        self, table: Columns, columns: Sequence[Column]
    ) -> tuple[Columns, dict[str, _Unparsed]]:
        """Return the columns that Arrow could parse at once, and the others."""
        plain_numbers = {}
        unparsed = {}
        for column in columns:
            numbers = self._parse_plain_numbers(column, table[column.name])
            if numbers is None:
                unparsed[column.name] = self._evidence_of(column, table[column.name])
            else:
                plain_numbers[column.name] = numbers
        if "numbers" in self._kinds_unlike_training:
            # Arrow has assumed the decimal point of training, which may not hold here.
            return {}, {c.name: self._evidence_of(c, table[c.name]) for c in columns}
        self._chosen_formats |= dict.fromkeys(plain_numbers, ".")
        return plain_numbers, unparsed

    def _parse_plain_numbers(
        self, column: Column, values: NDArray[Any]
    ) -> Floats | None:
        """Parse quickly if all cells are like -12.5, as in training. Else give None."""
        expects_point = (
            column.format == "."
            and self._user_formats["numbers"] in (None, ".")
            and self._chosen_formats.get(column.name, ".") == "."
            and not column.has_thousands_points
        )
        if not expects_point or len(values) < _LEAST_ROWS_FOR_ARROW:
            return None
        try:
            texts = pa.array(values, pa.string(), from_pandas=True)
            texts = pc.if_else(pc.equal(texts, ""), None, texts)
            numbers = np.array(texts.cast(pa.float64()))
        except (TypeError, ValueError):
            return None
        if np.isfinite(numbers).sum() + texts.null_count < len(values):
            return None  # Arrow accepts "inf" and "nan"
        return numbers

    def _evidence_of(self, column: Column, values: NDArray[Any]) -> _Unparsed:
        """Find the formats that a column reveals, and add them to the table's."""
        cells = self._distinct_cells(column, values)
        if column.kind == "numbers":
            evidence = parsing.decimal_evidence(cells.texts)
        elif column.format == "ymd":  # 24/01/31 would seem to have the day first
            evidence = parsing.date_evidence(
                text for text in cells.texts if not parsing.has_short_year(text)
            )
        else:
            evidence = parsing.date_evidence(cells.texts)

        if any(cells.texts):
            self._columns_with_text.add(column.name)
        revealed = {format for format in evidence if format is not None}
        self._revealed_formats[column.kind] |= revealed
        if column.format and revealed - {column.format}:
            self._kinds_unlike_training.add(column.kind)
        return _Unparsed(cells, evidence)

    def _fallback_format(self, column: Column) -> str | None:
        """Return the format of training, or else the one that the table agrees on."""
        if column.format and column.kind not in self._kinds_unlike_training:
            return column.format
        revealed = self._revealed_formats[column.kind]
        if len(revealed) == 1:
            return next(iter(revealed))
        return None

    def _choose_format(self, column: Column, unparsed: _Unparsed) -> str:
        """Go by the user, earlier blocks, the cells, training or the other columns."""
        cells, evidence = unparsed
        user_format = self._user_formats[column.kind]
        if user_format:
            return user_format
        earlier = self._chosen_formats.get(column.name)
        default = column.format or _DEFAULT_FORMATS[column.kind]
        if not evidence:  # all formats give the same values
            return earlier or default

        def report(topic: Topic, cell: str, format: str) -> None:
            self.diagnostics += cells.diagnose_value(topic, cell, column.kind, format)

        revealed = [format for format in evidence if format is not None]
        revealed.sort(key=lambda format: cells.values.index(evidence[format]))
        chosen = earlier or self._best_format(column, cells, revealed)
        conflicting = [format for format in revealed if format != chosen]
        if chosen is None:
            chosen = default
            # With nothing to suggest otherwise, 1.234 has a decimal point.
            is_plain = column.kind == "numbers" and "," not in evidence[None]
            may_be_thousands = self._point_is_ambiguous or bool(
                self._revealed_formats["numbers"]
            )
            if is_plain and not may_be_thousands:
                self._chosen_formats[column.name] = "."
                return "."
            report(Topic.AMBIGUOUS_FORMAT, evidence[None], chosen)
        elif conflicting:
            # Quote the cell that disagrees with the rows before it.
            later = conflicting[0] if earlier else revealed[-1]
            report(Topic.MIXED_FORMATS, evidence[later], chosen)
        elif chosen == "," and column.format != "," and "." in evidence.get(None, ""):
            report(Topic.POINT_AS_THOUSANDS, evidence[None], chosen)
        self._chosen_formats[column.name] = chosen
        self._learnt[column.name]["format"] = chosen
        return chosen

    def _best_format(
        self, column: Column, cells: DistinctCells, revealed: list[str]
    ) -> str | None:
        """Choose for a column's first block, whose cells reveal these formats."""
        if not revealed:
            return self._fallback_format(column)
        if len(revealed) == 1:
            return revealed[0]

        def n_unparsed_rows(format: str) -> int:
            return pd.isna(_parse_values(column, cells, format))[cells.codes].sum()

        return column.format or min(revealed, key=n_unparsed_rows)

    def _parse(self, column: Column, unparsed: _Unparsed) -> NDArray[Any]:
        """Return each row's number or date. A cell that is neither becomes missing."""
        cells = unparsed.cells
        format = self._choose_format(column, unparsed)
        values = _parse_values(column, cells, format)
        if column.kind == "numbers":
            self._learn_scale(column, cells, values, format)
        else:
            self._fill_serial_dates(cells, values)

        is_unparsed = np.zeros(len(values), dtype=bool)
        for place in np.flatnonzero(pd.isna(values)):
            is_unparsed[place] = not parsing.is_missing(cells.values[place])
        # One word throughout stands for "missing", but several are another kind.
        topic = Topic.SOME_UNPARSED
        if pd.isna(values).all() and is_unparsed.sum() > 1:
            topic = Topic.ALL_UNPARSED
        self.diagnostics += cells.diagnose(topic, is_unparsed, column.kind)
        return values[cells.codes]

    def _learn_scale(
        self, column: Column, cells: DistinctCells, numbers: Floats, decimal: str
    ) -> None:
        """Record what `_check_scale` needs to know when new rows come."""
        letters = "".join(cells.texts)
        if decimal == "," and "." in letters and "," not in letters:
            self._learnt[column.name]["has_thousands_points"] = True
        knows_percentages = (
            column.largest_percentage is not None or column.percent_divisor == 1
        )
        if "%" in letters and not knows_percentages:
            largest = float(np.nan_to_num(abs(numbers)).max())
            self._learnt[column.name]["largest_percentage"] = largest
            has_sign = ["%" in str(value) for value in cells.values]
            self.diagnostics += cells.diagnose(Topic.PERCENTAGES, has_sign)

    def _fill_serial_dates(
        self, cells: DistinctCells, dates: NDArray[np.datetime64]
    ) -> None:
        """Fill in, in place, the dates that a spreadsheet left as serial numbers."""
        is_left = np.isnat(dates)
        found = [parsing.from_serial(cells.values[i]) for i in np.flatnonzero(is_left)]
        dates[is_left] = np.array(found, "M8[us]")
        is_filled = is_left & ~np.isnat(dates)
        self.diagnostics += cells.diagnose(Topic.SERIAL_DATES, is_filled)

    def _check_scale(
        self, column: Column, values: NDArray[Any], *, was_text: bool
    ) -> None:
        """Notice 76 for 76%, and the 1.234 that pandas makes of a European 1234."""
        if column.largest_percentage:
            topic = Topic.NO_PERCENT_SIGN
            is_off = abs(values) > _PERCENT_MARGIN * column.largest_percentage
        elif column.has_thousands_points and not was_text:
            topic = Topic.THOUSANDS_AS_DECIMALS
            is_off = (abs(values) < 1000) & (abs(values) % 1 > 0)
        else:
            return
        rows = np.flatnonzero(is_off)
        if len(rows):
            first = values[rows[0]]
            self.diagnostics.append(Diagnostic(topic, column.name, first, rows))

    def _read_text(
        self, column: Column, values: NDArray[Any], *, is_exact: bool
    ) -> NDArray[np.object_]:
        """Return each row's text, with variants of a level replaced by that level."""
        cells = self._distinct_cells(column, values)
        texts = _match_levels(column, _clean_texts(column, cells))
        if not column.as_typed:  # it may mean Namibia, or North America
            is_na = [str(value) == "NA" for value in cells.values]
            self.diagnostics += cells.diagnose(Topic.NA_AS_MISSING, is_na)
        self._report_unseen(column, cells, texts)

        # If training had the level "None", and these rows have NaN instead, they were
        # probably loaded with pandas' defaults.
        at_risk = [level for level in column.levels if level in _NA_WORDS_OF_PANDAS]
        if at_risk and not is_exact and set(at_risk).isdisjoint(texts):
            rows = np.flatnonzero(pd.isna(values))
            if len(rows):
                self.diagnostics.append(
                    Diagnostic(
                        Topic.LEVEL_LOST_BY_PANDAS, column.name, at_risk[0], rows
                    )
                )
        return cells.to_rows([text or None for text in texts])

    def _report_unseen(
        self, column: Column, cells: DistinctCells, texts: list[str]
    ) -> None:
        """Report new levels, unless they are expected, as among ids and free text."""
        levels = set(column.levels)
        is_unseen = [text != "" and text not in levels for text in texts]
        for unseen in cells.diagnose(Topic.UNSEEN_LEVELS, is_unseen):
            if column.coverage >= _COVERAGE_TO_REPORT_UNSEEN:
                self.diagnostics.append(unseen)
            is_most = len(unseen.rows) >= max(_LEAST_UNSEEN_ROWS, len(cells.codes) / 2)
            if is_most and column.coverage > _COVERAGE_TO_REPORT_MOSTLY_UNSEEN:
                mostly = replace(unseen, topic=Topic.MOSTLY_UNSEEN_LEVELS)
                self.diagnostics.append(mostly)


def count_levels(column: Column, values: NDArray[Any]) -> pd.Series:
    """Return the number of rows of each text, the commonest first."""
    cells = DistinctCells(column.name, values, column.missing)
    return pd.Series(cells.to_rows(_clean_texts(column, cells))).value_counts()


def _with_levels(column: Column, values: NDArray[Any]) -> Column:
    """Give a column of text the levels that these rows have."""
    counts = count_levels(column, values)
    if (counts == 1).sum() > min(_MOST_SINGLETON_LEVELS, len(values) / 10):
        counts = counts[counts > 1]
    coverage = float(counts.sum() / len(values))
    if not column.as_typed:  # a single Yes among many a yes is a slip, and no level
        is_variant = counts.index.map(parsing.normal_form).duplicated()
        counts = counts[(counts > 1) | ~is_variant]
    return replace(column, levels=list(counts.index), coverage=coverage)


def _clean_texts(column: Column, cells: DistinctCells) -> list[str]:
    """Return each distinct cell as text with single spaces, or "" if it is missing."""
    texts = list(map(parsing.as_text, cells.values))
    if column.as_typed:
        return texts
    cleaned = []
    for text in texts:
        if text == "NA" or text.lower() in parsing.MISSING_WORDS:
            cleaned.append("")
        else:
            cleaned.append(" ".join(text.split()))
    return cleaned


def _match_levels(column: Column, texts: list[str]) -> list[str]:
    """Replace a variant of one of the column's levels, such as YES, by that level."""
    levels = set(column.levels)
    if levels.issuperset(filter(None, texts)):
        return texts
    # In reverse, so that the commonest of several variants wins.
    by_normal_form = {
        parsing.normal_form(each): each for each in reversed(column.levels)
    }
    if "" in levels and not column.as_typed:
        # pandas may have made the missing values of training out of "None".
        by_normal_form.setdefault("none", "")
    matched = []
    for text in texts:
        if text in levels:
            matched.append(text)
        else:
            matched.append(by_normal_form.get(parsing.normal_form(text), text))
    return matched


def _parse_values(column: Column, cells: DistinctCells, format: str) -> NDArray[Any]:
    """Return the number or date of each distinct cell."""
    if column.kind == "dates":
        return parsing.to_dates(cells.values, format)
    return parsing.to_numbers(cells.values, format, column.percent_divisor)


def _mask_codes(values: NDArray[Any], missing: Sequence[str]) -> NDArray[Any]:
    """Blank the codes for "missing" among parsed values, however they were stored."""
    if not missing:
        return values
    if values.dtype.kind == "M":
        days = [parsing.to_dates(missing, order) for order in ("dmy", "mdy")]
        return np.where(np.isin(values, days), np.datetime64("NaT", "us"), values)
    codes = parsing.to_numbers([code.replace(",", ".") for code in missing], ".")
    # A code such as 99.9 is another number once a file has held it as a float32.
    in_float32 = codes[codes % 1 != 0].astype(np.float32)
    return np.where(np.isin(values, [*codes, *in_float32]), np.nan, values)
