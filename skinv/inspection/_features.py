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

# A sparse matrix is cut to this many columns to save memory. Once made dense, 10,000
# rows of that width take 80 MB.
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
    is_numeric = values.dtype.kind in "biuf"  # booleans, integers or floats
    if is_numeric and np.isfinite(values).all():
        return values.reshape(len(values), -1).astype(np.float64)
    # Text must be encoded, and missing values imputed.
    return _FeatureEncoder().fit_transform(X).astype(np.float64)


def features_of(fitted: BaseEstimator, X: MatrixLike) -> Floats:
    """Return the model's features of X, on a scale that doesn't depend on units."""
    # A model without a representation raises a TypeError, and X then serves as it is.
    with suppress(TypeError):
        X = layer_values(fitted, X, "representation")
    features = dense_numbers(X)
    _, model = unwrap(fitted)  # the model inside any pipeline or search
    if isinstance(model, InvariantModel) and model._learns_representation:
        # The model is one of skinv's networks with hidden layers, whose training set
        # the features' scales. Standardising would magnify the unused neurons.
        return features
    return standardise(features)
