"""Get a fitted estimator's representation of some rows, or its output for them.

Invariance can be measured at either of those two layers. The representation is what
``transform`` returns, and the output is what the model predicts from it.
`invariance_scorer` and the reports on networks choose between them by the argument
``layer``.
"""

from sklearn.base import BaseEstimator

from .._core._nested import trainable_models, unwrap
from .._core._types import MatrixLike


def layer_values(estimator: BaseEstimator, X: MatrixLike, layer: str) -> MatrixLike:
    """Return the "representation" or the "output" of each row."""
    name = type(estimator).__name__
    if layer == "output":
        for method in ("decision_function", "predict_proba", "predict"):
            if hasattr(estimator, method):
                return getattr(estimator, method)(X)
        raise TypeError(f"{name} makes no predictions. Use the other layer.")

    if hasattr(estimator, "transform"):
        return estimator.transform(X)
    # Open any pipeline or search, to get its transformers and its final model. If that
    # model has no ``transform``, its input serves as the representation. But its input
    # is the wrong layer if the model holds skinv networks of its own, as an ensemble
    # may. `trainable_models` finds those networks.
    steps, model = unwrap(estimator)
    if hasattr(model, "transform"):
        steps.append(model)
    elif not steps or trainable_models(model):
        raise TypeError(
            f"{name} has no transform method, nor one model within whose "
            "representation could be measured. Use the other layer."
        )
    for step in steps:
        X = step.transform(X)
    return X
