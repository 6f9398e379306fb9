"""The model that is adapted, and what is known of its errors in other environments."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from .._core._checks import MatrixLike
from .._core._groups import rows_by_code, verdict_weights
from ..inspection import Validation
from ..metrics import _HeldOutErrors
from ..metrics._logits import as_logits, logits_of
from ._unlabelled import Environment

_Floats = NDArray[np.float64]

_MOST_ENVIRONMENTS, _MOST_ROWS = 100, 1000
_THRESHOLDS = FixedThresholdClassifier, TunedThresholdClassifierCV


class Original:
    """A fitted model, as the `transformers` that X passes and the last `model`."""

    def __init__(self, fitted: Any, validation: Validation | None):
        self.transformers: list[Any] = []
        while True:
            if isinstance(fitted, FrozenEstimator):
                fitted = fitted.estimator
            elif type(fitted) is Pipeline:  # a subclass's steps may only act in fit
                *steps, fitted = (step for _, step in fitted.steps)
                self.transformers += [
                    s for s in steps if s not in (None, "passthrough")
                ]
            elif hasattr(fitted, "best_estimator_"):
                fitted = fitted.best_estimator_
            else:
                break
        self.model, self._validation = fitted, validation

    def inputs(self, X: MatrixLike) -> MatrixLike:
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def logits(self, inputs: MatrixLike) -> _Floats:
        logits = logits_of(self.model, inputs)
        if logits.shape[1] != len(getattr(self.model, "classes_", [None])):
            raise ValueError(
                "The model predicts several targets, but adapt takes one. Fit a model "
                "for each target, and adapt each."
            )
        if not np.isfinite(logits).all():
            raise ValueError(
                "The model predicts NaN or infinity for some rows. Check X for missing "
                "or extreme values."
            )
        return logits

    def check_takes_labels(self) -> None:
        """Refuse a model whose output would change its meaning."""
        losses = (getattr(self.model, name, None) for name in ("loss", "objective"))
        if "quantile" in losses or isinstance(self.model, QuantileRegressor):
            raise ValueError(
                "The model predicts a quantile, which labels would move to the mean. "
                "Adapt a model of the mean, and use its predict_interval."
            )
        if isinstance(self.model, _THRESHOLDS) and not hasattr(
            self.model, "predict_proba"
        ):
            raise ValueError(
                "The model's threshold is one of scores, which labels would turn into "
                "log-odds. Calibrate it first, or set a threshold after adapt."
            )

    def decide(self, adapted: Any, X: MatrixLike) -> NDArray[Any] | None:
        """Apply the model's own threshold, if it has one, to the adapted model."""
        if not isinstance(self.model, _THRESHOLDS):
            return None
        rule = copy(self.model)
        rule.estimator_ = adapted
        return rule.predict(X)

    def scales(self, inputs: MatrixLike, logits: _Floats) -> _Floats:
        """Return how hard each row looks, in the units of `errors`."""
        if self._validation is None and hasattr(self.model, "_difficulty"):
            return self.model._scales(inputs, logits[:, 0])
        return np.ones(len(logits))

    @cached_property
    def errors(self) -> _HeldOutErrors | None:
        if self._validation is None:
            errors = getattr(self.model, "_errors", None)
            return errors if isinstance(errors, _HeldOutErrors) else None
        evidence = self._validation._evidence
        classes: Any = getattr(self.model, "classes_", None)
        if not np.array_equal(classes, evidence.classes):
            raise ValueError(
                "validation is of another target than the model's: their classes "
                "differ. Pass the result of validate on this model's training data."
            )
        if evidence.best not in evidence.predicted:
            return None
        predicted, weights = evidence.predicted[evidence.best], np.ones(len(evidence.y))
        return _HeldOutErrors(predicted, evidence.y, evidence.index, weights)

    @cached_property
    def members(self) -> list[NDArray[np.intp]]:
        """The rows of `errors` in each environment that counts, in random order."""
        if self.errors is None:
            return []
        rng, members = np.random.default_rng(0), rows_by_code(self.errors.index)
        counts = verdict_weights(np.bincount(self.errors.index)) > 0
        chosen = rng.permutation(np.flatnonzero(counts))[:_MOST_ENVIRONMENTS]
        return [rng.permutation(members[i])[:_MOST_ROWS] for i in chosen]

    @cached_property
    def environments(self) -> list[Environment]:
        """The held-out logits and targets of each."""
        errors: Any = self.errors
        return [(as_logits(errors.predicted[r]), errors.y[r]) for r in self.members]
