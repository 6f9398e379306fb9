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

# At most this share of the features' dimensions is removed. It is a round number,
# chosen by judgement. Without a limit, many environments could span every direction of
# the features, and leave nothing to transfer.
_MAX_REMOVED_SHARE = 1 / 3
# The significance level. It is strict, since a false alarm removes true signal.
_ALPHA = 1e-3
# The test uses one principal component for every ten rows, the usual rule of thumb.
# With more components, its chi-square approximation would be poor.
_ROWS_PER_COMPONENT = 10
# The test uses at most this many features, since the time of its eigendecomposition
# grows with the cube of their number.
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

    # Test whether the environments' means differ. `effects` has the regression
    # coefficient of each component on each contrast between environments. The sum of
    # their squares is n times Pillai's trace, which is about chi-square where the
    # environments are alike.
    components = _whitened_components(residuals, features.std(axis=0))
    contrasts = _environment_contrasts(covariates, sites)
    effects = contrasts.T @ sites.sum(components)
    if effects.size == 0 or stats.chi2.sf(np.sum(effects**2), effects.size) > _ALPHA:
        return np.empty((0, n_features))

    # Rotate the contrasts so that they are ordered by the size of their effects, and
    # keep the strongest.
    rotation, _, _ = np.linalg.svd(effects)
    ordered_contrasts = contrasts @ rotation
    max_directions = int(_MAX_REMOVED_SHARE * n_features)
    strongest_contrasts = ordered_contrasts[:, :max_directions]

    # Each of those contrasts gives one difference between environments' means, as a
    # vector over all features. Return an orthonormal basis of these vectors.
    shifts = strongest_contrasts.T @ sites.sum(residuals)
    _, singular_values, directions = np.linalg.svd(shifts, full_matrices=False)
    is_above_rounding = singular_values > 1e-6 * singular_values.max(initial=0)
    return directions[is_above_rounding]


def _whitened_components(residuals: Floats, feature_stds: Floats) -> Floats:
    """Return the residuals' main principal components, each with a variance of 1.

    The features are standardised first. A later probe may standardise them too, so a
    feature with a small variance can reveal the environment as well as any other.
    """
    # Of a wide representation, only every `step`-th feature is used. These components
    # only decide whether to remove anything, and which contrasts are strongest. The
    # removed directions still cover all features. This assumes that a batch effect is
    # spread over many features. One that lay only in the skipped features would be
    # missed.
    step = math.ceil(len(feature_stds) / _MAX_TESTED_FEATURES)
    scales = np.where(feature_stds > 0, feature_stds, 1)
    standardised = residuals[:, ::step] / scales[::step]
    covariance = standardised.T @ standardised / len(residuals)
    variances, axes = linalg.eigh(covariance)
    max_components = len(residuals) // _ROWS_PER_COMPONENT
    largest = np.argsort(-variances)[:max_components]
    largest = largest[variances[largest] > 1e-8]  # the rest is rounding error
    return standardised @ axes[:, largest] / np.sqrt(variances[largest])


def _environment_contrasts(covariates: Floats, sites: Sites) -> Floats:
    """Return contrasts between environments, of shape (n_environments, n_contrasts).

    These are contrasts as in an analysis of variance, and are unrelated to the target's
    contrasts. Each has a weight for every environment, and so compares their means.
    Giving each row its environment's weight turns a contrast into a regressor. Those
    regressors are orthonormal once the `covariates` are partialled out. The covariates
    must be orthonormal too.
    """
    # The Gram matrix of the environments' indicators, less what the covariates explain.
    explained = sites.sum(covariates)
    gram = np.diag(sites.sizes) - explained @ explained.T
    eigenvalues, axes = linalg.eigh(gram)
    # An eigenvalue of 0 belongs to a comparison that the covariates fully explain.
    is_estimable = eigenvalues > 1e-6
    return axes[:, is_estimable] / np.sqrt(eigenvalues[is_estimable])
