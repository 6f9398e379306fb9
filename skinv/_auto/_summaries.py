"""What an automatic estimator keeps of its blend's held-out predictions.

The estimator keeps no single row, but two summaries. A summary of the errors gives
conformal intervals and sets. Each environment's scores, such as its AUC, give the range
that ``check`` expects of a new batch.

A `record` holds the held-out predictions, with the blend's under the key `BLEND`.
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
    # Each metric's estimate in every environment. With competing risks, these measures
    # are for the first cause, and `other_causes` has the scores of the other causes.
    measures: Measures
    is_counted: Mask  # the environments that are large enough to forecast from
    other_causes: list[_HeldOutScores] = field(default_factory=list)

    @classmethod
    def of(cls, record: HeldOutPredictions) -> Self:
        """Score the blend in each environment, for every cause if there are several."""
        causes = [cls._of_cause(record, each) for each in by_cause(record.outcome)]
        return replace(causes[0], other_causes=list(causes[1:]))

    @classmethod
    def _of_cause(cls, record: HeldOutPredictions, cause: Outcome) -> Self:
        """Score the blend for one of the outcomes that `by_cause` returns."""
        # The next three calls matter only for times to an event. `for_reports` reduces
        # a risk curve to the risk by the horizon, `in_sites` adds each environment's
        # censoring weights, and `judged` marks the rows of environments whose follow-up
        # is long enough to score that risk.
        outcome, prediction = cause.for_reports(record.prediction(BLEND))
        target = outcome.in_sites(record.target, record.sites)
        is_judged = outcome.judged(target)
        if not is_judged.any():  # no environment's follow-up reaches the horizon
            return cls(outcome, {}, np.zeros(0, dtype=bool))
        record = replace(record, outcome=outcome, target=target, responses={})
        record = record.with_prediction(BLEND, prediction).take(is_judged)
        # Score without sample weights, since a new batch is scored without them.
        record.sites.sample_weight = None
        return cls(outcome, record.measure(BLEND), record.sites.is_counted)

    def prediction_interval(
        self, metric: str, n_rows: int, coverage: float, cause: int = 0
    ) -> tuple[float, float]:
        """Return the range for the score of a new batch of `n_rows`, or two NaNs.

        The range comes from a random-effects meta-analysis of the environments' scores.
        It is NaN if the metric was not measured. `cause` is a position among the
        competing causes.
        """
        causes = [self, *self.other_causes]
        if cause >= len(causes) or metric not in causes[cause].measures:
            return np.nan, np.nan
        scores = causes[cause]
        found = forecast(scores.measures[metric], scores.is_counted, coverage, n_rows)
        return found.low, found.high


def by_cause(outcome: Outcome) -> list[Any]:
    """Return an outcome for each competing cause, or else a list of just `outcome`."""
    causes = getattr(outcome, "causes", ())
    if len(causes) < 2:
        return [outcome]
    return [outcome.with_event(cause) for cause in causes]


def summarise(
    record: HeldOutPredictions, scales: Floats | float, people: Indices | None
) -> tuple[_ErrorSummary, _HeldOutScores]:
    """Summarise the blend's held-out errors and scores.

    `scales` is the size of the error that was expected of each row, and `people` holds
    a code for each row's subject. An environment with very few subjects is merged with
    others first, so that no stored figure could disclose a person.
    """
    errors = _ErrorSummary.of(record, BLEND, scales)
    pooled = with_pooled_sites(record, people)
    if pooled is not record and errors.bins:
        # Some environments were merged. The summary's `bins` are a calibration table by
        # environment, and its `shape` is the errors' distribution within the bins. Only
        # these two describe single environments, so only they are computed again.
        is_kept = np.isin(record.rows, pooled.rows)
        kept_scales = np.broadcast_to(scales, is_kept.shape)[is_kept]
        of_pools = _ErrorSummary.of(pooled, BLEND, kept_scales)
        errors = replace(errors, bins=of_pools.bins, shape=of_pools.shape)
    return errors, _HeldOutScores.of(pooled)
