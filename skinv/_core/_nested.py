"""Reach the model inside a pipeline, a search or another wrapper."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

_INCIDENTAL = {"random_state", "n_jobs", "verbose", "memory", "known_sites"}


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


def _peel(estimator: Any) -> tuple[list[Any], Any]:
    """Return a wrapper's transformers and the model in it, which is None if none."""
    if isinstance(estimator, Pipeline):
        steps = [s for _, s in estimator.steps if s not in (None, "passthrough")]
        return steps[:-1], steps[-1]
    if isinstance(estimator, FrozenEstimator):
        return [], estimator.estimator
    if len(getattr(estimator, "calibrated_classifiers_", ())) == 1:
        return [], estimator.calibrated_classifiers_[0].estimator
    if hasattr(estimator, "estimators_"):  # an ensemble's estimator_ is unfitted
        return [], None
    names = ["best_estimator_", "regressor_"]
    # A selector's estimator_ takes only the selected columns.
    if not hasattr(estimator, "get_support"):
        names.append("estimator_")
    state = getattr(estimator, "__dict__", {})
    return [], next((state[name] for name in names if name in state), None)


def _is_transparent(wrapper: Any) -> bool:
    # The steps of a subclass of Pipeline may only act in fit.
    if type(wrapper) is Pipeline or isinstance(wrapper, FrozenEstimator):
        return True
    return hasattr(wrapper, "best_estimator_")


def unwrap(estimator: Any, *, transparent: bool = False) -> tuple[list[Any], Any]:
    """Return the transformers that X passes through, and the model behind them.

    With `transparent`, it opens only wrappers that hand on predictions unchanged.
    """
    steps, inner = _peel(estimator)
    if inner is None or (transparent and not _is_transparent(estimator)):
        return [], estimator
    more, model = unwrap(inner, transparent=transparent)
    return steps + more, model


def through(estimator: Any, X: Any, *, transparent: bool = False) -> tuple[Any, Any]:
    """Return the model behind any wrappers, and what it would get of X."""
    steps, model = unwrap(estimator, transparent=transparent)
    for step in steps:
        X = step.transform(X)
    return model, X


def serve(estimator: Any, X: Any, groups: Any) -> tuple[Any, Any]:
    """Return the model that predicts these rows, and what it gets of X.

    An automatic or adapted model comes as a copy that is bound to the rows: it has read
    and predicted them once, at their sites, and each of its methods answers from that.
    """
    model, X = through(estimator, X, transparent=True)
    if hasattr(model, "_bind"):
        model = model._bind(X, groups)
    return model, X


def wrapped(estimator: Any) -> Iterator[Any]:
    """Yield it, and then each model within it, whether fitted or not."""
    while estimator is not None:
        yield estimator
        inner = _peel(estimator)[1]
        if inner is None:
            inner = getattr(estimator, "estimator", None)
        estimator = inner


def own_task(estimator: Any) -> str | None:
    """Return "counts" or "survival" for such a model, which no tag tells."""
    for model in wrapped(estimator):
        bases = {base.__name__ for base in type(model).__mro__}
        if hasattr(model, "predict_risk") or "SurvivalAnalysisMixin" in bases:
            return "survival"  # the second is scikit-survival's
    return "counts" if takes_exposure(estimator) else None


def takes_exposure(estimator: Any) -> bool:
    return any(getattr(model, "_takes_exposure", False) for model in wrapped(estimator))


def brief(thing: Any) -> str:
    """Return its repr on one line, without the addresses that differ between runs."""
    return " ".join(re.sub(r" at 0x\w+", "", repr(thing)).split())


def digest(name: str, *numbers: Any) -> str:
    """Return a short id for a name and arrays, which is the same on any machine."""
    found = sha256(name.encode())
    for each in numbers:
        found.update(
            np.nan_to_num(np.asarray(each, dtype=float)).astype("<f8").tobytes()
        )
    return found.hexdigest()[:12]


def fingerprint(model: Any) -> str:
    """Return the same text for models that differ only in seeds, jobs and their fit."""

    def outline(value: Any) -> Any:
        if isinstance(value, FrozenEstimator):
            return outline(value.estimator)
        if isinstance(value, BaseEstimator):
            return type(value).__name__, outline(value.get_params(deep=False))
        if isinstance(value, dict):
            return {k: outline(v) for k, v in value.items() if k not in _INCIDENTAL}
        if isinstance(value, list | tuple):
            return list(map(outline, value))
        return brief(value)

    return sha256(repr(outline(model)).encode()).hexdigest()
