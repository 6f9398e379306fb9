"""Notice features on scales that gradient descent handles badly."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core._text import format_names
from .._core._types import MatrixLike
from ..exceptions import FeatureScaleWarning


def warn_about_feature_scales(X: MatrixLike, names: NDArray[Any] | None) -> None:
    """Warn about columns far from unit size, judged on a sample of the rows."""
    sample = sparse.csc_array(X[:: max(1, X.shape[0] // 500)], dtype=np.float64)
    sample.eliminate_zeros()
    size = np.sqrt(sample.power(2).mean(axis=0)).ravel()
    # A column that is mostly zero (a rare category, a corner pixel) is rightly small.
    mostly_set = np.diff(sample.indptr) > sample.shape[0] / 2
    is_faint = mostly_set & (size < 1e-3)
    # An embedding may have a few dead units, and scaling would only make noise of them.
    is_embedding = len(size) >= 100 and is_faint.mean() < 0.02
    (columns,) = np.nonzero((size > 30) | (is_faint & (not is_embedding)))
    if len(columns):
        warnings.warn(
            "The features are badly scaled: columns "
            f"{format_names(columns if names is None else names[columns], 5)} have "
            f"typical sizes from {size[columns].min():.2g} to "
            f"{size[columns].max():.2g}, and the network trains well near 1. Put a "
            "StandardScaler in front: make_pipeline(StandardScaler(), model).",
            FeatureScaleWarning,
            stacklevel=2,
        )
