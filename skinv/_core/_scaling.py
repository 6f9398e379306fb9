"""Winsorise and standardise columns, so that a few outliers don't set their scale.

Both functions take an array of shape (rows,) or (rows, columns), without gaps.
"""

import numpy as np

from ._types import Floats

# A value is an outlier if it lies outside its column's middle 80% by more than this
# many times that range's width. For normal data that is nine standard deviations from
# the mean, so ordinary values are never clipped.
_OUTLIER_RANGES = 3
# Once a column is scaled to a largest value of 1, a standard deviation below this is
# only rounding error, and the column counts as constant.
_ROUNDING_ERROR = 1e-13


def clip_outliers(values: Floats) -> Floats:
    """Winsorise each column, at fences far beyond its 10th and 90th percentiles.

    If those are equal, as in a column that is mostly 0, the 1st and the 99th are used.
    If those are equal too, nothing is clipped.
    """
    p10, p1 = np.quantile(values, [0.1, 0.01], axis=0, method="higher")
    p90, p99 = np.quantile(values, [0.9, 0.99], axis=0, method="lower")
    low = np.where(p90 > p10, p10, p1)
    high = np.where(p90 > p10, p90, p99)
    margin = np.where(high > low, _OUTLIER_RANGES * (high - low), np.inf)
    return np.clip(values, low - margin, high + margin)


def standardise(values: Floats) -> Floats:
    """Winsorise each column, and give it a mean of 0 and a standard deviation of 1.

    A constant column becomes 0.
    """
    values = clip_outliers(values)
    # Dividing by the largest value first keeps the squares from overflowing.
    largest = np.where(values.any(axis=0), np.abs(values).max(axis=0), 1)
    values = values / largest
    deviation = values.std(axis=0)
    deviation = np.where(deviation > _ROUNDING_ERROR, deviation, np.inf)
    return (values - values.mean(axis=0)) / deviation
