"""Find the batch effect in a trained network's representation, as a few directions.

A classifier that ignores the environment may still have features that reveal it, and a
new head that is trained on them would use that. So after training under LEIR, ``fit``
looks for the environments' *signature*: the directions in which their mean features
differ among rows with the same output. ``transform`` projects those out. The method is
a multivariate analysis of covariance, with the network's output as the covariate.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats
from sklearn.preprocessing import StandardScaler

from .._core._sites import Sites
from .._core._types import Floats

# A round limit. Many environments could span every direction of the features, and leave
# nothing to transfer.
_MAX_REMOVED_SHARE = 1 / 3
# The significance level. It is strict, since a false alarm removes true signal.
_ALPHA = 1e-3
# The usual rule of thumb, which keeps the test's chi-square approximation fair.
_ROWS_PER_COMPONENT = 10
# A limit of time: the eigendecomposition takes the cube of this.
_MAX_TESTED_FEATURES = 512


def signature_directions(
    representation: NDArray[Any], output: NDArray[Any], sites: Sites
) -> Floats:
    """Return orthonormal directions in which the environments' mean features differ.

    `representation` has the shape (n_rows, n_features), and the result (n_directions,
    n_features). There are no directions if chance explains the differences.

    The `output`, of shape (n_rows, n_outputs), is linear in the features and is held
    fixed. So the directions are orthogonal to the head, and projecting them out changes
    no prediction. `sites` has each row's environment, and sums rows by environment.
    """
    n_features = representation.shape[1]
    # Partial the output out of the features. It is standardised first, or the target's
    # units would decide what passes for rounding error.
    output = StandardScaler().fit_transform(output)
    with_intercept = np.column_stack([np.ones(len(output)), output])
    covariates = linalg.orth(with_intercept, rcond=1e-6)
    features = representation.astype(np.float64)
    residuals = features - covariates @ (covariates.T @ features)

    # The sum of the squared effects is n times Pillai's trace, which is about
    # chi-square where the environments are alike.
    components = _whitened_components(residuals, features.std(axis=0))
    contrasts = _contrasts(covariates, sites)
    effects = contrasts.T @ sites.sum(components)
    if effects.size == 0 or stats.chi2.sf(np.sum(effects**2), effects.size) > _ALPHA:
        return np.empty((0, n_features))

    # Take the contrasts with the largest effects, and span the shifts that they make.
    by_effect, _, _ = np.linalg.svd(effects)
    largest_first = contrasts @ by_effect
    removed = largest_first[:, : int(_MAX_REMOVED_SHARE * n_features)]
    shifts = removed.T @ sites.sum(residuals)
    _, singular_values, directions = np.linalg.svd(shifts, full_matrices=False)
    is_above_rounding = singular_values > 1e-6 * singular_values.max(initial=0)
    return directions[is_above_rounding]


def _whitened_components(residuals: Floats, feature_stds: Floats) -> Floats:
    """Return the residuals' main principal components, each with a variance of 1.

    A probe may standardise the features, so a faint one counts as much as any.
    """
    step = math.ceil(len(feature_stds) / _MAX_TESTED_FEATURES)
    scales = np.where(feature_stds > 0, feature_stds, 1)
    standardised = residuals[:, ::step] / scales[::step]
    variances, axes = linalg.eigh(standardised.T @ standardised / len(residuals))
    largest = np.argsort(-variances)[: len(residuals) // _ROWS_PER_COMPONENT]
    largest = largest[variances[largest] > 1e-8]  # the rest is rounding error
    return standardised @ axes[:, largest] / np.sqrt(variances[largest])


def _contrasts(covariates: Floats, sites: Sites) -> Floats:
    """Return contrasts between environments, of shape (n_environments, n_contrasts).

    As columns over the rows they are orthonormal, once the `covariates`, which must be
    orthonormal too, are partialled out.
    """
    # The Gram matrix of the environments' indicators, less what the covariates explain.
    explained = sites.sum(covariates)
    gram = np.diag(sites.sizes) - explained @ explained.T
    eigenvalues, axes = linalg.eigh(gram)
    is_estimable = eigenvalues > 1e-6
    return axes[:, is_estimable] / np.sqrt(eigenvalues[is_estimable])
