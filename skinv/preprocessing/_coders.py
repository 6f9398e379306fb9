"""Turn one parsed column into columns of floats.

A *coder* is an object that encodes one column. There is a class of coder for each of
numbers, dates, categories and free text. The table encoder picks the coders with
`choose_coders`, and then scales their output. A *level* here is always a category.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices
from ._cells import Column
from ._parsing import is_missing
from ._rare import common_ngrams

# These two round numbers limit the number of one-hot columns, since every further
# column slows every later fit.
_MOST_INDICATORS = 30
# A level gets an indicator only if more than one row in this many has the level.
_ROWS_PER_INDICATED_ROW = 2000
# The defaults of skrub's StringEncoder.
_TEXT_COMPONENTS = 30
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (3, 4)}
# The text coder learns from at most this many distinct texts, and reads at most this
# many characters of each. More would take much time and memory.
_MOST_TEXTS = 5000
_MOST_LETTERS = 1000
# A level's mean target is shrunk as if the level had this many further rows with the
# overall mean. It is a round number: a larger one would trust small levels less.
_PRIOR_ROWS = 10

# Dates are counted in days from this arbitrary origin.
_EPOCH = np.datetime64("2000-01-01", "us")
_CYCLE_DAYS = {"year": 365.2425, "week": 7, "day": 1}


@dataclass
class Coder(VersionedStateMixin):
    """Encodes the column called `name`."""

    name: str

    def feature_names(self) -> list[str]:
        """Name the columns that `encode` returns."""
        return [self.name]

    def indicated_levels(self) -> list[str]:
        """Return the levels of which the first features are indicators."""
        return []

    def encode(self, values: NDArray[Any]) -> Floats:
        """Return an array of shape (n_rows, n_features), with NaN where missing."""
        raise NotImplementedError


@dataclass
class _NumberCoder(Coder):
    """The number itself, as a single column."""

    def encode(self, values: NDArray[Any]) -> Floats:
        return values.astype(np.float64)[:, None]


@dataclass
class _DateCoder(Coder):
    """The time in days, and a sine and cosine for the year, the week and the day."""

    def feature_names(self) -> list[str]:
        sines = [f"{self.name} sin of {cycle}" for cycle in _CYCLE_DAYS]
        cosines = [f"{self.name} cos of {cycle}" for cycle in _CYCLE_DAYS]
        return [self.name, *sines, *cosines]

    def encode(self, values: NDArray[Any]) -> Floats:
        elapsed = values.astype("M8[us]") - _EPOCH
        days = (elapsed / np.timedelta64(1, "D"))[:, None]
        phases = (days / list(_CYCLE_DAYS.values())) % 1
        angles = 2 * np.pi * phases
        return np.hstack([days, np.sin(angles), np.cos(angles)])


@dataclass
class _CategoryCoder(Coder):
    """One-hot encoding of the commonest levels, and target encoding if levels remain.

    Target encoding replaces a level by the mean target of its training rows.
    """

    levels: dict[str, int]  # each level's code, the commonest first; "" is missing
    n_indicators: int  # how many of the first levels get a one-hot column
    # The target encoding, of shape (n_levels + 1, n_targets), whose last row is for
    # unseen levels. The table encoder sets it, or leaves it None if it isn't needed.
    means: Floats | None = None

    def feature_names(self) -> list[str]:
        names = [f"{self.name}={lv or 'missing'}" for lv in self.indicated_levels()]
        if self.means is not None:
            n_targets = self.means.shape[1]
            names += [f"{self.name} mean target {i}" for i in range(n_targets)]
        return names

    def indicated_levels(self) -> list[str]:
        return list(self.levels)[: self.n_indicators]

    def codes(self, values: NDArray[Any]) -> Indices:
        """Return each row's code, which is `len(levels)` for an unseen level."""
        text_of_row, texts = _factorize(values)
        unseen = len(self.levels)
        code_of_text = np.array([self.levels.get(text, unseen) for text in texts])
        return code_of_text[text_of_row]

    def encode(self, values: NDArray[Any]) -> Floats:
        codes = self.codes(values)
        indicators = (codes[:, None] == np.arange(self.n_indicators)).astype(float)
        if self.means is None:
            return indicators
        return np.hstack([indicators, self.means[codes]])

    def mean_targets(self, codes: Indices, targets: Floats, weights: Floats) -> Floats:
        """Return each level's shrunk mean target, in the layout of `means`.

        `targets` has the shape (n_rows, n_targets), and is centred so that its overall
        mean is 0.
        """
        n_codes = len(self.levels) + 1
        sums = np.transpose(
            [np.bincount(codes, target * weights, n_codes) for target in targets.T]
        )
        sums[-1] = 0  # an unseen level gets the overall mean
        sizes = np.bincount(codes, weights, n_codes)
        return sums / (sizes[:, None] + _PRIOR_ROWS)


@dataclass
class _TextCoder(Coder):
    """Latent semantic analysis: the main components of the tf-idf of n-grams."""

    encoder: Any  # a fitted skrub.StringEncoder

    def feature_names(self) -> list[str]:
        return [f"{self.name} topic {i}" for i in range(self.encoder.n_components_)]

    def encode(self, values: NDArray[Any]) -> Floats:
        text_of_row, texts = _factorize(values)
        components = self.encoder.transform(_truncated(texts))
        return components.to_numpy(np.float64)[text_of_row]


def choose_coders(
    column: Column, values: NDArray[Any], subjects: Indices | None
) -> list[Coder]:
    """Return the coders that suit a column. An id or an empty column has none.

    `column` gives the column's name, kind and permitted levels, and `values` has its
    parsed cells. `subjects` has a code for each row's subject, if these are known.
    """
    if column.kind == "numbers":
        return [_NumberCoder(column.name)]
    if column.kind == "dates":
        return [_DateCoder(column.name)]
    if column.kind != "text":
        return []

    text_of_row, texts = _factorize(values)
    counts = pd.Series(np.bincount(text_of_row, minlength=len(texts)), texts)
    # Ties are in alphabetical order, so that the order of the rows doesn't matter.
    counts = counts.groupby(level=0).sum().sort_values(ascending=False, kind="stable")

    # A column may need two coders, if it has a few common answers and free text in the
    # other rows.
    coders: list[Coder] = []
    level_counts = counts[counts.index.isin(column.levels)]
    if len(level_counts):
        is_common = level_counts > max(1, len(values) / _ROWS_PER_INDICATED_ROW)
        n_indicators = min(int(is_common.sum()), _MOST_INDICATORS)
        levels = {level: code for code, level in enumerate(level_counts.index)}
        coders.append(_CategoryCoder(column.name, levels, n_indicators))

    sample = [text for text in counts.index[:_MOST_TEXTS] if not is_missing(text)]
    if _is_free_text(sample):
        place_in_sample = pd.Index(sample).get_indexer(texts)[text_of_row]
        # Only n-grams that several subjects share are kept, so that no name is stored.
        vocabulary = common_ngrams(
            _truncated(sample), place_in_sample, subjects, **_NGRAMS
        )
        if vocabulary:
            coders.append(_fit_text_coder(column.name, sample, vocabulary))
    return coders


def _is_free_text(texts: list[str]) -> bool:
    """Tell whether the texts are too many for indicators, and mostly several words."""
    if len(texts) <= _MOST_INDICATORS:
        return False
    return bool(np.mean([" " in text for text in texts]) > 0.5)


def _fit_text_coder(name: str, texts: list[str], vocabulary: list[str]) -> _TextCoder:
    from skrub import StringEncoder  # slow to import, and seldom needed

    encoder = StringEncoder(
        _TEXT_COMPONENTS, random_state=0, vocabulary=vocabulary, **_NGRAMS
    )
    # skrub warns if there are fewer n-grams than components. That is harmless, but the
    # warning has no class of its own, so it is matched by its text. The filter is kept
    # narrow because catch_warnings is not thread-safe: when several threads run this
    # code, the filter may stay in force afterwards.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "The matrix shape is", module="skrub")
        return _TextCoder(name, encoder.fit(_truncated(texts)))


def _factorize(values: NDArray[Any]) -> tuple[Indices, list[str]]:
    """Return each row's index into the distinct texts, and the list of those texts.

    The last text is "", which stands for a missing value.
    """
    codes, distinct = pd.factorize(values)
    texts = [*distinct, ""]
    return codes % len(texts), texts  # pandas gives -1 for a missing value


def _truncated(texts: Iterable[str]) -> pd.Series:
    return pd.Series([text[:_MOST_LETTERS] for text in texts], name="text")
