"""A Bayesian random-effects meta-analysis, of one estimate from each environment.

Each environment has its own true value, drawn from a normal distribution with a mean
and a standard deviation *tau*. Its estimate adds normal noise of a known variance. Tau
can't be estimated well from a few environments, so the results are averaged over its
posterior instead. That is done on a grid of values of tau, under a half-Cauchy prior
(Röver et al. 2021). The mean has a flat prior. `_estimates.py` makes its forecasts from
this posterior.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from .._core._types import Floats

# A coarse grid finds the range in which tau's posterior lies, and a fine grid
# integrates over that range. The tests compare the result with a much finer grid.
_N_COARSE = 60
_N_FINE = 200
# The coarse grid is wide enough to hold any posterior, in units of tau's prior median.
# It starts at a tau that is as good as 0. It ends at this multiple of the estimates'
# range, or of the prior median if that is greater.
_MIN_TAU = 1e-8
_MAX_TAU_OVER_RANGE = 1e5
# The fine grid ends where the log density is this far below its peak. The density there
# is about 1e-7 of the peak's.
_LOG_DENSITY_RANGE = 16


@dataclass(frozen=True)
class RandomEffects:
    """The posterior of the mean: a mixture of one normal distribution for each tau."""

    # The grid of values of tau, and the posterior probability of each value.
    taus: Floats
    probabilities: Floats
    # Given each tau, the pooled mean and its standard error.
    means: Floats
    errors: Floats
    # The prior median of tau.
    scale: float

    @classmethod
    def fit(cls, estimates: Floats, variances: Floats, scale: float) -> Self:
        """Pool at least two estimates. `scale` is the prior median of tau."""
        # Work in units of the prior median, so that one grid serves every metric.
        origin = np.median(estimates)
        values = (estimates - origin) / scale
        variances = variances / scale**2

        max_tau = _MAX_TAU_OVER_RANGE * max(1, np.ptp(values))
        coarse = np.geomspace(_MIN_TAU, max_tau, _N_COARSE)
        log_densities, _, _ = _posterior(coarse, values, variances)
        likely = np.flatnonzero(
            log_densities > log_densities.max() - _LOG_DENSITY_RANGE
        )
        # The fine grid reaches one coarse point beyond the likely ones on each side.
        first = max(likely[0] - 1, 0)
        last = min(likely[-1] + 1, _N_COARSE - 1)

        taus = np.geomspace(coarse[first], coarse[last], _N_FINE)
        log_densities, means, errors = _posterior(taus, values, variances)
        return cls(
            taus=scale * taus,
            probabilities=special.softmax(log_densities),
            means=origin + scale * means,
            errors=scale * errors,
            scale=scale,
        )

    @property
    def tau(self) -> float:
        """The posterior median of the standard deviation between environments."""
        # Each point stands for a small interval around it, so only half of its own
        # probability lies below it. The median is then interpolated in log tau.
        below = self.probabilities.cumsum() - self.probabilities / 2
        return float(np.exp(np.interp(0.5, below, np.log(self.taus))))

    @property
    def mean(self) -> float:
        """The posterior median of the mean."""
        return self._quantile(0.5, self.errors)

    def mean_interval(self, coverage: float) -> list[float]:
        """Return the credible interval of the mean."""
        return self._interval(coverage, self.errors)

    def new_interval(self, coverage: float, noise: float = 0) -> list[float]:
        """Return the prediction interval of a new environment's value.

        `noise` is the variance with which that value will be measured.
        """
        return self._interval(coverage, np.sqrt(self.taus**2 + self.errors**2 + noise))

    def _interval(self, coverage: float, deviations: Floats) -> list[float]:
        """Return the mixture's central interval that has the probability `coverage`."""
        ends = [(1 - coverage) / 2, (1 + coverage) / 2]
        return [self._quantile(probability, deviations) for probability in ends]

    def _quantile(self, probability: float, deviations: Floats) -> float:
        """Return a quantile of the mixture, given each component's standard deviation.

        It is the value at which the mixture's distribution function is `probability`.
        """

        def excess(value: float) -> float:
            below = special.ndtr((value - self.means) / deviations)
            return self.probabilities @ below - probability

        # The mixture's quantile lies between the least and the greatest of its
        # components' quantiles.
        quantiles = self.means + special.ndtri(probability) * deviations
        low = quantiles.min()
        high = quantiles.max()
        if not excess(low) < 0 < excess(high):  # the quantiles differ only by rounding
            return float(low)
        # The tolerance is relative, so that it suits a metric of any unit.
        return optimize.brentq(excess, low, high, xtol=1e-9 * deviations.min())


def _posterior(
    taus: Floats, values: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return three arrays, with an entry for each of the `taus`.

    They are the unnormalised log posterior density of log tau, the pooled mean given
    that tau, and the standard error of that mean. Tau's prior median is 1 here.
    """
    weights = 1 / (variances + taus[:, None] ** 2)
    precision = weights.sum(axis=1)
    means = weights @ values / precision
    squares = np.sum(weights * (values - means[:, None]) ** 2, axis=1)
    # The restricted likelihood, in which the mean is integrated out.
    log_likelihood = (np.log(weights).sum(axis=1) - np.log(precision) - squares) / 2
    # The half-Cauchy density, times tau for the change to log tau.
    log_prior = np.log(taus / (1 + taus**2))
    return log_likelihood + log_prior, means, precision**-0.5
