"""How each kind of column, once its cells are read, becomes numbers."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices
from ._cells import Column
from ._rare import common_ngrams
from ._spelling import is_gap

_MOST_INDICATORS = 30
_TEXT_COMPONENTS, _TEXT_ROWS, _TEXT_LETTERS = 30, 5000, 1000
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}
# A level's mean target is drawn towards the overall mean as by this many rows.
_PRIOR_ROWS = 10
_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("2000-01-01", "us")


@dataclass
class Coder(VersionedStateMixin):
    """Turns the values of one column into columns of floats, with NaN for gaps."""

    name: str

    def labels(self) -> list[str]:
        return [self.name]

    def read(self, values: NDArray[Any]) -> Floats:
        raise NotImplementedError


@dataclass
class _NumberCoder(Coder):
    def read(self, values: NDArray[Any]) -> Floats:
        return values.astype(np.float64)[:, None]


@dataclass
class _DateCoder(Coder):
    def labels(self) -> list[str]:
        cycles = ("year", "week", "day")
        waves = [
            f"{self.name} {wave} of {c}" for wave in ("sin", "cos") for c in cycles
        ]
        return [self.name, *waves]

    def read(self, values: NDArray[Any]) -> Floats:
        days = ((values.astype("M8[us]") - _EPOCH) / _DAY)[:, None]
        angles = 2 * np.pi * (days / [365.2425, 7, 1] % 1)
        return np.hstack([days, np.sin(angles), np.cos(angles)])


@dataclass
class _CategoryCoder(Coder):
    """Indicators of the first levels, and of a great many, their mean targets too."""

    levels: dict[str, int]
    n_indicators: int
    # A row for each level, and one for all others.
    means: Floats | None = None

    def labels(self) -> list[str]:
        shown = zip(self.levels, range(self.n_indicators), strict=False)
        n_means = 0 if self.means is None else self.means.shape[1]
        return [f"{self.name}={level or 'missing'}" for level, _ in shown] + [
            f"{self.name} mean target {i}" for i in range(n_means)
        ]

    def codes(self, values: NDArray[Any]) -> Indices:
        codes, texts = as_texts(values)
        return np.array([self.levels.get(text, len(self.levels)) for text in texts])[
            codes
        ]

    def read(self, values: NDArray[Any]) -> Floats:
        codes = self.codes(values)
        indicators = 1.0 * (codes[:, None] == np.arange(self.n_indicators))
        return (
            indicators
            if self.means is None
            else np.hstack([indicators, self.means[codes]])
        )

    def mean_targets(self, codes: Indices, targets: Floats, weights: Floats) -> Floats:
        """Return `means` from targets that are centred."""
        n = len(self.levels)
        sums = np.transpose([np.bincount(codes, t * weights, n + 1) for t in targets.T])
        sums[n] = 0
        return sums / (np.bincount(codes, weights, n + 1)[:, None] + _PRIOR_ROWS)


@dataclass
class _TextCoder(Coder):
    encoder: Any

    def labels(self) -> list[str]:
        return [f"{self.name} topic {i}" for i in range(self.encoder.n_components_)]

    def read(self, values: NDArray[Any]) -> Floats:
        codes, texts = as_texts(values)
        return self.encoder.transform(_series(texts)).to_numpy(np.float64)[codes]


def as_texts(values: NDArray[Any]) -> tuple[Indices, list[str]]:
    """Return each row's code, and each code's text, which is empty for a gap."""
    codes, uniques = pd.factorize(values)
    return codes, [*uniques, ""]


def _series(texts: Any) -> pd.Series:
    return pd.Series([text[:_TEXT_LETTERS] for text in texts], name="text")


def choose_coders(
    column: Column, values: NDArray[Any], subjects: Indices | None
) -> list[Coder]:
    """Return the coders that suit a column. An id or an empty column has none."""
    name = column.name
    if column.kind != "text":
        kinds: dict[str, list[Coder]] = {
            "numbers": [_NumberCoder(name)],
            "dates": [_DateCoder(name)],
        }
        return kinds.get(column.kind, [])
    codes, texts = as_texts(values)
    counts = pd.Series(np.bincount(codes % len(texts), minlength=len(texts)), texts)
    counts = counts.groupby(level=0).sum().sort_values(ascending=False, kind="stable")
    sample = [text for text in counts.index[:_TEXT_ROWS] if not is_gap(text)]

    coders: list[Coder] = []
    counts = counts[counts.index.isin(column.levels)]
    if len(counts):
        n_indicators = min(
            int(np.sum(counts > max(1, len(values) / 2000))), _MOST_INDICATORS
        )
        numbered = {level: i for i, level in enumerate(counts.index)}
        coders.append(_CategoryCoder(name, numbered, n_indicators))
    if (
        len(sample) > _MOST_INDICATORS
        and np.mean([" " in text for text in sample]) > 0.5
    ):
        from skrub import StringEncoder  # slow to import, and seldom needed

        places = pd.Index(sample).get_indexer(texts)[codes]
        vocabulary = common_ngrams(_series(sample), places, subjects, **_NGRAMS)
        if vocabulary:
            encoder = StringEncoder(
                _TEXT_COMPONENTS, random_state=0, vocabulary=vocabulary, **_NGRAMS
            )
            # It warns of fewer n-grams than components. Threads that check a batch
            # come here, and may leave the filter behind, so it must hide nothing else.
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.filterwarnings("ignore", "The matrix shape is", module="skrub")
                coders.append(_TextCoder(name, encoder.fit(_series(sample))))
    return coders
