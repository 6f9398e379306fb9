"""The intercept and the slope that would calibrate risks in each environment."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._core._sites import Sites
from .._core._types import Floats, Mask
from ._estimates import Measures, _Estimates

# Trees and neighbours give probabilities of 0, which have no logarithm. Every loss and
# logit takes this in their place. A higher one would blur the risks of rare events.
FLOOR = 1e-6
_MOST_STEPS = 60
# The greatest variance of intercepts between environments that is believed.
_MOST_BETWEEN = 25


def ratio_of_risks(
    p: Floats, y: NDArray[Any], sites: Sites, worth: Any = 1
) -> _Estimates:
    """Return observed over expected, where a row is `worth` that share of a trial."""
    sizes, expected = sites.sizes, sites.mean(p)
    expected[expected == 0] = np.nan
    trials = worth * sizes / sites.inflation(y - p)
    observed = _Estimates.of_shares(sites.mean(y).clip(0, 1), trials, sizes)
    share = (sizes * observed.values + 0.5) / (sizes + 1)
    return replace(
        observed,
        values=observed.values / expected,
        low=observed.low / expected,
        high=observed.high / expected,
        centres=np.log(share / expected),
        variances=np.maximum(1 - expected, (1 - share) / 3) / (share * trials),
        scale="log of a count",
    )


def measure_calibration(p: Floats, y: Mask, sites: Sites) -> Measures:
    logits = safe_logit(p)
    intercepts = _of_likelihood(*_logistic_intercepts(logits, y, sites), sites)
    return {
        "observed_over_expected": ratio_of_risks(p, y, sites),
        "calibration_intercept": _linearised(intercepts, logits, y, sites),
        "calibration_slope": _of_likelihood(*logistic_slopes(logits, y, sites), sites),
    }


def _of_likelihood(values: Floats, variances: Floats, sites: Sites) -> _Estimates:
    """The likelihood gives these variances, so even a few rows need no help."""
    variances = np.where(np.isnan(values), np.nan, variances)
    return _Estimates.of_normals(values, variances, sites.sizes, freedom=np.inf)


def _linearised(
    intercepts: _Estimates, logits: Floats, y: Mask, sites: Sites
) -> _Estimates:
    """Give every environment an intercept to pool, also one that had no event.

    Those that have their own are the ones to which luck gave an event. So each takes
    one step of Newton's method from where it probably lies, by the others.
    """
    if len(sites) < 2 or np.isnan(intercepts.values).all():
        return intercepts
    (mean,), _ = _logistic_intercepts(logits, y, sites.as_one())
    p = expit(logits + mean)
    inflation = sites.inflation(y - p)
    weights = sites.sum(p * (1 - p)).clip(1e-12) / inflation
    # DerSimonian and Laird's estimate of the variance between environments.
    misfit = np.sum((sites.sum(y - p) / inflation) ** 2 / weights) - (len(sites) - 1)
    between = misfit / (weights.sum() - weights @ weights / weights.sum())
    likely, variances = _logistic_intercepts(
        logits + mean, y, sites, inflation / np.clip(between, 1e-4, _MOST_BETWEEN)
    )
    errors = sites.sum(y - expit(logits + mean + likely[sites.index]))
    centres = mean + likely + errors * variances / inflation
    return replace(intercepts, centres=centres, variances=variances, scale="linearised")


def safe_logit(probabilities: Floats) -> Floats:
    return logit(probabilities.clip(FLOOR, 1 - FLOOR))


def _logistic_intercepts(
    logits: Floats, y: Mask, sites: Sites, precision: Any = 0
) -> tuple[Floats, Floats]:
    """Return what to add to the logits to match the prevalence, and its variance.

    A prior of that `precision` draws it towards 0.
    """
    shift, observed = np.zeros(len(sites)), sites.sum(y)
    is_defined = (observed > 0) & (observed < sites.sizes) | (precision > 0)
    for attempt in range(_MOST_STEPS):
        p = expit(logits + shift[sites.index])
        information = sites.sum(p * (1 - p)).clip(1e-12)
        score = observed - sites.sum(p) - precision * shift
        step = is_defined * score / (information + precision)
        if np.abs(step).max() < 1e-8:
            break
        reach = 3 * 0.9**attempt  # Newton's full steps can swing for ever
        shift += step.clip(-reach, reach)
    return np.where(is_defined, shift, np.nan), sites.inflation(y - p) / information


def logistic_slopes(logits: Floats, y: Mask, sites: Sites) -> tuple[Floats, Floats]:
    """Regress the outcome on the logits, and return the slope and its variance.

    There is none where the logits are constant, or separate the classes.
    """
    (low, high), (other_low, other_high) = (
        sites.range(logits, y),
        sites.range(logits, ~y),
    )
    is_defined = (low < other_high - 1e-9) & (other_low < high - 1e-9)
    x, signs = sites.centre(logits), np.where(y, -1, 1)

    def loss(line: Floats) -> Floats:
        intercept, slope = line[:, sites.index]
        return sites.sum(np.logaddexp(0, signs * (intercept + slope * x)))

    line = np.array([safe_logit(sites.mean(y)), np.zeros(len(sites))])
    least, share = loss(line), np.ones(len(sites))
    for _ in range(3 * _MOST_STEPS):
        p = expit(line[0, sites.index] + line[1, sites.index] * x)
        weights = (p * (1 - p)).clip(1e-12)
        total = sites.sum(weights)
        middle = sites.sum(weights * x) / total
        deviations = x - middle[sites.index]
        information = sites.sum(weights * deviations**2).clip(1e-300)
        turn = sites.sum((y - p) * deviations) / information
        step = np.where(is_defined, [sites.sum(y - p) / total - turn * middle, turn], 0)
        if not (is_moving := np.any(np.abs(step) > 1e-7 * (1 + np.abs(line)), 0)).any():
            break
        # Newton's step overshoots where a few risks lie far from the rest.
        after = loss(line + share * step)
        is_better = after <= least * (1 + 1e-12)
        line += np.where(is_better, share * step, 0)
        least, share = np.where(
            is_better, [after, np.ones_like(share)], [least, share / 4]
        )
    variances = sites.inflation((y - p) * deviations) / information
    return np.where(is_defined & ~is_moving, line[1], np.nan), variances


def match_prevalences(
    probabilities: Floats, is_class: NDArray[Any], sites: Sites
) -> Floats:
    """Shift each class's logit by environment, to where the log loss is least."""
    shifted, observed = probabilities.clip(np.finfo(float).eps), sites.sum(is_class)
    for _ in range(_MOST_STEPS):
        expected = sites.sum(shifted)
        if np.all(1e-4 * sites.sizes > np.abs(observed - expected).T):
            break
        shifted = shifted * (observed / expected.clip(1e-300))[sites.index]
        shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted
