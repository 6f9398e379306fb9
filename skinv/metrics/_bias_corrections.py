"""Pool a metric over environments, without the biases that small environments cause.

A plain random-effects meta-analysis (`RandomEffects`) takes each estimate to be normal,
with a known variance. That fails for a small environment, whose estimate and estimated
variance rise and fall together by chance. `pool` chooses the remedy that suits the
metric. The main remedy is penalised quasi-likelihood (PQL; Breslow and Clayton 1993).
It shrinks each estimate towards the pooled mean, which gives the environment's
*probable value*. It then linearises the estimate about that value, and pools again.
This is repeated several times.

Estimates are pooled on a scale on which they are nearly normal, such as the logit of an
AUC. An `_Estimates` holds, for each environment, the metric's value, that value on the
pooling scale (its *centre*), the centre's variance and the number of rows.
`_estimates.forecast` is the caller, and the simulations in
tests/metrics/test_pooling.py check the biases that remain.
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

# The numbers of rounds of PQL, each of which costs one meta-analysis. Losses get more
# rounds than counts, because their starting values are further from the solution.
_COUNT_ROUNDS = 3
_LOSS_ROUNDS = 6
# A mean loss is *noisy*, and gets PQL, if its logarithm has a greater variance than
# this. The logarithm is too low by about half its variance, which here is 2.5%.
_NOISY_VARIANCE = 0.05
# A linearised loss is capped at this many standard errors above its probable value.
# Ordinary noise hardly ever reaches the cap, but a single outlier can.
_MAX_STANDARD_ERRORS = 6
# For a normal error e, the variance of e**2 is this multiple of its squared mean.
_NORMAL_SQUARES = 2
# Beyond this centre, the slope of the inverse link, a divisor, can all but vanish.
_MAX_CENTRE = 12
# Beyond this logarithm of a ratio of losses, the exponentials below could overflow.
_MAX_LOG_RATIO = 200
# This many bisections narrow an interval of length `_MAX_LOG_RATIO` to 2e-10.
_N_BISECTIONS = 40


def _logistic_slope(logits: Floats) -> Floats:
    return special.expit(logits) * special.expit(-logits)


# For each scale of a metric that counts events, the derivative of the inverse link,
# which maps a centre back to the metric. That derivative is also the variance of one
# trial, as in any GLM with its canonical link.
_SLOPES: dict[Scale, Callable[[Floats], Floats]] = {
    "log of a count": np.exp,
    "logit": _logistic_slope,
}


def pool(estimates: _Estimates, known: Mask) -> RandomEffects:
    """Pool the environments that the mask `known` selects, which must be at least two.

    These are the environments that have an estimate and are not too small to count.
    """
    centres = estimates.centres[known]
    variances = estimates.variances[known]
    sizes = estimates.sizes[known]
    if estimates.scale in _SLOPES:
        values = estimates.values[known]
        return _pool_counts(estimates.scale, values, centres, variances)
    if estimates.scale == "linearised":  # these centres are free of the bias already
        return RandomEffects.fit(centres, variances, PRIOR_SCALE)

    # A variance from few rows rises and falls with the estimate, which biases the
    # weights. So it is shrunk towards the other environments' variances, unless it has
    # 10 degrees of freedom. The formula below credits 10 rows with 1 degree of freedom,
    # and 32 rows with the full 10.
    variances = moderate_variances(variances, sizes, freedom=sizes**2 / 100)
    if estimates.is_linear:  # a statistic that is linear in the rows has no bias
        prior_scale = PRIOR_SCALE * _unit(centres, variances, sizes)
        return RandomEffects.fit(centres, variances, prior_scale)

    if estimates.scale == "log of the rest":  # log(1 - R2)
        # R2 divides the squared error by the target's variance, which has one degree of
        # freedom less. Subtract the bias that this gives the ratio's logarithm.
        centres = (
            centres - special.digamma(sizes / 2) + special.digamma(sizes / 2 - 0.5)
        )
    pooled = RandomEffects.fit(centres, variances, PRIOR_SCALE)
    # A nonlinear statistic of few rows can be biased by about its variance.
    biases = variances
    power = estimates.power  # 1 for a mean loss, 0.5 for its root, and otherwise None
    if power is not None:  # PQL can remove the bias of a mean loss
        is_noisy = variances > _NOISY_VARIANCE * power**2
        if is_noisy.any():
            pooled = _pool_losses(pooled, centres, variances, sizes, is_noisy, power)
            biases = np.where(is_noisy, 0, variances)
    # A bias doesn't average out over environments, so the remaining bias is added to
    # the standard error of the pooled mean.
    bias = np.average(biases, weights=1 / (variances + pooled.tau**2))
    return replace(pooled, errors=np.hypot(pooled.errors, bias))


def _unit(centres: Floats, variances: Floats, sizes: Indices) -> float:
    """Return a unit for a metric that has no natural one, to scale the prior by.

    The unit is the standard deviation of a single row's value, if that is not 0.
    """
    noise = np.sqrt(np.median(variances * sizes))
    if noise != 0:
        return noise
    if np.ptp(centres) != 0:
        return np.ptp(centres)
    return 1e-100  # all estimates are equal and exact, so the spread is all but 0


def _pool_counts(
    scale: Scale, values: Floats, centres: Floats, variances: Floats
) -> RandomEffects:
    """Pool shares or rates by PQL.

    Weights from the observed counts would favour the environments that had more events
    by chance. Where events are few, that would bias the pooled mean upwards.
    """
    slope = _SLOPES[scale]
    # Recover each environment's number of trials from its variance.
    trials = 1 / (variances * slope(centres))
    if scale == "logit":
        # Half a success and half a failure were added to keep the logit finite.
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
    """Pool again, with PQL for the mean losses that are noisy. `pooled` is the start.

    The mean of a few skewed losses is right on average, but its logarithm is mostly too
    low. The `centres` are logarithms of the mean losses raised to `power`, which is 0.5
    for an RMSE. The variance of a mean loss is taken to be proportional to that mean
    raised to some exponent, as in a Tweedie distribution.
    """
    # Choose Tweedie's exponent, between 1 and 2. For a continuous target, an
    # environment's loss is high if all its errors are large, so the variance follows
    # the mean's square. For a rare event, the loss is high if there are more events, so
    # the variance follows the mean itself. An exponent of 2 would then give the least
    # weight to the very environments that had events. Rare events show as a variance
    # per row that is larger than normal errors would give.
    row_variance = np.median((variances * sizes)[is_noisy])
    exponent = 1 + min(1, _NORMAL_SQUARES * power**2 / row_variance)
    # An environment that had more events by chance also gets a lower variance of its
    # logarithm. So take a geometric mean with the typical variance at its size.
    mixed = variances ** (exponent - 1) * (row_variance / sizes) ** (2 - exponent)
    variances = np.where(is_noisy, mixed, variances)

    # Start as if all environments were alike, from the logarithm of their mean loss.
    # Starting from the spread of the noisy logarithms would only confirm that spread.
    weights = 1 / variances.clip(1e-12)  # a variance may be exactly 0
    mean = power * special.logsumexp(centres / power, b=weights / weights.sum())
    # An outlier may raise the starting mean loss by a factor of exp(3) = 20 at most.
    mean = min(mean, pooled.mean + 3 * power)
    tau = PRIOR_SCALE / 10  # nearly no spread between environments
    for _ in range(_LOSS_ROUNDS):
        # Take the logarithm of each environment's loss over the mean loss. The `modes`
        # are those logarithms after shrinking towards 0.
        log_ratios = ((centres - mean) / power).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        modes = _posterior_modes(log_ratios, tau**2 * weights, exponent)
        probable = mean + power * modes
        # The working response of a GLM at the probable value, and its variance.
        linearised = probable + power * np.expm1(log_ratios - modes)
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


def _posterior_modes(
    log_ratios: Floats, variance_ratios: Floats, exponent: float
) -> Floats:
    """Shrink each log ratio towards 0, to the mode of its posterior.

    Each of the `variance_ratios` is the variance between environments, divided by one
    environment's sampling variance. At the mode, the derivative of the quasi-likelihood
    balances that of the normal prior. The mode is found by bisection.
    """
    low = np.minimum(log_ratios, 0)
    high = np.maximum(log_ratios, 0)
    for _ in range(_N_BISECTIONS):
        modes = (low + high) / 2
        derivatives = np.expm1(log_ratios - modes) * np.exp((2 - exponent) * modes)
        is_below = variance_ratios * derivatives > modes
        low = np.where(is_below, modes, low)
        high = np.where(is_below, high, modes)
    return (low + high) / 2
