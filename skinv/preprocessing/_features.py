"""Turn a table, pixels or embeddings into features of comparable size.

The diagnoses of shift and shortcuts, and `adapt`, fit small models of their own to the
user's X. They encode it with `_FeatureEncoder`, whatever the user's model does with it.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._core._persistence import VersionedStateMixin
from .._core._quiet import quietly
from .._core._sites import Sites
from .._core._types import Floats, Floats32, MatrixLike
from ._cells import Column
from ._encoder import _TableEncoder
from ._inputs import column_names
from ._linear_features import _UndoSoftClip

# An array of numbers with no missing values and more columns than this is a "wide
# array", and is taken for pixels or an embedding. It is a round number: few tables are
# wider, and few embeddings narrower.
_MOST_TABLE_COLUMNS = 100
# A wide array's quantiles are estimated from about this many cells, to save time.
_SAMPLE_CELLS = 3_000_000
# A wide array's columns are winsorised at these quantiles. Estimating them takes at
# least 1,000 rows.
_LOW_QUANTILE = 0.001
_HIGH_QUANTILE = 0.999
_LEAST_SAMPLE_ROWS = 1000


class _FeatureEncoder(VersionedStateMixin, TransformerMixin, BaseEstimator):
    """Encodes a table, or scales a wide array of numbers by each column's range.

    Dividing by the standard deviation would blow up pixels that are nearly always dark.

    Attributes
    ----------
    encoder_ : _TableEncoder or None
        None for a wide array, which has `center_`, `scale_` and `bounds_` instead.
    names_ : list of str
        The names of X's columns.
    sources_ : ndarray of shape (n_features,)
        The column of X that each feature came from.
    """

    @staticmethod
    def reads(X: MatrixLike) -> bool:
        """Tell whether X can be encoded, unlike a list of texts, files or objects."""
        if hasattr(X, "shape"):
            return len(X.shape) > 1
        shapes = {np.shape(row) for row in X}
        return len(shapes) == 1 and isinstance(X[0], list | tuple | np.ndarray)

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        schema: Sequence[Column] = (),
        sites: Sites | None = None,
    ) -> Self:
        """Learn the encoding. y is ignored.

        `schema` says how a fitted model parses X's columns, so that this encoder parses
        them alike. `sites` has each row's environment and subject, which are needed to
        drop the categories that too few subjects share.
        """
        X = _flattened(X)
        columns = _with_ignored_columns(X, list(schema))
        needs_parsing = any(c.missing or c.kind == "dropped" for c in columns)
        if _is_wide_array(X) and not needs_parsing:
            self._fit_ranges(X)
        else:
            self._fit_table(X, columns, sites)
        return self

    def _fit_table(
        self, X: MatrixLike, columns: list[Column], sites: Sites | None
    ) -> None:
        """Fit a table encoder, which parses, encodes and standardises each column."""
        encoder = _TableEncoder(columns=columns).set_output(transform="default")
        # Warnings are silenced, as they would describe this internal encoding, and not
        # what the user's own model does with the table.
        with quietly():
            if sites is None:
                encoder.fit(X)
            else:
                encoder.fit(X, groups=sites.index, subjects=sites.subjects)
        self.encoder_: _TableEncoder | None = encoder
        self.n_features_in_ = encoder.n_features_in_
        self.names_ = encoder._names
        self.sources_ = encoder._sources()

    def _fit_ranges(self, X: MatrixLike) -> None:
        """Learn each column's median, its limits for winsorising, and its range."""
        values = validate_data(self, X, dtype=np.float32)
        self.encoder_ = None
        self.names_ = column_names(X)
        self.sources_ = np.arange(values.shape[1])

        n_rows = max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // values.shape[1])
        sample = values[np.random.default_rng(0).permutation(len(values))[:n_rows]]
        low = np.quantile(sample, _LOW_QUANTILE, axis=0, method="higher")
        self.center_, high = np.quantile(
            sample, [0.5, _HIGH_QUANTILE], axis=0, method="lower"
        )
        self.bounds_ = (np.minimum(low, self.center_), high)
        self.scale_ = np.where(high > low, high - low, 1)

    def transform(self, X: MatrixLike) -> Floats32:
        """Return the features, of shape (n_rows, n_features), with 0 where missing."""
        X = _flattened(X)
        if self.encoder_ is not None:
            # The table encoder's soft clip would bend a linear relation, so it is
            # turned into a hard clip.
            return _UndoSoftClip().transform(self.encoder_.transform(X))
        is_named = hasattr(X, "columns") and hasattr(self, "feature_names_in_")
        if is_named and set(self.names_) <= set(X.columns):
            X = X[self.names_]
        features = validate_data(
            self, X, dtype=np.float32, reset=False, ensure_all_finite=False
        )
        features = features.clip(*self.bounds_)
        features -= self.center_
        features /= self.scale_
        features[np.isnan(features)] = 0
        return features

    def by_column(self, direction: Floats) -> Floats:
        """Convert a vector with an entry per feature to one with an entry per column.

        The result has unit length. A table's columns stay in their standardised units.
        A column that gave several features takes the entry with the largest absolute
        value.
        """
        if self.encoder_ is None:
            direction = direction * self.scale_
        result = np.zeros(len(self.names_))
        # Where an index repeats, NumPy keeps the last value assigned, here the largest.
        order = np.argsort(np.abs(direction))
        result[self.sources_[order]] = direction[order]
        return result / np.linalg.norm(result)

    def labels(self) -> list[str]:
        """Return each feature's name for display.

        It is the name of the feature's column, or one such as "ward=a" for an
        indicator.
        """
        labels = [self.names_[source] for source in self.sources_]
        if self.encoder_ is not None:
            for place, feature in enumerate(self.encoder_._output_features()):
                if feature.level is not None:
                    labels[place] = feature.name
        return labels

    def indicates_missing(self, feature: int | np.intp) -> bool:
        """Tell whether a feature only indicates that its column's value is missing."""
        if self.encoder_ is None:
            return False
        # The level "" stands for a gap. The user may also have a category "missing".
        return self.encoder_._output_features()[feature].level in ("", "missing")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = _TableEncoder().__sklearn_tags__().input_tags
        return tags


def _flattened(X: MatrixLike) -> MatrixLike:
    """Give each image, in an array or a list of arrays, one row."""
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], np.ndarray):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.ndim > 2:
        return X.reshape(len(X), -1)
    return X


def _with_ignored_columns(X: MatrixLike, columns: list[Column]) -> list[Column]:
    """Return a model's `columns`, plus a dropped one for each other column of X."""
    known = {column.name for column in columns}
    names = list(map(str, getattr(X, "columns", [])))
    if known.isdisjoint(names):  # there is no model, or it matches columns by position
        return columns
    return columns + [Column(name, "dropped") for name in names if name not in known]


def _is_wide_array(X: MatrixLike) -> bool:
    """Tell whether X is a wide, dense array of finite numbers, as pixels are."""
    if len(getattr(X, "shape", ())) != 2 or X.shape[1] <= _MOST_TABLE_COLUMNS:
        return False
    values = np.asarray(X)  # a sparse matrix gets the dtype object, and so fails below
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())
