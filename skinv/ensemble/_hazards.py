"""A survival model that is built from any learner of rates, with one for each cause.

It is a piecewise exponential model. Given the baseline hazard, a row's event is a
Poisson count, whose exposure is the cumulative baseline hazard over the row's follow-up
(LeBlanc and Crowley 1992). So a Poisson regression learns each row's relative hazard.
`AutoSurvival` tries these models as candidates, and `validate` uses them as baselines.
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

    The first two come from a log-linear pilot model, and the rate from the `learner`.

    Parameters
    ----------
    learner : regressor of rates, default=None
        Without one, all rows get the same risks.
    change_point : float, default=inf
        The time after it gets a learner of its own.
    outcome : DiscreteTimeSurvival, default=None
        Gives the causes and the intervals of time. None takes them from y.

    Attributes
    ----------
    baseline_hazards_ : ndarray of shape (n_causes, n_intervals)
    time_varying_ : list of tuple
        A cause's position, the columns whose effect on it varies over time, and their
        log hazard ratios, of shape (n_columns, n_intervals).
    models_ : list of tuple
        A cause's position, a mask of intervals, and the learner that is fitted to them.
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
        found, target = Survival.read_target(y, len(y), checks_coding=False)
        self.outcome_ = self.outcome or found.for_selection(target)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        has_learner = self.learner is not None
        pilots, at_risk = fit_pilots(
            self.outcome_, X, target, weights, uses_features=has_learner
        )
        self.baseline_hazards_ = np.array([pilot.baseline for pilot in pilots])
        self.time_varying_ = []
        self.models_ = []

        is_late = self.outcome_.times > self.change_point
        spans = [is_late == side for side in np.unique(is_late)]  # masks of intervals
        for k, pilot in enumerate(pilots):
            if len(pilot.columns):
                coef_by_interval = pilot.coef[:, pilot.periods]
                self.time_varying_.append((k, pilot.columns, coef_by_interval))
            for span in spans:
                is_event = pilot.is_event & span[at_risk.last]
                if has_learner and is_event.sum() > 1:
                    exposure = pilot.exposures(at_risk, span).sum(axis=1)
                    model = fit_rates(
                        self.learner, X, is_event, exposure, weights, groups
                    )
                    self.models_.append((k, span, model))
                else:  # every row has the rate 1, so the baseline must suit that
                    self.baseline_hazards_[k, span] = pilot.breslow(at_risk, 1.0)[span]
        return self

    def predict_risk(self, X: NDArray[Any], times: Floats, cause: int = 1) -> Floats:
        """Return the cause's cumulative incidence, of shape (n_samples, n_times)."""
        if cause not in self.outcome_.causes:  # its training rows had none
            return np.zeros((X.shape[0], len(times)))
        hazards = np.tile(self.baseline_hazards_, (X.shape[0], 1, 1))
        for k, columns, coef in self.time_varying_:
            hazards[:, k] *= time_varying_factors(X[:, columns], coef)
        for k, span, model in self.models_:
            hazards[:, k, span] *= predict_rates(model, X)[:, None]
        return self.outcome_.grid.risks_at(as_risks(hazards), times, cause)
