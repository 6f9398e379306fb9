"""Pool noisy estimates from several environments, by a random-effects model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from .._core._types import Floats


@dataclass(frozen=True)
class RandomEffects:
    """Each environment has its own true value, drawn from a normal distribution.

    Few environments can't tell its standard deviation, so that is integrated out under
    a half-Cauchy prior (Röver et al. 2021). Each of the `taus` has its posterior share
    in `chances`, and under each, the mean is normal with those `means` and `errors`.
    """

    taus: Floats
    chances: Floats
    means: Floats
    errors: Floats
    scale: float

    @classmethod
    def fit(cls, estimates: Floats, variances: Floats, scale: float) -> Self:
        """`scale` is the prior's median. It takes at least two estimates."""
        origin = np.median(estimates)
        values, variances = (estimates - origin) / scale, variances / scale**2
        taus = np.geomspace(1e-8, 1e5 * max(1, np.ptp(values)), 60)
        logs = _posterior(taus, values, variances)[0]
        first, last = np.flatnonzero(logs > logs.max() - 16)[[0, -1]]
        taus = np.geomspace(taus[max(first - 1, 0)], taus[min(last + 1, 59)], 200)
        logs, means, errors = _posterior(taus, values, variances)
        chances = special.softmax(logs)
        return cls(scale * taus, chances, origin + scale * means, scale * errors, scale)

    @property
    def tau(self) -> float:
        """The posterior median of the standard deviation."""
        below = self.chances.cumsum() - self.chances / 2
        return float(np.exp(np.interp(0.5, below, np.log(self.taus))))

    @property
    def mean(self) -> float:
        """The posterior median of the mean."""
        return self._quantile(0.5, self.errors)

    def mean_interval(self, coverage: float) -> list[float]:
        return self._interval(coverage, self.errors)

    def new_interval(self, coverage: float, noise: float = 0) -> list[float]:
        """Bound a new environment's value, as measured with that variance."""
        return self._interval(coverage, np.sqrt(self.taus**2 + self.errors**2 + noise))

    def _interval(self, coverage: float, spreads: Floats) -> list[float]:
        return [self._quantile((1 + end) / 2, spreads) for end in (-coverage, coverage)]

    def _quantile(self, share: float, spreads: Floats) -> float:
        def excess(value: float) -> float:
            return self.chances @ special.ndtr((value - self.means) / spreads) - share

        own = self.means + special.ndtri(share) * spreads
        low, high = own.min(), own.max()
        if not excess(low) < 0 < excess(high):  # they all agree, to rounding
            return float(low)
        return optimize.brentq(excess, low, high, xtol=1e-9 * spreads.min())


def _posterior(
    taus: Floats, values: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log density of each log tau, and the mean and its error under it."""
    weights = 1 / (variances + taus[:, None] ** 2)
    precision = weights.sum(axis=1)
    means = weights @ values / precision
    misfit = np.sum(weights * (values - means[:, None]) ** 2, axis=1)
    likelihood = (np.log(weights).sum(axis=1) - np.log(precision) - misfit) / 2
    return likelihood + np.log(taus / (1 + taus**2)), means, precision**-0.5
