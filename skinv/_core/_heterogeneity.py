"""Whether the environments' estimates of one thing differ by more than their noise.

Estimates lie along the last axis. Their weights are the inverses of their variances, or
0 to leave one out.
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
    """Test that all estimates have one true value. It is NaN for fewer than two."""
    freedom = np.count_nonzero(weights, axis=-1) - 1
    return stats.chi2.sf(cochran_q(estimates, weights), freedom)


def dersimonian_laird(estimates: Floats, weights: Floats) -> float:
    """Estimate the variance of the true values (DerSimonian and Laird 1986).

    It is negative where the estimates differ less than their noise explains.
    """
    excess = cochran_q(estimates, weights) - (len(estimates) - 1)
    return float(excess / (weights.sum() - weights @ weights / weights.sum()))
