"""Widen the intervals of rows that lie outside the training data.

A blend's prediction becomes flat beyond the training range. The true target may be flat
there too, or may continue its trend, and the training rows can't show which. So
`AutoRegressor` also keeps a ridge regression, and stretches the interval of such a row
to cover the ridge regression's extrapolation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import Ridge

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Floats32, Mask
from ..preprocessing._encoder import BOUND

# The ridge penalty for each training row. It is just enough to make collinear columns
# solvable, and shrinks a slope by about 0.1%.
_RIDGE = 1e-3


@dataclass(eq=False)
class _Extrapolator(VersionedStateMixin):
    """A linear model of the target on the columns' z-scores."""

    coef: Floats
    intercept: float
    ranges: Floats  # the least and greatest z-scores in training: (2, n_columns)

    @classmethod
    def of(cls, encoded: Floats32, y: Floats) -> Self:
        """Fit the ridge regression to the table encoder's output for training rows."""
        Z = _z_scores(encoded)
        ridge = Ridge(_RIDGE * len(Z)).fit(Z, y)
        ranges = np.array([Z.min(axis=0), Z.max(axis=0)])
        return cls(ridge.coef_, float(ridge.intercept_), ranges)

    def widened(self, intervals: Floats, encoded: Floats32, is_unusual: Mask) -> Floats:
        """Widen the unusual rows' `intervals`, of shape (n_samples, 2), in place."""
        Z = _z_scores(encoded[is_unusual])
        linear = Z @ self.coef + self.intercept
        # The change in the linear prediction from the training range's edge to the row.
        beyond = (Z - Z.clip(*self.ranges)) @ self.coef
        old = intervals[is_unusual]
        # The new interval spans the old interval, the old interval moved by that
        # change, and the linear prediction itself.
        points = np.column_stack([old, old + beyond[:, None], linear])
        intervals[is_unusual, 0] = points.min(axis=1)
        intervals[is_unusual, 1] = points.max(axis=1)
        return intervals


def _z_scores(encoded: Floats32) -> Floats:
    """Undo the soft clip, by which the table encoder keeps z-scores within `BOUND`.

    The encoder maps a z-score z to ``z / sqrt(1 + (z / BOUND)^2)``. The lower limit on
    the divisor below keeps the inverse finite at the bound itself.
    """
    X = encoded.astype(np.float64)
    return X / np.sqrt((1 - (X / BOUND) ** 2).clip(1e-7))
