"""Calibration in the large: a batch's observed totals against the expected ones.

No score tells this. Fewer events than predicted even lower the log loss.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .._core._subjects import MIN_CELL_SIZE
from .._core._text import format_number, printable
from .._core._types import Floats
from .._outcomes import Counts, Survival, as_hazards
from .._reporting._report import Table
from .._reporting._small_cells import is_small

COVERAGE = 0.95
_MEAN = "mean"
# A total fails only if it is beyond chance, and also nearer to half or twice the
# expected one than to that.
_NOTABLE_RATIO = np.sqrt(2)
# The same for a mean, in standard deviations of the errors.
_NOTABLE_BIAS = 1 / 3


def compare_levels(
    outcome: Any,
    target: NDArray[Any],
    prediction: Floats,
    *,
    overdispersion: float,
    usual_bias: tuple[float, float],
) -> Table:
    """Return a row for each cause or class, or one for the count or the mean.

    A count's variance is its mean, plus `overdispersion` times the square of that.
    `usual_bias` is the forecast of a batch's mean error.
    """
    if isinstance(outcome, Survival):
        return _causes(outcome, target, prediction)
    if isinstance(outcome, Counts):
        return [_count(target["count"], prediction, overdispersion)]
    if outcome.family.has_dispersion:
        return [_mean(target, prediction, usual_bias)]
    return _classes(outcome.classes, target, prediction)


def _causes(course: Any, target: NDArray[Any], risks: Floats) -> Table:
    """The one-sample log-rank test, which needs no follow-up to any one time."""
    observed = course.grid.events(target).sum(axis=0)
    expected = course.grid.cumulative_hazards(as_hazards(risks), target).sum(axis=0)
    names = [f"events of cause {cause}" for cause in course.causes]
    if len(names) == 1:
        names = ["events"]
    return [
        _total(name, seen, stats.poisson(mean), len(names))
        for name, seen, mean in zip(names, observed, expected, strict=True)
    ]


def _count(counts: Floats, means: Floats, overdispersion: float) -> dict[str, Any]:
    """Take the sum to be negative binomial, with the rows' mean and variance."""
    total = means.sum()
    size = total**2 / (max(overdispersion, 1e-9) * np.sum(means**2))
    return _total("events", counts.sum(), stats.nbinom(size, size / (size + total)), 1)


def _classes(classes: NDArray[Any], target: NDArray[Any], chances: Floats) -> Table:
    """Take each count to be binomial, which bounds its variance whatever the risks."""
    observed = np.bincount(target, minlength=len(classes))
    shares = chances.mean(axis=0).clip(0, 1)
    # Two classes' counts mirror each other, and are one test.
    n_tests = len(classes) if len(classes) > 2 else 1
    return [
        _total(f"class {printable(name)}", seen, stats.binom(len(target), p), n_tests)
        for name, seen, p in zip(classes, observed, shares, strict=True)
    ]


def _total(name: str, observed: float, law: Any, n_tests: int) -> dict[str, Any]:
    expected = law.mean()
    least, most = law.interval(1 - (1 - COVERAGE) / n_tests)
    least = min(least, expected / _NOTABLE_RATIO)
    most = max(most, expected * _NOTABLE_RATIO)
    return _row(name, observed, expected, least, most)


def _mean(
    values: Floats, predicted: Floats, usual_bias: tuple[float, float]
) -> dict[str, Any]:
    """An amount has no natural ratio, so the held-out environments set the range."""
    errors = predicted - values
    reaches = [*np.abs(usual_bias)]
    if len(errors) > 1:
        quantile = stats.t.isf((1 - COVERAGE) / 2, len(errors) - 1)
        reaches += [quantile * stats.sem(errors), _NOTABLE_BIAS * errors.std()]
    reach = max((each for each in reaches if not np.isnan(each)), default=np.inf)
    expected = predicted.mean()
    return _row(_MEAN, values.mean(), expected, expected - reach, expected + reach)


def _row(
    name: str, observed: float, expected: float, least: float, most: float
) -> dict[str, Any]:
    verdict = "within"
    if observed < least:
        verdict = "too low"
    elif observed > most:
        verdict = "too high"
    return {
        "of": name,
        "observed": float(observed),
        "expected": float(expected),
        "least": float(least),
        "most": float(most),
        "verdict": verdict,
    }


def would_show_halving(levels: Table) -> bool:
    """Tell whether any total rests on enough events for its passing to mean much."""
    return any(row["least"] > row["expected"] / 2 for row in levels)


def without_small_cells(levels: Table, n_labels: int) -> Table:
    """Keep only the verdicts if a total is small, as the others give it away."""
    counts = np.array([row["observed"] for row in levels if row["of"] != _MEAN])
    if not is_small(np.append(counts, n_labels), MIN_CELL_SIZE):
        return levels
    blanks = dict.fromkeys(["observed", "expected", "least", "most"], np.nan)
    return [row | blanks for row in levels]


def describe_levels(levels: Table) -> Iterator[str]:
    for row in levels:
        if row["verdict"] == "within":
            continue
        text = f"For the {row['of']}, what was observed is {row['verdict']}"
        if not np.isnan(row["observed"]):
            expected = format_number(row["expected"])
            text += f": {row['observed']:,.6g}, where {expected} was expected"
        yield f"{text}."
