"""A time to an event over its whole course, on a grid of times."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._core._nested import through
from .._core._text import format_names
from .._core._types import Floats, Indices, Mask, MatrixLike
from ._base import Responses, Target
from ._stays import Stays
from ._survival import Survival, predict_risks

# The grid follows the events' quantiles. The loss joins several cells in a step.
_CELLS, _STEPS, _FLOOR = 40, 8, 1e-5


@dataclass(eq=False, kw_only=True)
class DiscreteTimeSurvival(Survival):
    """A prediction holds risks by row, cause and one of the `times`.

    The loss is the log loss of what was seen up to the time `until`: a cause in some
    step, or none so far. It needs no weights for censoring, and blends like classes.
    """

    times: Floats
    until: float = np.inf

    @classmethod
    def of(cls, outcome: Survival, target: Target) -> Self:
        time, horizon = target["time"], outcome.horizon
        shares = np.linspace(0, 1, _CELLS + 1)[1:]
        ends = np.quantile(time[target["event"] > 0], shares, method="inverted_cdf")
        times = np.unique(np.r_[0, ends, horizon, time.max()])
        return cls(
            horizon=horizon, causes=outcome.causes, cause=outcome.cause, times=times
        )

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        model, X = through(model, X)
        risks = [predict_risks(model, X, self.times, cause) for cause in self.causes]
        return {self.method: np.stack(risks, axis=1)}

    def for_reports(self, prediction: Floats) -> tuple[Survival, Floats]:
        outcome = Survival(horizon=self.horizon, causes=self.causes, cause=self.cause)
        risks = self.risks_at(prediction, np.array([self.horizon]), self.cause)
        return outcome, self._completed(risks)

    def check_times(self, times: Any, cause: Any) -> Floats:
        """Check what a user asks a model for."""
        if np.ndim(cause) or cause not in self.causes:
            raise ValueError(
                f"The cause is {cause!r:.30}, but the model knows "
                f"{format_names(self.causes)}."
            )
        times = np.ravel(np.asarray(times, dtype=np.float64))
        if len(outside := times[~((times >= 0) & (times <= self.times[-1]))]):
            raise ValueError(
                f"The model can't tell the risk by {format_names(outside, 3)}, as it "
                f"was fitted on follow-up from 0 to {self.times[-1]:g}. Ask within "
                "that."
            )
        return times

    def risks_at(self, prediction: Floats, times: Floats, cause: int) -> Floats:
        """Interpolate one cause's risks, which keeps their order and their sum."""
        cells, shares = self._cells(times)
        own = prediction[:, self.causes.index(cause)]
        before = own[:, (cells - 1).clip(0)] * (cells > 0)
        return before + shares * (own[:, cells] - before)

    def _cells(self, times: Floats) -> tuple[Indices, Floats]:
        """Return the cell that holds each time, and the share of it that is past."""
        cells = np.searchsorted(self.times[:-1], times)
        starts = np.r_[-1, self.times][cells]
        return cells, ((times - starts) / (self.times[cells] - starts)).clip(max=1)

    def stays(self, target: Target) -> Stays:
        """An event takes half of its cell, until a hazard tells more."""
        cells, shares = self._cells(target["time"])
        is_event = np.asarray(self.events(target).any(axis=1))
        return Stays(cells, np.where(is_event, 0.5, shares), is_event, len(self.times))

    def events(self, target: Target) -> Mask:
        is_within = target["time"] <= self.times[-1]
        return (target["event"] * is_within)[:, None] == self.causes

    def is_learnable(self, target: Target) -> bool:
        return bool(target["event"].any())

    def contrasts(self, target: Target) -> Floats:
        """Return each cause's martingale residuals, which any follow-up has."""
        stays = self.stays(target)
        events = self.events(target)
        expected = [stays.exposure(stays.hazard(each)) for each in events.T]
        return events - np.column_stack(expected)

    def accrued(self, hazards: Floats, target: Target) -> Floats:
        """Sum hazards by row, cause and cell, over each row's stay."""
        stays = self.stays(target)
        rows = np.arange(len(hazards))
        last = hazards[rows, :, stays.cells]
        shares = stays.under(last.sum(axis=1)).shares
        whole = hazards.cumsum(axis=2)[rows, :, stays.cells]
        return whole - (1 - shares[:, None]) * last

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        last = int(self._cells(np.array([self.until]))[0][0])
        ends = np.unique(np.linspace(0, last, _STEPS + 1)[1:].round().astype(np.intp))
        cells, shares = self._cells(np.minimum(target["time"], self.times[last]))
        events = self.events(target) & (target["time"] <= self.until)[:, None]
        rows, steps = np.arange(len(cells)), np.searchsorted(ends, cells)
        padded = np.pad(prediction, [(0, 0), (0, 0), (1, 0)])
        in_step = np.diff(padded[:, :, np.r_[0, ends + 1]])[rows, :, steps]
        before, after = (padded[rows, :, cells + k].sum(axis=1) for k in (0, 1))
        none_yet = 1 - before - shares * (after - before)
        return np.where(events.any(axis=1), (in_step * events).sum(axis=1), none_yet)

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return -np.log(values + _FLOOR), -1 / (values + _FLOOR)

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        expected = self.accrued(as_hazards(prediction), target)
        return self.events(target).sum(axis=1), expected.sum(axis=1)


def as_risks(hazards: Floats) -> Floats:
    """Turn hazards by row, cause and cell into the risks by each cell's end."""
    total = hazards.sum(axis=1, keepdims=True)
    struck = np.exp(total - total.cumsum(axis=2)) * -np.expm1(-total)
    # Rounding must not take their sum past 1.
    return (struck * hazards / total.clip(1e-300)).cumsum(axis=2) * (1 - 1e-12)


def as_hazards(risks: Floats) -> Floats:
    steps = np.diff(risks, axis=2, prepend=0).clip(0)  # rounding may let a risk fall
    spared = (1 - risks.sum(axis=1, keepdims=True)).clip(1e-12)
    total = -np.diff(np.log(spared), axis=2, prepend=0)
    return total * steps / steps.sum(axis=1, keepdims=True).clip(1e-300)
