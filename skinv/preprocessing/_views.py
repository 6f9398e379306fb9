"""Other views of an encoded table, for models that are linear in them."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats32
from ._encoder import BOUND

_KNOTS = np.linspace(0.005, 0.995, 7)
_MOST_ROWS = 5000


class _LinearSpline(VersionedStateMixin, BaseEstimator):
    """Appends steps that each rise evenly between two quantiles of a column.

    The columns themselves are multiplied by `slope`. Only the `n_columns` whose steps
    follow y best get any.
    """

    def __init__(self, slope: float = 1.0, n_columns: int = 60):
        self.slope = slope
        self.n_columns = n_columns

    def fit(self, X: Floats32, y: NDArray[Any]) -> Self:
        stride = 1 + len(X) // _MOST_ROWS
        X, y = X[::stride], y[::stride].reshape(len(X[::stride]), -1)
        if y.dtype.kind != "f":
            y = 1.0 * (y == np.unique(y))
        knots = np.quantile(X, _KNOTS, axis=0).astype(np.float32)
        rises = np.diff(knots, axis=0) > 1e-6
        steps, columns = np.nonzero(rises & (rises.sum(axis=0) > 1))
        self._place(knots, steps, columns)
        ramps = self._ramps(X)
        ramps -= ramps.mean(axis=0)
        links = np.square(ramps.T @ y).sum(axis=1) / (
            np.square(ramps).sum(axis=0) + 1e-9
        )
        best = np.argsort(-np.bincount(columns, links, X.shape[1]))[: self.n_columns]
        self._place(
            knots, steps[np.isin(columns, best)], columns[np.isin(columns, best)]
        )
        return self

    def transform(self, X: Floats32) -> Floats32:
        return np.hstack([X * np.float32(self.slope), self._ramps(X)])

    def _place(
        self, knots: NDArray[Any], steps: NDArray[Any], columns: NDArray[Any]
    ) -> None:
        self.columns_, self.starts_ = columns, knots[steps, columns]
        self.widths_ = knots[steps + 1, columns] - self.starts_
        self.middles_ = (1 - (steps + 0.5) / (len(knots) - 1)).astype(np.float32)

    def _ramps(self, X: Floats32) -> Floats32:
        rise = (X[:, self.columns_] - self.starts_) / self.widths_
        return rise.clip(0, 1, out=rise) - self.middles_


class _UndoSoftClip(VersionedStateMixin, BaseEstimator):
    """Undoes the encoder's bend up to its bound, for a link that is exactly linear."""

    def fit(self, X: Floats32, y: object = None) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: Floats32) -> Floats32:
        X = X.clip(-BOUND / 2**0.5, BOUND / 2**0.5)
        X /= np.sqrt(1 - (X / BOUND) ** 2)
        return X
