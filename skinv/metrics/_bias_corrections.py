"""Pool a metric over environments, without the biases that small ones bring.

A plain random-effects meta-analysis takes each estimate to be normal, with a known
variance. That fails for a small environment, whose estimate and variance rise and fall
together by chance. `pool` chooses the remedy that suits the metric. The main one is
penalised quasi-likelihood (PQL; Breslow and Clayton 1993): it linearises each estimate
about the value that its environment probably has, and pools again, several times.

Estimates are pooled on a scale on which they are nearly normal, such as the logit of an
AUC. Their values on that scale are the *centres*. `_estimates.forecast` is the caller,
and the simulations in tests/metrics/test_pooling.py check the biases that remain.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from .._core._types import Floats, Indices, Mask
from .._outcomes import INVERSES, Scale, _Estimates, moderate_variances
from ._pooling import RandomEffects

# The prior median of the standard deviation between environments, on a logit or log
# scale. It is a round number: it moves an AUC of 0.8 by 0.05, or a loss by 30%.
PRIOR_SCALE = 0.3

# Rounds of PQL, each of which costs one meta-analysis. Losses start further off.
_COUNT_ROUNDS = 3
_LOSS_ROUNDS = 6
# The logarithm of a mean loss is too low by about half its variance: here, by 2.5%.
_NOISY_VARIANCE = 0.05
# A linearised loss may lie this many standard errors above its probable value. Noise
# alone hardly gets so far, but one outlier does.
_MAX_STANDARD_ERRORS = 6
# The variance of a normal error's square, over the square of its mean.
_NORMAL_SQUARES = 2
# Limits on the log scale, beyond which a slope would vanish or a score overflow.
_MAX_CENTRE = 12
_MAX_GAP = 200
# They narrow the widest gap to 2e-10.
_N_BISECTIONS = 40


def _logistic_slope(logits: Floats) -> Floats:
    return special.expit(logits) * special.expit(-logits)


# For the scales of metrics that count events: the derivative of the way back from the
# scale. It is also the variance of one trial, as in a GLM with its canonical link.
_SLOPES: dict[Scale, Callable[[Floats], Floats]] = {
    "log of a count": np.exp,
    "logit": _logistic_slope,
}


def pool(estimates: _Estimates, known: Mask) -> RandomEffects:
    """Pool the `known` environments, of which there must be at least two."""
    centres = estimates.centres[known]
    variances = estimates.variances[known]
    sizes = estimates.sizes[known]
    if estimates.scale in _SLOPES:
        values = estimates.values[known]
        return _pool_counts(estimates.scale, values, centres, variances)
    if estimates.scale == "linearised":  # the evaluator has done that already
        return RandomEffects.fit(centres, variances, PRIOR_SCALE)

    # A variance from few rows rises and falls with its mean, which biases the weights.
    # So it borrows from the other environments: much below 10 rows, and none from 32.
    variances = moderate_variances(variances, sizes, freedom=sizes**2 / 100)
    if estimates.is_linear:
        prior_scale = PRIOR_SCALE * _unit(centres, variances, sizes)
        return RandomEffects.fit(centres, variances, prior_scale)

    if estimates.scale == "log of the rest":
        # R2 divides by a variance that has one degree of freedom less than the error.
        centres = (
            centres - special.digamma(sizes / 2) + special.digamma(sizes / 2 - 0.5)
        )
    pooled = RandomEffects.fit(centres, variances, PRIOR_SCALE)
    # A nonlinear statistic of few rows can be biased by about its variance.
    biases = variances
    power = estimates.power
    if power is not None:  # it is a mean loss, whose bias can be removed
        is_noisy = variances > _NOISY_VARIANCE * power**2
        if is_noisy.any():
            pooled = _pool_losses(pooled, centres, variances, sizes, is_noisy, power)
            biases = np.where(is_noisy, 0, variances)
    # No number of environments averages a bias away, so it widens the standard error.
    bias = np.average(biases, weights=1 / (variances + pooled.tau**2))
    return replace(pooled, errors=np.hypot(pooled.errors, bias))


def _unit(centres: Floats, variances: Floats, sizes: Indices) -> float:
    """Return a unit for a metric without a natural one: the noise of a single row."""
    noise = np.sqrt(np.median(variances * sizes))
    if noise != 0:
        return noise
    if np.ptp(centres) != 0:
        return np.ptp(centres)
    return 1e-100  # all estimates are equal and exact


def _pool_counts(
    scale: Scale, values: Floats, centres: Floats, variances: Floats
) -> RandomEffects:
    """Pool shares or rates by PQL.

    Weights from the observed counts would favour the environments that luck gave more
    events, which drags the mean where events are few.
    """
    slope = _SLOPES[scale]
    trials = 1 / (variances * slope(centres))
    if scale == "logit":  # half a success and half a failure had been added
        trials -= 1
    pooled = RandomEffects.fit(centres, variances, PRIOR_SCALE)
    for _ in range(_COUNT_ROUNDS):
        # Each environment's probable value is its estimate, shrunk towards the mean.
        mean = pooled.mean
        reliability = pooled.tau**2 / (pooled.tau**2 + variances)
        probable = mean + reliability * (centres - mean)
        probable = probable.clip(-_MAX_CENTRE, _MAX_CENTRE)
        # The working response of a GLM at that value, and its variance.
        slopes = slope(probable)
        centres = probable + (values - INVERSES[scale](probable)) / slopes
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
    """Improve on `pooled`, by PQL for those mean losses that are noisy.

    The mean of a few skewed losses is right on average, but its logarithm is mostly too
    low. The `centres` are logarithms of the means to that `power`, which is 0.5 for an
    RMSE. A mean's variance is taken to follow a power of it, as in a Tweedie
    distribution.
    """
    # Choose Tweedie's exponent. An amount's loss is high where all errors are large, so
    # its variance follows the mean's square. A rare event's loss is high where there
    # are more events, so its variance follows the mean. There, the square would give
    # the least weight to just the environments that had events.
    row_variance = np.median((variances * sizes)[is_noisy])
    exponent = 1 + min(1, _NORMAL_SQUARES * power**2 / row_variance)
    # More events also lower an environment's own variance, so mix in the common one.
    mixed = variances ** (exponent - 1) * (row_variance / sizes) ** (2 - exponent)
    variances = np.where(is_noisy, mixed, variances)

    # Start as if all environments were alike, from the logarithm of their mean loss.
    # Starting from the spread of the noisy logarithms would only confirm that spread.
    weights = 1 / variances.clip(1e-12)
    mean = power * special.logsumexp(centres / power, b=weights / weights.sum())
    mean = min(mean, pooled.mean + 3 * power)  # an outlier may raise it 20-fold at most
    tau = PRIOR_SCALE / 10
    for _ in range(_LOSS_ROUNDS):
        # Each environment's log ratio to the mean loss: as observed, and as probable.
        gaps = ((centres - mean) / power).clip(-_MAX_GAP, _MAX_GAP)
        modes = _posterior_modes(gaps, tau**2 * weights, exponent)
        probable = mean + power * modes
        # The working response at that value, and its variance.
        linearised = probable + power * np.expm1(gaps - modes)
        noise = variances * np.exp((exponent - 2) * modes)
        ceiling = np.maximum(centres, probable + _MAX_STANDARD_ERRORS * np.sqrt(noise))
        pooled = RandomEffects.fit(
            np.where(is_noisy, np.minimum(linearised, ceiling), centres),
            np.where(is_noisy, noise, variances),
            PRIOR_SCALE,
        )
        mean = pooled.mean
        tau = pooled.tau
    return pooled


def _posterior_modes(gaps: Floats, ratios: Floats, exponent: float) -> Floats:
    """Shrink each log ratio towards 0, by bisection on the penalised quasi-score.

    The `ratios` are those of the variance between environments to each one's noise.
    """
    low = np.minimum(gaps, 0)
    high = np.maximum(gaps, 0)
    for _ in range(_N_BISECTIONS):
        modes = (low + high) / 2
        scores = np.expm1(gaps - modes) * np.exp((2 - exponent) * modes)
        is_below = ratios * scores > modes
        low = np.where(is_below, modes, low)
        high = np.where(is_below, high, modes)
    return (low + high) / 2
