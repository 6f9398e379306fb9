"""Nonconformity scores, from which conformal prediction makes intervals and sets.

A row's nonconformity says how surprising its target is, given the prediction. The
caller takes a quantile of the held-out rows' scores as the conformal threshold, which
is called a *limit* here. A new row's *region* is every target that would score within
the limit: an interval for a number, and a set for classes.

`nonconformity_of(outcome)` returns the score for a kind of target.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from .._core._types import Floats, Indices, Mask, Target
from ._base import Outcome
from ._classes import Classes
from ._continuous import Continuous, Positive
from ._counts import Counts

# One limit for all rows, one for each row, or for sets one for each class.
Limits = float | Floats


@dataclass
class Nonconformity(ABC):
    """A nonconformity score for the targets of one `outcome`."""

    outcome: Outcome

    def fitted_outcome(self, target: Target, prediction: Floats) -> Outcome:
        """Return the outcome, with any parameter of the score fitted to these rows.

        The rows are held-out ones. Only counts have such a parameter.
        """
        return self.outcome

    @abstractmethod
    def scores(self, target: Target, prediction: Floats) -> Floats:
        """Return how surprising each target is."""

    @abstractmethod
    def region(
        self, prediction: Floats, limits: Limits, lower_bound: float
    ) -> NDArray[Any]:
        """Return each row's interval, or a mask of the classes in its set.

        Intervals have the shape (rows, 2), and masks (rows, classes). `lower_bound` is
        the least value that a continuous target can take, such as 0, or else -inf.
        """

    def categories(self, target: Target) -> Indices | None:
        """Return each row's class if classes can have their own limits, else None."""
        return None


class _ClassProbability(Nonconformity):
    """One minus the probability of the class, which gives the smallest sets."""

    def scores(self, target: Target, prediction: Floats) -> Floats:
        return self._of_each_class(prediction)[np.arange(len(target)), target]

    def region(self, prediction: Floats, limits: Limits, lower_bound: float) -> Mask:
        """Mark, in each row, the classes whose score is within the limit."""
        return self._of_each_class(prediction) <= limits

    def categories(self, target: Target) -> Indices:
        return target

    def _of_each_class(self, prediction: Floats) -> Floats:
        """Return the score that each row would have in each class."""
        scores = 1 - prediction.astype(np.float64)
        # The likeliest class is within any limit, so that no set is empty.
        scores[np.arange(len(scores)), prediction.argmax(axis=1)] = -1
        return scores


class _AbsoluteResidual(Nonconformity):
    """The absolute error on the scale of the link."""

    def scores(self, target: Target, prediction: Floats) -> Floats:
        link = self.outcome.family.link
        return np.abs(link(target) - link(prediction))[:, 0]

    def region(self, prediction: Floats, limits: Limits, lower_bound: float) -> Floats:
        """Add and subtract the limit on the scale of the link, and transform back."""
        family = self.outcome.family
        raw = family.link(prediction)
        half_widths = np.reshape(limits, (-1, 1))
        ends = [family.inverse(raw - half_widths), family.inverse(raw + half_widths)]
        intervals = np.sort(np.column_stack(ends), axis=1)  # a link may be decreasing
        # If a row's prediction is itself below the bound, the bound evidently doesn't
        # hold for that row, so its interval is not clipped.
        bounds = np.where(prediction < lower_bound, -np.inf, lower_bound)
        return intervals.clip(bounds[:, None])


class _PearsonResidual(Nonconformity):
    """The absolute error over the standard deviation that goes with the mean."""

    outcome: Positive

    def scores(self, target: Target, prediction: Floats) -> Floats:
        return np.abs(target - prediction) / self.outcome.family.noise_scale(prediction)

    def region(self, prediction: Floats, limits: Limits, lower_bound: float) -> Floats:
        """Add and subtract the limit times the standard deviation, and stop at 0."""
        half_widths = limits * self.outcome.family.noise_scale(prediction)
        ends = [prediction - half_widths, prediction + half_widths]
        return np.column_stack(ends).clip(0)


class _StabilisedCount(Nonconformity):
    """The absolute error on the scale where a count's noise is alike at every mean.

    That is the variance-stabilising transform of the negative binomial distribution.
    """

    outcome: Counts

    def fitted_outcome(self, target: Target, prediction: Floats) -> Outcome:
        """Estimate the overdispersion by maximum likelihood."""
        counts = target["count"].round()
        means = prediction.clip(1e-9)

        def negative_log_likelihood(log_overdispersion: float) -> float:
            size = np.exp(-log_overdispersion)
            return -stats.nbinom.logpmf(counts, size, size / (size + means)).sum()

        # At the lower bound, an overdispersion of exp(-12), the counts are practically
        # Poisson. The upper bound is an overdispersion of about 55.
        best = optimize.minimize_scalar(
            negative_log_likelihood, bounds=(-12, 4), method="bounded"
        )
        return replace(self.outcome, overdispersion=float(np.exp(best.x)))

    def scores(self, target: Target, prediction: Floats) -> Floats:
        return np.abs(self._stabilise(target["count"]) - self._stabilise(prediction))

    def region(self, prediction: Floats, limits: Limits, lower_bound: float) -> Floats:
        """Return the whole counts within the limit, on the stabilised scale."""
        centres = self._stabilise(prediction)
        # Round both ends inwards to whole counts. The 1e-9 keeps a count that lies
        # exactly on the limit, and adding 0.0 turns a -0.0 into 0.0.
        low = np.ceil(self._as_counts(centres - limits) - 1e-9) + 0.0
        high = np.floor(self._as_counts(centres + limits) + 1e-9)
        nearest = prediction.round()  # so that no interval is empty
        return np.column_stack([np.minimum(low, nearest), np.maximum(high, nearest)])

    def _stabilise(self, counts: Floats) -> Floats:
        return np.arcsinh(np.sqrt(self.outcome.overdispersion * counts))

    def _as_counts(self, stabilised: Floats) -> Floats:
        """Undo `_stabilise`."""
        return np.sinh(stabilised.clip(0)) ** 2 / self.outcome.overdispersion


@singledispatch
def nonconformity_of(outcome: Outcome) -> Nonconformity:
    """Return the nonconformity score of an outcome that `has_regions`."""
    raise NotImplementedError(type(outcome))


nonconformity_of.register(Classes, _ClassProbability)
nonconformity_of.register(Continuous, _AbsoluteResidual)
nonconformity_of.register(Positive, _PearsonResidual)
nonconformity_of.register(Counts, _StabilisedCount)


def has_regions(outcome: Outcome) -> bool:
    """Return whether conformal intervals or sets exist for this kind of target.

    Times to an event have none, since a censored row's error is unknown.
    """
    return isinstance(outcome, Classes | Continuous | Counts)
