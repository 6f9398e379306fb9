"""What an automatic estimator keeps of its blend's held-out predictions.

It keeps no row. A summary of the errors gives conformal intervals and sets. Each
environment's scores give the range that ``check`` expects of a new batch.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices, Mask
from .._outcomes import Measures, Outcome
from ..metrics import HeldOutPredictions, _ErrorSummary
from ..metrics._estimates import forecast
from ._selection import BLEND
from ._small_sites import with_pooled_sites


@dataclass(eq=False)
class _HeldOutScores(VersionedStateMixin):
    """The blend's scores in each held-out environment."""

    outcome: Outcome
    measures: Measures  # by metric; of competing causes, they are the first one's
    is_counted: Mask  # the environments that are large enough to forecast from
    other_causes: list[_HeldOutScores] = field(default_factory=list)

    @classmethod
    def of(cls, record: HeldOutPredictions) -> Self:
        causes = [cls._of_cause(record, each) for each in by_cause(record.outcome)]
        return replace(causes[0], other_causes=list(causes[1:]))

    @classmethod
    def _of_cause(cls, record: HeldOutPredictions, cause: Outcome) -> Self:
        # A survival model is scored by its risk at the horizon, not by its whole curve.
        outcome, prediction = cause.for_reports(record.prediction(BLEND))
        target = outcome.in_sites(record.target, record.sites)
        is_judged = outcome.judged(target)
        if not is_judged.any():  # no environment's follow-up reaches the horizon
            return cls(outcome, {}, np.zeros(0, dtype=bool))
        record = replace(record, outcome=outcome, target=target, responses={})
        record = record.with_prediction(BLEND, prediction).take(is_judged)
        record.sites.sample_weight = None  # a new batch has none either
        return cls(outcome, record.measure(BLEND), record.sites.is_counted)

    def prediction_interval(
        self, metric: str, n_rows: int, coverage: float, cause: int = 0
    ) -> tuple[float, float]:
        """Return the range for the score of a batch of that size, or NaN if unknown.

        `cause` is a position among the competing causes.
        """
        causes = [self, *self.other_causes]
        if cause >= len(causes) or metric not in causes[cause].measures:
            return np.nan, np.nan
        scores = causes[cause]
        found = forecast(scores.measures[metric], scores.is_counted, coverage, n_rows)
        return found.low, found.high


def by_cause(outcome: Outcome) -> list[Any]:
    """Return an outcome for each competing cause, or else just the one."""
    causes = getattr(outcome, "causes", ())
    if len(causes) < 2:
        return [outcome]
    return [outcome.with_event(cause) for cause in causes]


def summarise(
    record: HeldOutPredictions, scales: Floats | float, people: Indices | None
) -> tuple[_ErrorSummary, _HeldOutScores]:
    """Summarise the blend's errors and scores, with no environment of a few `people`.

    `scales` is the size of the error that was expected of each row.
    """
    errors = _ErrorSummary.of(record, BLEND, scales)
    pooled = with_pooled_sites(record, people)
    if pooled is not record and errors.bins:
        # Only the bins and their shape describe single environments.
        is_kept = np.isin(record.rows, pooled.rows)
        kept_scales = np.broadcast_to(scales, is_kept.shape)[is_kept]
        of_pools = _ErrorSummary.of(pooled, BLEND, kept_scales)
        errors = replace(errors, bins=of_pools.bins, shape=of_pools.shape)
    return errors, _HeldOutScores.of(pooled)
