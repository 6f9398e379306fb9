"""A kind of blend member that only saved models hold, and that can only predict.

Up to release 0.2.0, ``effort="thorough"`` tried boosting on copies of the rows whose
features were shifted at random, which is data augmentation. The class exists so that an
automatic estimator from such a release still loads and predicts. Fitting that estimator
again builds new candidates, and never fits this class.
"""

from typing import Any, NoReturn

from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats


class _ShiftAugmentation(VersionedStateMixin, BaseEstimator):
    """Predicts by ``estimator_``, the model that was fitted on the augmented rows.

    `estimator` is the unfitted model, and `jitter` was the size of the added noise.
    Neither affects a prediction.
    """

    def __init__(self, estimator: BaseEstimator, jitter: float = 0):
        self.estimator = estimator
        self.jitter = jitter

    def fit(self, X: object, y: object, **params: object) -> NoReturn:
        raise TypeError(
            "This member of a saved blend can predict, but skinv can't fit it. Fit its "
            "`estimator` instead, or fit the automatic estimator again."
        )

    @property
    def classes_(self) -> NDArray[Any]:
        return self.estimator_.classes_

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        return self.estimator_.predict(X)

    def predict_proba(self, X: NDArray[Any]) -> Floats:
        return self.estimator_.predict_proba(X)
