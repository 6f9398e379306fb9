"""Read numbers and dates as people write them, and tell which habit they follow."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._core._columns import parse_number

# A text for each habit that the texts show, and under None one that fits several.
Evidence = dict[str | None, str]

_OTHER_MARK = {".": ",", ",": "."}
_TRUTH = {"true": 1.0, "false": 0.0}
_ONES = str.maketrans("023456789", "111111111")
# As accountants write a negative number: (1.5) or 1.5-.
_DEBT = re.compile(r"\((.*)\)|(.*\d)-")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_TIME = r"(,?[ T]+\d\d?:\d\d.{0,22})?"
_IN_FIGURES = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}")
_SHORT_YEAR = re.compile(rf"({_DAY}[- /]{_MONTH}[- /])(\d\d)\b", re.IGNORECASE)
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{4}}-\d\d|([a-z]+day,? |[a-z]{{3}}, )?"
    rf"({_DAY}[- /]?{_MONTH}|{_MONTH}( {_DAY})?),?[- /]?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
# As in spreadsheets, a year of two digits lies in the hundred years from this one.
_FIRST_YEAR = 1930


def to_number(cell: Any, mark: str) -> float:
    """Return NaN for a cell that is no number."""
    if isinstance(cell, float):  # the commonest, and far quicker to tell than Real
        return cell
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real | Decimal) else np.nan
    if _OTHER_MARK[mark] not in cell and "_" not in cell:
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", cell[:100]).lower()
    text = text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    if debt := _DEBT.fullmatch(text):
        text = f"-{debt[1] or debt[2]}"
    text = re.sub(r"^-[$€£¥] ?", "-", text)
    return _TRUTH.get(text, parse_number(text, mark) / (100 if "%" in text else 1))


def decimal_evidence(texts: Iterable[str]) -> Evidence:
    # Texts that differ in their digits alone say the same, but for a leading zero.
    shapes = {
        (text.translate(_ONES), text.lstrip("+-$€£¥ ")[:1] == "0"): text
        for text in reversed(list(texts))
        if "." in text or "," in text
    }
    found: Evidence = {}
    for text in shapes.values():
        if marks := [m for m in _OTHER_MARK if not np.isnan(to_number(text, m))]:
            found[marks[0] if len(marks) == 1 else None] = text
    return found


def date_evidence(texts: Iterable[str]) -> Evidence:
    found: Evidence = {}
    for text in texts:
        if parts := _in_figures(text):
            first, second = int(parts[1]), int(parts[3])
            if 0 < min(first, second) <= 12 < max(first, second) <= 31:
                found.setdefault("dmy" if first > 12 else "mdy", text)
            elif first != second and max(first, second) <= 12:
                found.setdefault(None, text)
    return found


def has_short_year(text: str) -> bool:
    parts = _in_figures(text)
    return len(parts[4]) == 2 if parts else bool(_SHORT_YEAR.match(text))


def to_dates(cells: Sequence[Any], order: str) -> NDArray[np.datetime64]:
    """Return NaT for a cell that is no date. A time with a zone becomes UTC."""
    texts = pd.Series([_without_doubt(cell, order) for cell in cells], dtype=object)
    dates = np.full(len(texts), np.datetime64("NaT", "us"))
    for form in ("ISO8601", "mixed"):  # the first is far quicker
        left = np.isnat(dates) & texts.notna().to_numpy()
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(texts[left], format=form, errors="coerce", utc=True)
        dates[left] = parsed.dt.tz_localize(None).to_numpy()
    return dates


def _in_figures(text: str) -> re.Match[str] | None:
    parts = _IN_FIGURES.fullmatch(text)
    is_version = parts and parts[2] == "." and len(parts[1] + parts[3] + parts[4]) < 6
    return None if is_version else parts


def _without_doubt(cell: Any, order: str) -> str | None:
    """Spell a date so that pandas needn't guess. Anything else gives None."""
    if not isinstance(cell, str):
        return cell.isoformat() if isinstance(cell, date) else None
    if parts := _in_figures(cell):
        found = dict(zip(order, parts.group(1, 3, 4), strict=True))
        if int(found["m"]) > 12 or len(found["d"]) > 2:
            return None
        time = (parts[5] or "").lstrip(",")
        return f"{_in_full(found['y'])}-{found['m']:0>2}-{found['d']:0>2}{time}"
    if parts := _SHORT_YEAR.match(cell):
        cell = f"{parts[1]}{_in_full(parts[4])}{cell[parts.end() :]}"
    return cell if _DATE.fullmatch(cell) else None


def _in_full(year: str) -> int:
    return (
        int(year) if len(year) == 4 else _FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100
    )
