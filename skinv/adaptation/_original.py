"""The model that is adapted, and what is known of its errors in other environments."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .._core._checks import count_rows
from .._core._groups import are_times
from .._core._types import Floats, MatrixLike
from .._outcomes import Outcome, own_scale, responder_of
from ..metrics import _ErrorSummary

_THRESHOLDS = FixedThresholdClassifier, TunedThresholdClassifierCV


class Environment(NamedTuple):
    """Rows that a model had not seen: its raw scores, and how hard each row looked."""

    raw: Floats
    target: NDArray[Any]
    scales: Floats


class Original:
    """The `model` that `serve` gives for some rows, and its `inputs`.

    Its errors elsewhere are those within the known sites if it is `as_known`, or else
    those that were `validated`, or else those that it keeps.
    """

    def __init__(
        self,
        model: Any,
        inputs: MatrixLike,
        validated: _ErrorSummary | None,
        as_known: bool,
        outcome: Outcome | None = None,
    ):
        self.model = model
        self.inputs = inputs
        self.as_known = as_known
        self.outcome = outcome or own_scale(model)
        self.errors = validated
        self._has_scales = as_known or validated is None
        if as_known:
            self.errors = model._known.summary
        elif validated is None:
            own = getattr(model, "_errors", None)
            self.errors = own if isinstance(own, _ErrorSummary) else None

    @property
    def spans_time(self) -> bool:
        """Whether its environments were times, so that this one will pass too."""
        names = getattr(self.model, "environments_", None)
        return names is not None and are_times(names)

    def raw_scores(self) -> Floats:
        raw = responder_of(self.outcome).raw_scores(self.model, self.inputs)
        if len(raw) != count_rows(self.inputs):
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

    def scales(self, raw: Floats) -> Floats:
        """Return how hard each row looks, in the units of `errors`."""
        if self._has_scales and getattr(self.model, "_difficulty", None):
            predicted = self.outcome.family.inverse(raw)
            return self.model._batch.scales(predicted, as_known=self.as_known)
        return np.ones(len(raw))

    @cached_property
    def environments(self) -> list[Environment]:
        return [
            Environment(self.outcome.family.link(prediction), target, scales)
            for prediction, target, scales in (
                self.errors.stand_ins() if self.errors else []
            )
        ]
