"""A survival model that is built from any learner of rates, with one for each cause.

It is a piecewise exponential model. Given the baseline hazard, a row's event is a
Poisson count, whose exposure is the cumulative baseline hazard over the row's follow-up
(LeBlanc and Crowley 1992). So a Poisson regression learns each row's relative hazard.
`AutoSurvival` tries these models as candidates, and `validate` uses them as baselines.

`fit_rates` fits a learner to events and their exposures, and `predict_rates` returns
that learner's relative hazards. `time_varying_factors` returns each row's hazard ratio
in each interval, from the pilot's coefficients.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats
from .._outcomes import DiscreteTimeSurvival, Survival, as_risks
from ._pilot import fit_pilots, fit_rates, predict_rates, time_varying_factors


@dataclass(eq=False, repr=False)
class _HazardModel(VersionedStateMixin, BaseEstimator):
    """A row's hazard is a baseline, times any time-varying effects, times its rate.

    The baseline and the time-varying effects come from a log-linear pilot model. The
    rate, which is the row's relative hazard, comes from the `learner`.

    Parameters
    ----------
    learner : regressor of rates, default=None
        With None, all rows get the same risks.
    change_point : float, default=inf
        The intervals after this time get a second copy of the learner.
    outcome : DiscreteTimeSurvival, default=None
        Gives the causes and the intervals of time. None takes them from y.

    Attributes
    ----------
    baseline_hazards_ : ndarray of shape (n_causes, n_intervals)
    time_varying_ : list of tuple
        Each holds a cause's position, the columns whose effect on that cause varies
        over time, and their log hazard ratios, of shape (n_columns, n_intervals).
    models_ : list of tuple
        Each holds a cause's position, a mask of intervals, and the learner that was
        fitted to that cause's events in those intervals.
    """

    learner: BaseEstimator | None = None
    change_point: float = np.inf
    outcome: DiscreteTimeSurvival | None = None

    __metadata_request__fit = {"groups": True, "sample_weight": True}

    def fit(
        self,
        X: NDArray[Any],
        y: NDArray[Any],
        groups: NDArray[Any] | None = None,
        sample_weight: Floats | None = None,
    ) -> Self:
        """Fit each cause's pilot, and then a learner for each cause and span of time.

        y is a structured array of times and events, as in scikit-survival.
        """
        # Skip the check that the events' codes are unambiguous. The caller has made it.
        survival, target = Survival.read_target(y, len(y), checks_coding=False)
        # `for_selection` cuts the follow-up into intervals.
        self.outcome_ = self.outcome or survival.for_selection(target)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        has_learner = self.learner is not None
        # There is a pilot for each cause. `at_risk` holds each row's time at risk, and
        # `at_risk.last` is the interval in which the row's follow-up ends.
        pilots, at_risk = fit_pilots(
            self.outcome_, X, target, weights, uses_features=has_learner
        )
        self.baseline_hazards_ = np.array([pilot.baseline for pilot in pilots])
        self.time_varying_ = []
        self.models_ = []

        is_late = self.outcome_.times > self.change_point
        # A span is a mask of the intervals before the change point, or of those after
        # it.
        spans = [is_late == side for side in np.unique(is_late)]
        for k, pilot in enumerate(pilots):
            if len(pilot.columns):
                # The pilot has one coefficient for each period, a run of intervals.
                coef_by_interval = pilot.coef[:, pilot.periods]
                self.time_varying_.append((k, pilot.columns, coef_by_interval))
            for span in spans:
                is_event = pilot.is_event & span[at_risk.last]
                if has_learner and is_event.sum() > 1:
                    # The exposure is the row's cumulative hazard at a rate of 1.
                    exposure = pilot.exposures(at_risk, span).sum(axis=1)
                    model = fit_rates(
                        self.learner, X, is_event, exposure, weights, groups
                    )
                    self.models_.append((k, span, model))
                else:
                    # Without a learner every row has the rate 1. Estimate the baseline
                    # again for that rate, by Breslow's method.
                    baseline = pilot.breslow(at_risk, rates=1.0)
                    self.baseline_hazards_[k, span] = baseline[span]
        return self

    def predict_risk(self, X: NDArray[Any], times: Floats, cause: int = 1) -> Floats:
        """Return the cause's cumulative incidence, of shape (n_samples, n_times)."""
        if cause not in self.outcome_.causes:  # no training row had this cause
            return np.zeros((X.shape[0], len(times)))
        # The hazards have the shape (n_samples, n_causes, n_intervals).
        hazards = np.tile(self.baseline_hazards_, (X.shape[0], 1, 1))
        for k, columns, coef in self.time_varying_:
            hazards[:, k] *= time_varying_factors(X[:, columns], coef)
        for k, span, model in self.models_:
            hazards[:, k, span] *= predict_rates(model, X)[:, None]
        # `as_risks` gives the risks at the intervals' ends, and `risks_at`
        # interpolates.
        return self.outcome_.grid.risks_at(as_risks(hazards), times, cause)
