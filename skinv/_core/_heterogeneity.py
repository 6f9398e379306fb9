"""Test and estimate how much the environments differ, beyond their sampling noise.

These are the standard statistics of a random-effects meta-analysis. `estimates` holds
one estimate for each environment, along its last axis. The `weights` are the inverses
of the estimates' variances. In the test, a weight of 0 leaves an environment out.
"""

import numpy as np
from scipy import stats

from ._types import Floats


def cochran_q(estimates: Floats, weights: Floats) -> Floats:
    """Return Cochran's Q: the weighted sum of squares about the weighted mean."""
    total = weights.sum(axis=-1, keepdims=True).clip(1e-300)
    mean = (weights * estimates).sum(axis=-1, keepdims=True) / total
    return (weights * (estimates - mean) ** 2).sum(axis=-1)


def heterogeneity_p_value(estimates: Floats, weights: Floats) -> Floats:
    """Return the p-value of Cochran's test that all true values are equal.

    It is NaN if fewer than two estimates have a weight.
    """
    freedom = np.count_nonzero(weights, axis=-1) - 1
    return stats.chi2.sf(cochran_q(estimates, weights), freedom)


def dersimonian_laird(estimates: Floats, weights: Floats) -> float:
    """Estimate the variance of the true values (DerSimonian and Laird 1986).

    The arrays must be 1-d. The result is negative if the estimates differ less than
    their noise alone would make them.
    """
    excess = cochran_q(estimates, weights) - (len(estimates) - 1)
    return float(excess / (weights.sum() - weights @ weights / weights.sum()))
