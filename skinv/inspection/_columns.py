"""A model's features, as numbers that can be measured and drawn."""

from contextlib import suppress

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._columns import fullest_columns, standardise
from .._core._nested import InvariantModel, unwrap
from .._core._types import Floats, MatrixLike
from ..metrics._responses import layer_values
from ..preprocessing import _FeatureEncoder

_MOST_SPARSE_FEATURES = 1000


def dense_numbers(X: MatrixLike) -> Floats:
    """Return any table as finite numbers; of a sparse one, the fullest columns."""
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        X = X[:, fullest_columns(X, _MOST_SPARSE_FEATURES)].toarray()
    X = X if np.ndim(X) > 1 else np.reshape(X, (-1, 1))
    values = np.asarray(X)
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.reshape(len(values), -1).astype(np.float64)
    return _FeatureEncoder().fit_transform(X).astype(np.float64)


def features_of(fitted: BaseEstimator, X: MatrixLike) -> Floats:
    """Return the representation, or else the input, on a scale that has no units."""
    with suppress(TypeError):
        X = layer_values(fitted, X, "representation")
    features, model = dense_numbers(X), unwrap(fitted)[1]
    # A network chose its units' scales, and scaling would blow up the idle ones.
    if isinstance(model, InvariantModel) and model._learns_representation:
        return features
    return standardise(features)
