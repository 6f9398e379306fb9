"""Sentinel values in a target of numbers, such as -9999 for "unknown".

Fitting, `check` and `adapt` all treat such rows as unlabelled, by this one rule. Only a
continuous target is searched, and not classes, counts or times to an event.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words
from .._core._types import Mask, Target
from ._base import Outcome
from ._continuous import Continuous

# The limits below are set by judgement, so that a true heavy tail is not mistaken for
# sentinels. With fewer rows than this, the range of the ordinary values is too unsure.
_LEAST_ROWS = 10
# A value that fills more of the rows is part of the distribution, as zeros may be.
_MOST_SHARE = 0.2
# A sentinel's distance from the median is over 20 times the other values' mean
# distance, and over 3 times their greatest distance.
_BEYOND_MEAN = 20
_BEYOND_ALL = 3


def find_sentinels(outcome: Outcome, target: Target) -> Mask:
    """Mark the rows of one or two values that recur far beyond all the others."""
    no_rows = np.zeros(len(target), dtype=bool)
    if not isinstance(outcome, Continuous) or len(target) < _LEAST_ROWS:
        return no_rows
    median = np.median(target)
    distances = np.abs(target - median)
    values = np.unique(target)
    furthest_first = values[np.argsort(-np.abs(values - median))]
    # Try two values first. Otherwise a second sentinel would count as an ordinary
    # value, and hide the first.
    for n_sentinels in (2, 1):
        # At least three ordinary values must remain. In a target with fewer, such as 0,
        # 1 and 100, the large value is probably real.
        if len(values) < n_sentinels + 3:
            continue
        is_sentinel = np.isin(target, furthest_first[:n_sentinels])
        others = distances[~is_sentinel]
        limit = max(_BEYOND_MEAN * others.mean(), _BEYOND_ALL * others.max())
        recurs = n_sentinels < is_sentinel.sum() <= _MOST_SHARE * len(target)
        if recurs and distances[is_sentinel].min() > limit:
            return is_sentinel
    return no_rows


def describe_sentinels(found: NDArray[Any]) -> str:
    """Return the message for the user. `found` holds the y of each sentinel row."""
    values = in_words(f"{value:g}" for value in np.unique(found))
    return (
        f"y holds {values} in {len(found):,} rows, far beyond all its other values, so "
        "those rows count as unlabelled."
    )
