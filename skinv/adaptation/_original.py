"""The model that is being adapted, and what is known of its errors elsewhere.

The original may be any estimator. One of skinv's automatic estimators also keeps a
summary of its held-out errors, and `validate` gives such a summary for any other
estimator. `Original` hides those differences from the steps of `adapt`.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .._core._checks import count_rows
from .._core._environment_names import are_times
from .._core._types import Floats, MatrixLike, Target
from .._outcomes import Outcome, responder_of
from ..metrics import _ErrorSummary

_THRESHOLD_CLASSIFIERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


class HeldOutRows(NamedTuple):
    """Rows of one environment that a model was not trained on."""

    raw: Floats  # the model's predictions on the scale of the link, of shape (rows, k)
    target: Target
    scales: Floats  # how large an error the model expected in each row


@dataclass
class Original:
    """The original model, together with the rows that it is asked about."""

    model: Any  # without any pipeline or search around it
    inputs: MatrixLike  # the rows as they reach that model
    outcome: Outcome  # its kind of target, with the link that it was fitted on
    validated: _ErrorSummary | None  # its errors in the user's `validation`, if any
    is_known_site: bool  # whether it is an automatic estimator that knows the site

    @property
    def errors(self) -> _ErrorSummary | None:
        """The summary of held-out errors that best applies to these rows, if any."""
        if self.is_known_site:
            # These are an automatic estimator's errors at the sites that it was trained
            # on.
            return self.model._known.summary
        if self.validated is not None:
            return self.validated
        return own_errors(self.model)

    @cached_property
    def environments(self) -> list[HeldOutRows]:
        """Rows for each held-out environment, or an empty list if no errors are known.

        The summary `errors` keeps no real row, so the rows are simulated from it.
        """
        if self.errors is None:
            return []
        return [
            HeldOutRows(self.outcome.family.link(prediction), target, scales)
            for prediction, target, scales in self.errors.simulate_rows()
        ]

    @property
    def spans_time(self) -> bool:
        """Whether the model's environments were times, such as years."""
        names = getattr(self.model, "environments_", None)
        return names is not None and are_times(names)

    def raw_scores(self) -> Floats:
        """Return the predictions on the scale of the link, of shape (rows, k)."""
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

    def scales(self, raw: Floats) -> Floats:
        """Return how large an error the model expects in each row, in relative terms.

        Nonconformity scores are divided by these scales. Only an automatic estimator
        predicts the size of its errors, with its `_difficulty` model. For any other
        estimator, every scale is 1.
        """
        # A validation's errors were not divided by any scales. Where those errors are
        # used, the local errors must not be divided either.
        uses_own_errors = self.is_known_site or self.validated is None
        if uses_own_errors and getattr(self.model, "_difficulty", None):
            predicted = self.outcome.family.inverse(raw)
            return self.model._batch.scales(predicted, as_known=self.is_known_site)
        return np.ones(len(raw))

    @property
    def has_threshold(self) -> bool:
        """Whether the model is scikit-learn's wrapper with a decision threshold."""
        return isinstance(self.model, _THRESHOLD_CLASSIFIERS)

    def check_threshold(self) -> None:
        """Refuse a threshold that would lose its meaning under recalibration."""
        if self.has_threshold and not hasattr(self.model, "predict_proba"):
            raise ValueError(
                "The model's threshold is one of scores, which labels would turn into "
                "log-odds. Calibrate it first, or set a threshold after adapt."
            )

    def apply_threshold(self, adapted: BaseEstimator, X: MatrixLike) -> NDArray[Any]:
        """Return the classes that the same threshold gives on the `adapted` model."""
        rule = copy(self.model)
        rule.estimator_ = adapted
        return rule.predict(X)


def own_errors(model: BaseEstimator) -> _ErrorSummary | None:
    """Return what an automatic estimator keeps of its errors in new environments."""
    errors = getattr(model, "_errors", None)
    return errors if isinstance(errors, _ErrorSummary) else None
