"""Reach the model inside a pipeline, a search or another wrapper."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


class InvariantModel(BaseEstimator):
    """Marks the invariant networks, so that they are known without loading torch."""

    @property
    def _learns_representation(self) -> bool:
        """Whether a fitted one's ``transform`` gives more than its input."""
        return hasattr(self, "encoder_") or len(self.coefs_) > 1


def trainable_models(estimator: BaseEstimator) -> dict[str, InvariantModel]:
    """Return the networks in or at `estimator`, by the prefix of their parameters."""
    params = estimator.get_params(deep=True)
    nested = {f"{name}__": value for name, value in params.items()}
    return {
        prefix: model
        for prefix, model in {"": estimator, **nested}.items()
        # A frozen model does not list its parameters.
        if isinstance(model, InvariantModel) and f"{prefix}penalty" in params
    }


def find_model(estimator: BaseEstimator, advice: str) -> tuple[str, InvariantModel]:
    """Return the one trainable skinv model, and the prefix of its parameters."""
    if len(models := trainable_models(estimator)) != 1:
        raise ValueError(
            f"{type(estimator).__name__} holds {len(models)} trainable skinv "
            f"estimators, but exactly one is needed. {advice}"
        )
    return models.popitem()


def unwrap(estimator: BaseEstimator) -> tuple[list[Any], BaseEstimator]:
    """Return the transformers that X passes through, and the model behind them."""
    steps: list[Any] = []
    inner = None
    if isinstance(estimator, Pipeline):
        steps = [s for _, s in estimator.steps if s not in (None, "passthrough")]
        inner = steps.pop()
    elif isinstance(estimator, FrozenEstimator):
        inner = estimator.estimator
    elif len(getattr(estimator, "calibrated_classifiers_", ())) == 1:
        inner = estimator.calibrated_classifiers_[0].estimator
    elif not hasattr(estimator, "estimators_"):  # an ensemble's estimator_ is unfitted
        names = ["best_estimator_", "regressor_"]
        # A selector's estimator_ takes only the selected columns.
        names += [] if hasattr(estimator, "get_support") else ["estimator_"]
        inner = next((vars(estimator)[n] for n in names if n in vars(estimator)), None)
    if inner is None:
        return [], estimator
    more, model = unwrap(inner)
    return steps + more, model
