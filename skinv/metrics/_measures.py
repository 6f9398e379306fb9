"""The standard metrics with their errors, in all environments at once.

A call to scikit-learn for each environment and resample would take minutes.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._calibration import (
    ByEnvironment,
    logistic_intercepts,
    logistic_slopes,
    safe_logit,
)
from ._estimates import _Estimates, steadied

_Floats = NDArray[np.float64]
Measures = dict[str, _Estimates]

# Of the two estimates of an AUC's variance, the formula counts as this many rows.
_FORMULA_ROWS = 5
_SHARES = re.compile("accuracy|precision|recall|^f1|^fbeta|^jaccard|^roc_auc")


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def measure_classes(
    is_class: NDArray[np.bool_],
    is_right: NDArray[np.bool_],
    probabilities: _Floats | None,
    scores: _Floats | None,
    each: ByEnvironment,
) -> Measures:
    """Measure what the model's responses allow. `scores` need only rank the rows."""
    found = {}
    if scores is not None:
        found["roc_auc"] = _auc(is_class, scores, each)
    if probabilities is not None:
        squares = ((probabilities - is_class) ** 2).sum(axis=1)
        found["log_loss"] = _mean_loss(log_losses(probabilities, is_class), each)
        most = 1 if is_class.shape[1] == 2 else 2  # as scikit-learn scales it
        brier = _mean_loss(squares * most / 2, each)
        found["brier_score"] = replace(brier, high=brier.high.clip(0, most), most=most)
    found["accuracy"] = _Estimates.of_shares(
        each.mean(is_right), each.sizes, each.sizes
    )
    if probabilities is not None:
        found |= _calibration(*judged_event(probabilities, is_class), each)
    return found


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def measure_values(y: _Floats, predicted: _Floats, each: ByEnvironment) -> Measures:
    errors, sizes = predicted - y, each.sizes
    squared, deviations = each.mean(errors**2), each.centre(y)
    variance = np.where(_varies(y, each), each.mean(deviations**2), np.nan)
    relative = errors**2 / squared[each.index]
    unexplained = relative - deviations**2 / variance[each.index]

    x = each.centre(predicted)
    spread = np.where(_varies(predicted, each), each.sum(x**2), np.nan)
    slope = each.sum(x * deviations) / spread
    misfit = x * (deviations - slope[each.index] * x)
    slope_variance = each.sum(misfit**2) / spread**2 * sizes / (sizes - 2)
    normal = _Estimates.of_normals
    bias = normal(each.mean(errors), each.variance_of_mean(errors), sizes)
    line = normal(slope, slope_variance, sizes, freedom=(sizes - 2).clip(0))
    return {
        "root_mean_squared_error": normal(
            np.sqrt(squared), _log_variance(errors**2, each) / 4, sizes, "log"
        ),
        "mean_absolute_error": _mean_loss(np.abs(errors), each),
        "r2": normal(
            1 - squared / variance,
            each.variance_of_mean(unexplained),
            sizes,
            "log of the rest",
        ),
        "bias": replace(bias, is_linear=True),
        "slope": replace(line, is_linear=True),
    }


@np.errstate(divide="ignore", invalid="ignore")
def measure_resampled(
    name: str, scores: _Floats, sizes: NDArray[np.intp]
) -> _Estimates:
    """Read a scorer's values: a row per environment, observed and then resampled."""
    scores = -scores if name.startswith("neg_") else scores
    values, squares = scores[:, 0], (scores[:, 1:] - scores[:, :1]) ** 2
    n_known = np.isfinite(squares).sum(axis=1)
    variances = np.nansum(squares, axis=1) / n_known
    freedom = np.minimum(n_known, sizes - 1)
    if _SHARES.search(name) and not ((values < 0) | (values > 1)).any():
        per_trial = variances / (values * (1 - values))
        trials = 1 / steadied(per_trial, sizes, freedom)
        trials = np.where(np.isfinite(trials), trials, sizes)
        return _Estimates.of_shares(values, trials, sizes)
    if name.startswith("neg_") and not (values < 0).any():
        return _Estimates.of_normals(
            values, variances / values**2, sizes, "log", freedom
        )
    found = _Estimates.of_normals(values, variances, sizes, freedom=freedom)
    return replace(found, is_linear=True)  # its unit, and so its bias, is unknown


def log_losses(probabilities: _Floats, is_class: NDArray[np.bool_]) -> _Floats:
    return -np.log(probabilities[is_class].clip(np.finfo(float).eps))


def judged_event(
    probabilities: _Floats, is_class: NDArray[np.bool_]
) -> tuple[_Floats, NDArray[np.bool_]]:
    """Return the probability of the second class of two, or else of the likeliest.

    Then comes whether that class was the true one.
    """
    rows = np.arange(len(probabilities))
    judged = 1 if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    return probabilities[rows, judged], is_class[rows, judged]


def _varies(values: _Floats, each: ByEnvironment) -> NDArray[np.bool_]:
    low, high = each.range(values)
    return high - low > 1e-13 * np.abs(high)


def _log_variance(losses: _Floats, each: ByEnvironment) -> _Floats:
    """Return the variance of the logarithm of the mean loss."""
    return each.variance_of_mean(np.nan_to_num(losses / each.mean(losses)[each.index]))


def _mean_loss(losses: _Floats, each: ByEnvironment) -> _Estimates:
    variances = _log_variance(losses, each)
    return _Estimates.of_normals(each.mean(losses), variances, each.sizes, "log")


def _calibration(p: _Floats, y: NDArray[np.bool_], each: ByEnvironment) -> Measures:
    sizes, expected = each.sizes, each.mean(p)
    expected[expected == 0] = np.nan
    observed = _Estimates.of_shares(each.mean(y), sizes, sizes)
    share = (each.sum(y) + 0.5) / (sizes + 1)
    ratio = replace(
        observed,
        values=observed.values / expected,
        low=observed.low / expected,
        high=observed.high / expected,
        centres=np.log(share / expected),
        variances=np.maximum(1 - expected, (1 - share) / 3) / (share * sizes),
        scale="log of a count",
    )
    found = {"observed_over_expected": ratio}
    for name, fit in [("intercept", logistic_intercepts), ("slope", logistic_slopes)]:
        values, variances = fit(safe_logit(p), y, each)
        # The likelihood gives these variances, so even a few rows need no help.
        found[f"calibration_{name}"] = _Estimates.of_normals(
            values, np.where(np.isnan(values), np.nan, variances), sizes, freedom=np.inf
        )
    return found


def _auc(
    is_class: NDArray[np.bool_], scores: _Floats, each: ByEnvironment
) -> _Estimates:
    """Average each class against the rest, over the classes that an environment has.

    DeLong's variance fails with few cases or a perfect ranking, and there Newcombe's
    formula (2006) takes over.
    """
    sizes, index = each.sizes, each.index
    total, n_judged, formula, fewest = (np.zeros(len(sizes)) for _ in range(4))
    influence = np.zeros(len(index))
    for column in range(is_class.shape[1] == 2, is_class.shape[1]):
        y = is_class[:, column]
        cases = each.sum(y)
        is_judged, pairs = (cases > 0) & (cases < sizes), cases * (sizes - cases)
        wins = _wins(scores[:, column], y, index)
        auc = np.nan_to_num(each.sum(y * wins) / pairs)
        others = np.where(y, (sizes - cases)[index], cases[index])
        influence += np.nan_to_num((wins - auc[index] * others) / pairs[index])
        crowding = (sizes / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
        formula += np.where(is_judged, (1 + crowding) / pairs, 0)
        fewest += np.minimum(cases, sizes - cases)
        total, n_judged = total + auc, n_judged + is_judged

    values = total / n_judged
    # Both are the inverse of a number of coin tosses that would be as telling.
    observed = each.sum(influence**2) / n_judged**2 / (values * (1 - values))
    freedom = np.where(observed > 0, fewest / n_judged - 1, 0)
    mixed = freedom * np.nan_to_num(observed) + _FORMULA_ROWS * formula / n_judged**2
    return _Estimates.of_shares(values, (freedom + _FORMULA_ROWS) / mixed, sizes)


def _wins(scores: _Floats, y: NDArray[np.bool_], index: NDArray[np.intp]) -> Any:
    """Count the rows of the other class, in its environment, that each ranks rightly.

    A tie counts a half.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, place = np.unique(index * len(y) + ranks, return_inverse=True)
    homes = keys // len(y)
    first, last = (np.searchsorted(homes, homes, side) for side in ("left", "right"))
    cases, controls = (np.bincount(place, part) for part in (y, ~y))
    cases_before, controls_before = (np.r_[0, n.cumsum()] for n in (cases, controls))
    below = controls_before[:-1] - controls_before[first] + controls / 2
    above = cases_before[last] - cases_before[1:] + cases / 2
    return np.where(y, below[place], above[place])
