"""Discrete-time survival: follow-up on a grid of intervals, with a hazard in each.

The hazard rate is constant within an interval. A *hazard* in this module is that rate
times the interval's length. Arrays of cumulative risks and of hazards have the shape
(rows, causes, intervals). A target is a structured array with each row's "time" and
"event", which is the number of a cause, or 0 if the row is censored.

The survival models, their loss and their metrics all work on such a grid.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._text import format_names
from .._core._types import Floats, Indices, Mask, Target


@dataclass(frozen=True)
class TimeAtRisk:
    """How long each row was at risk of an event, measured in intervals.

    A row was at risk throughout the intervals before its `last` one, and for the
    fraction `shares` of that last one. `is_event` marks the rows that ended in an
    event.
    """

    last: Indices
    shares: Floats
    is_event: Mask
    n_intervals: int

    def given_hazards(self, hazards: Floats) -> Self:
        """Move each event to its expected time within its interval.

        `hazards` holds each row's hazard in its last interval. The expected time is the
        mean of a truncated exponential distribution: the middle of the interval under a
        low hazard, and earlier under a high one. Always taking the middle would
        understate the risk where many events share an interval, as with tied times.
        """
        hazards = hazards.clip(1e-4, 500)  # within floating point's range
        expected = 1 / hazards - 1 / np.expm1(hazards)
        return replace(self, shares=np.where(self.is_event, expected, self.shares))

    def baseline_hazard(
        self, events: NDArray[Any], rates: Floats | float = 1.0
    ) -> Floats:
        """Return Breslow's estimate of the baseline hazard in each interval.

        `events` marks the rows that had the event. `rates` are the rows' hazards
        relative to the baseline, as a Cox model predicts them.
        """

        def total(values: NDArray[Any] | float) -> Floats:
            """Sum the values of the rows whose follow-up ends in each interval."""
            by_row = np.ones(len(self.last)) * values
            return np.bincount(self.last, by_row, self.n_intervals).astype(np.float64)

        leaving = total(rates)
        staying = leaving.sum() - leaving.cumsum()
        at_risk = staying + total(rates * self.shares)
        return total(events) / at_risk.clip(1e-9)

    def cumulative(self, hazard: Floats) -> Floats:
        """Sum a hazard of shape (intervals,) over each row's time at risk."""
        return hazard.cumsum()[self.last] - (1 - self.shares) * hazard[self.last]


@dataclass(frozen=True)
class TimeGrid:
    """The intervals that end at `times`, and the numbers of the events' `causes`.

    The first interval ends at 0, and holds the events that happen at the very start.
    """

    times: Floats
    causes: tuple[int, ...]

    def locate(self, times: Floats) -> tuple[Indices, Floats]:
        """Return each time's interval, and the share of the interval that is past."""
        intervals = np.searchsorted(self.times[:-1], times)
        # The first interval gets a nominal start of -1, so that its length is not 0.
        starts = np.r_[-1, self.times][intervals]
        shares = (times - starts) / (self.times[intervals] - starts)
        return intervals, shares.clip(max=1)

    def events(self, target: Target) -> Mask:
        """Mark, by row and cause, the events that fall within the grid."""
        is_within = target["time"] <= self.times[-1]
        return (target["event"] * is_within)[:, None] == self.causes

    def time_at_risk(self, target: Target) -> TimeAtRisk:
        """Return how long each row was at risk, with events at their interval's middle.

        Once hazards are estimated, `TimeAtRisk.given_hazards` can place events better.
        """
        intervals, shares = self.locate(target["time"])
        is_event = np.asarray(self.events(target).any(axis=1))
        shares = np.where(is_event, 0.5, shares)
        return TimeAtRisk(intervals, shares, is_event, len(self.times))

    def cumulative_hazards(self, hazards: Floats, target: Target) -> Floats:
        """Sum each row's hazards over its time at risk, for its expected events."""
        at_risk = self.time_at_risk(target)
        rows = np.arange(len(hazards))
        in_last = hazards[rows, :, at_risk.last]
        shares = at_risk.given_hazards(in_last.sum(axis=1)).shares
        through_last = hazards.cumsum(axis=2)[rows, :, at_risk.last]
        return through_last - (1 - shares[:, None]) * in_last

    def risks_at(self, risks: Floats, times: Floats, cause: int) -> Floats:
        """Return one cause's risks at any `times`, in the shape (rows, times).

        The interpolation is linear, so risks still rise with time, and the causes'
        risks still sum to at most 1.
        """
        intervals, shares = self.locate(times)
        of_cause = risks[:, self.causes.index(cause)]
        # An interval starts at the risk that the one before ends at, and the first at
        # 0.
        at_start = np.where(intervals > 0, of_cause[:, intervals - 1], 0)
        return at_start + shares * (of_cause[:, intervals] - at_start)

    def check_times(self, times: ArrayLike, cause: Any) -> Floats:
        """Check the times and the cause for which a user asks a model."""
        if np.ndim(cause) > 0 or cause not in self.causes:
            raise ValueError(
                f"The cause is {cause!r:.30}, but the model knows "
                f"{format_names(self.causes)}."
            )
        times = np.ravel(np.asarray(times, dtype=np.float64))
        is_within = (times >= 0) & (times <= self.times[-1])
        if not is_within.all():
            raise ValueError(
                "The model can't tell the risk by "
                f"{format_names(times[~is_within], 3)}, as it was fitted on follow-up "
                f"from 0 to {self.times[-1]:g}. Ask within that."
            )
        return times


def as_risks(hazards: Floats) -> Floats:
    """Turn cause-specific hazards into the cumulative risks by each interval's end."""
    total = hazards.sum(axis=1, keepdims=True)
    survives_to_start = np.exp(total - total.cumsum(axis=2))
    any_event = survives_to_start * -np.expm1(-total)
    # The causes share an interval's events in proportion to their hazards.
    risks = (any_event * hazards / total.clip(1e-300)).cumsum(axis=2)
    return risks * (1 - 1e-12)  # rounding must not take their sum past 1


def as_hazards(risks: Floats) -> Floats:
    """Undo `as_risks`."""
    steps = np.diff(risks, axis=2, prepend=0).clip(0)  # rounding may let a risk fall
    survival = (1 - risks.sum(axis=1, keepdims=True)).clip(1e-12)
    total = -np.diff(np.log(survival), axis=2, prepend=0)
    return total * steps / steps.sum(axis=1, keepdims=True).clip(1e-300)
