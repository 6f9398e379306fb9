"""Sentinel values in a target of numbers, such as -9999 for "unknown".

Fitting, `check` and `adapt` all leave such rows out, by this one rule.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words
from .._core._types import Mask, Target
from ._base import Outcome
from ._continuous import Continuous

# The limits below are set by judgement, to spare a true heavy tail. With fewer rows
# than this, the other values show no range to be far from.
_LEAST_ROWS = 10
# A value that fills more of the rows is part of the distribution, as zeros may be.
_MOST_SHARE = 0.2
# A sentinel lies this many times further from the median than the other values do on
# average, and than the furthest of them.
_BEYOND_MEAN = 20
_BEYOND_ALL = 3


def find_sentinels(outcome: Outcome, target: Target) -> Mask:
    """Mark the rows of one or two values that recur far beyond all the others."""
    none = np.zeros(len(target), dtype=bool)
    if not isinstance(outcome, Continuous) or len(target) < _LEAST_ROWS:
        return none
    median = np.median(target)
    distances = np.abs(target - median)
    values = np.unique(target)
    furthest_first = values[np.argsort(-np.abs(values - median))]
    for n_sentinels in (2, 1):
        # Among very few distinct values, a large one is as real as the rest.
        if len(values) < n_sentinels + 3:
            continue
        is_sentinel = np.isin(target, furthest_first[:n_sentinels])
        others = distances[~is_sentinel]
        limit = max(_BEYOND_MEAN * others.mean(), _BEYOND_ALL * others.max())
        recurs = n_sentinels < is_sentinel.sum() <= _MOST_SHARE * len(target)
        if recurs and distances[is_sentinel].min() > limit:
            return is_sentinel
    return none


def describe_sentinels(found: NDArray[Any]) -> str:
    """Tell the user of the values that were `found`, one for each such row."""
    values = in_words(f"{value:g}" for value in np.unique(found))
    return (
        f"y holds {values} in {len(found):,} rows, far beyond all its other values, so "
        "those rows count as unlabelled."
    )
