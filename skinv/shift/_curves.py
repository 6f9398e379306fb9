"""Test whether one curve of the target over a feature fits all environments.

The feature is cut into bins by rank. A generalised linear model gives the curve a value
for each bin, and each environment an intercept. So neither a bend in the curve nor a
shift of the feature or the target is mistaken for a change. Each environment's
residuals then have a slope over the bins, and Cochran's Q tests whether those differ.

`AssociationTest` calls this to confirm a change. The target comes as its *contrasts*,
which are a few numeric columns such as class indicators, and each is tested separately.
A *cell* is the set of rows in one bin of one environment. `Sites` groups the rows by
environment, and a `Family` is the link function and likelihood of the linear model.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri

from .._core._heterogeneity import heterogeneity_p_value
from .._core._sites import Sites
from .._core._small_environments import can_show_a_curve
from .._core._types import Floats, Indices
from .._outcomes import Family

# The number of bins is the cube root of the number of rows, as for a histogram. The
# limits are round numbers: few bins follow a curve badly, and many are nearly empty.
_MIN_BINS = 4
_MAX_BINS = 24
# The bins divide the normal scores from -2.5 to 2.5, where 99% of the rows lie.
_BINNED_RANGE = 5
# Newton's method converges fast from the cells' own means, so the count is fixed.
_NEWTON_STEPS = 8
# A cell of one class would send its logit to infinity. This limit on the logit allows
# odds of 1 in 8,000.
_MAX_RAW_SCORE = 9


class _Cells(NamedTuple):
    """Sums over rows, of shape (n_contrasts, n_environments, n_bins)."""

    counts: Floats  # its first axis may have length 1
    sums: Floats  # of the contrast
    squares: Floats  # of its square


def curve_changes(
    Z: NDArray[Any], contrasts: Floats, family: Family, sites: Sites
) -> tuple[Floats, Floats]:
    """Return the size of the change and its p-value, for each column of Z.

    The size is the root of the mean squared error that sharing one curve adds, in
    standard deviations of the contrast. `family` is the distribution of one contrast.
    """
    contrasts = contrasts[:, contrasts.std(axis=0) > 0]
    n_contrasts = contrasts.shape[1]
    n_bins = int(np.clip(len(Z) ** (1 / 3), _MIN_BINS, _MAX_BINS))
    powers = np.hstack([np.ones((len(Z), 1)), contrasts, contrasts**2])

    sizes = np.zeros(Z.shape[1])
    p_values = np.ones(Z.shape[1])
    for j, feature in enumerate(Z.T):
        cells = _sum_by_cell(powers, _assign_bins(feature, n_bins), n_bins, sites)
        design_effect = np.ones(len(sites))
        if sites.clusters is not None:  # some subjects have several rows
            products = sites.centre(feature) * sites.centre(contrasts[:, 0])
            design_effect = sites.design_effect(products)
        added_errors, p = _test_slopes(cells, family, sites, design_effect)
        # The contrast that changes most decides, with a Bonferroni correction.
        sizes[j] = np.sqrt(np.max(added_errors / contrasts.var(axis=0)))
        p_values[j] = min(1, n_contrasts * np.nanmin(p, initial=1))
    return sizes, p_values


def _assign_bins(feature: NDArray[Any], n_bins: int) -> Indices:
    """Return each row's bin. A feature with one or two values gets a bin for each."""
    _, codes, counts = np.unique(feature, return_inverse=True, return_counts=True)
    if len(counts) <= 2:
        return codes
    # Bins of equal width in the normal score of the rank grow finer in the tails.
    normal_scores = ndtri((counts.cumsum() - counts / 2) / len(feature))
    bins = np.clip((normal_scores / _BINNED_RANGE + 0.5) * n_bins, 0, n_bins - 1)
    return bins.astype(np.intp)[codes]


def _sum_by_cell(powers: Floats, bins: Indices, n_bins: int, sites: Sites) -> _Cells:
    """Sum `powers`, whose columns are 1, the contrasts and their squares."""
    n_rows = len(powers)
    n_contrasts = powers.shape[1] // 2
    cell_of_row = sites.index * n_bins + bins
    # This matrix has a column for each row, with a 1 at the position of the row's cell.
    membership = sparse.csc_array(
        (np.ones(n_rows), cell_of_row, np.arange(n_rows + 1)),
        shape=(len(sites) * n_bins, n_rows),
    )
    totals = (membership @ powers).T.reshape(-1, len(sites), n_bins)
    return _Cells(*np.split(totals, [1, 1 + n_contrasts]))


def _fit_shared_curve(
    counts: Floats, sums: Floats, family: Family
) -> tuple[Floats, Floats]:
    """Fit a term for each bin and each environment, by reweighted least squares.

    Return each cell's fitted mean, and that mean's derivative by the cell's raw score.
    """
    observed = sums / counts.clip(1)
    # Start from each cell's own mean on the link scale, smoothed to keep it finite.
    raw = family.intercept((sums + 0.5) / (counts + 1))
    # With a constant Hessian, as for the squared error, one Newton step is exact.
    n_steps = 1 if family.constant_hessian else _NEWTON_STEPS
    for _ in range(n_steps):
        gradient, hessian = family.gradient_hessian(observed, raw)
        weights = counts * hessian
        weighted_response = weights * raw - counts * gradient

        # Eliminate the intercepts, so that there is only one equation for each bin.
        total_weights = weights.sum(axis=2, keepdims=True) + 1e-12
        bin_shares = weights / total_weights
        means = weighted_response.sum(axis=2, keepdims=True) / total_weights
        # A small ridge makes the solution unique. Without it, neither an empty bin's
        # value nor a constant added to the whole curve would be determined.
        diagonal = np.eye(counts.shape[2]) * (weights.sum(axis=1, keepdims=True) + 1e-4)
        left_side = diagonal - bin_shares.swapaxes(1, 2) @ weights
        right_side = (weighted_response - weights * means).sum(axis=1)[:, :, None]
        curve = np.linalg.solve(left_side, right_side)

        intercepts = means - bin_shares @ curve
        raw = intercepts + curve.swapaxes(1, 2)
        if not family.constant_hessian:
            raw = raw.clip(-_MAX_RAW_SCORE, _MAX_RAW_SCORE)
    # The gradient is the fitted mean less the observed one.
    gradient, hessian = family.gradient_hessian(observed, raw)
    return observed + gradient, hessian


def _test_slopes(
    cells: _Cells, family: Family, sites: Sites, design_effect: Floats
) -> tuple[Floats, Floats]:
    """Test whether the residuals of the shared curve differ in slope between sites.

    Return two values for each contrast: the mean squared error that sharing the curve
    adds, and the p-value of Cochran's Q.
    """
    # Where the target is constant, the slope is unknown, and not 0.
    total_squares = sites.sizes * cells.squares.sum(axis=2)
    target_varies = total_squares > (1 + 1e-10) * cells.sums.sum(axis=2) ** 2
    # An environment with very few rows is left out too.
    is_usable = target_varies & can_show_a_curve(sites.sizes)
    counts = cells.counts * is_usable[:, :, None]
    sums = cells.sums * is_usable[:, :, None]
    squares = cells.squares * is_usable[:, :, None]

    fitted, hessian = _fit_shared_curve(counts, sums, family)
    squared_errors = np.maximum(0, squares - 2 * fitted * sums + counts * fitted**2)
    if family.has_dispersion:  # the variance is a free parameter, as for a normal
        n_rows = counts.sum(axis=(1, 2)).clip(1)
        row_variance = (squared_errors.sum(axis=(1, 2)) / n_rows)[:, None, None]
    else:
        row_variance = hessian

    # One Newton step gives each environment's slope over the centred bin numbers, x.
    weights = counts * hessian
    bins = np.arange(counts.shape[2])
    mean_bin = weights @ bins / weights.sum(axis=2).clip(1e-12)
    x = bins - mean_bin[:, :, None]
    information = (weights * x**2).sum(axis=2)
    is_usable &= information > 1e-9
    information = np.where(is_usable, information, 1)
    slopes = ((sums - counts * fitted) * x).sum(axis=2) / information

    # Take the larger of two variances, as each is too small on some skewed data.
    model_based = (counts * row_variance * x**2).sum(axis=2)
    sandwich = (squared_errors * x**2).sum(axis=2)
    variances = np.maximum(model_based, sandwich) / information**2
    variances *= design_effect
    precisions = np.where(is_usable, 1 / (variances + 1e-18), 0)
    p_values = heterogeneity_p_value(slopes, precisions)

    # A squared slope less its variance estimates the true slope's square without bias.
    squared_slopes = np.where(is_usable, slopes**2 - variances, 0)
    error_per_slope = (counts * (hessian * x) ** 2).sum(axis=2) / sites.sizes
    added_errors = (squared_slopes * error_per_slope) @ sites.weights
    return added_errors.clip(0) / sites.weights.sum(), p_values
