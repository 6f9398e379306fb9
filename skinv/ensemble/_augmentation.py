"""Learn from rows as they might look in other environments."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._types import Floats

_COPIES, _REACH, _MOST_SITES = 3, 0.7, 100


class _ShiftAugmentation(VersionedStateMixin, BaseEstimator):
    """Fits on copies of the rows, each moved as the environments' means differ.

    It then leans less on what tells the environments apart. `jitter` adds plain noise,
    as a share of each column's spread.
    """

    __metadata_request__fit = {"groups": True, "sample_weight": True}

    def __init__(self, estimator: Any, jitter: float = 0):
        self.estimator = estimator
        self.jitter = jitter

    def fit(self, X: NDArray[Any], y: Any, groups: Any, sample_weight: Any) -> Self:
        rng, sites = (
            np.random.default_rng(self.estimator.random_state),
            Sites.of(groups),
        )
        largest = np.lexsort(([rows[0] for rows in sites.members], -sites.sizes))
        shifts = sites.mean(X)[largest[:_MOST_SITES]] - X.mean(axis=0)
        rows = np.tile(np.arange(len(X)), _COPIES)
        mixes = rng.normal(0, _REACH / len(shifts) ** 0.5, (len(rows), len(shifts)))
        moved = X[rows] + mixes @ shifts
        moved += self.jitter * X.std(axis=0) * rng.normal(size=moved.shape)
        weights = sample_weight[rows] / _COPIES
        self.estimator_ = clone(self.estimator).fit(
            moved, take_rows(y, rows), sample_weight=weights
        )
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        return self.estimator_.classes_

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        return self.estimator_.predict(X)

    def predict_proba(self, X: NDArray[Any]) -> Floats:
        return self.estimator_.predict_proba(X)
