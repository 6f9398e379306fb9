"""The losses by which predictions are judged, one value for each row.

Each loss is computed in two steps. `statistic` reduces a row's prediction to the one
number that its loss depends on, such as the probability of the true class, and
`value_and_slope` computes the loss from that number. The statistic of a blend is the
weighted average of its members' statistics (except under `LinkedSquaredError`). So a
blend's weights can be optimised on just one number for each row and model.

A *target* is the user's y once it is encoded: class numbers, values, or a structured
array. Each outcome names its loss in ``outcome.loss``.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._core._types import Floats, Indices, Target
from ._censoring import has_event_by
from ._families import LEAST_MEAN, Family, Tweedie
from ._time_grid import TimeGrid

# At most this share of the rows can be outliers. If more rows have a large loss, the
# model is poor in general, and those rows are no exceptions.
_MOST_OUTLIERS = 1 / 50


class Loss(ABC):
    """A loss. Calling it with a target and a prediction gives each row's loss."""

    def __call__(self, target: Target, prediction: Floats) -> Floats:
        losses, _ = self.value_and_slope(target, self.statistic(target, prediction))
        return losses

    @abstractmethod
    def statistic(self, target: Target, prediction: Floats) -> Floats:
        """Return the one number by row that the loss depends on."""

    @abstractmethod
    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        """Return the loss at those values of the statistic, and its derivative."""

    def outliers(self, losses: Floats) -> Indices:
        """Return the positions of the few rows that carry most of the loss, if any do.

        A validation reports these rows, worst first. They are at most 20, and together
        hold over half of the loss. The smallest of their losses must also be over four
        times the next row's.
        """
        n_candidates = min(20, int(len(losses) * _MOST_OUTLIERS))
        worst = np.argsort(-losses)[: n_candidates + 1]
        # Entry i of these two masks says whether the i + 1 worst rows pass each test.
        # Take the largest number of rows that passes both.
        stands_apart = losses[worst[:-1]] > 4 * losses[worst[1:]]
        holds_most = losses[worst[:-1]].cumsum() > losses.sum() / 2
        last = np.flatnonzero(stands_apart & holds_most).max(initial=-1)
        return worst[: last + 1]


@dataclass(frozen=True)
class LogLoss(Loss):
    """The log loss. Its statistic is the true class's probability, at least `floor`."""

    floor: float

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return prediction[np.arange(len(target)), target].astype(np.float64)

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        values = values.clip(self.floor)
        return -np.log(values), -1 / values

    def outliers(self, losses: Floats) -> Indices:
        """Return the positions of the rows where the model was nearly sure, and wrong.

        Those rows' true class got a probability under 1 in 10,000. None are returned
        unless they are few, and still hold over a twentieth of the loss.
        """
        rows = np.flatnonzero(losses > -np.log(1e-4))
        are_few = len(rows) <= len(losses) * _MOST_OUTLIERS
        if are_few and losses[rows].sum() > losses.sum() / 20:
            return rows
        return rows[:0]


class SquaredError(Loss):
    """The squared error. Its statistic is the prediction minus the target."""

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return prediction - target

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return values**2, 2 * values


@dataclass(frozen=True)
class LinkedSquaredError(SquaredError):
    """The squared error on the scale of a family's link, such as the logarithm."""

    family: Family

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return (self.family.link(prediction) - self.family.link(target))[:, 0]


class AbsoluteError(Loss):
    """The absolute error. Its statistic is the prediction minus the target."""

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return prediction - target

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return np.abs(values), np.sign(values)


@dataclass(frozen=True)
class CauchyLoss(Loss):
    """The squared error up to about `scale`, beyond which it grows as a logarithm."""

    scale: float

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return prediction - target

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        squares = (values / self.scale) ** 2
        return self.scale**2 * np.log1p(squares), 2 * values / (1 + squares)


@dataclass(frozen=True)
class Deviance(Loss):
    """Twice the log-likelihood that is lost against a perfect prediction."""

    family: Tweedie

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        return prediction

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        """The statistic is the predicted mean itself, so `values` are predictions."""
        family = self.family
        at_prediction = family.objective(target[:, None], family.link(values))
        at_best = family.objective(target[:, None], family.link(target))
        slopes = (values - target) / values.clip(LEAST_MEAN) ** family.power
        return 2 * (at_prediction - at_best), 2 * slopes


class CountDeviance(Deviance):
    """The deviance of a target whose field "count" holds the values."""

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return super().value_and_slope(target["count"], values)


@dataclass(frozen=True)
class CensoredBrierScore(Loss):
    """The Brier score of one cause's risk by a horizon (Graf et al. 1999).

    The statistic is the probability of what happened. The target's field "weight" holds
    each row's inverse probability of not being censored.
    """

    cause: int
    horizon: float

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        happened = has_event_by(target, self.cause, self.horizon).astype(np.intp)
        return prediction[np.arange(len(target)), happened].astype(np.float64)

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        weights = target["weight"]
        return weights * (1 - values) ** 2, 2 * weights * (values - 1)

    def outliers(self, losses: Floats) -> Indices:
        """Return no rows, since a bounded loss has no outliers."""
        return np.arange(0)


@dataclass(frozen=True)
class DiscreteTimeLogLoss(Loss):
    """The log loss of what was observed of each row, up to the time `until`.

    The statistic is the predicted probability of that observation: either an event of
    some cause within some period, or no event up to the row's time. Censored rows have
    such a probability too, so this loss needs no censoring weights. A prediction holds
    cumulative risks, in the shape (rows, causes, times of the `grid`).
    """

    grid: TimeGrid
    until: float
    # A period joins several of the grid's intervals, whose own risks are too noisy.
    n_periods: int = 8
    # This is added to every probability. Otherwise one event to which a model gave a
    # probability of 0 would decide the blend.
    floor: float = 1e-5

    def statistic(self, target: Target, prediction: Floats) -> Floats:
        """Return the predicted probability of what was observed of each row."""
        grid = self.grid
        rows = np.arange(len(target))
        # `locate` gives each time's interval, and the share of that interval that has
        # passed by then. `last` is the last interval that counts.
        (last,), _ = grid.locate(np.array([self.until]))
        intervals, shares = grid.locate(np.minimum(target["time"], grid.times[last]))
        # With a risk of 0 in front, interval i starts at column i and ends at i + 1.
        risks = np.pad(prediction, [(0, 0), (0, 0), (1, 0)])

        # A row with an event has the risk of its cause within its period.
        ends = np.linspace(0, last, self.n_periods + 1)[1:]
        ends = np.unique(ends.round().astype(np.intp))
        # `ends` holds the last interval of each period. The risk within a period is the
        # difference between the cumulative risks at its end and at its start.
        by_period = np.diff(risks[:, :, np.r_[0, ends + 1]])
        in_own_period = by_period[rows, :, np.searchsorted(ends, intervals)]
        events = grid.events(target) & (target["time"] <= self.until)[:, None]
        of_event = (in_own_period * events).sum(axis=1)

        # Any other row has the chance of no event by its time.
        at_start = risks[rows, :, intervals].sum(axis=1)
        at_end = risks[rows, :, intervals + 1].sum(axis=1)
        of_no_event = 1 - at_start - shares * (at_end - at_start)
        return np.where(events.any(axis=1), of_event, of_no_event)

    def value_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return -np.log(values + self.floor), -1 / (values + self.floor)
