"""The transformer behind `make_table_encoder`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from .._core._checks import check_labels, check_sample_weight, count_rows
from .._core._columns import clip_outliers
from .._core._groups import encode_groups
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sites import Sites
from .._core._sklearn import check_params, take_rows
from .._core._types import Floats, Floats32, Indices, Mask, MatrixLike
from .._outcomes import as_times, averaged_columns, is_timed
from ._columns import _CategoryCoder, choose_coders
from ._inputs import ReadsTables
from ._suspects import sample_rows

_CELLS_AT_ONCE = 2**21
_N_FOLDS = 5
# Scaled values bend away from the diagonal, and never pass this.
BOUND = 4
_PUBLIC = "missing", "decimal", "dates", "text", "numbers"


class _TableEncoder(VersionedStateMixin, TransformerMixin, ReadsTables):
    """See `make_table_encoder`, and for its parameters `ReadsTables`."""

    __metadata_request__fit = {"groups": True, "sample_weight": True, "subjects": True}

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Learn how to read and scale each column, from the rows that have weight."""
        with fitted_aside(self) as encoder:
            encoder._fit(X, y, groups, sample_weight, subjects)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Floats32:
        """Fit, and encode the rows with mean targets that they had no part in."""
        with fitted_aside(self) as encoder:
            has_weight, columns, held_out = encoder._fit(
                X, y, groups, sample_weight, subjects
            )
            if has_weight.all():
                return encoder._encode(columns, held_out)
            encoded = encoder._encode(encoder._read_new(X), {})
            encoded[has_weight] = encoder._encode(columns, held_out)
            return encoded

    def transform(self, X: MatrixLike) -> Floats32:
        """Encode the rows. A frame's columns are matched by name."""
        check_is_fitted(self)
        return self._encode(self._read_new(X), {})

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """Return the names of the columns that `transform` gives."""
        check_is_fitted(self)
        names = np.array(
            [n for _, r in self.readers_ for n in r.labels()], dtype=object
        )
        gaps = [f"{name} is missing" for name in names[self.has_gaps_]]
        return np.array([*names[self.varies_], *gaps] or ["constant"], dtype=object)

    def _sources(self) -> Indices:
        """Return the column of X that each column of `transform` came from."""
        places = np.array([i for i, r in self.readers_ for _ in r.labels()], np.intp)
        return np.array([*places[self.varies_], *places[self.has_gaps_]] or [0])

    def _fit(
        self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any, subjects: Any
    ) -> tuple[Mask, list[NDArray[Any]], dict[int, Floats]]:
        """Return the rows of weight, their columns, and by coder their mean targets."""
        check_params(self)
        X = self._check_table(X)
        n_rows = count_rows(X)
        weights = check_sample_weight(sample_weight, n_rows)
        whole = Sites.single(n_rows, subjects).take(has_weight := weights > 0)
        if not has_weight.all():
            rows = np.flatnonzero(has_weight)
            X, subjects = (
                p if p is None else take_rows(p, rows) for p in (X, subjects)
            )
        if is_timed(y) and len(y) == n_rows:  # a frame's columns become fields too
            y = y if hasattr(y, "dtype") else as_times(y).to_records(index=False)
            y = np.asarray(y)[has_weight]
        elif y is not None:
            shape = np.asarray(y).shape
            has_several = len(shape) == 2 and shape[1] > 1
            y = None if has_several else check_labels(y, "y", n_rows)[has_weight]
        index = None
        if groups is not None:
            index = pd.factorize(encode_groups(groups, n_rows, "fit")[1][has_weight])[0]

        columns, people = self._fit_reading(X, y, index, subjects)
        rows, order = sample_rows(len(columns[0]), len(columns)), [*range(len(columns))]
        if self.automatic:  # trees and networks depend on the order of their inputs
            order.sort(key=lambda i: (_content(columns[i][rows]), self._names[i]))
        self.readers_: list[tuple[int, Any]] = [
            (i, coder)
            for i in order
            for coder in choose_coders(self.columns_[i], columns[i], people)
        ]
        self._may_hold_rare = False  # as one from an earlier format does
        held_out = {}
        if y is not None:
            # By environment where they are known: a new one had no part in the means.
            units = index if index is not None and index.any() else whole.subjects
            held_out = self._fit_mean_targets(columns, y, units, weights[has_weight])
        self._fit_scales(self._read(columns, rows, held_out))
        return has_weight, columns, held_out

    def _fit_mean_targets(
        self,
        columns: list[NDArray[Any]],
        y: NDArray[Any],
        units: Indices | None,
        weights: Floats,
    ) -> dict[int, Floats]:
        crowded = {
            place: (reader, reader.codes(columns[i]))
            for place, (i, reader) in enumerate(self.readers_)
            if isinstance(reader, _CategoryCoder)
            and len(reader.levels) > reader.n_indicators
        }
        if not crowded:
            return {}
        targets = averaged_columns(y)
        weights = weights / weights.mean()
        targets -= np.average(targets, axis=0, weights=weights)
        units = np.arange(len(y)) if units is None else units
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
        held_out = {}
        for place, (reader, codes) in crowded.items():
            reader.means = reader.mean_targets(codes, targets, weights)
            held_out[place] = np.empty_like(targets)
            for test in folds == np.arange(_N_FOLDS)[:, None]:
                means = reader.mean_targets(
                    codes[~test], targets[~test], weights[~test]
                )
                held_out[place][test] = means[codes[test]]
        return held_out

    def _fit_scales(self, values: Floats) -> None:
        gaps = np.isnan(values)
        self.center_, self.scale_ = np.zeros(values.shape[1]), np.ones(values.shape[1])
        self.varies_ = np.zeros(values.shape[1], dtype=bool)
        for j in np.flatnonzero(~gaps.all(axis=0)):
            known = values[~gaps[:, j], j] / 4  # so that no difference overflows
            median, low, high = np.quantile(known, [0.5, 0, 1], method="lower")
            self.center_[j], self.varies_[j] = 4 * median, high > low
            spread = clip_outliers(known) - median
            # Two values stay one apart: dividing by its spread would blow up a rare
            # one.
            is_binary = np.all((known == low) | (known == high))
            share = 1 if is_binary else np.std(spread / np.abs(spread).max())
            self.scale_[j] = 4 * share * np.abs(spread).max() or 1
        is_first = [k == 0 for _, r in self.readers_ for k in range(len(r.labels()))]
        self.has_gaps_ = gaps.any(axis=0) & ~gaps.all(axis=0) & np.array(is_first, bool)

    def _read(
        self, columns: list[NDArray[Any]], rows: Any, held_out: dict[int, Floats]
    ) -> Floats:
        parts = [reader.read(columns[i][rows]) for i, reader in self.readers_]
        for place, means in held_out.items():
            parts[place][:, -means.shape[1] :] = means[rows]
        values = np.hstack([np.empty((len(columns[0][rows]), 0)), *parts])
        values[np.isinf(values)] = np.nan
        return values

    def _encode(
        self, columns: list[NDArray[Any]], held_out: dict[int, Floats], gap: float = 0
    ) -> Floats32:
        n_rows, width = len(columns[0]), self.varies_.sum() + self.has_gaps_.sum()
        result = np.zeros((n_rows, max(1, width)), dtype=np.float32)
        for rows in gen_batches(n_rows, 1 + _CELLS_AT_ONCE // (1 + len(self.scale_))):
            values = self._read(columns, rows, held_out)
            with np.errstate(over="ignore"):
                z = ((values - self.center_) / self.scale_)[:, self.varies_]
            z = np.nan_to_num(z.clip(-1e9, 1e9), copy=False, nan=gap)
            z /= np.sqrt(1 + (z / BOUND) ** 2)
            result[rows, :width] = np.hstack([z, np.isnan(values[:, self.has_gaps_])])
        return result

    def _spreads(self) -> Floats:
        """Return what each column of the output was divided by."""
        found = np.r_[self.scale_[self.varies_], np.ones(self.has_gaps_.sum())]
        return found if len(found) else np.ones(1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scale_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        given = {name: getattr(self, name) for name in _PUBLIC}
        words = (f"{k}={v!r}" for k, v in given.items() if v is not None)
        return f"make_table_encoder({', '.join(words)})"


def _content(values: NDArray[Any]) -> tuple[bytes, str]:
    """Return a key to sort by. Ranks come first, as no unit or type changes them."""
    ranks, distinct = pd.factorize(values, sort=True)
    return ranks.tobytes(), str(distinct[:100].tolist())


def make_table_encoder(
    *,
    missing: Collection[Any] | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    text: Collection[str] | None = None,
    numbers: Collection[str] | None = None,
) -> BaseEstimator:
    """Make a transformer from a raw table to dense, finite, scaled floats.

    It takes pandas and polars frames, arrays and sparse matrices, and matches a frame's
    columns by name. It reads cells such as ``76%``, ``1.234,5`` and ``31/01/2024`` as
    the ``skinv`` command does, reads new rows as it read those of ``fit``, and warns
    where cells leave doubt. It also warns of a column that is an id, copies the target
    or only names the environment. ``fit`` needs y and ``groups`` for the last two, and
    learns nothing from rows whose ``sample_weight`` is 0. Other weights count in the
    mean targets alone.

    - Numbers are centred on their median and scaled to z, and become
      ``z / sqrt(1 + (z / 4)^2)``, so that no wild value can run away. A missing or
      infinite one becomes 0, with an indicator if training had any.
    - Categories give indicators of their 30 commonest levels, and if there are more,
      each level's mean target. An unseen level gets zeros, unless it is a known
      one in other letter case or another type, as ``Yes`` and ``3.0`` may be.
    - A level or an n-gram that fewer than five ``subjects`` share is not kept, and is
      read like an unseen one. In a table of under ten rows, two are enough.
    - Dates give the time, and the places in the year, the week and the day.
    - Free text gives 30 components of its character n-grams, by skrub.
    - A sparse matrix of over 600 columns gives its 500 fullest, and 100 components.
    - Constant columns are dropped.

    Parameters
    ----------
    missing : list, default=None
        Further ways to write a missing value in any column, such as ``[-999]``.
    decimal : {".", ","}, default=None
        The decimal mark of numbers in text. By default the cells show it.
    dates : {"dmy", "mdy", "ymd"}, default=None
        The order of the parts of dates in text. By default the cells show it.
    text : list of str, default=None
        Columns to keep as typed, as categories or free text. An array's are named
        "x0", "x1" and so on.
    numbers : list of str, default=None
        Columns to read as numbers, whatever they hold.

    Returns
    -------
    transformer
        With ``get_feature_names_out`` and ``set_output``.

    See Also
    --------
    skinv.AutoClassifier : Applies this encoder by itself.
    skinv.pretrained.TextEncoder : Encodes free text by its meaning.

    Examples
    --------
    >>> import pandas as pd
    >>> from skinv.preprocessing import make_table_encoder
    >>> X = pd.DataFrame({"age": [50, None, 70, 60], "ward": ["a", "b", "a", "b"]})
    >>> make_table_encoder().fit(X).get_feature_names_out().tolist()
    ['age', 'ward=a', 'ward=b', 'age is missing']
    """
    return _TableEncoder(
        missing=missing, decimal=decimal, dates=dates, text=text, numbers=numbers
    )
