"""The model that is adapted, and what is known of its errors in other environments."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from .._core._checks import MatrixLike, count_rows
from .._core._groups import are_times
from .._outcomes import Outcome, own_scale
from ..metrics import _ErrorSummary

_Floats = NDArray[np.float64]

_THRESHOLDS = FixedThresholdClassifier, TunedThresholdClassifierCV


class Environment(NamedTuple):
    """Rows that a model had not seen: its raw scores, and how hard each row looked."""

    raw: _Floats
    target: NDArray[Any]
    scales: _Floats


class Original:
    """A fitted model, as the `transformers` that X passes and the last `model`.

    Its errors elsewhere are those that were `validated`, or else those that it keeps.
    """

    def __init__(
        self,
        fitted: Any,
        validated: _ErrorSummary | None,
        outcome: Outcome | None = None,
    ):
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
        self.model, self._validated = fitted, validated
        self.outcome = outcome or own_scale(fitted)
        own = getattr(fitted, "_errors", None)
        self.errors = validated or (own if isinstance(own, _ErrorSummary) else None)

    @property
    def spans_time(self) -> bool:
        """Whether its environments were times, so that this one will pass too."""
        names = getattr(self.model, "environments_", None)
        return names is not None and are_times(names)

    def inputs(self, X: MatrixLike) -> MatrixLike:
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def raw_scores(self, inputs: MatrixLike) -> _Floats:
        raw = self.outcome.raw_scores(self.model, inputs)
        if len(raw) != count_rows(inputs):
            raise ValueError(
                "The model predicts several targets, but adapt takes one. Fit a model "
                "for each target, and adapt each."
            )
        if not np.isfinite(raw).all():
            raise ValueError(
                "The model predicts NaN or infinity for some rows. Check X for missing "
                "or extreme values."
            )
        return raw

    def check_takes_labels(self) -> None:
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

    def scales(self, inputs: MatrixLike, raw: _Floats) -> _Floats:
        """Return how hard each row looks, in the units of `errors`."""
        if self._validated is None and getattr(self.model, "_difficulty", None):
            return self.model._scales(inputs, self.outcome.inverse(raw))
        return np.ones(len(raw))

    @cached_property
    def environments(self) -> list[Environment]:
        return [
            Environment(self.outcome.link(prediction), target, scales)
            for prediction, target, scales in (
                self.errors.stand_ins() if self.errors else []
            )
        ]
