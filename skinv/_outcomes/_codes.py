"""Sentinel values in a target of amounts, such as -9999 for "unknown"."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words
from .._core._types import Mask
from ._base import Outcome, Target

_LEAST_ROWS = 10
_MOST_SHARE = 0.2
# A code lies this many times further from the median than the other values do on
# average, and than the furthest of them.
_BEYOND_MEAN = 20
_BEYOND_ALL = 3


def find_codes(outcome: Outcome, target: Target) -> Mask:
    """Mark the rows of one or two values that recur far beyond all the others."""
    none = np.zeros(len(target), dtype=bool)
    if outcome.has_rates or not outcome.has_dispersion or len(target) < _LEAST_ROWS:
        return none
    middle = np.median(target)
    distances = np.abs(target - middle)
    values = np.unique(target)
    furthest = values[np.argsort(-np.abs(values - middle))]
    for n_codes in (2, 1):
        # Among very few values, a large one is as real as the rest.
        if len(values) < n_codes + 3:
            continue
        is_code = np.isin(target, furthest[:n_codes])
        others = distances[~is_code]
        limit = max(_BEYOND_MEAN * others.mean(), _BEYOND_ALL * others.max())
        recurs = n_codes < is_code.sum() <= _MOST_SHARE * len(target)
        if recurs and distances[is_code].min() > limit:
            return is_code
    return none


def describe_codes(codes: NDArray[Any]) -> str:
    values = in_words(f"{value:g}" for value in np.unique(codes))
    return (
        f"y holds {values} in {len(codes):,} rows, far beyond all its other values, so "
        "those rows count as unlabelled."
    )
