"""From one metric's estimates in the known environments to a forecast for the next.

Saved forecasts name this module.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._core._types import Floats, Indices, Mask
from .._outcomes import INVERSES, Scale, _Estimates, from_scale, moderate_variances
from ._pooling import RandomEffects

# Where a metric counts events: the slope of its scale's inverse, which its
# variance follows.
_SLOPES: dict[str, Callable[[Any], Any]] = {
    "log of a count": np.exp,
    "logit": lambda logits: special.expit(logits) * special.expit(-logits),
}
_LINEARISATIONS = 3
# With a greater variance, the logarithm of a mean loss runs notably low.
_NOISY = 0.05
# A linearised loss may lie this many standard errors above its probable value.
_MOST_ERRORS = 6
# The variance of a normal error's square, over its mean squared.
_NORMAL_SQUARES = 2
_WIDEST_GAP = 200  # on the log scale, beyond which the scores would overflow
_BISECTIONS = 40
# The prior median of the spread between environments, on the scale of pooling.
PRIOR_SCALE = 0.3
# How far a score moves once a model learns from a second environment, in those scales:
# for a share such as the AUC, and for all else. Measured on the benchmark's tables.
_REFIT_SHARE, _REFIT = 0.8, 1.5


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
    (0.78, 0.88, 6)
    """

    estimate: float
    low: float
    high: float
    spread: float
    estimate_low: float
    estimate_high: float
    n_environments: int


def pool(found: _Estimates, known: Mask) -> RandomEffects:
    """Pool the `known` environments, of which there must be two."""
    centres, variances = found.centres[known], found.variances[known]
    sizes, scale = found.sizes[known], PRIOR_SCALE
    if found.scale in _SLOPES:
        return _pool_counts(found.scale, found.values[known], centres, variances)
    if found.scale == "linearised":
        return RandomEffects.fit(centres, variances, scale)
    # In few rows, a mean and its variance rise together, which biases weights.
    variances = moderate_variances(variances, sizes, sizes**2 / 100)
    if found.is_linear:  # its unit is the noise of one row
        scale *= np.sqrt(np.median(variances * sizes)) or np.ptp(centres) or 1e-100
        return RandomEffects.fit(centres, variances, scale)
    if found.scale == "log of the rest":
        # R2 divides by a variance that has one degree of freedom less than the error.
        centres = (
            centres - special.digamma(sizes / 2) + special.digamma(sizes / 2 - 0.5)
        )
    # A curved statistic of few rows can be off by about its variance, and no
    # number of environments averages that away.
    pooled = RandomEffects.fit(centres, variances, scale)
    biases = variances
    if found.power and np.any(is_noisy := variances > _NOISY * found.power**2):
        pooled = _pool_losses(pooled, centres, variances, sizes, is_noisy, found.power)
        biases = variances * ~is_noisy
    drift = np.average(biases, weights=1 / (variances + pooled.tau**2))
    return replace(pooled, errors=np.hypot(pooled.errors, drift))


def forecast(
    found: _Estimates,
    counts: Mask,
    coverage: float,
    n_rows: int | None = None,
    *,
    is_refitted: bool = False,
) -> Forecast:
    """Of one environment, give its own value and interval, and no range.

    A model that `is_refitted` on all environments is not quite the one that was scored.
    """
    known = found.known(counts)
    # A line through two points can have any slope, and nothing tells how noisy it is.
    has_freedom = known & (found.sizes > 2)
    if found.is_linear and has_freedom.sum() > 1:
        known = has_freedom
    if (n_known := int(known.sum())) < 2:
        value, low, high = (
            float(each[known].sum()) if n_known else np.nan
            for each in (found.values, found.low, found.high)
        )
        return Forecast(value, np.nan, np.nan, np.nan, low, high, n_known)
    pooled, noise = pool(found, known), 0.0
    if n_rows:
        noise = np.median((found.variances * found.sizes)[known]) / n_rows
    if is_refitted:
        change = _REFIT_SHARE if found.scale == "logit" else _REFIT
        noise += (change * pooled.scale / (counts.sum() - 1)) ** 2
    mean, tau = pooled.mean, pooled.tau
    numbers = (
        from_scale(found.scale, mean)[0],
        *from_scale(found.scale, *pooled.new_interval(coverage, noise)),
        np.ptp(from_scale(found.scale, mean - tau, mean + tau)) / 2,
        *from_scale(found.scale, *pooled.mean_interval(0.95)),
    )
    return Forecast._make([*np.minimum(numbers, found.most).tolist(), n_known])


def _pool_counts(
    scale: Scale, values: Floats, centres: Floats, variances: Floats
) -> RandomEffects:
    """Pool with each value linearised where its environment probably lies.

    Weights by the observed counts would favour the environments that luck gave more
    events, which drags the mean where they are few (Breslow and Clayton, 1993).
    """
    trials = 1 / (variances * _SLOPES[scale](centres))
    if scale == "logit":  # it had a trial added
        trials -= 1
    pooled = RandomEffects.fit(centres, variances, PRIOR_SCALE)
    for _ in range(_LINEARISATIONS):
        own, mean = pooled.tau**2 / (pooled.tau**2 + variances), pooled.mean
        likely = (mean + own * (centres - mean)).clip(-12, 12)
        slopes = _SLOPES[scale](likely)
        centres = likely + (values - INVERSES[scale](likely)) / slopes
        variances = 1 / (trials * slopes)
        pooled = RandomEffects.fit(centres, variances, PRIOR_SCALE)
    return pooled


def _pool_losses(
    pooled: RandomEffects,
    centres: Floats,
    variances: Floats,
    sizes: Indices,
    is_noisy: Mask,
    power: float,
) -> RandomEffects:
    """Pool again, with each noisy mean loss linearised where it probably lies.

    The mean of a few skewed losses is right on average, but its logarithm is mostly too
    low. This is the penalised quasi-likelihood of `_pool_counts`, for a variance that
    follows a power of the mean, as in a Tweedie distribution.
    """
    # An amount's loss is high where all errors are large, and its variance follows the
    # mean's square. A rare event's is high where there are more, and follows the mean.
    # The square would give least weight to the rows of the sites that had events.
    per_row = np.median((variances * sizes)[is_noisy])
    exponent = 1 + min(1, _NORMAL_SQUARES * power**2 / per_row)
    # More events also lower a site's own variance, so it leans on the common one.
    steady = variances ** (exponent - 1) * (per_row / sizes) ** (2 - exponent)
    variances = np.where(is_noisy, steady, variances)

    # Start as if all were alike, as the logarithms' own spread would confirm itself.
    weights = 1 / variances.clip(1e-12)
    mean = power * special.logsumexp(centres / power, b=weights / weights.sum())
    mean = min(mean, pooled.mean + _LINEARISATIONS * power)
    tau = PRIOR_SCALE / 10
    for _ in range(2 * _LINEARISATIONS):
        gaps = ((centres - mean) / power).clip(-_WIDEST_GAP, _WIDEST_GAP)
        modes = _posterior_modes(gaps, tau**2 * weights, exponent)
        likely = mean + power * modes
        noise = variances * np.exp((exponent - 2) * modes)
        # One wild row must not decide the forecast.
        most = np.maximum(centres, likely + _MOST_ERRORS * np.sqrt(noise))
        linearised = np.minimum(likely + power * np.expm1(gaps - modes), most)
        pooled = RandomEffects.fit(
            np.where(is_noisy, linearised, centres),
            np.where(is_noisy, noise, variances),
            PRIOR_SCALE,
        )
        mean = pooled.mean
        tau = pooled.tau
    return pooled


def _posterior_modes(gaps: Floats, ratios: Floats, exponent: float) -> Floats:
    """Shrink each log ratio to the mean, by bisection on the penalised score.

    The `ratios` are those of the variance between environments to each one's noise.
    """
    low = np.minimum(gaps, 0)
    high = np.maximum(gaps, 0)
    for _ in range(_BISECTIONS):
        modes = (low + high) / 2
        scores = np.expm1(gaps - modes) * np.exp((2 - exponent) * modes)
        is_below = ratios * scores > modes
        low = np.where(is_below, modes, low)
        high = np.where(is_below, high, modes)
    return (low + high) / 2
