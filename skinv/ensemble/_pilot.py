"""The pilot of `_HazardModel`: a Cox-like model that is fitted before the main learner.

`_HazardModel` is a survival model, whose main learner is any Poisson regression. That
learner gives a row one relative hazard, called its *rate*, for all time. So the pilot
supplies what changes over time: the baseline hazard, the effects that are not
proportional, and when within its interval each event probably happened.

Time is cut into about 40 *intervals*, each with its own baseline hazard. Those are
joined into a few *periods*, in each of which a time-varying effect has one value.

An argument `at_risk` holds each row's follow-up: `last` is the interval in which the
follow-up ends, and `shares` is the share of that interval for which it lasted.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.base import BaseEstimator, clone

from .._core._routing import fit_routed
from .._core._types import Floats, Indices, Mask, Target
from .._outcomes import DiscreteTimeSurvival, TimeAtRisk
from ._rates import _LinearRate

# The next four limits keep the pilot quick, as it is only a preliminary fit.
_MOST_ROWS = 20_000  # in the pilot's regression and its tests
_MOST_TIME_VARYING = 8  # columns that fail the test, and as many with strong effects
_MOST_EM_STEPS = 8  # for the proportional effects
_NEWTON_STEPS = 12  # for the time-varying effects
# EM stops once the events move by less than this share of an interval, on average.
_TOLERANCE = 0.002
# A hazard ratio is kept within this factor of 1, so that products can't overflow.
_MOST_HAZARD_RATIO = 1e4
# The numbers of periods before the horizon and after it. More periods would follow an
# effect more closely, but leave fewer events to estimate each value from.
_EARLY_PERIODS = 4
_LATE_PERIODS = 3
# The conventional significance level, for the test of proportional hazards. It holds
# for all columns together.
_SIGNIFICANCE = 0.05
# An effect is strong if its log hazard ratio for one standard deviation is above both
# this size and this many standard errors. The pilot keeps a strong effect for itself,
# because the main learner would shrink it too much. The limits are round numbers, set
# high because a weaker effect benefits from that shrinkage.
_STRONG_EFFECT = 0.5
_STRONG_Z = 10
# In each period, the effect of one standard deviation has a normal prior around the
# proportional effect. The prior's standard deviation, 0.5, is chosen by judgement.
_PRIOR_VARIANCE = 0.25


@dataclass(kw_only=True)
class Pilot:
    """One cause's hazard: `baseline` by interval, times `rates`, times `factors`."""

    is_event: Mask  # the rows that had this cause
    weights: Floats  # by row
    baseline: Floats  # by interval
    rates: Floats  # by row, from the effects that stay proportional
    proportional: Floats  # each column's log hazard ratio, if it is taken as constant
    columns: Indices  # those whose effect varies over time
    coef: Floats  # their log hazard ratios, of shape (n_columns, n_periods)
    factors: Floats  # exp(X[:, columns] @ coef), of shape (n_samples, n_periods)
    periods: Indices  # each interval's period

    @classmethod
    def without_effects(
        cls, is_event: Mask, weights: Floats, at_risk: TimeAtRisk
    ) -> Self:
        """Start with one period, and the same hazard for all rows."""
        return cls(
            is_event=is_event,
            weights=weights,
            baseline=at_risk.baseline_hazard(weights * is_event, weights),
            rates=np.ones(len(weights)),
            proportional=np.zeros(0),
            columns=np.arange(0),
            coef=np.zeros((0, 1)),
            factors=np.ones((len(weights), 1)),
            periods=np.zeros(at_risk.n_intervals, dtype=np.intp),
        )

    def breslow(self, at_risk: TimeAtRisk, rates: Floats | float) -> Floats:
        """Return Breslow's estimate of the baseline hazard, given those rates."""
        events = self.weights * self.is_event
        by_period = [
            at_risk.baseline_hazard(events, self.weights * rates * factors)
            for factors in self.factors.T
        ]
        return np.choose(self.periods, by_period)

    def exposures(self, at_risk: TimeAtRisk, intervals: Mask | bool = True) -> Floats:
        """Return the cumulative hazard at a rate of 1, of shape (rows, periods).

        `intervals` marks the intervals to sum over, and True means all of them.
        """
        hazard = self.baseline * intervals
        return self.factors * _cumulative_by_period(at_risk, hazard, self.periods)

    def last_hazards(self, at_risk: TimeAtRisk) -> Floats:
        """Return each row's hazard in the interval where its follow-up ends."""
        factors = self.factors[np.arange(len(self.rates)), self.periods[at_risk.last]]
        return self.baseline[at_risk.last] * self.rates * factors

    def refit_rates(self, X: NDArray[Any], at_risk: TimeAtRisk) -> None:
        """Fit the proportional effects, given the baseline, and update `rates`.

        High-risk rows have their events first. A baseline that was estimated without
        these effects would therefore seem to fall over time.
        """
        exposure = self.exposures(at_risk).sum(axis=1)
        # A Poisson regression, whose ridge penalty grows with the number of columns.
        linear = _LinearRate(alpha=20 + X.shape[1])
        model = fit_rates(
            linear, X, self.is_event, exposure, self.weights, most_rows=_MOST_ROWS
        )
        self.rates = predict_rates(model, X)
        self.proportional = np.ravel(model.coef_)

    def choose_time_varying(
        self, X: NDArray[Any], at_risk: TimeAtRisk, periods: Indices
    ) -> None:
        """Move the effects that vary over time out of the rates, into the factors."""
        rows = slice(None, None, 1 + len(self.rates) // _MOST_ROWS)
        events = self._events_by_period(at_risk, periods)
        cumulative = _cumulative_by_period(at_risk, self.baseline, periods)
        expected = self.rates[:, None] * cumulative
        varying = _non_proportional_columns(
            X[rows], events[rows], expected[rows], self.weights[rows]
        )

        # Strong effects are moved too, as the main learner would shrink them. The
        # standard error of a standardised effect is about 1 / sqrt(events).
        effects = np.abs(self.proportional) * X[rows].std(axis=0)
        threshold = max(_STRONG_EFFECT, _STRONG_Z / np.sqrt(self.is_event.sum()))
        strong = np.flatnonzero(effects > threshold)[:_MOST_TIME_VARYING]

        columns = np.union1d(varying, strong)
        if len(columns) == 0:
            return
        self.columns = columns
        self.periods = periods
        # Every period starts with the proportional effect. All columns of `factors` are
        # thus equal, and dividing the rates by one of them keeps the hazards the same.
        self.coef = np.tile(self.proportional[columns, None], periods.max() + 1)
        self.factors = time_varying_factors(X[:, columns], self.coef)
        self.rates = self.rates / self.factors[:, 0]

    def step_time_varying(self, X: NDArray[Any], at_risk: TimeAtRisk) -> None:
        """Take a step of Newton's method on each period's penalised likelihood."""
        Z = X[:, self.columns].astype(np.float64)
        spreads = Z.std(axis=0)
        precision = spreads**2 / _PRIOR_VARIANCE
        weights = self.weights / self.weights.mean()
        events = weights[:, None] * self._events_by_period(at_risk, self.periods)
        exposures = (weights * self.rates)[:, None] * self.exposures(at_risk)
        for period in np.flatnonzero(events.any(axis=0)):
            observed = events[:, period]
            shares = exposures[:, period] / exposures[:, period].sum()
            # Centring the columns leaves the period's mean hazard to the baseline.
            centred = Z - shares @ Z
            from_prior = self.coef[:, period] - self.proportional[self.columns]
            # The gradient and the negative Hessian of the log partial likelihood. The
            # prior's term is in the gradient, and is added to the Hessian below.
            score = observed @ centred - precision * from_prior
            information = observed.sum() * (centred.T * shares) @ centred
            step = np.linalg.solve(information + np.diag(precision), score)
            # Damp the step, so that no standardised effect moves by more than 1.
            self.coef[:, period] += step / max(1, np.abs(step * spreads).max())
        self.factors = time_varying_factors(Z, self.coef)

    def _events_by_period(self, at_risk: TimeAtRisk, periods: Indices) -> Mask:
        """Mark the period of each row's event, in a mask of shape (rows, periods)."""
        ends_in = periods[at_risk.last, None] == np.arange(periods.max() + 1)
        return self.is_event[:, None] & ends_in


def fit_pilots(
    outcome: DiscreteTimeSurvival,
    X: NDArray[Any],
    target: Target,
    weights: Floats,
    *,
    uses_features: bool,
) -> tuple[list[Pilot], TimeAtRisk]:
    """Return each cause's pilot, and the rows' time at risk under them.

    The EM algorithm fits them, with the events' times within their intervals as the
    missing data. Unless `uses_features`, the pilots have only a baseline hazard.
    """
    at_risk = outcome.grid.time_at_risk(target)
    pilots = [
        Pilot.without_effects(is_event, weights, at_risk)
        for is_event in outcome.grid.events(target).T
    ]
    with_effects = [
        pilot for pilot in pilots if uses_features and pilot.is_event.sum() > 1
    ]

    # First take all effects to be proportional.
    for step in range(_MOST_EM_STEPS):
        for pilot in with_effects:
            pilot.refit_rates(X, at_risk)
        before = at_risk
        at_risk = _place_events(pilots, at_risk)
        moved = np.abs(at_risk.shares - before.shares).sum()
        if step > 0 and moved <= _TOLERANCE * at_risk.is_event.sum():
            break

    # Then let an effect vary over time if it is clearly not proportional, or is strong.
    periods = _periods(outcome, at_risk)
    for pilot in with_effects:
        pilot.choose_time_varying(X, at_risk, periods)
    time_varying = [pilot for pilot in with_effects if len(pilot.columns)]
    if time_varying:
        for _ in range(_NEWTON_STEPS):
            for pilot in time_varying:
                pilot.step_time_varying(X, at_risk)
            at_risk = _place_events(pilots, at_risk)
    return pilots, at_risk


def _place_events(pilots: list[Pilot], at_risk: TimeAtRisk) -> TimeAtRisk:
    """Put each event at its expected time in its interval, and refit the baselines."""
    for pilot in pilots:
        pilot.baseline = pilot.breslow(at_risk, pilot.rates)
    all_causes = np.sum([pilot.last_hazards(at_risk) for pilot in pilots], axis=0)
    at_risk = at_risk.given_hazards(all_causes)
    for pilot in pilots:
        pilot.baseline = pilot.breslow(at_risk, pilot.rates)
    return at_risk


def _periods(outcome: DiscreteTimeSurvival, at_risk: TimeAtRisk) -> Indices:
    """Return each interval's period.

    One period ends at the horizon. The periods before the horizon have about equal
    numbers of events, and so do the periods after it.
    """
    event_intervals = at_risk.last[at_risk.is_event]
    horizon = np.searchsorted(outcome.times, outcome.horizon)
    # `ends` collects the last interval of each period.
    ends = {horizon}
    for intervals, n_periods in [
        (event_intervals[event_intervals <= horizon], _EARLY_PERIODS),
        (event_intervals[event_intervals > horizon], _LATE_PERIODS),
    ]:
        if len(intervals):
            probabilities = np.arange(1, n_periods) / n_periods
            ends.update(np.quantile(intervals, probabilities, method="inverted_cdf"))
    return np.searchsorted(sorted(ends), np.arange(at_risk.n_intervals))


def _cumulative_by_period(
    at_risk: TimeAtRisk, hazard: Floats, periods: Indices
) -> Floats:
    """Sum a hazard over each row's time at risk, in a column for each period."""
    return np.column_stack(
        [
            at_risk.cumulative(hazard * (periods == period))
            for period in range(periods.max() + 1)
        ]
    )


def _non_proportional_columns(
    X: NDArray[Any], events: Mask, expected: Floats, weights: Floats
) -> Indices:
    """Return the columns that fail a test of proportional hazards, the worst first.

    `events` and the `expected` events have the shape (rows, periods). The test is on
    the score process: a column's Schoenfeld residuals, summed up to each period's end.
    Under proportional hazards that is a Brownian bridge (Therneau, Grambsch and Fleming
    1990).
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
        # If a rare category has even one event, the model's variance is far too small
        # for its indicator. So take the larger of that variance and the empirical one.
        by_model = observed.sum() * (weights * shares) @ squares
        variances[period] = np.maximum(by_model, observed**2 @ squares)
    scores = scores.cumsum(axis=0)
    variances = variances.cumsum(axis=0)

    # The bridge's time is the share of the total variance that has accrued. Near the
    # times 0 and 1, the bridge and its standard error are both about 0, so their ratio
    # is not tested there. Nor is a constant column.
    elapsed = variances / variances[-1].clip(1e-300)
    is_testable = (elapsed > 0.01) & (elapsed < 0.99) & (np.ptp(X, axis=0) > 0)
    bridge = np.abs(scores - elapsed * scores[-1]) * is_testable
    standard_errors = np.sqrt(variances * (1 - elapsed))
    z = np.max(bridge / standard_errors.clip(1e-300), axis=0)

    critical = stats.norm.isf(_SIGNIFICANCE / 2 / scores.size)  # by Bonferroni
    largest = np.argsort(-z, kind="stable")[:_MOST_TIME_VARYING]
    return largest[z[largest] > critical]


def time_varying_factors(Z: NDArray[Any], coef: Floats) -> Floats:
    """Return the hazard ratios exp(Z @ coef), within bounds."""
    limit = np.log(_MOST_HAZARD_RATIO)
    return np.exp((Z @ coef).clip(-limit, limit))


def predict_rates(model: BaseEstimator, X: NDArray[Any]) -> Floats:
    """Return a fitted learner's relative hazards, within bounds."""
    return model.predict(X).clip(1 / _MOST_HAZARD_RATIO, _MOST_HAZARD_RATIO)


def fit_rates(
    learner: BaseEstimator,
    X: NDArray[Any],
    is_event: Mask,
    exposure: Floats,
    weights: Floats,
    groups: NDArray[Any] | None = None,
    most_rows: float = np.inf,
) -> BaseEstimator:
    """Fit a clone of the learner to the events, on the rows that have any exposure.

    Beyond `most_rows`, evenly spaced rows are used, unless that would lose every event.
    """
    rows = np.flatnonzero(exposure > 1e-12)
    thinned = rows[:: 1 + int(len(rows) // most_rows)]
    if is_event[thinned].any():
        rows = thinned

    model = clone(learner)
    params = {"exposure": exposure[rows], "sample_weight": weights[rows]}
    if groups is not None and np.any(groups[rows] != groups[rows[:1]]):
        params["groups"] = groups[rows]
    elif hasattr(model, "gamma"):
        # These rows are from one environment, but an anchor learner needs several
        # unless its gamma is 1, which is the ordinary loss.
        model.gamma = 1
    if len(rows) < X.shape[0]:  # otherwise spare the copy
        X = X[rows]
    # `fit_routed` passes the exposure and the weights in the form that the model takes.
    return fit_routed(model, X, is_event[rows].astype(float), params)
