"""Calibration in the large: a batch's observed totals against the expected ones.

A *level* is such a total: the number of rows of a class, the number of events of a
cause, or the sum of the counts. For a continuous target, the level is the mean.
``check`` tests the levels separately, because a loss can hide a wrong level. If a rare
event occurs less often than predicted, for example, the log loss even improves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from scipy import stats

from .._core._subjects import MIN_CELL_SIZE
from .._core._text import format_number, printable
from .._core._types import Floats, Target
from .._outcomes import as_hazards
from .._reporting._small_cells import is_small

# The conventional coverage, for every range that ``check`` compares a batch with.
COVERAGE = 0.95
# A total fails only if chance can't explain it, and it also differs from the expected
# total by this factor. Without the factor, every large batch would fail over a trivial
# difference. On a log scale, the factor is halfway to a doubling or a halving.
_NOTABLE_RATIO = np.sqrt(2)
# Likewise, a mean fails only if it is off by this many standard deviations of the
# errors. Such a bias adds a ninth to the mean squared error.
_NOTABLE_BIAS = 1 / 3


class LevelVerdict(StrEnum):
    """Where the observed value lies. The values appear in ``Check.tables``."""

    WITHIN = "within"
    TOO_LOW = "too low"
    TOO_HIGH = "too high"


@dataclass(frozen=True)
class Level:
    """An observed total or mean, which passes if it is from `least` to `most`."""

    name: str  # such as "class 1"
    observed: float
    expected: float
    least: float
    most: float
    # False for a mean. A total is a count, which may disclose a person if it is small.
    is_total: bool = True

    @property
    def verdict(self) -> LevelVerdict:
        if self.observed < self.least:
            return LevelVerdict.TOO_LOW
        if self.observed > self.most:
            return LevelVerdict.TOO_HIGH
        return LevelVerdict.WITHIN

    @property
    def passes(self) -> bool:
        return self.verdict is LevelVerdict.WITHIN

    @property
    def would_show_halving(self) -> bool:
        """Whether half the expected total would fail. If not, a pass means little."""
        return self.least > self.expected / 2

    def as_row(self, *, withheld: bool = False) -> dict[str, Any]:
        """Return a row for the report's table, with NaN for `withheld` numbers."""
        numbers = {
            name: np.nan if withheld else float(getattr(self, name))
            for name in ("observed", "expected", "least", "most")
        }
        return {"of": self.name, **numbers, "verdict": self.verdict.value}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A batch's labelled rows, with the noise that training leads us to expect."""

    outcome: Any  # each comparison below knows which kind of `Outcome` it gets
    target: Target
    prediction: Floats
    # A count's variance is its mean, plus this times the square of its mean.
    overdispersion: float
    # The range of a batch's mean error, as the held-out environments forecast it.
    bias_range: tuple[float, float]


def compare_levels(evidence: Evidence) -> list[Level]:
    """Return a level for each cause or class, or one for the count or the mean."""
    return _COMPARISONS[evidence.outcome.task](evidence)


def _events_by_cause(evidence: Evidence) -> list[Level]:
    """Compare each cause's number of events, by the one-sample log-rank test.

    The expected number is the sum of the rows' cumulative hazards over their own
    follow-up. So the test works however short the follow-up is.
    """
    # The prediction holds each cause's risk at each time of this grid. `events` and
    # `cumulative_hazards` both return arrays of shape (rows, causes).
    grid = evidence.outcome.grid
    hazards = as_hazards(evidence.prediction)
    observed = grid.events(evidence.target).sum(axis=0)
    expected = grid.cumulative_hazards(hazards, evidence.target).sum(axis=0)
    names = ["events"]
    if len(grid.causes) > 1:
        names = [f"events of cause {cause}" for cause in grid.causes]
    return [
        _total(name, count, stats.poisson(mean), n_tests=len(names))
        for name, count, mean in zip(names, observed, expected, strict=True)
    ]


def _sum_of_counts(evidence: Evidence) -> list[Level]:
    """Compare the sum of the counts with a negative binomial distribution.

    The distribution's mean and variance are the sums of the rows' means and variances.
    """
    means = evidence.prediction
    # The variance beyond a Poisson count's. It must be above 0 to give a finite `size`.
    excess_variance = max(evidence.overdispersion, 1e-9) * np.sum(means**2)
    # A negative binomial has the variance mean + mean^2 / size. Solve that for `size`.
    size = means.sum() ** 2 / excess_variance
    distribution = stats.nbinom(size, size / (size + means.sum()))
    return [_total("events", evidence.target["count"].sum(), distribution, n_tests=1)]


def _rows_by_class(evidence: Evidence) -> list[Level]:
    """Compare each class's number of rows with a binomial distribution.

    The binomial gives every row the mean predicted probability. Rows with unequal
    probabilities have a lower variance in total, so the test is conservative.
    """
    classes = evidence.outcome.classes
    n_rows = len(evidence.target)
    observed = np.bincount(evidence.target, minlength=len(classes))
    shares = evidence.prediction.mean(axis=0).clip(0, 1)
    # With two classes, one count determines the other, so there is only one test.
    n_tests = len(classes) if len(classes) > 2 else 1
    return [
        _total(f"class {printable(name)}", count, stats.binom(n_rows, share), n_tests)
        for name, count, share in zip(classes, observed, shares, strict=True)
    ]


def _total(name: str, observed: float, distribution: Any, n_tests: int) -> Level:
    """Return the `Level` of a total, with the range in which it passes.

    `distribution`, from scipy.stats, is that of the total if the model is right.
    `n_tests` is the number of totals that are tested together.
    """
    expected = distribution.mean()
    least, most = distribution.interval(1 - (1 - COVERAGE) / n_tests)  # by Bonferroni
    least = min(least, expected / _NOTABLE_RATIO)
    most = max(most, expected * _NOTABLE_RATIO)
    return Level(name, observed, expected, least, most)


def _mean(evidence: Evidence) -> list[Level]:
    """Compare the mean of a continuous target with the mean prediction.

    The two may differ by the largest of three allowances: the bias that the held-out
    environments forecast, the half-width of a t interval, and `_NOTABLE_BIAS`.
    """
    errors = evidence.prediction - evidence.target
    allowances = list(np.abs(evidence.bias_range))
    if len(errors) > 1:
        quantile = stats.t.isf((1 - COVERAGE) / 2, len(errors) - 1)
        allowances.append(quantile * stats.sem(errors))
        allowances.append(_NOTABLE_BIAS * errors.std())
    available = [each for each in allowances if not np.isnan(each)]
    half_width = max(available, default=np.inf)
    expected = evidence.prediction.mean()
    level = Level(
        "mean",
        observed=evidence.target.mean(),
        expected=expected,
        least=expected - half_width,
        most=expected + half_width,
        is_total=False,
    )
    return [level]


_COMPARISONS: dict[str, Callable[[Evidence], list[Level]]] = {
    "classification": _rows_by_class,
    "regression": _mean,
    "counts": _sum_of_counts,
    "survival": _events_by_cause,
}


def has_small_cell(levels: list[Level], n_labels: int) -> bool:
    """Return whether a total is so small that a report must withhold it.

    The report must then withhold the other totals too, since subtracting them from the
    number of labels would reveal the small total.
    """
    totals = [level.observed for level in levels if level.is_total]
    return is_small(np.array([*totals, n_labels], dtype=float), MIN_CELL_SIZE)


def describe_levels(levels: list[Level], *, withheld: bool) -> Iterator[str]:
    """Yield a sentence for each level that fails."""
    for level in levels:
        if level.passes:
            continue
        quantity = f"total for {level.name}" if level.is_total else level.name
        text = f"The observed {quantity} is {level.verdict}"
        if not withheld:
            expected = format_number(float(level.expected))
            text += f": {level.observed:,.6g}, where the model expected {expected}"
        yield f"{text}."
