"""A model of times to an event, made of a model of rates for each cause."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats
from .._outcomes import DiscreteTimeSurvival, Survival, as_risks
from ._pilot import fit_pilots, fit_rates, predict_rates, varying_factors


@dataclass(eq=False, repr=False)
class _HazardModel(VersionedStateMixin, BaseEstimator):
    """A row's hazard is a common one over time, times the row's rate by the `learner`.

    Given the common hazard, a row's event is a Poisson count whose exposure is what it
    has accrued of that (LeBlanc and Crowley 1992). The effects that clearly vary over
    time are part of the exposure. With a `turn`, the time after it has rates of its
    own. Without a learner, all rows are alike.
    """

    learner: Any = None
    turn: float = np.inf
    course: DiscreteTimeSurvival | None = None

    __metadata_request__fit = {"groups": True, "sample_weight": True}

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        outcome, target = Survival.read_target(y, len(y), checks_coding=False)
        self.course_ = course = self.course or outcome.for_selection(target)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        has_learner = self.learner is not None
        pilots, at_risk = fit_pilots(course, X, target, weights, learns=has_learner)
        self.common_ = np.array([pilot.common for pilot in pilots])
        self.varying_ = []
        self.models_ = []
        for k, pilot in enumerate(pilots):
            if len(pilot.columns):
                self.varying_.append((k, pilot.columns, pilot.coef[:, pilot.periods]))
            for is_late in np.unique(course.times > self.turn):
                is_cell = (course.times > self.turn) == is_late
                is_event = pilot.is_event & is_cell[at_risk.last]
                if has_learner and is_event.sum() > 1:
                    exposure = pilot.exposures(at_risk, is_cell).sum(axis=1)
                    model = fit_rates(
                        self.learner, X, is_event, exposure, weights, groups
                    )
                    self.models_.append((k, is_cell, model))
                else:
                    self.common_[k, is_cell] = pilot.breslow(at_risk, 1.0)[is_cell]
        return self

    def predict_risk(self, X: Any, times: Floats, cause: int = 1) -> Floats:
        if cause not in self.course_.causes:  # its training rows had none
            return np.zeros((X.shape[0], len(times)))
        hazards = np.tile(self.common_, (X.shape[0], 1, 1))
        for k, columns, coef in self.varying_:
            hazards[:, k] *= varying_factors(X[:, columns], coef)
        for k, is_cell, model in self.models_:
            hazards[:, k, is_cell] *= predict_rates(model, X)[:, None]
        return self.course_.grid.risks_at(as_risks(hazards), times, cause)
