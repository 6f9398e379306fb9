"""One way from tables, pixels and embeddings to numbers of like size."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._core._persistence import VersionedStateMixin
from .._core._quiet import quietly
from .._core._sites import Sites
from .._core._types import Floats, Floats32, MatrixLike
from ._cells import Column
from ._encoder import _TableEncoder
from ._views import _UndoSoftClip

_MOST_TABLE_COLUMNS = 100
_SAMPLE_CELLS = 3_000_000


class _FeatureEncoder(VersionedStateMixin, TransformerMixin, BaseEstimator):
    """Encodes a table, or scales a wide array of numbers by each column's range.

    Dividing by the spread would blow up the pixels that are nearly always dark.

    `names_` are those of X's columns, and `sources_` tells which of them each feature
    came from.
    """

    @staticmethod
    def reads(X: MatrixLike) -> bool:
        """Tell tables and arrays from lists of texts, files and other objects."""
        if hasattr(X, "shape"):
            return len(X.shape) > 1
        shapes = {np.shape(row) for row in X}
        return len(shapes) == 1 and isinstance(X[0], list | tuple | np.ndarray)

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        reading: Sequence[Column] = (),
        sites: Sites | None = None,
    ) -> Self:
        """Given a model's `reading` of X, read the same columns in the same way.

        The rows' `sites` tell which levels rest on too few subjects to be kept.
        """
        X, known = _flattened(X), _known(X, list(reading))
        self.encoder_ = None
        if _is_wide(X) and not any(c.missing or c.kind == "dropped" for c in known):
            self._fit_ranges(validate_data(self, X, dtype=np.float32))
            self.sources_ = np.arange(X.shape[1])
            names = getattr(X, "columns", (f"x{i}" for i in self.sources_))
            self.names_ = list(map(str, names))
            return self
        with quietly():  # the user's model may never see this table
            encoder = _TableEncoder(columns=known).set_output(transform="default")
            if sites is None:
                encoder.fit(X)
            else:
                encoder.fit(X, groups=sites.index, subjects=sites.subjects)
        self.encoder_, self.n_features_in_ = encoder, encoder.n_features_in_
        self.names_, self.sources_ = encoder._names, encoder._sources()
        return self

    def _fit_ranges(self, X: Floats32) -> None:
        n_rows = max(1000, _SAMPLE_CELLS // X.shape[1])
        X = X[np.random.default_rng(0).permutation(len(X))[:n_rows]]
        low = np.quantile(X, 0.001, axis=0, method="higher")
        self.center_, high = np.quantile(X, [0.5, 0.999], axis=0, method="lower")
        self.bounds_ = np.minimum(low, self.center_), high
        self.scale_ = np.where(high > low, high - low, 1)

    def transform(self, X: MatrixLike) -> Floats32:
        X = _flattened(X)
        if self.encoder_ is not None:
            return _UndoSoftClip().transform(self.encoder_.transform(X))
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            X = X[self.names_] if set(self.names_) <= set(X.columns) else X
        Z = validate_data(
            self, X, dtype=np.float32, reset=False, ensure_all_finite=False
        )
        Z = Z.clip(*self.bounds_)
        Z -= self.center_
        Z /= self.scale_
        Z[np.isnan(Z)] = 0
        return Z

    def by_column(self, weights: NDArray[Any]) -> Floats:
        """Express a change of the features as one of X's columns, of unit length.

        A table's columns are in units of their spread. One that gave several features
        takes the largest.
        """
        weights = weights * self.scale_ if self.encoder_ is None else weights
        order, result = np.argsort(np.abs(weights)), np.zeros(len(self.names_))
        result[self.sources_[order]] = weights[order]
        return result / np.linalg.norm(result)

    def labels(self) -> list[str]:
        """Name each feature by its column, and by any level or gap that it marks."""
        columns = [self.names_[i] for i in self.sources_]
        if self.encoder_ is None:
            return columns
        return [
            name if name.startswith((f"{column}=", f"{column} is missing")) else column
            for column, name in zip(
                columns, self.encoder_.get_feature_names_out(), strict=True
            )
        ]

    def marks_gaps(self, feature: np.intp) -> bool:
        """Tell whether a feature only says that its column has no value."""
        if self.encoder_ is None:
            return False
        column = self.names_[self.sources_[feature]]
        name = self.encoder_.get_feature_names_out()[feature]
        return name in (f"{column} is missing", f"{column}=missing")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = _TableEncoder().__sklearn_tags__().input_tags
        return tags


def _flattened(X: MatrixLike) -> MatrixLike:
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], np.ndarray):
        X = np.asarray(X)
    return X.reshape(len(X), -1) if isinstance(X, np.ndarray) and X.ndim > 2 else X


def _known(X: MatrixLike, reading: list[Column]) -> list[Column]:
    """Add the columns of a frame that the model ignores."""
    names, given = {column.name for column in reading}, getattr(X, "columns", [])
    if names.isdisjoint(map(str, given)):
        return reading
    return reading + [Column(str(n), "dropped") for n in given if str(n) not in names]


def _is_wide(X: MatrixLike) -> bool:
    shape = getattr(X, "shape", [])
    if len(shape) != 2 or shape[1] <= _MOST_TABLE_COLUMNS:
        return False
    values = np.asarray(X)  # of a sparse matrix, a single object
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())
