"""Average a model that was refitted on all rows with its cross-validation models.

Like bagging, the averaging lowers the variance, and it costs no further fit. The
automatic estimators wrap their blend's members in `_FoldMean` when
``effort="thorough"``.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats


class _FoldMean(VersionedStateMixin):
    """Gives half the weight to the `refitted` model, and half to the folds' models.

    All these models are fitted already, so the class has no ``fit``.
    """

    def __init__(self, refitted: BaseEstimator, folds: list[BaseEstimator]):
        self.refitted = refitted
        self.folds = folds

    @property
    def classes_(self) -> NDArray[Any]:
        return self.refitted.classes_

    def predict_proba(self, X: NDArray[Any]) -> Floats:
        return self._mean("predict_proba", X)

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        # The property raises an AttributeError unless the models are classifiers.
        if hasattr(self, "classes_"):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self._mean("predict", X)

    def _mean(self, method: str, X: NDArray[Any]) -> Floats:
        """Call the named method of every model, and return the weighted mean."""
        of_refitted = getattr(self.refitted, method)(X)
        of_folds = [getattr(model, method)(X) for model in self.folds]
        return (of_refitted + np.mean(of_folds, axis=0)) / 2
