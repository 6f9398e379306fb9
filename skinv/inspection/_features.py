"""A fitted model's features, as a dense array of finite numbers.

The features are the model's representation, which its ``transform`` returns, or else
its input. `environment_report` measures distances between them, and
`RepresentationDisplay` draws their principal components.
"""

from contextlib import suppress

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._columns import fullest_columns
from .._core._nested import InvariantModel, unwrap
from .._core._scaling import standardise
from .._core._types import Floats, MatrixLike
from ..metrics._layers import layer_values
from ..preprocessing import _FeatureEncoder

# A limit of memory: 10,000 rows of this many dense columns take 80 MB.
_MOST_SPARSE_FEATURES = 1000


def dense_numbers(X: MatrixLike) -> Floats:
    """Return any table or stack of images as numbers, of shape (rows, features).

    Of a sparse matrix, only the columns with the most non-zero values are kept.
    """
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        X = X[:, fullest_columns(X, _MOST_SPARSE_FEATURES)].toarray()
    if np.ndim(X) < 2:
        X = np.reshape(X, (-1, 1))
    values = np.asarray(X)
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.reshape(len(values), -1).astype(np.float64)
    # Text must be encoded, and missing values imputed.
    return _FeatureEncoder().fit_transform(X).astype(np.float64)


def features_of(fitted: BaseEstimator, X: MatrixLike) -> Floats:
    """Return the model's features of X, on a scale that doesn't depend on units."""
    with suppress(TypeError):  # a model without a representation leaves X as it is
        X = layer_values(fitted, X, "representation")
    features = dense_numbers(X)
    _, model = unwrap(fitted)
    if isinstance(model, InvariantModel) and model._learns_representation:
        # Training chose these scales. Standardising would magnify the unused neurons.
        return features
    return standardise(features)
