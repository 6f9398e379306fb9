"""Whether one curve of the target over a feature serves all environments.

The feature is cut into bins by rank. The curve has a value for each bin, and each
environment an intercept, so that neither a bend nor a shift of the feature or of the
target passes for a change. What is tested is each environment's remaining slope.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri

from .._core._heterogeneity import heterogeneity_p_value
from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._outcomes import Family

_LEAST_ROWS, _STEPS = 5, 8


def curve_changes(
    Z: NDArray[Any], contrasts: Floats, family: Family, sites: Sites
) -> tuple[Floats, Floats]:
    """Return each feature's size of change and its p-value, for the clearest contrast.

    The size is the error that the one curve adds, over the contrast's spread.
    """
    contrasts = contrasts[:, contrasts.std(axis=0) > 0]
    n_bins, k = int(np.clip(len(Z) ** (1 / 3), 4, 24)), contrasts.shape[1]
    moments = np.hstack([np.ones((len(Z), 1)), contrasts, contrasts**2])
    sizes, p_values = np.zeros(Z.shape[1]), np.ones(Z.shape[1])
    for j, feature in enumerate(Z.T):
        places = sites.index * n_bins + _bins(feature, n_bins)
        parts = np.ones(len(Z)), places, np.arange(len(Z) + 1)
        cells = sparse.csc_array(parts, (len(sites) * n_bins, len(Z))) @ moments
        n, sums, squares = np.split(cells.T.reshape(-1, len(sites), n_bins), [1, 1 + k])
        inflation = np.ones(len(sites))
        if sites.clusters is not None:
            links = sites.centre(feature) * sites.centre(contrasts[:, 0])
            inflation = sites.design_effect(links)
        costs, p = _test_slopes(n, sums, squares, family, sites, inflation)
        sizes[j] = np.sqrt(np.max(costs / contrasts.var(axis=0)))
        p_values[j] = min(1, k * np.nanmin(p, initial=1))
    return sizes, p_values


def _bins(feature: NDArray[Any], n_bins: int) -> Indices:
    _, codes, counts = np.unique(feature, return_inverse=True, return_counts=True)
    if len(counts) <= 2:
        return codes
    # Even in the normal score of the rank, so that the bins grow finer in the tails.
    scores = ndtri((counts.cumsum() - counts / 2) / len(feature))
    return np.clip((scores / 5 + 0.5) * n_bins, 0, n_bins - 1).astype(np.intp)[codes]


def _shared_curve(n: Floats, sums: Floats, family: Family) -> tuple[Floats, Floats]:
    """Fit a term per bin and one per environment, by reweighted least squares.

    Return each cell's expected target, and its derivative with respect to those terms.
    """
    observed = sums / n.clip(1)
    raw = family.intercept((sums + 0.5) / (n + 1))
    for _ in range(1 if family.constant_hessian else _STEPS):
        gradient, slope = family.gradient_hessian(observed, raw)
        weights = n * slope
        pull = weights * raw - n * gradient
        total = weights.sum(axis=2, keepdims=True) + 1e-12
        shares, offsets = weights / total, pull.sum(axis=2, keepdims=True) / total
        # With the intercepts eliminated, the system has only as many rows as bins.
        diagonal = np.eye(n.shape[2]) * (weights.sum(axis=1, keepdims=True) + 1e-4)
        right = (pull - weights * offsets).sum(axis=1)[:, :, None]
        curve = np.linalg.solve(diagonal - shares.swapaxes(1, 2) @ weights, right)
        raw = offsets - shares @ curve + curve.swapaxes(1, 2)
        if not family.constant_hessian:  # a cell of one class would run off
            raw = raw.clip(-9, 9)
    gradient, slope = family.gradient_hessian(observed, raw)
    return observed + gradient, slope


def _test_slopes(
    n: Floats,
    sums: Floats,
    squares: Floats,
    family: Family,
    sites: Sites,
    inflation: Floats,
) -> tuple[Floats, Floats]:
    """Return the squared error that the shared curve costs, and Cochran's p-value.

    The arguments hold sums of 1, y and y^2, by contrast, environment and bin.
    """
    # Where the target is constant there is no link, which is not a link of 0.
    varies = sites.sizes * squares.sum(axis=2) > (1 + 1e-10) * sums.sum(axis=2) ** 2
    usable = varies & (sites.sizes >= _LEAST_ROWS) & sites.is_counted
    n, sums, squares = (each * usable[:, :, None] for each in (n, sums, squares))
    expected, slope = _shared_curve(n, sums, family)
    errors = np.maximum(0, squares - 2 * expected * sums + n * expected**2)
    noise = slope
    if family.has_dispersion:
        noise = (errors.sum(axis=(1, 2)) / n.sum(axis=(1, 2)).clip(1))[:, None, None]

    weights, x = n * slope, np.arange(n.shape[2])
    x = x - (weights @ x / weights.sum(axis=2).clip(1e-12))[:, :, None]
    information = (weights * x**2).sum(axis=2)
    usable &= information > 1e-9
    information = np.where(usable, information, 1)
    slopes = ((sums - n * expected) * x).sum(axis=2) / information
    # The larger of what the model and the residuals say: each fails on some skew.
    variances = (n * noise * x**2).sum(axis=2)
    variances = np.maximum(variances, (errors * x**2).sum(axis=2)) / information**2
    variances *= inflation

    precision = usable / (variances + 1e-18)
    reach = (n * (slope * x) ** 2).sum(axis=2) / sites.sizes
    costs = (usable * (slopes**2 - variances) * reach) @ sites.weights
    p_values = heterogeneity_p_value(slopes, precision)
    return costs.clip(0) / sites.weights.sum(), p_values
