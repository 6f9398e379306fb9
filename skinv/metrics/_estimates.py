"""One metric in every environment, with its sampling error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from .._core._persistence import VersionedStateMixin
from ._pooling import RandomEffects

_Floats = NDArray[np.float64]

# From each scale on which a metric is near normal, back to the metric.
_INVERSES: dict[str, Callable[[Any], Any]] = {
    "identity": np.asarray,
    "log": lambda logs: np.exp(logs) * (logs > -690),  # the floor of a perfect score
    "log of a count": np.exp,
    "logit": special.expit,
    "log of the rest": lambda logs: 1 - np.exp(logs),
}
# Where a metric counts events: the slope of that inverse, which its variance follows.
_SLOPES: dict[str, Callable[[Any], Any]] = {
    "log of a count": np.exp,
    "logit": lambda logits: special.expit(logits) * special.expit(-logits),
}
# With fewer degrees of freedom, an environment borrows part of its variance.
_ENOUGH_FREEDOM = 10
_LINEARISATIONS = 3
_Z = stats.norm.isf(0.025)


class Forecast(NamedTuple):
    """The value to expect of a metric in a new environment, with its interval.

    It is the named tuple that `Validation.forecast` returns.

    Attributes
    ----------
    estimate : float
        The pooled value, which half of all new environments should exceed.
    low, high : float
        The prediction interval for one new environment.
    spread : float
        The standard deviation between environments, less their sampling noise.
    estimate_low, estimate_high : float
        The 95% confidence interval of `estimate` itself.
    n_environments : int
        How many environments it rests on.

    See Also
    --------
    Validation : Makes it.
    ForestDisplay : Draws it below the scores that it rests on.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> auc = validate_predictions(y, risk, site).forecast("roc_auc")
    >>> round(auc.low, 2), round(auc.high, 2), auc.n_environments
    (0.8, 0.87, 6)
    """

    estimate: float
    low: float
    high: float
    spread: float
    estimate_low: float
    estimate_high: float
    n_environments: int


@dataclass(eq=False)
class _Estimates(VersionedStateMixin):
    """A metric's `values` with 95% intervals, and NaN where it is undefined.

    `centres` and `variances` are on the `scale` on which environments are pooled. No
    interval passes `most`. A linear statistic has no bias, however few its rows.
    """

    values: _Floats
    low: _Floats
    high: _Floats
    centres: _Floats
    variances: _Floats
    sizes: NDArray[np.intp]
    scale: str
    most: float = np.inf
    is_linear: bool = False

    @classmethod
    def of_shares(cls, values: _Floats, trials: Any, sizes: NDArray[np.intp]) -> Self:
        """Treat each value as the share of successes in that many trials."""
        middle = (values * trials + _Z**2 / 2) / (trials + _Z**2)  # Wilson's interval
        reach = _Z * np.sqrt(trials * values * (1 - values) + _Z**2 / 4)
        reach /= trials + _Z**2
        low = np.minimum(middle - reach, values).clip(0)
        high = np.maximum(middle + reach, values).clip(max=1)
        # Half a trial each way keeps the logit finite, and removes most of its bias.
        hits, misses = values * trials + 0.5, (1 - values) * trials + 0.5
        centres, variances = np.log(hits / misses), 1 / hits + 1 / misses
        return cls(values, low, high, centres, variances, sizes, "logit")

    @classmethod
    def of_normals(
        cls,
        values: _Floats,
        variances: _Floats,
        sizes: NDArray[np.intp],
        scale: str = "identity",
        freedom: Any = None,
    ) -> Self:
        """Take the `variances` on that scale, each known with that much `freedom`."""
        freedom = sizes - 1 if freedom is None else freedom
        centres = values
        if scale != "identity":
            losses = values if scale == "log" else 1 - values
            least = 1e-12 * np.nan_to_num(losses).max()  # a perfect score has no log
            centres = np.log(losses.clip(least or 1e-300))
        variances = steadied(variances, sizes, freedom)
        reach = stats.t.isf(0.025, np.maximum(sizes - 1, _ENOUGH_FREEDOM))
        reach = reach * np.sqrt(variances)
        low, high = _from_scale(scale, centres - reach, centres + reach)
        low, high = np.minimum(low, values), np.maximum(high, values)
        return cls(values, low, high, centres, variances, sizes, scale)

    def known(self, counts: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return counts & np.isfinite(self.centres) & np.isfinite(self.variances)

    def pool(self, counts: NDArray[np.bool_]) -> RandomEffects:
        """Pool those environments that count, and have a value."""
        known = self.known(counts)
        centres, variances = self.centres[known], self.variances[known]
        if self.scale not in _SLOPES and known.any():
            # In few rows, a mean and its variance rise together, which biases weights.
            sizes = self.sizes[known]
            variances = steadied(variances, sizes, sizes**2 / 100)
        pooled = RandomEffects.fit(centres, variances)
        if pooled.n_environments < 2:
            return pooled
        if self.scale in _SLOPES:
            return _pool_counts(
                pooled, self.scale, self.values[known], centres, variances
            )
        if self.is_linear:
            return pooled
        # A curved statistic of few rows can be off by about its variance, and no
        # number of environments averages that away.
        drift = np.average(variances, weights=1 / (variances + pooled.tau**2 + 1e-300))
        return replace(pooled, error=np.hypot(pooled.error, drift))

    def forecast(
        self, counts: NDArray[np.bool_], coverage: float, n_rows: int | None = None
    ) -> Forecast:
        pooled, noise = self.pool(counts), 0.0
        if n_rows and pooled.n_environments:
            noise = (
                np.median((self.variances * self.sizes)[self.known(counts)]) / n_rows
            )
        mean, tau = pooled.mean, pooled.tau
        with np.errstate(invalid="ignore"):
            spread = np.ptp(_from_scale(self.scale, mean - tau, mean + tau)) / 2
        numbers = (
            _from_scale(self.scale, mean)[0],
            *_from_scale(self.scale, *pooled.new_interval(coverage, noise)),
            spread,
            *_from_scale(self.scale, *pooled.mean_interval(0.95)),
        )
        numbers = np.minimum(numbers, self.most).tolist()
        return Forecast._make([*numbers, pooled.n_environments])


def _pool_counts(
    pooled: RandomEffects,
    scale: str,
    values: _Floats,
    centres: _Floats,
    variances: _Floats,
) -> RandomEffects:
    """Pool anew, with each value linearised where its environment probably lies.

    Weights by the observed counts would favour the environments that luck gave more
    events, which drags the mean where they are few (Breslow and Clayton, 1993).
    """
    # A share's logit had a trial added.
    trials = 1 / (variances * _SLOPES[scale](centres)) - (scale == "logit")
    for _ in range(_LINEARISATIONS):
        own = pooled.tau**2 / (pooled.tau**2 + variances)
        likely = (pooled.mean + own * (centres - pooled.mean)).clip(-12, 12)
        slopes = _SLOPES[scale](likely)
        centres = likely + (values - _INVERSES[scale](likely)) / slopes
        variances = 1 / (trials * slopes)
        pooled = RandomEffects.fit(centres, variances)
    return pooled


def steadied(variances: _Floats, sizes: NDArray[np.intp], freedom: Any) -> _Floats:
    """Mix variances that rest on very little with what the others suggest.

    Two rows that happen to agree would otherwise outweigh a whole hospital.
    """
    per_row = variances * sizes
    freedom = np.where(np.isfinite(per_row), freedom, 0)
    if not freedom.any():
        return np.full(len(sizes), np.nan)
    own = np.minimum(1, freedom / _ENOUGH_FREEDOM)
    per_row = np.where(freedom > 0, per_row, 0)
    return (own * per_row + (1 - own) * np.average(per_row, weights=own)) / sizes


def _from_scale(scale: str, *points: Any) -> _Floats:
    """Turn points on the scale into the metric, in ascending order."""
    with np.errstate(over="ignore"):
        return np.sort(_INVERSES[scale](np.array(points)), axis=0)
