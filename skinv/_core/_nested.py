"""Reach a skinv model inside a pipeline or another meta-estimator."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from ._checks import MatrixLike


class InvariantModel(BaseEstimator):
    """Marks the invariant networks, so that they are known without loading torch."""


def find_model(estimator: BaseEstimator, advice: str) -> tuple[str, InvariantModel]:
    """Return the one trainable skinv model, and the prefix of its parameters."""
    params = estimator.get_params(deep=True)
    nested = {f"{name}__": value for name, value in params.items()}
    models = [
        (prefix, model)
        for prefix, model in {"": estimator, **nested}.items()
        # A frozen model does not list its parameters.
        if isinstance(model, InvariantModel) and f"{prefix}penalty" in params
    ]
    if len(models) != 1:
        raise ValueError(
            f"{type(estimator).__name__} holds {len(models)} trainable skinv "
            f"estimators, but exactly one is needed. {advice}"
        )
    return models[0]


def fit_routed(
    estimator: BaseEstimator, X: MatrixLike, y: ArrayLike, params: dict[str, Any]
) -> BaseEstimator:
    """Fit with whichever of `params` the estimator requests, whatever the config."""
    with config_context(enable_metadata_routing=True):
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner="fit").add(
            model=estimator, method_mapping=mapping
        )
        return estimator.fit(
            X, y, **router.route_params(caller="fit", params=params).model.fit
        )
