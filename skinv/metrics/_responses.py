"""Ask any fitted estimator for its task and for the values of its two layers."""

from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._core._checks import MatrixLike

_METHODS = {
    "representation": ["transform"],
    "output": ["decision_function", "predict_proba", "predict"],
}


def estimator_task(estimator: BaseEstimator) -> str:
    if is_classifier(estimator):
        return "classification"
    return "regression" if is_regressor(estimator) else "auto"


def layer_values(estimator: BaseEstimator, X: MatrixLike, layer: str) -> MatrixLike:
    """Return the "representation" or the "output" of each row."""
    methods = _METHODS[layer]
    for method in methods:
        if hasattr(estimator, method):
            return getattr(estimator, method)(X)
    if isinstance(estimator, FrozenEstimator):
        return layer_values(estimator.estimator, X, layer)
    if hasattr(estimator, "best_estimator_"):
        return layer_values(estimator.best_estimator_, X, layer)
    if layer != "output" and isinstance(estimator, Pipeline) and len(estimator) > 1:
        # Step by step: a slice that ends in a stateless step counts as unfitted.
        for _, step in estimator.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return X
    raise TypeError(
        f"{type(estimator).__name__} has no {' or '.join(methods)} method, so its "
        f"{layer} can't be measured. Use the other layer."
    )
