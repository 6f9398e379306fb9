"""A refitted model, steadied by those of its folds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats


class _FoldMean(VersionedStateMixin):
    """Half the prediction is the refitted model's, and half the mean of the folds'."""

    def __init__(self, refitted: Any, folds: list[Any]):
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
        whole, *parts = (getattr(m, method)(X) for m in [self.refitted, *self.folds])
        return (whole + np.mean(parts, axis=0)) / 2
