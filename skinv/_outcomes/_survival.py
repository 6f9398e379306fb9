"""The outcomes of survival analysis: a time to an event, which may be censored.

A row is censored if its follow-up ends before any event. Where there are several causes
of an event they compete: a row has at most one, the first.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._columns import as_fields
from .._core._sites import Sites
from .._core._text import format_names, printable
from .._core._types import Floats, Indices, Mask, Target
from ._base import Events, Outcome
from ._censoring import Censoring, has_event_by
from ._families import Binomial
from ._follow_up import as_times, read_times
from ._losses import CensoredBrierScore, DiscreteTimeLogLoss, Loss
from ._time_grid import TimeGrid

# The grid of times ends an interval at each of this many quantiles of the events'
# times. More would cost memory, and leave an interval too few events for its hazard.
_N_INTERVALS = 40


@dataclass(eq=False, kw_only=True)
class Survival(Outcome):
    """The risk of one `cause` by the time `horizon`, among the `causes` that y has.

    A prediction has two columns: the chance of no such event by then, and the risk. A
    target has four fields.

    - "time" and "event" are the user's. The event is a cause, or 0 if censored.
    - "weight" is the inverse of the row's probability of not being censored.
    - "observed" is a pseudo-observation, whose mean is the observed risk.

    The last two depend on the environment's other rows, and `in_sites` fills them.
    """

    horizon: float
    causes: tuple[int, ...] = (1,)
    cause: int = 1

    task = "survival"

    @property
    def family(self) -> Binomial:
        return Binomial()

    @property
    def loss(self) -> Loss:
        return CensoredBrierScore(self.cause, self.horizon)

    @staticmethod
    def read_target(
        y: ArrayLike, n_rows: int, horizon: Any = None, *, checks_coding: bool = True
    ) -> tuple["Survival", Target]:
        """Read the user's y. Without a horizon, take the first cause's median time."""
        time, event = read_times(y, n_rows, checks_coding=checks_coding)
        causes = tuple(np.unique(event[event > 0]).tolist())
        if not causes:
            causes = (1,)
        if horizon is None:
            horizon = _median_time(time[event == causes[0]])
        else:
            _check_horizon(horizon, time.max())
        outcome = Survival(horizon=float(horizon), causes=causes, cause=causes[0])
        blank = np.zeros(n_rows)
        return outcome, as_fields(time=time, event=event, weight=blank, observed=blank)

    def encode(self, y: Any) -> Target:
        _, target = self.read_target(y, len(y))
        return self.in_sites(target, Sites.single(len(target)))

    def read_labelled(
        self, y: ArrayLike, n_rows: int, exposure: ArrayLike | None = None
    ) -> tuple[Indices, Target]:
        frame = as_times(y)
        if len(frame) != n_rows:
            raise ValueError(f"y has {len(frame):,} rows, but X has {n_rows:,}.")
        rows = np.flatnonzero(frame.notna().all(axis="columns"))
        if len(rows) == 0:
            return rows, np.empty(0, dtype=np.intp)
        # To a model of competing causes, the codes 1 and 2 are not ambiguous.
        found, target = self.read_target(
            frame.iloc[rows], len(rows), checks_coding=len(self.causes) == 1
        )
        if target["event"].any() and not set(found.causes) <= set(self.causes):
            raise ValueError(
                f"y has the causes {format_names(found.causes)}, but the model knows "
                f"{format_names(self.causes)}. Code the events as in training."
            )
        return rows, self.in_sites(target, Sites.single(len(rows)))

    def in_sites(self, target: Target, sites: Sites) -> Target:
        sites = Sites(sites.names, sites.index)  # censoring takes no sample weights
        censoring = Censoring(target, self.horizon, sites)
        weights = censoring.weights
        observed = censoring.add_influence(weights * self.events(target).is_case)

        # The risk is unknown where rows are censored and none reaches the horizon.
        reaches_horizon = sites.holding(target["time"] >= self.horizon)
        has_censored = sites.holding(weights == 0)
        is_known = (reaches_horizon | ~has_censored)[sites.index]

        target = target.copy()
        target["weight"] = weights * is_known
        target["observed"] = np.where(is_known, observed, np.nan)
        return target

    def decode(self, target: Target) -> NDArray[Any]:
        if self.causes == (1,):  # as scikit-survival takes it
            return as_fields(event=target["event"] > 0, time=target["time"])
        return as_fields(cause=target["event"], time=target["time"])

    def for_encoder(self, target: Target) -> NDArray[Any]:
        return as_fields(time=target["time"], event=target["event"])

    def columns(self, target: Target) -> Floats:
        return target["observed"][:, None]

    def contrasts(self, target: Target) -> Floats:
        return np.nan_to_num(self.columns(target))

    def strata(self, target: Target) -> Indices:
        return self.events(target).is_case.astype(np.intp)

    def events(self, target: Target) -> Events:
        return Events(has_event_by(target, self.cause, self.horizon), target["weight"])

    def judged(self, target: Target) -> Mask:
        return ~np.isnan(target["observed"])

    def baseline(self, target: Target) -> Floats:
        return self.family.from_risks(np.full(len(target), target["observed"].mean()))

    def is_learnable(self, target: Target) -> bool:
        has_case = self.events(target).is_case.any()
        return bool(has_case and target["time"].max() >= self.horizon)

    def check_learnable(self, target: Target) -> None:
        if not target["event"].any():
            raise ValueError(
                "y has no events: every row is censored. Code an event as 1, and a "
                "censored row as 0."
            )

    def with_event(self, label: Any, target: Target | None = None) -> "Survival":
        chosen = self
        if label is not None:
            if printable(label) not in map(str, self.causes):
                raise ValueError(
                    f"The cause (pos_label or --event) is {label!r}, but y has "
                    f"{format_names(self.causes)}. Name one of those."
                )
            chosen = replace(self, cause=int(label))
        if target is not None:
            self.check_learnable(target)
            if not chosen.events(target).is_case.any():
                raise ValueError(
                    f"No row has had {describe_event(chosen)}. Take a later horizon."
                )
        return chosen

    def for_selection(self, target: Target) -> "DiscreteTimeSurvival":
        """Judge the whole curves of all causes, which use every event."""
        time = target["time"]
        levels = np.linspace(0, 1, _N_INTERVALS + 1)[1:]
        ends = np.quantile(time[target["event"] > 0], levels, method="inverted_cdf")
        return DiscreteTimeSurvival(
            horizon=self.horizon,
            causes=self.causes,
            cause=self.cause,
            times=np.unique(np.r_[0, ends, self.horizon, time.max()]),
        )


@dataclass(eq=False, kw_only=True)
class DiscreteTimeSurvival(Survival):
    """A prediction holds the cumulative risks by row, cause and each of the `times`.

    Only what happens up to the time `until` counts in the loss.
    """

    times: Floats
    until: float = np.inf

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid(self.times, self.causes)

    @property
    def loss(self) -> Loss:
        return DiscreteTimeLogLoss(self.grid, self.until)

    def contrasts(self, target: Target) -> Floats:
        """Return each cause's martingale residuals, which any follow-up has."""
        at_risk = self.grid.time_at_risk(target)
        events = self.grid.events(target)
        expected = [
            at_risk.cumulative(at_risk.baseline_hazard(of_cause))
            for of_cause in events.T
        ]
        return events - np.column_stack(expected)

    def is_learnable(self, target: Target) -> bool:
        return bool(target["event"].any())

    def for_reports(self, prediction: Floats) -> tuple[Survival, Floats]:
        outcome = Survival(horizon=self.horizon, causes=self.causes, cause=self.cause)
        risks = self.grid.risks_at(prediction, np.array([self.horizon]), self.cause)
        return outcome, self.family.from_risks(risks)


def describe_event(outcome: Survival) -> str:
    if len(outcome.causes) == 1:
        return f"the event by the time {outcome.horizon:g}"
    return f"cause {outcome.cause} by the time {outcome.horizon:g}"


def _median_time(times: Floats) -> float:
    """Return the median of the times after 0, or 0 if there are none."""
    times = times[times > 0]
    if len(times) == 0:
        return 0.0
    return np.quantile(times, 0.5, method="lower")


def _check_horizon(horizon: Any, end: float) -> None:
    is_number = np.ndim(horizon) == 0 and not isinstance(horizon, str)
    if not (is_number and 0 < horizon <= end):
        raise ValueError(
            f"The horizon must be a time above 0 and within the follow-up, which "
            f"ends at {end:g}, but is {horizon!r}. Give it in y's unit."
        )
