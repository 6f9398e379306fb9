"""How each kind of raw column becomes numbers.

A reader is chosen once, from the training rows, so that a later table of even one row
is read the same way.
"""

import re
import warnings
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._columns import as_numbers, is_blank, parse_number
from .._core._persistence import VersionedStateMixin
from .._core._text import format_names
from ..exceptions import ColumnWarning

_Floats = NDArray[np.float64]

_MOST_INDICATORS = 30
_TEXT_COMPONENTS, _TEXT_ROWS, _TEXT_LETTERS = 30, 5000, 1000
# A level's mean target is drawn towards the overall mean as by this many rows.
_PRIOR_ROWS = 10
_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("2000-01-01", "us")
_LIKE_A_DATE = re.compile(
    r"\d[-/.]\w+[-/.]\d|\d{4}-\d\d|[a-z]{3}.* \d{4}", re.IGNORECASE
)


@dataclass
class Reader(VersionedStateMixin):
    """Turns the values of one column into columns of floats, with NaN for gaps."""

    name: str

    def labels(self) -> list[str]:
        return [self.name]

    def read(self, values: NDArray[Any]) -> _Floats:
        raise NotImplementedError

    def _warn_of(self, unread: Any, kind: str) -> None:
        if unread := [text for text in unread if not is_blank(str(text))]:
            warnings.warn(
                f"The column {self.name!r} holds {kind}, so {format_names(unread, 3)} "
                "is taken as missing. Correct it if it is a value.",
                ColumnWarning,
                stacklevel=6,
            )


@dataclass
class _Numbers(Reader):
    decimal_mark: str = "."

    def read(self, values: NDArray[Any]) -> _Floats:
        if values.dtype.kind in "biuf":
            return values.astype(np.float64)[:, None]
        codes, uniques = pd.factorize(values)
        numbers = np.array([*map(self._number, uniques), np.nan])
        self._warn_of(uniques[np.isnan(numbers[:-1])], "numbers")
        return numbers[codes, None]

    def _number(self, value: Any) -> float:
        if isinstance(value, timedelta | np.timedelta64):
            return pd.Timedelta(value).total_seconds()
        if isinstance(value, str):
            return parse_number(value, self.decimal_mark)
        return np.nan if isinstance(value, date | np.datetime64) else float(value)


@dataclass
class _Dates(Reader):
    format: str | None = None

    def labels(self) -> list[str]:
        cycles = ("year", "week", "day")
        waves = [
            f"{self.name} {wave} of {c}" for wave in ("sin", "cos") for c in cycles
        ]
        return [self.name, *waves]

    def read(self, values: NDArray[Any]) -> _Floats:
        if values.dtype.kind != "M":
            parsed = pd.to_datetime(
                values, format=self.format, errors="coerce", utc=True
            )
            self._warn_of(pd.unique(values[parsed.isna() & pd.notna(values)]), "dates")
            values = parsed.tz_localize(None).to_numpy()
        days = ((values.astype("M8[us]") - _EPOCH) / _DAY)[:, None]
        angles = 2 * np.pi * (days / [365.2425, 7, 1] % 1)
        return np.hstack([days, np.sin(angles), np.cos(angles)])


@dataclass
class _Categories(Reader):
    """Indicators of the first levels, and of a great many, their mean targets too."""

    levels: dict[str, int]
    n_indicators: int
    # A row for each level, and one for all others.
    means: _Floats | None = None

    def labels(self) -> list[str]:
        shown = zip(self.levels, range(self.n_indicators), strict=False)
        n_means = 0 if self.means is None else self.means.shape[1]
        return [f"{self.name}={level or 'missing'}" for level, _ in shown] + [
            f"{self.name} mean target {i}" for i in range(n_means)
        ]

    def codes(self, values: NDArray[Any]) -> NDArray[np.intp]:
        codes, texts = as_texts(values)
        return np.array([self.levels.get(text, len(self.levels)) for text in texts])[
            codes
        ]

    def read(self, values: NDArray[Any]) -> _Floats:
        codes = self.codes(values)
        indicators = 1.0 * (codes[:, None] == np.arange(self.n_indicators))
        return (
            indicators
            if self.means is None
            else np.hstack([indicators, self.means[codes]])
        )

    def mean_targets(self, codes: NDArray[np.intp], targets: _Floats) -> _Floats:
        """Return `means` from targets that are centred."""
        n = len(self.levels)
        sums = np.transpose([np.bincount(codes, t, n + 1) for t in targets.T])
        sums[n] = 0
        return sums / (np.bincount(codes, minlength=n + 1)[:, None] + _PRIOR_ROWS)


@dataclass
class _Text(Reader):
    encoder: Any

    def labels(self) -> list[str]:
        return [f"{self.name} topic {i}" for i in range(self.encoder.n_components_)]

    def read(self, values: NDArray[Any]) -> _Floats:
        codes, texts = as_texts(values)
        return self.encoder.transform(_series(texts)).to_numpy(np.float64)[codes]


def as_texts(values: NDArray[Any]) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's code, and each code's text, which is empty for a gap."""
    codes, uniques = pd.factorize(values)
    # A gap makes floats of whole numbers, and 3.0 must still be the level 3.
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in uniques)
    return codes, [*(str(value).strip() for value in whole), ""]


def _series(texts: Any) -> pd.Series:
    return pd.Series([text[:_TEXT_LETTERS] for text in texts], name="text")


def choose_readers(
    name: str, values: NDArray[Any], is_categorical: bool
) -> list[Reader]:
    """Return the readers that suit a column. An id or an empty column has none."""
    if values.dtype.kind in "biufm" and not is_categorical:
        return [_Numbers(name)]
    if not len(present := values[pd.notna(values)]):
        return []
    if isinstance(present[0], date | np.datetime64):
        return [_Dates(name)]
    if not is_categorical:
        some = present[:: 1 + len(present) // 20_000]
        numbers, mark, doubt = as_numbers(some)
        if numbers is None and (pattern := _date_format(as_texts(some)[1])):
            return [_Dates(name, pattern)]
        if doubt:
            message = f"The column {name!r} holds text, and is read as {doubt}."
            warnings.warn(f"{message} Convert it if that is wrong.", ColumnWarning, 5)
        if numbers is not None:
            return [_Numbers(name, mark)]
    codes, texts = as_texts(values)
    counts = pd.Series(np.bincount(codes % len(texts), minlength=len(texts)), texts)
    counts = counts.groupby(level=0).sum().sort_values(ascending=False, kind="stable")
    sample = [text for text in counts.index[:_TEXT_ROWS] if not is_blank(text)]

    readers: list[Reader] = []
    if len(levels := counts.index[counts > 1]):
        n_indicators = min(
            int(np.sum(counts > max(1, len(values) / 2000))), _MOST_INDICATORS
        )
        numbered = {level: i for i, level in enumerate(levels)}
        readers.append(_Categories(name, numbered, n_indicators))
    if (
        len(sample) > _MOST_INDICATORS
        and np.mean([" " in text for text in sample]) > 0.5
    ):
        from skrub import StringEncoder  # slow to import, and seldom needed

        encoder = StringEncoder(_TEXT_COMPONENTS, random_state=0)
        with warnings.catch_warnings(
            action="ignore"
        ):  # of fewer n-grams than components
            readers.append(_Text(name, encoder.fit(_series(sample))))
    return readers


def _date_format(texts: list[str]) -> str | None:
    texts = [text for text in texts if not is_blank(text)]
    dates = [text for text in texts if _LIKE_A_DATE.search(text[:50])]
    if len(dates) <= 0.9 * len(texts):
        return None
    from skrub import ToDatetime
    from skrub.core import RejectColumn

    try:
        return ToDatetime().fit(_series(dates)).format_
    except RejectColumn:
        return None
