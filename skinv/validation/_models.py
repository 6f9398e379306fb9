"""The user's models, and their names."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._core._nested import wrapped
from .._core._types import MatrixLike
from .._outcomes import Outcome, can_serve, estimator_task, read_target, responder_of
from ..preprocessing import read_amounts


def check_names(named: Mapping[Any, Any], argument: str) -> None:
    if not named or not all(isinstance(name, str) and name for name in named):
        raise ValueError(
            f"{argument} must name at least one model, each by a string, but its keys "
            f"are {list(named)!r}."
        )


def check_models(given: Any, seed: int) -> tuple[dict[str, BaseEstimator], str]:
    """Return seeded copies by name, and the task that they share."""
    named = given if isinstance(given, Mapping) else {_default_name(given): given}
    check_names(named, "estimator")
    models: dict[str, BaseEstimator] = {}
    for name, model in named.items():
        if not isinstance(model, BaseEstimator) or estimator_task(model) == "auto":
            raise TypeError(
                "validate takes a scikit-learn classifier or regressor, a survival "
                f"model, or a dict of them, but got {type(model).__name__}. For "
                "predictions that you have already, use validate_predictions."
            )
        models[name] = model = clone(model)
        if not isinstance(model, FrozenEstimator):
            params = model.get_params().items()
            unseeded = [
                key
                for key, value in params
                if key.rpartition("__")[2] == "random_state" and value is None
            ]
            model.set_params(**dict.fromkeys(unseeded, seed))
    tasks = {estimator_task(model) for model in models.values()}
    task = next((t for t in tasks if all(can_serve(each, t) for each in tasks)), None)
    if task is None:
        raise ValueError(
            "estimator mixes classifiers and regressors, or survival models. Validate "
            "each kind by itself."
        )
    return models, task


def read_for(
    models: Mapping[str, Any],
    task: str,
    y: Any,
    n_rows: int,
    horizon: Any,
    exposure: Any,
) -> tuple[Outcome, NDArray[Any]]:
    """Read y as those models take it, by default at the first one's own horizon."""
    if horizon is None:
        parts = (part for model in models.values() for part in wrapped(model))
        timed = (vars(part) for part in parts if hasattr(part, "predict_risk"))
        own = (each.get("horizon_", each.get("horizon")) for each in timed)
        horizon = next(filter(None, own), None)
    options = {"horizon": horizon, "exposure": exposure}
    outcome, target = read_target(read_amounts(y, task), n_rows, task, **options)
    for model in models.values():
        responder_of(outcome).check_model(model)
    return outcome, target


def _default_name(model: Any) -> str:
    named = (m for m in wrapped(model) if not isinstance(m, Pipeline | FrozenEstimator))
    return type(next(named)).__name__


def is_table(X: MatrixLike, models: Mapping[str, BaseEstimator]) -> bool:
    """Tell columns of features from texts, images and kernels."""
    if any(get_tags(model).input_tags.pairwise for model in models.values()):
        return False
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    return isinstance(X[0], list | tuple) and all(np.ndim(cell) == 0 for cell in X[0])


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += " baseline"
    return name
