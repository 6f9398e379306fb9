"""Inverse probability of censoring weights, by Kaplan-Meier within each environment.

A row that is censored before the horizon has an unknown outcome. Its weight passes to
the rows that were followed for longer, so that weighted means are free of that loss.
"""

import numpy as np

from .._core._sites import Sites
from .._core._types import Floats, Mask, Target
from ._ranks import Ranking


def has_event_by(target: Target, cause: int, time: float) -> Mask:
    return (target["event"] == cause) & (target["time"] <= time)


class Censoring:
    """How rows with a "time" and an "event" were censored, up to a horizon."""

    def __init__(self, target: Target, horizon: float, sites: Sites):
        self._is_lost = _lost_rows(target, horizon, sites)
        self._by_time = Ranking.of(target["time"], sites.index)
        # By row, at its own time. Of tied rows, those with an event leave first.
        self._n_later = self._by_time.sums(np.ones(len(target))).above
        self._n_lost = self._by_time.sums(self._is_lost).tied
        self._n_at_risk = (self._n_later + self._n_lost).clip(1)

    @property
    def weights(self) -> Floats:
        """Each row's inverse probability of being followed so long, or 0 if lost."""
        # Kaplan-Meier's product, as a sum of logarithms that tied lost rows share out.
        log_factors = np.log(self._n_later.clip(0.5) / self._n_at_risk)
        shares = log_factors / self._n_lost.clip(1)
        log_followed = self._by_time.sums(shares * self._is_lost).below
        return np.where(self._is_lost, 0.0, np.exp(-log_followed))

    def add_influence(self, terms: Floats) -> Floats:
        """Add to the terms of a weighted sum each row's influence on the weights.

        The weights are estimates too, so a variance needs this part. It is the integral
        of the later rows' mean term over the row's martingale of censoring.
        """
        later_mean = self._by_time.sums(terms).above / self._n_later.clip(1)
        expected = self._by_time.sums(self._is_lost * later_mean / self._n_at_risk)
        return terms + self._is_lost * (later_mean - expected.tied) - expected.below


def _lost_rows(target: Target, horizon: float, sites: Sites) -> Mask:
    """Mark the rows whose outcome at the horizon is unknown."""
    time = target["time"]
    is_censored = target["event"] == 0
    at_horizon = is_censored & (time == horizon)
    # Where most rows that reach the horizon end just there, the study ended there, and
    # they were followed in full. Otherwise times are coarse, and they left on the way.
    study_ends = sites.sum(at_horizon) > sites.sum(time > horizon)
    return (is_censored & (time < horizon)) | (at_horizon & ~study_ends[sites.index])


def incidence_curve(target: Target, cause: int) -> Floats:
    """Return times, and the Aalen-Johansen estimate of that cause's risk by each."""
    weights = Censoring(target, np.inf, Sites.single(len(target))).weights
    times, index = np.unique(np.r_[0, target["time"]], return_inverse=True)
    jumps = np.bincount(index[1:], weights * (target["event"] == cause), len(times))
    return np.array([times, jumps.cumsum() / len(target)])
