"""Read one cell as people write it, and tell which habit it follows."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A text for each habit that the texts show, and under None one that fits several.
Evidence = dict[str | None, str]

# "None" and "-" are missing among numbers, but are often meant among words.
MISSING_WORDS = {"?", "n/a", "#n/a", "nan", "null"}
_BLANKS = {"", "-", "--", ".", "na", "none", *MISSING_WORDS}
# An error such as #DIV/0!, an infinity, or the date 0000-00-00.
_NO_VALUE = re.compile(r"#.*[!?]|[+-]?inf(inity)?|00+([-/.]00+){2}([ t][0:.]+)?")

_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark: a number whose digits may be grouped in threes by the other mark.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_DURATION = re.compile(r"-?\d{1,5} days?,? \+?\d\d?:\d\d:\d\d(\.\d+)?")
_CLOCK = re.compile(
    r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([AP])M)?"
)
_AS_BYTES = re.compile(r"^b'(.*)'$")
_TRUTH = {"true": 1.0, "false": 0.0}
_ONES = str.maketrans("023456789", "111111111")
# As accountants write a negative number: (1.5) or 1.5-.
_DEBT = re.compile(r"\((.*)\)|(.*\d)-")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_TIME = r"(,?[ T]+\d\d?(:\d\d.{0,22}| ?[AP]M)?)?"
_IN_FIGURES = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}")
_SHORT_YEAR = re.compile(
    rf"(?P<start>{_DAY}[- /]?{_MONTH}|{_MONTH}( {_DAY},|(?=[- ]\d\d$)))[- /]?"
    r"(?P<year>\d\d)\b",
    re.IGNORECASE,
)
# Forms that pandas doesn't know: 01/2024, 2024-Jan, and SAS's 31JAN2024:08:00.
_RESPELT = {
    re.compile(r"^(0[1-9]|1[0-2])/((19|20)\d\d)$"): r"\2-\1",
    re.compile(rf"^(\d{{4}})[- ]({_MONTH})$", re.IGNORECASE): r"\2 \1",
    re.compile(r"(?<=[A-Za-z]\d{4}):"): " ",
}
_DATE = re.compile(
    rf"(\d{{4}}([-/. ])(\d\d?|{_MONTH})\2\d\d?|\d{{4}}-\d\d|"
    r"([a-z]+day,? |(mon|tue|wed|thu|fri|sat|sun),? )?"
    rf"({_DAY}[- /.]?{_MONTH}|{_MONTH}([- /] ?{_DAY})?)( [\d:]{{8}}( UTC| GMT)?)?"
    rf",?[- /]?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
# As in spreadsheets, a year of two digits lies in the hundred years from this one.
_FIRST_YEAR = 1930
# A spreadsheet stores a date as the days from this one. These are 1927 to 2119.
_DAY_ZERO, _SERIALS = datetime(1899, 12, 30), (10_000, 80_000)


class Labelled(float):
    """A code of Stata, SPSS or SAS. It is a number, and as text it is its label."""

    label: str

    def __new__(cls, code: float, label: str) -> Self:
        (cell := super().__new__(cls, code)).label = label
        return cell


def as_text(cell: Any) -> str:
    """Spell a cell as a CSV file would."""
    cell = cell.label if isinstance(cell, Labelled) else cell
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    return unicodedata.normalize("NFC", str(cell))


def loosely(text: str) -> str:
    """Undo what another program or typist does to Yes, to TRUE, to 007 and to 3.0."""
    text = _AS_BYTES.sub(r"\1", text)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if text.isdigit():  # a float would lose the end of a long code
        return text.lstrip("0") or "0"
    try:
        number = float(_TRUTH.get(text, text))
    except ValueError:
        return text
    return as_text(number) if number.is_integer() else f"{number:.7g}"


def is_gap(cell: Any) -> bool:
    """Tell whether a cell among numbers or dates plainly has no value."""
    if not isinstance(cell, str):
        return isinstance(cell, float | np.floating) and bool(np.isinf(cell))
    return (text := cell.lower()) in _BLANKS or bool(_NO_VALUE.fullmatch(text))


def to_number(cell: Any, mark: str, per_cent: int = 100) -> float:
    """Return NaN for a cell that is no number. Durations and times are in seconds."""
    if isinstance(cell, float):  # the commonest, and far quicker to tell than Real
        return cell
    if not isinstance(cell := str(cell) if isinstance(cell, time) else cell, str):
        if isinstance(cell, timedelta | np.timedelta64):
            return pd.Timedelta(cell).total_seconds()
        return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else np.nan
    if _OTHER_MARK[mark] not in cell and "_" not in cell:
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            pass
    if _DURATION.fullmatch(cell):
        return pd.Timedelta(cell).total_seconds()
    if clock := _CLOCK.fullmatch(cell):
        hour, minute, second = (float(part or 0) for part in clock.groups()[:3])
        hour = hour % 12 + 12 * (clock[4] == "P") if clock[4] else hour
        return 3600 * hour + 60 * minute + second
    text = " ".join(unicodedata.normalize("NFKC", cell[:100]).lower().split())
    text = text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    if debt := _DEBT.fullmatch(text):
        text = f"-{debt[1] or debt[2]}"
    bare = re.sub(r"^-[$€£¥] ?", "-", text).strip(" %$€£¥")
    if not _NUMBERS[mark].fullmatch(bare):
        return _TRUTH.get(text, np.nan)
    number = float(re.sub(rf"[^\de+{mark}-]", "", bare).replace(mark, "."))
    return number / per_cent if "%" in text else number


def to_numbers(cells: Sequence[Any], mark: str, per_cent: int = 100) -> NDArray[Any]:
    numbers = np.array([to_number(cell, mark, per_cent) for cell in cells], float)
    return np.where(np.isinf(numbers), np.nan, numbers)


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
    texts = np.array([_without_doubt(cell, order) for cell in cells], dtype=object)
    dates = np.full(len(texts), np.datetime64("NaT", "us"))
    for form in ("ISO8601", "mixed"):  # the first is far quicker
        if (left := np.isnat(dates) & pd.notna(texts)).any():
            read = pd.to_datetime(texts[left], errors="coerce", format=form, utc=True)
            dates[left] = read.tz_localize(None).to_numpy()
    return dates


def from_serial(cell: Any) -> datetime | None:
    """Return the date that a spreadsheet means by a number such as 45315."""
    if _SERIALS[0] <= (days := to_number(cell, ".")) <= _SERIALS[1] and ":" not in str(
        cell
    ):
        return _DAY_ZERO + timedelta(seconds=round(days * 86_400))
    return None


def looks_dated(cell: Any) -> bool:
    """Tell whether it is meant as a date, as 2021-02-30 and 45315 may be."""
    return bool(_without_doubt(cell, "dmy") or from_serial(cell))


def _in_figures(text: str) -> re.Match[str] | None:
    parts = _IN_FIGURES.fullmatch(text)
    is_version = parts and parts[2] == "." and len(parts[1] + parts[3] + parts[4]) < 6
    return None if is_version else parts


def _without_doubt(cell: Any, order: str) -> str | None:
    """Spell a date so that pandas needn't guess. Anything else gives None."""
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    if not isinstance(cell, str):
        return str(cell) if isinstance(cell, date | np.datetime64) else None
    if order == "ydm":
        cell = re.sub(r"^(\d{4})\D(\d\d?)\D(\d\d?)", r"\1-\3-\2", cell)
    if parts := _in_figures(cell):
        found = dict(zip(order, parts.group(1, 3, 4), strict=True))
        if int(found["m"]) > 12 or len(found["d"]) > 2:
            return None
        clock = (parts[5] or "").lstrip(",")
        return f"{_in_full(found['y'])}-{found['m']:0>2}-{found['d']:0>2}{clock}"
    if parts := _SHORT_YEAR.match(cell):
        cell = f"{parts['start']} {_in_full(parts['year'])}{cell[parts.end() :]}"
    if _DATE.fullmatch(cell):
        return cell
    for form, spelt in _RESPELT.items():
        cell = form.sub(spelt, cell)
    return cell if _DATE.fullmatch(cell) else None


def _in_full(year: str) -> int:
    return (
        int(year) if len(year) == 4 else _FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100
    )
