"""Average a model that was refitted on all rows with its cross-validation models.

Like bagging, that lowers the variance, and it costs no further fit. The automatic
estimators wrap their blend's members in it when ``effort="thorough"``.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats


class _FoldMean(VersionedStateMixin):
    """Half the prediction is the refitted model's, and half the mean of the folds'."""

    def __init__(self, refitted: BaseEstimator, folds: list[BaseEstimator]):
        self.refitted = refitted
        self.folds = folds

    @property
    def classes_(self) -> NDArray[Any]:
        return self.refitted.classes_

    def predict_proba(self, X: NDArray[Any]) -> Floats:
        return self._mean("predict_proba", X)

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        if hasattr(self, "classes_"):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self._mean("predict", X)

    def _mean(self, method: str, X: NDArray[Any]) -> Floats:
        of_refitted = getattr(self.refitted, method)(X)
        of_folds = [getattr(model, method)(X) for model in self.folds]
        return (of_refitted + np.mean(of_folds, axis=0)) / 2
