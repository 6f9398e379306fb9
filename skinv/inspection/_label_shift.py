"""Take the label shift out of some rows, to compare environments as the networks do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._types import Floats, Indices
from ..shift._shares import class_shares


def rows_of_equal_shares(
    classes: Indices, sites: Sites, rng: np.random.RandomState
) -> Indices:
    """Thin each environment's classes to the overall shares, by rejection sampling.

    An environment that all but lacks a class is left with too few rows, and goes.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    shares = class_shares(classes, sites.index, np.ones(len(classes)))
    ratios = np.bincount(classes) / shares
    chances = ratios / ratios.max(axis=1, keepdims=True)
    is_kept = rng.random_sample(len(classes)) < chances[sites.index, classes]
    n_kept = np.zeros(shares.shape)
    np.add.at(n_kept, (sites.index, classes), is_kept)
    has_several = np.count_nonzero(n_kept, axis=1) > 1
    (rows,) = np.nonzero(is_kept & has_several[sites.index])
    if not len(rows):
        return rows
    kept = sites.take(rows)
    return rows[kept.is_counted[kept.index]]


def at_equal_levels(y: NDArray[Any], predicted: Floats, sites: Sites) -> Floats:
    """Subtract each environment's intercept in a regression on the predictions."""
    slopes = np.linalg.lstsq(sites.centre(predicted), sites.centre(y), rcond=None)[0]
    intercepts = sites.mean(y - predicted @ slopes)
    return y - intercepts[sites.index]
