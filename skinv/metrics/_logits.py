"""Any model's predictions, on a scale where they can be added to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import is_classifier

from .._core._checks import MatrixLike

_Floats = NDArray[np.float64]

# Forests and neighbours give probabilities of 0, which no evidence could then raise.
_FLOOR = 1e-4
# The logit of its choice, for a classifier that only names a class.
_VOTE = 2.0


def as_logits(predicted: NDArray[Any]) -> _Floats:
    """Turn probabilities into their logarithms, and values into one column."""
    predicted = predicted.astype(np.float64)
    return np.log(predicted + _FLOOR) if predicted.ndim == 2 else predicted[:, None]


def logits_of(model: Any, X: MatrixLike) -> _Floats:
    """Return a column for each of a classifier's classes, or a regressor's one."""
    if not is_classifier(model):
        values = np.asarray(model.predict(X), dtype=np.float64)
        return values.reshape(len(values), -1)
    if hasattr(model, "predict_proba"):
        return as_logits(model.predict_proba(X))
    if hasattr(model, "decision_function"):
        scores = np.asarray(model.decision_function(X), dtype=np.float64)
        scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        if scores.shape[1] == len(model.classes_):  # or else they are of pairs
            return log_softmax(scores, axis=1)
    return _VOTE * (np.asarray(model.predict(X))[:, None] == model.classes_)


def mean_loss(logits: _Floats, y: NDArray[Any]) -> float:
    """Return the log loss of class indices, or for one column, the squared error."""
    if logits.shape[1] == 1:
        return float(np.mean((logits[:, 0] - y) ** 2))
    return float(-log_softmax(logits, axis=1)[np.arange(len(y)), y].mean())
