"""A Bayesian random-effects meta-analysis, of one estimate from each environment.

Each environment has its own true value, drawn from a normal distribution with a mean
and a standard deviation *tau*. Its estimate adds normal noise of a known variance. Few
environments can't tell tau, so it is integrated out on a grid, under a half-Cauchy
prior (Röver et al. 2021). The mean has a flat prior. `_estimates.py` makes forecasts
with it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from .._core._types import Floats

# A coarse grid finds where tau's posterior lies, and a fine one integrates over that.
# The tests compare the result with a much finer grid.
_N_COARSE = 60
_N_FINE = 200
# The fine grid ends where the log density is this far below its peak: at about 1e-7.
_LOG_DENSITY_RANGE = 16


@dataclass(frozen=True)
class RandomEffects:
    """The posterior: a mixture of normal distributions, one for each value of tau."""

    # The grid, and the posterior probability of each point.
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
        # Work in units of the prior, so that one grid serves every metric.
        origin = np.median(estimates)
        values = (estimates - origin) / scale
        variances = variances / scale**2

        coarse = np.geomspace(1e-8, 1e5 * max(1, np.ptp(values)), _N_COARSE)
        log_densities, _, _ = _posterior(coarse, values, variances)
        likely = np.flatnonzero(
            log_densities > log_densities.max() - _LOG_DENSITY_RANGE
        )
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
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        return [self._quantile(level, deviations) for level in levels]

    def _quantile(self, level: float, deviations: Floats) -> float:
        """Return a quantile of the mixture, given its parts' standard deviations."""

        def excess(value: float) -> float:
            below = special.ndtr((value - self.means) / deviations)
            return self.probabilities @ below - level

        # The mixture's quantile lies among those of its parts.
        quantiles = self.means + special.ndtri(level) * deviations
        low = quantiles.min()
        high = quantiles.max()
        if not excess(low) < 0 < excess(high):  # they all agree, to rounding
            return float(low)
        return optimize.brentq(excess, low, high, xtol=1e-9 * deviations.min())


def _posterior(
    taus: Floats, values: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log density of each log tau, and the mean and its error under it."""
    weights = 1 / (variances + taus[:, None] ** 2)
    precision = weights.sum(axis=1)
    means = weights @ values / precision
    squares = np.sum(weights * (values - means[:, None]) ** 2, axis=1)
    # The restricted likelihood, in which the mean is integrated out.
    log_likelihood = (np.log(weights).sum(axis=1) - np.log(precision) - squares) / 2
    # The half-Cauchy density, times tau for the change to log tau.
    log_prior = np.log(taus / (1 + taus**2))
    return log_likelihood + log_prior, means, precision**-0.5
