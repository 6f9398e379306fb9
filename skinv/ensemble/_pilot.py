"""The log-linear pilot model, from which a learner of hazards takes its exposures.

A learner gives a row one rate for all time. So the pilot supplies what changes over
time: the common hazard, the effects that are not proportional, and when in its cell of
time each event probably happened.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.base import clone

from .._core._routing import fit_routed
from .._core._types import Floats, Indices, Mask
from .._outcomes import DiscreteTimeSurvival, TimeAtRisk
from ._rates import _LinearRate

_PILOT_ROWS = 20_000
_MOST_RATE = 1e4
# A time-varying effect has one value in each period, before the horizon and after it.
_EARLY_PERIODS = 4
_LATE_PERIODS = 3
# The chance that any proportional effect is taken to vary.
_RISK = 0.05
_MOST_VARYING = 8
# A log hazard ratio for each standard deviation, and a number of standard errors.
_STRONG = 0.5
_CERTAIN = 10
# In a period, an effect for each standard deviation has this prior about its mean.
_PRIOR_VARIANCE = 0.25
_MOST_REFITS = 8
_NEWTON_STEPS = 12
# The events have settled once they move by less than this share of a cell, on average.
_SETTLED = 0.002


class Pilot:
    """One cause's hazard: `common` by cell, times `rates` by row, times `factors`.

    The factors are by row and period. They are the effects `coef` of the `columns` that
    vary over time, and `periods` gives each cell's period.
    """

    def __init__(self, is_event: Mask, weights: Floats, at_risk: TimeAtRisk):
        self.is_event = is_event
        self.weights = weights
        self.rates = np.ones(len(weights))
        self.columns = np.arange(0)
        self.coef = np.zeros((0, 1))
        self.periods = np.zeros(at_risk.n_intervals, dtype=np.intp)
        self.factors = np.ones((len(weights), 1))
        self.common = self.breslow(at_risk, self.rates)

    def breslow(self, at_risk: TimeAtRisk, rates: Any) -> Floats:
        events = self.weights * self.is_event
        hazards = [
            at_risk.baseline_hazard(events, self.weights * rates * f)
            for f in self.factors.T
        ]
        return np.choose(self.periods, hazards)

    def exposures(self, at_risk: TimeAtRisk, is_cell: Any = True) -> Floats:
        """Return what each row accrues in those cells, by period, at a rate of 1."""
        return self.factors * _by_period(at_risk, self.common * is_cell, self.periods)

    def last_hazards(self, at_risk: TimeAtRisk) -> Floats:
        factors = self.factors[np.arange(len(self.rates)), self.periods[at_risk.last]]
        return self.common[at_risk.last] * self.rates * factors

    def refit_rates(self, X: Any, at_risk: TimeAtRisk) -> None:
        """Allow for the frail leaving first, by which a hazard only seems to fall."""
        exposure = self.exposures(at_risk).sum(axis=1)
        linear = _LinearRate(alpha=20 + X.shape[1])
        model = fit_rates(
            linear, X, self.is_event, exposure, self.weights, most=_PILOT_ROWS
        )
        self.rates = predict_rates(model, X)
        self._proportional = np.ravel(model.coef_)

    def free_varying(self, X: Any, at_risk: TimeAtRisk, periods: Indices) -> None:
        """Move the effects that vary over time out of the rates, into the factors.

        Strong and certain effects go too, as the learners would shrink them.
        """
        rows = slice(None, None, 1 + len(self.rates) // _PILOT_ROWS)
        expected = self.rates[:, None] * _by_period(at_risk, self.common, periods)
        events = self._events(at_risk, periods)
        varying = _varying_columns(
            X[rows], events[rows], expected[rows], self.weights[rows]
        )
        sizes = np.abs(self._proportional) * X[rows].std(axis=0)
        is_strong = sizes > max(_STRONG, _CERTAIN / np.sqrt(self.is_event.sum()))
        columns = np.union1d(varying, np.flatnonzero(is_strong)[:_MOST_VARYING])
        if not len(columns):
            return
        self.columns = columns
        self.periods = periods
        self.coef = np.tile(self._proportional[columns, None], periods.max() + 1)
        self.factors = varying_factors(X[:, columns], self.coef)
        self.rates = self.rates / self.factors[:, 0]

    def step_varying(self, X: Any, at_risk: TimeAtRisk) -> None:
        """Take a step of Newton's method in each period."""
        Z = X[:, self.columns].astype(np.float64)
        spreads = Z.std(axis=0)
        precision = spreads**2 / _PRIOR_VARIANCE
        weights = self.weights / self.weights.mean()
        events = weights[:, None] * self._events(at_risk, self.periods)
        exposures = (weights * self.rates)[:, None] * self.exposures(at_risk)
        for period in np.flatnonzero(events.any(axis=0)):
            observed = events[:, period]
            shares = exposures[:, period] / exposures[:, period].sum()
            centred = (
                Z - shares @ Z
            )  # as the period's level is left to the common hazard
            distance = self.coef[:, period] - self._proportional[self.columns]
            score = observed @ centred - precision * distance
            information = observed.sum() * (centred.T * shares) @ centred
            step = np.linalg.solve(information + np.diag(precision), score)
            self.coef[:, period] += step / max(1, np.abs(step * spreads).max())
        self.factors = varying_factors(Z, self.coef)

    def _events(self, at_risk: TimeAtRisk, periods: Indices) -> Mask:
        is_last = periods[at_risk.last, None] == np.arange(periods.max() + 1)
        return self.is_event[:, None] & is_last


def fit_pilots(
    course: DiscreteTimeSurvival,
    X: Any,
    target: NDArray[Any],
    weights: Floats,
    *,
    learns: bool,
) -> tuple[list[Pilot], TimeAtRisk]:
    """Fit each cause's pilot by the EM algorithm. Unless it `learns`, X has no part."""
    at_risk = course.grid.time_at_risk(target)
    pilots = [
        Pilot(is_event, weights, at_risk) for is_event in course.grid.events(target).T
    ]
    learning = [pilot for pilot in pilots if learns and pilot.is_event.sum() > 1]
    for refit in range(_MOST_REFITS):
        for pilot in learning:
            pilot.refit_rates(X, at_risk)
        before = at_risk
        at_risk = _place_events(pilots, at_risk)
        moved = np.abs(at_risk.shares - before.shares).sum()
        if refit > 0 and moved <= _SETTLED * at_risk.is_event.sum():
            break

    periods = _periods(course, at_risk)
    for pilot in learning:
        pilot.free_varying(X, at_risk, periods)
    if varying := [pilot for pilot in learning if len(pilot.columns)]:
        for _ in range(_NEWTON_STEPS):
            for pilot in varying:
                pilot.step_varying(X, at_risk)
            at_risk = _place_events(pilots, at_risk)
    return pilots, at_risk


def _place_events(pilots: list[Pilot], at_risk: TimeAtRisk) -> TimeAtRisk:
    """Place the events in their cells by their rates, and refit the common hazards."""
    for pilot in pilots:
        pilot.common = pilot.breslow(at_risk, pilot.rates)
    at_risk = at_risk.given_hazards(
        np.sum([each.last_hazards(at_risk) for each in pilots], axis=0)
    )
    for pilot in pilots:
        pilot.common = pilot.breslow(at_risk, pilot.rates)
    return at_risk


def _periods(course: DiscreteTimeSurvival, at_risk: TimeAtRisk) -> Indices:
    """Join the cells in periods of like numbers of events, cut at the horizon."""
    cells = at_risk.last[at_risk.is_event]
    horizon = np.searchsorted(course.times, course.horizon)
    ends = {horizon}
    for part, n_periods in [
        (cells[cells <= horizon], _EARLY_PERIODS),
        (cells[cells > horizon], _LATE_PERIODS),
    ]:
        if len(part):
            shares = np.arange(1, n_periods) / n_periods
            ends.update(np.quantile(part, shares, method="inverted_cdf"))
    return np.searchsorted(sorted(ends), np.arange(at_risk.n_intervals))


def _by_period(at_risk: TimeAtRisk, hazard: Floats, periods: Indices) -> Floats:
    parts = (hazard * (periods == period) for period in range(periods.max() + 1))
    return np.column_stack([at_risk.cumulative(part) for part in parts])


def _varying_columns(
    X: Any, events: Mask, expected: Floats, weights: Floats
) -> Indices:
    """Test proportional hazards, by each column's score up to the end of each period.

    Under proportional hazards that sum is a Brownian bridge.
    """
    scores = np.zeros((events.shape[1], X.shape[1]))
    variances = np.zeros_like(scores)
    for period in np.flatnonzero(events.any(axis=0)):
        observed = weights * events[:, period]
        shares = weights * expected[:, period]
        shares /= shares.sum()
        centred = X - shares @ X
        squares = centred**2
        scores[period] = observed @ centred
        # In a rare level, one event is far more than the model expects.
        variances[period] = np.maximum(
            observed.sum() * (weights * shares) @ squares, observed**2 @ squares
        )
    scores = scores.cumsum(axis=0)
    variances = variances.cumsum(axis=0)
    elapsed = variances / variances[-1].clip(1e-300)
    errors = np.sqrt(variances * (1 - elapsed))
    is_inside = (elapsed > 0.01) & (elapsed < 0.99) & (np.ptp(X, axis=0) > 0)
    gaps = np.abs(scores - elapsed * scores[-1]) * is_inside
    strength = np.max(gaps / errors.clip(1e-300), axis=0)
    strongest = np.argsort(-strength, kind="stable")[:_MOST_VARYING]
    return strongest[strength[strongest] > stats.norm.isf(_RISK / 2 / scores.size)]


def varying_factors(Z: NDArray[Any], coef: Floats) -> Floats:
    most = np.log(_MOST_RATE)
    return np.exp((Z @ coef).clip(-most, most))


def predict_rates(model: Any, X: Any) -> Floats:
    return model.predict(X).clip(1 / _MOST_RATE, _MOST_RATE)


def fit_rates(
    learner: Any,
    X: Any,
    is_event: Mask,
    exposure: Floats,
    weights: Floats,
    groups: Any = None,
    most: float = np.inf,
) -> Any:
    """Fit a copy of the learner to the rows that were exposed, or to `most` of them."""
    (rows,) = np.nonzero(exposure > 1e-12)
    if is_event[fewer := rows[:: 1 + int(len(rows) // most)]].any():
        rows = fewer
    params = {"exposure": exposure[rows], "sample_weight": weights[rows]}
    model = clone(learner)
    if groups is not None and np.any(groups[rows] != groups[rows[:1]]):
        params["groups"] = groups[rows]
    elif hasattr(model, "gamma"):
        model.gamma = 1
    X = X if len(rows) == X.shape[0] else X[rows]
    return fit_routed(model, X, 1.0 * is_event[rows], params)
