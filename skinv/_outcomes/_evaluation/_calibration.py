"""The calibration of risks, in all environments at once.

Three metrics say whether risks can be taken at face value (Van Calster et al. 2019).
Observed over expected, and the calibration intercept, judge their overall level. The
calibration slope judges their spread. The last two are logistic regressions of the
event on the logit of the risk, which are fitted here for every environment side by
side.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ..._core._heterogeneity import dersimonian_laird
from ..._core._sites import Sites
from ..._core._types import Floats, Mask
from .._families import FLOOR
from ._estimates import Measures, _Estimates

# Each iteration here converges in far fewer steps, if it does at all.
_MOST_STEPS = 60
# The greatest variance of intercepts between environments that is believed: a standard
# deviation of 5 logits spans every risk.
_MOST_BETWEEN = 25


def safe_logit(probabilities: Floats) -> Floats:
    return logit(probabilities.clip(FLOOR, 1 - FLOOR))


def measure_calibration(risks: Floats, is_case: Mask, sites: Sites) -> Measures:
    logits = safe_logit(risks)
    intercepts = _of_likelihood(*_logistic_intercepts(logits, is_case, sites), sites)
    slopes = _of_likelihood(*logistic_slopes(logits, is_case, sites), sites)
    return {
        "observed_over_expected": ratio_of_risks(risks, is_case, sites),
        "calibration_intercept": _ready_to_pool(intercepts, logits, is_case, sites),
        "calibration_slope": slopes,
    }


def ratio_of_risks(
    risks: Floats,
    observed: NDArray[Any],
    sites: Sites,
    efficiency: Floats | float = 1,
) -> _Estimates:
    """Return observed over expected. A row counts as that share of a binomial trial."""
    sizes = sites.sizes
    expected = sites.mean(risks)
    expected[expected == 0] = np.nan
    trials = efficiency * sizes / sites.design_effect(observed - risks)
    shares = _Estimates.of_shares(sites.mean(observed).clip(0, 1), trials, sizes)
    # Half an event keeps the logarithm finite.
    share = (sizes * shares.values + 0.5) / (sizes + 1)
    # The variance of a log share is (1 - p) / (n p). The expected p is the steadier in
    # its numerator, unless that is far too close to 1.
    complement = np.maximum(1 - expected, (1 - share) / 3)
    return replace(
        shares,
        values=shares.values / expected,
        low=shares.low / expected,
        high=shares.high / expected,
        centres=np.log(share / expected),
        variances=complement / (share * trials),
        scale="log of a count",
    )


def risk_level_errors(
    observed: Floats, risks: Floats, sites: Sites
) -> tuple[Floats, Floats]:
    """Return the mean risk's error in logits, and the variance of one row's error."""
    errors = safe_logit(sites.mean(risks)) - safe_logit(sites.mean(observed))
    if_calibrated = sites.mean(risks * (1 - risks))
    as_seen = sites.mean((risks - observed) ** 2)
    return errors, np.maximum(if_calibrated, as_seen)


def match_prevalences(
    probabilities: Floats, is_class: NDArray[Any], sites: Sites
) -> Floats:
    """Shift each class's logit by environment, to where the log loss is least.

    This is iterative proportional fitting, to each environment's count of each class.
    """
    shifted = probabilities.clip(np.finfo(float).eps)
    observed = sites.sum(is_class)
    for _ in range(_MOST_STEPS):
        expected = sites.sum(shifted)
        if np.all(np.abs(observed - expected) < 1e-4 * sites.sizes[:, None]):
            break
        shifted = shifted * (observed / expected.clip(1e-300))[sites.index]
        shifted /= shifted.sum(axis=1, keepdims=True)
    return shifted


def logistic_slopes(
    logits: Floats, is_case: Mask, sites: Sites
) -> tuple[Floats, Floats]:
    """Regress the event on the logits, and return each slope and its variance.

    A slope is NaN where the logits are constant, or separate the cases from the rest.
    """
    lowest_case, highest_case = sites.range(logits, is_case)
    lowest_other, highest_other = sites.range(logits, ~is_case)
    overlap = (lowest_case < highest_other - 1e-9) & (
        lowest_other < highest_case - 1e-9
    )
    x = sites.centre(logits)
    signs = np.where(is_case, -1, 1)

    def fitted(line: Floats) -> Floats:
        intercept, slope = line[:, sites.index]
        return intercept + slope * x

    def loss(line: Floats) -> Floats:
        return sites.sum(np.logaddexp(0, signs * fitted(line)))

    # Newton's method. A line is an intercept and a slope, by environment.
    line = np.array([safe_logit(sites.mean(is_case)), np.zeros(len(sites))])
    least_loss = loss(line)
    step_size = np.ones(len(sites))
    for _ in range(3 * _MOST_STEPS):  # as some steps are taken back
        p = expit(fitted(line))
        residuals = is_case - p
        weights = (p * (1 - p)).clip(1e-12)
        total = sites.sum(weights)
        # About the weighted mean of x, the two steps are independent.
        mean_x = sites.sum(weights * x) / total
        deviations = x - mean_x[sites.index]
        information = sites.sum(weights * deviations**2).clip(1e-300)
        slope_step = sites.sum(residuals * deviations) / information
        intercept_step = sites.sum(residuals) / total - slope_step * mean_x
        step = np.where(overlap, [intercept_step, slope_step], 0)
        is_moving = np.any(np.abs(step) > 1e-7 * (1 + np.abs(line)), axis=0)
        if not is_moving.any():
            break

        # A full step overshoots where a few risks lie far from the rest, so backtrack.
        new_loss = loss(line + step_size * step)
        is_better = new_loss <= least_loss * (1 + 1e-12)
        line += np.where(is_better, step_size * step, 0)
        least_loss = np.where(is_better, new_loss, least_loss)
        step_size = np.where(is_better, 1, step_size / 4)

    variances = sites.design_effect(residuals * deviations) / information
    return np.where(overlap & ~is_moving, line[1], np.nan), variances


def _logistic_intercepts(
    logits: Floats, is_case: Mask, sites: Sites, precision: Floats | float = 0
) -> tuple[Floats, Floats]:
    """Return what to add to the logits to match each prevalence, and its variance.

    A normal prior of that `precision` draws it towards 0. Without one, it is NaN where
    the rows are all cases or all not.
    """
    observed = sites.sum(is_case)
    is_defined = ((observed > 0) & (observed < sites.sizes)) | (precision > 0)
    shift = np.zeros(len(sites))
    for i in range(_MOST_STEPS):
        p = expit(logits + shift[sites.index])
        information = sites.sum(p * (1 - p)).clip(1e-12)
        score = observed - sites.sum(p) - precision * shift
        step = is_defined * score / (information + precision)
        if np.abs(step).max() < 1e-8:
            break
        longest = 3 * 0.9**i  # Newton's full steps can swing for ever
        shift += step.clip(-longest, longest)
    variances = sites.design_effect(is_case - p) / information
    return np.where(is_defined, shift, np.nan), variances


def _of_likelihood(values: Floats, variances: Floats, sites: Sites) -> _Estimates:
    """The likelihood gives these variances, so even a few rows borrow none."""
    variances = np.where(np.isnan(values), np.nan, variances)
    return _Estimates.of_normals(values, variances, sites.sizes, freedom=np.inf)


def _ready_to_pool(
    intercepts: _Estimates, logits: Floats, is_case: Mask, sites: Sites
) -> _Estimates:
    """Give every environment an intercept to pool, also one that had no event.

    To pool only those with an event would select the small ones by their luck. So each
    takes one Newton step from its shrunken estimate, as in penalised quasi-likelihood.
    """
    if len(sites) < 2 or np.isnan(intercepts.values).all():
        return intercepts
    (common,), _ = _logistic_intercepts(logits, is_case, sites.as_one())
    logits = logits + common

    # How much the environments' intercepts vary, by one step from the common one.
    p = expit(logits)
    design_effect = sites.design_effect(is_case - p)
    information = sites.sum(p * (1 - p)).clip(1e-12) / design_effect
    one_step = sites.sum(is_case - p) / design_effect / information
    between = dersimonian_laird(one_step, information)
    between = np.clip(between, 1e-4, _MOST_BETWEEN)

    shrunken, variances = _logistic_intercepts(
        logits, is_case, sites, design_effect / between
    )
    residuals = sites.sum(is_case - expit(logits + shrunken[sites.index]))
    centres = common + shrunken + residuals * variances / design_effect
    return replace(intercepts, centres=centres, variances=variances, scale="linearised")
