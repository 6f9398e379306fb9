"""A model of times to an event, made of a model of rates for each cause."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from .._core._persistence import VersionedStateMixin
from .._core._routing import fit_routed
from .._outcomes import Course, Survival, as_risks
from ._rates import _LinearRate

_Floats = NDArray[np.float64]

_PILOT_ROWS = 20_000


@dataclass(eq=False, repr=False)
class _Hazards(VersionedStateMixin, BaseEstimator):
    """A row's hazard is a common one over time, times the row's rate by the `learner`.

    Given the common hazard, a row's event is a Poisson count whose exposure is what it
    has accrued of that (LeBlanc and Crowley 1992). With a `turn`, the time after it has
    rates of its own. Without a learner, all rows are alike.
    """

    learner: Any = None
    turn: float = np.inf
    course: Course | None = None

    __metadata_request__fit = {"groups": True, "sample_weight": True}

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        outcome, target = Survival.read_target(y, len(y), asks=False)
        self.course_ = course = self.course or Course.of(outcome, target)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.common_ = np.zeros((len(course.causes), len(course.times)))
        self.models_ = []
        for k, is_event in enumerate(course.events(target).T):
            for is_late in np.unique(course.times > self.turn):
                is_cell = (course.times > self.turn) == is_late
                part = _Period(course, target, is_event, is_cell, weights)
                if self.learner is not None and part.is_event.sum() > 1:
                    common = part.refined(X)
                    model = part.fit(self.learner, X, common, groups)
                    self.models_.append((k, is_cell, model))
                else:
                    common = part.common(np.ones(len(y)))
                self.common_[k] += common
        return self

    def predict_risk(self, X: Any, times: _Floats, cause: int = 1) -> _Floats:
        if cause not in self.course_.causes:  # its training rows had none
            return np.zeros((X.shape[0], len(times)))
        hazards = np.tile(self.common_, (X.shape[0], 1, 1))
        for k, is_cell, model in self.models_:
            hazards[:, k, is_cell] *= model.predict(X).clip(1e-4, 1e4)[:, None]
        return self.course_.risks_at(as_risks(hazards), times, cause)


class _Period:
    """One cause's events in some of the cells."""

    def __init__(
        self,
        course: Course,
        target: NDArray[Any],
        is_event: NDArray[np.bool_],
        is_cell: NDArray[np.bool_],
        weights: _Floats,
    ):
        self.cells, self.shares = course.stays(target)
        self.is_event, self.weights = is_event & is_cell[self.cells], weights
        self.course, self.target = course, target

    def common(self, rates: _Floats) -> _Floats:
        events = self.weights * self.is_event
        return self.course.common(self.target, events, self.weights * rates)

    def refined(self, X: Any) -> _Floats:
        """Allow for the frail leaving first, by which a hazard only seems to fall."""
        rates = np.ones(len(self.cells))
        for _ in range(2):
            pilot = self.fit(
                _LinearRate(alpha=20 + X.shape[1]),
                X,
                self.common(rates),
                None,
                _PILOT_ROWS,
            )
            rates = pilot.predict(X).clip(1e-4, 1e4)
        return self.common(rates)

    def fit(
        self, learner: Any, X: Any, common: _Floats, groups: Any, most: float = np.inf
    ) -> Any:
        exposure = common.cumsum()[self.cells] - (1 - self.shares) * common[self.cells]
        (rows,) = np.nonzero(exposure > 1e-12)
        if self.is_event[fewer := rows[:: 1 + int(len(rows) // most)]].any():
            rows = fewer
        params = {"exposure": exposure[rows], "sample_weight": self.weights[rows]}
        model = clone(learner)
        if groups is not None and np.any(groups[rows] != groups[rows[:1]]):
            params["groups"] = groups[rows]
        elif hasattr(model, "gamma"):
            model.gamma = 1
        X = X if len(rows) == X.shape[0] else X[rows]
        return fit_routed(model, X, 1.0 * self.is_event[rows], params)
