"""Transform the table encoder's output for linear models.

`_LinearSpline` lets such a model fit a curve in each column, and `_UndoSoftClip` lets
it fit an exactly straight line. The automatic estimators put them in their pipelines.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats32, Indices
from ._encoder import BOUND

# Six segments with equally many rows. The outer knots leave out the extremes, which
# would stretch the outer segments. More knots fit finer curves, with more variance.
_KNOT_QUANTILES = np.linspace(0.005, 0.995, 7)
# The fit uses at most this many rows. More would be slower, and move the knots little.
_MOST_ROWS = 5000
# Knots that are closer than this coincide, within the precision of a float32.
_LEAST_WIDTH = 1e-6


class _LinearSpline(VersionedStateMixin, BaseEstimator):
    """Appends a linear spline basis, with knots at each column's quantiles.

    Each basis function is a ramp: 0 below one knot, 1 above the next, and linear in
    between. So the fitted curve is flat beyond the training range.

    Parameters
    ----------
    slope : float
        What the original columns are multiplied by.
    n_columns : int
        How many columns get ramps. The columns whose ramps correlate most with y win.

    Attributes
    ----------
    columns_, starts_, widths_ : ndarray of shape (n_ramps,)
        Each ramp's column, its lower knot, and the distance to its upper knot.
    middles_ : ndarray of shape (n_ramps,)
        Roughly each ramp's mean, which is subtracted from it.
    """

    def __init__(self, slope: float = 1.0, n_columns: int = 60):
        self.slope = slope
        self.n_columns = n_columns

    def fit(self, X: Floats32, y: NDArray[Any]) -> Self:
        """Place the knots, and keep the ramps of the columns that best explain y."""
        stride = 1 + len(X) // _MOST_ROWS
        X = X[::stride]
        y = y[::stride].reshape(len(X), -1)
        if y.dtype.kind != "f":  # classes become indicators
            y = (y == np.unique(y)).astype(float)

        knots = np.quantile(X, _KNOT_QUANTILES, axis=0).astype(np.float32)
        has_width = np.diff(knots, axis=0) > _LEAST_WIDTH
        # A column with a single ramp, such as a 0/1 indicator, gets none, because that
        # ramp would only repeat the column.
        has_several = has_width.sum(axis=0) > 1
        segments, columns = np.nonzero(has_width & has_several)
        self._set_ramps(knots, segments, columns)

        # Score each ramp by the sum of squares of y that it explains alone.
        ramps = self._ramps(X)
        ramps -= ramps.mean(axis=0)
        # The tiny constant avoids dividing by 0 if a ramp is constant.
        squared_norms = np.square(ramps).sum(axis=0) + 1e-9
        explained = np.square(ramps.T @ y).sum(axis=1) / squared_norms
        by_column = np.bincount(columns, explained, X.shape[1])
        best_columns = np.argsort(-by_column)[: self.n_columns]
        is_kept = np.isin(columns, best_columns)
        self._set_ramps(knots, segments[is_kept], columns[is_kept])
        return self

    def transform(self, X: Floats32) -> Floats32:
        return np.hstack([X * np.float32(self.slope), self._ramps(X)])

    def _set_ramps(self, knots: Floats32, segments: Indices, columns: Indices) -> None:
        """Store a ramp for each pair of a segment's index and a column's index.

        `knots` has the shape (n_knots, n_columns). Segment i lies between knots i and i
        + 1.
        """
        self.columns_ = columns
        self.starts_ = knots[segments, columns]
        self.widths_ = knots[segments + 1, columns] - self.starts_
        # A ramp's mean is the share of the rows above the middle of its segment.
        n_segments = len(knots) - 1
        self.middles_ = (1 - (segments + 0.5) / n_segments).astype(np.float32)

    def _ramps(self, X: Floats32) -> Floats32:
        """Return the roughly centred ramps, of shape (n_rows, n_ramps)."""
        rise = (X[:, self.columns_] - self.starts_) / self.widths_
        return rise.clip(0, 1, out=rise) - self.middles_


class _UndoSoftClip(VersionedStateMixin, BaseEstimator):
    """Turns the encoder's soft clip into a hard one, at `BOUND` standard deviations.

    The encoder maps a z-score to ``z / sqrt(1 + (z / BOUND)^2)``, which bends a linear
    relation slightly. This is the inverse, for z-scores up to `BOUND`.
    """

    def fit(self, X: Floats32, y: object = None) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: Floats32) -> Floats32:
        limit = BOUND / 2**0.5  # what the encoder makes of z = BOUND
        X = X.clip(-limit, limit)
        X /= np.sqrt(1 - (X / BOUND) ** 2)
        return X
