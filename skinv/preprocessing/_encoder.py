"""The table encoder, which turns a raw table into dense, finite, scaled floats.

The base class, `ReadsTables`, holds the parameters and parses the columns into numbers,
dates or text. This module gives each column its *coders*, which are objects that turn
one parsed column into floats, as one-hot encoding does. The floats are then
standardised robustly and soft-clipped.

Users get the encoder from `make_table_encoder`, and the automatic estimators fit one
themselves.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from .._core._checks import check_labels, check_sample_weight, count_rows
from .._core._groups import encode_groups
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._scaling import clip_outliers
from .._core._sites import Sites
from .._core._sklearn import check_params, take_rows
from .._core._types import Floats, Floats32, Indices, Mask, MatrixLike
from .._outcomes import as_times, averaged_columns, is_timed
from ._coders import _CategoryCoder, choose_coders
from ._inputs import ReadsTables
from ._screening import sample_rows

# The soft clip keeps z-scores within this bound. It changes a z-score of 1 by only 3%.
BOUND = 4
# Rows are encoded in batches of this many cells, so that a batch takes only 16 MB.
_CELLS_AT_ONCE = 2**21
# For cross-fitting the target encoding, as in scikit-learn's TargetEncoder.
_N_FOLDS = 5
# Z-scores are cut off here before they are squared, so that the square can't overflow.
_LARGEST_Z = 1e9
_PUBLIC_PARAMETERS = ("missing", "decimal", "dates", "text", "numbers")

# The training rows' cross-fitted target encodings, of shape (n_rows, n_targets). Each
# key is the index of a coder in `coders_`.
_CrossFitted = dict[int, Floats]


class OutputFeature(NamedTuple):
    """One column of the encoder's output."""

    name: str
    source: int  # the column of X that it came from
    level: str | None = None  # the level that it indicates, if any; "" is missing


class _TableEncoder(VersionedStateMixin, TransformerMixin, ReadsTables):
    """The transformer that `make_table_encoder` describes and returns.

    Attributes
    ----------
    coders_ : list of (int, Coder)
        Pairs of a column's index in X and a coder of that column. Side by side, the
        coders give `n_coded` coded columns, to which the other attributes refer.
    center_, scale_ : ndarray of shape (n_coded,)
        What is subtracted from each coded column, and what it is then divided by.
    varies_ : ndarray of shape (n_coded,)
        Whether the coded column varied in training. Constant ones are left out.
    has_missing_ : ndarray of shape (n_coded,)
        Whether the coded column gets an indicator of missing values. The indicators
        are the last columns of the output.
    """

    __metadata_request__fit = {"groups": True, "sample_weight": True, "subjects": True}

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Learn how to parse and scale each column, from the rows that have weight."""
        # A copy is fitted, and replaces this encoder's state only if the fit succeeds.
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
        """Fit, and encode the rows. No row's own target enters its target encoding."""
        with fitted_aside(self) as encoder:
            has_weight, columns, cross_fitted = encoder._fit(
                X, y, groups, sample_weight, subjects
            )
            if has_weight.all():
                return encoder._encode(columns, cross_fitted)
            # Rows with a weight of 0 took no part in the fit, so they are encoded as
            # new.
            encoded = encoder._encode(encoder._read_new(X), {})
            encoded[has_weight] = encoder._encode(columns, cross_fitted)
            return encoded

    def transform(self, X: MatrixLike) -> Floats32:
        """Encode the rows. A frame's columns are matched by name."""
        check_is_fitted(self)
        return self._encode(self._read_new(X), {})

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """Return the names of the columns that `transform` gives."""
        check_is_fitted(self)
        return np.array([each.name for each in self._output_features()], dtype=object)

    def _output_features(self) -> list[OutputFeature]:
        """Describe each column of `transform`."""
        coded = []
        for source, coder in self.coders_:
            levels = dict(enumerate(coder.indicated_levels()))
            for place, name in enumerate(coder.feature_names()):
                coded.append(OutputFeature(name, source, levels.get(place)))
        features = [coded[j] for j in np.flatnonzero(self.varies_)]
        for j in np.flatnonzero(self.has_missing_):
            name = f"{coded[j].name} is missing"
            features.append(OutputFeature(name, coded[j].source, level=""))
        if not features:  # models need at least one column, so it gets one of zeros
            return [OutputFeature("constant", 0)]
        return features

    def _sources(self) -> Indices:
        """Return the column of X that each column of `transform` came from."""
        return np.array([each.source for each in self._output_features()])

    def _spreads(self) -> Floats:
        """Return what each column of `transform` was divided by."""
        spreads = np.r_[self.scale_[self.varies_], np.ones(self.has_missing_.sum())]
        if not len(spreads):
            return np.ones(1)
        return spreads

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
        subjects: ArrayLike | None,
    ) -> tuple[Mask, list[NDArray[Any]], _CrossFitted]:
        """Fit the encoder, and return what `fit_transform` needs to encode the rows.

        The results are a mask of the rows whose weight is above 0, the parsed columns
        of those rows, and their cross-fitted target encodings.
        """
        check_params(self)
        X = self._check_table(X)
        n_rows = count_rows(X)
        weights = check_sample_weight(sample_weight, n_rows)

        # Rows without weight must leave no trace, so they go before anything is learnt.
        has_weight = weights > 0
        # The user's subjects as integer codes, or None. `Sites` does the conversion.
        given_subjects = Sites.single(n_rows, subjects).take(has_weight).subjects
        if not has_weight.all():
            X = take_rows(X, np.flatnonzero(has_weight))
            if subjects is not None:
                subjects = take_rows(subjects, np.flatnonzero(has_weight))
        target = _single_target(y, n_rows)
        if target is not None:
            target = target[has_weight]
        environments = None
        if groups is not None:
            codes = encode_groups(groups, n_rows, "fit")[1]
            environments = pd.factorize(codes[has_weight])[0]

        # Parse the columns. If no subjects were given, a column of ids may supply them.
        columns, found_subjects = self._fit_columns(X, target, environments, subjects)
        sample = sample_rows(len(columns[0]), len(columns))
        order = list(range(len(columns)))
        if self.automatic:
            # Trees and networks depend on the order of their inputs. Sorting by content
            # gives an automatic estimator the same model for any order of X's columns.
            order.sort(key=lambda i: (_content_key(columns[i][sample]), self._names[i]))
        self.coders_: list[tuple[int, Any]] = [
            (i, coder)
            for i in order
            for coder in choose_coders(self.columns_[i], columns[i], found_subjects)
        ]
        # Encoders that early releases saved may hold levels that are rare enough to
        # identify a person. A newly fitted encoder has dropped such levels.
        self._may_hold_rare = False

        cross_fitted = {}
        if target is not None:
            # Each fold holds whole environments, because a new environment will not
            # have contributed to the means either. Failing that, it holds whole
            # subjects.
            units = given_subjects
            if environments is not None and environments.max() > 0:
                units = environments
            cross_fitted = self._fit_target_encoding(
                columns, target, units, weights[has_weight]
            )
        self._fit_scales(self._apply_coders(columns, sample, cross_fitted))
        return has_weight, columns, cross_fitted

    def _fit_target_encoding(
        self,
        columns: list[NDArray[Any]],
        y: NDArray[Any],
        units: Indices | None,
        weights: Floats,
    ) -> _CrossFitted:
        """Fit the target encoding of each column that has more levels than indicators.

        A model would overrate a mean that includes the row's own target. So the
        training rows get means from the other folds, which are returned. `units` has a
        code for each row's environment or subject, and rows with one code share a fold.
        """
        places = [
            place
            for place, (_, coder) in enumerate(self.coders_)
            if isinstance(coder, _CategoryCoder)
            and len(coder.levels) > coder.n_indicators
        ]
        if not places:
            return {}
        # Any kind of target becomes numeric columns, such as indicators of the classes.
        targets = averaged_columns(y)
        weights = weights / weights.mean()
        targets -= np.average(targets, axis=0, weights=weights)
        if units is None:
            units = np.arange(len(y))
        shuffled_units = np.random.default_rng(0).permutation(units.max() + 1)
        folds = shuffled_units[units] % _N_FOLDS

        cross_fitted = {}
        for place in places:
            source, coder = self.coders_[place]
            codes = coder.codes(columns[source])
            coder.means = coder.mean_targets(codes, targets, weights)
            cross_fitted[place] = np.empty_like(targets)
            for fold in range(_N_FOLDS):
                train = folds != fold
                means = coder.mean_targets(codes[train], targets[train], weights[train])
                cross_fitted[place][~train] = means[codes[~train]]
        return cross_fitted

    def _fit_scales(self, coded: Floats) -> None:
        """Learn the scaling from the coders' output, of shape (n_rows, n_coded)."""
        n_coded = coded.shape[1]
        is_missing = np.isnan(coded)
        has_values = ~is_missing.all(axis=0)
        self.center_ = np.zeros(n_coded)
        self.scale_ = np.ones(n_coded)
        self.varies_ = np.zeros(n_coded, dtype=bool)
        for j in np.flatnonzero(has_values):
            values = coded[~is_missing[:, j], j]
            self.center_[j], self.scale_[j], self.varies_[j] = _robust_scale(values)

        # A coder's features are all missing together, so one indicator will do.
        is_first: list[bool] = []
        for _, coder in self.coders_:
            is_first += [place == 0 for place in range(len(coder.feature_names()))]
        self.has_missing_ = (
            is_missing.any(axis=0) & has_values & np.array(is_first, bool)
        )

    def _apply_coders(
        self,
        columns: list[NDArray[Any]],
        rows: Indices | slice,
        cross_fitted: _CrossFitted,
    ) -> Floats:
        """Return the coders' unscaled output for these rows, with NaN for missing."""
        blocks = [coder.encode(columns[i][rows]) for i, coder in self.coders_]
        for place, means in cross_fitted.items():
            # The target encoding takes up the last columns of its coder's output.
            blocks[place][:, -means.shape[1] :] = means[rows]
        no_columns = np.empty((len(columns[0][rows]), 0))  # there may be no coder
        coded = np.hstack([no_columns, *blocks])
        coded[np.isinf(coded)] = np.nan
        return coded

    def _encode(
        self,
        columns: list[NDArray[Any]],
        cross_fitted: _CrossFitted,
        fill_value: float = 0,
    ) -> Floats32:
        """Return the output for parsed columns, with `fill_value` where missing."""
        n_rows = len(columns[0])
        width = self.varies_.sum() + self.has_missing_.sum()
        result = np.zeros((n_rows, max(1, width)), dtype=np.float32)
        batch_size = 1 + _CELLS_AT_ONCE // (1 + len(self.scale_))
        for rows in gen_batches(n_rows, batch_size):
            coded = self._apply_coders(columns, rows, cross_fitted)
            with np.errstate(over="ignore"):
                z = ((coded - self.center_) / self.scale_)[:, self.varies_]
            z = z.clip(-_LARGEST_Z, _LARGEST_Z)
            z = np.nan_to_num(z, copy=False, nan=fill_value)
            z /= np.sqrt(1 + (z / BOUND) ** 2)  # the soft clip
            result[rows, :width] = np.hstack([z, np.isnan(coded[:, self.has_missing_])])
        return result

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scale_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        given = {name: getattr(self, name) for name in _PUBLIC_PARAMETERS}
        words = (f"{k}={v!r}" for k, v in given.items() if v is not None)
        return f"make_table_encoder({', '.join(words)})"


def _single_target(y: Any, n_rows: int) -> NDArray[Any] | None:
    """Return y with one item for each row, or None if it has several outputs."""
    if y is None:
        return None
    # A time to an event becomes a structured array, whose items are (time, event)
    # records.
    if is_timed(y) and len(y) == n_rows:
        if not hasattr(y, "dtype"):  # a frame's columns become fields
            y = as_times(y).to_records(index=False)
        return np.asarray(y)
    shape = np.asarray(y).shape
    if len(shape) == 2 and shape[1] > 1:
        return None
    return check_labels(y, "y", n_rows)


def _robust_scale(values: Floats) -> tuple[float, float, bool]:
    """Return the median, the winsorised standard deviation, and whether they vary."""
    # Working on a quarter of each value keeps differences from overflowing. The results
    # are multiplied by 4 again.
    quarters = values / 4
    median, low, high = np.quantile(quarters, [0.5, 0, 1], method="lower")
    deviations = clip_outliers(quarters) - median
    largest = np.abs(deviations).max()
    if np.all((quarters == low) | (quarters == high)):
        # A column with only two values is scaled so that they are 1 apart. Dividing by
        # the standard deviation would make a rare value huge.
        scale = 4 * largest
    else:
        # Dividing by the largest deviation first keeps the squares from overflowing.
        scale = 4 * np.std(deviations / largest) * largest
    if scale == 0:
        scale = 1
    return 4 * median, scale, high > low


def _content_key(values: NDArray[Any]) -> tuple[bytes, str]:
    """Return a key by which to sort columns according to their cells.

    The cells' ranks come first, since a change of unit or dtype leaves them the same.
    The smallest distinct values break ties.
    """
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
    columns by name. It parses cells such as ``76%``, ``1.234,5`` and ``31/01/2024`` as
    the ``skinv`` command does, and warns where a cell is ambiguous. New rows are parsed
    as those of ``fit`` were.

    ``fit`` also warns of a column that is an id. Given y, it warns of one that copies
    the target, and given ``groups``, of one that only names the environment. It learns
    nothing from rows whose ``sample_weight`` is 0. Other weights affect only the target
    encoding.

    - Numbers are centred on their median and scaled to a z-score. They then become
      ``z / sqrt(1 + (z / 4)^2)``, which keeps outliers between -4 and 4. A missing or
      infinite number becomes 0, with an indicator if training had any.
    - Categories give indicators of their 30 commonest levels. If there are more, they
      also get target encoding, which is each level's mean target. An unseen level gets
      zeros, but ``Yes`` matches a known ``yes``, and ``3.0`` a known ``3``.
    - A level or an n-gram that fewer than five ``subjects`` share is treated as unseen,
      so that the model holds nobody's name. In a table of under ten rows, two are
      enough.
    - Dates give the time, and the position within the year, the week and the day.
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
