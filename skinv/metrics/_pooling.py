"""Pool noisy estimates from several environments, by a random-effects model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class RandomEffects:
    """Each environment has its own true value, drawn from a normal distribution.

    That has the `mean`, known to within `error`, and the standard deviation `tau`.
    `p_alike` is the p-value of Cochran's test that all true values are the same.
    """

    mean: float
    error: float
    tau: float
    n_environments: int
    p_alike: float

    @classmethod
    def fit(cls, estimates: _Floats, variances: _Floats) -> Self:
        """Estimate tau by REML, and the mean's error after Knapp and Hartung (2003)."""
        n = len(estimates)
        if n < 2:
            return cls(float(estimates[0]) if n else np.nan, np.inf, np.nan, n, 1.0)
        origin = np.median(estimates)
        unit = np.ptp(estimates) or np.sqrt(variances.max())
        if not unit:
            return cls(float(origin), 0.0, 0.0, n, 1.0)
        values, variances = (estimates - origin) / unit, variances / unit**2 + 1e-24

        tau = _restricted_maximum(values, variances)
        mean, precision, misfit = _weigh(values, variances + tau**2)
        # Environments that agree by luck must not make the mean look surer than it is.
        error = np.sqrt(max(1, misfit / (n - 1)) / precision)
        p_alike = stats.chi2.sf(_weigh(values, variances)[2], n - 1)
        return cls(origin + unit * mean, unit * error, unit * tau, n, float(p_alike))

    def mean_interval(self, coverage: float) -> tuple[float, float]:
        return self._interval(coverage, self.n_environments - 1, self.error)

    def new_interval(self, coverage: float, noise: float = 0) -> tuple[float, float]:
        """Bound a new environment's value, as measured with that variance."""
        spread = np.sqrt(self.tau**2 + self.error**2 + noise)
        return self._interval(coverage, self.n_environments - 2, spread)

    def _interval(self, coverage: float, df: int, scale: float) -> tuple[float, float]:
        reach = stats.t.ppf((1 + coverage) / 2, df) * scale if df > 0 else np.inf
        return self.mean - reach, self.mean + reach


def _weigh(values: _Floats, variances: _Floats) -> tuple[float, float, float]:
    """Return the weighted mean, its precision, and the weighted squares around it."""
    weights = 1 / variances
    mean = np.average(values, weights=weights)
    return float(mean), float(weights.sum()), float(weights @ (values - mean) ** 2)


def _restricted_maximum(values: _Floats, variances: _Floats) -> float:
    def deviance(tau: float) -> float:
        _, precision, misfit = _weigh(values, variances + tau**2)
        return np.log(variances + tau**2).sum() + np.log(precision) + misfit

    # The likelihood can have two peaks, so a grid first finds the higher.
    grid = np.r_[0, np.geomspace(1e-6, 2, 50)]
    best = int(np.argmin([deviance(tau) for tau in grid]))
    if best == 0:
        return 0.0
    bounds = grid[best - 1], grid[min(best + 1, len(grid) - 1)]
    found = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-10})
    return float(found.x)
