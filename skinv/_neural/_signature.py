"""The directions of a representation that give the environment away."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats
from sklearn.preprocessing import StandardScaler

from .._core._sites import Sites
from .._core._types import Floats

# Many environments could span every direction, and leave nothing to transfer.
_MOST_REMOVED = 1 / 3
_RISK = 1e-3
_ROWS_PER_COMPONENT = 10
_MOST_TESTED_FEATURES = 512


def signature_directions(
    representation: NDArray[Any], output: NDArray[Any], sites: Sites
) -> Floats:
    """Return orthonormal directions in which the environments' mean features differ.

    Only rows with the same `output` are compared. The output is linear in the features,
    so these directions are orthogonal to the head, and projecting them out changes no
    prediction. A new linear head then can't find the environment beside that output.
    There are none if chance explains the differences.
    """
    # Or the target's units would decide what passes for rounding error.
    output = StandardScaler().fit_transform(output)
    given = linalg.orth(np.column_stack([np.ones(len(output)), output]), rcond=1e-6)
    features = representation.astype(np.float64)
    residuals = features - given @ (given.T @ features)
    components = _whitened_components(residuals, features.std(axis=0))
    contrasts = _contrasts(given, sites)

    # Pillai's trace, which is about chi-square where the environments are alike.
    effects = contrasts.T @ sites.sum(components)
    if not effects.size or stats.chi2.sf(np.sum(effects**2), effects.size) > _RISK:
        return np.empty((0, features.shape[1]))

    clearest_first = contrasts @ np.linalg.svd(effects)[0]
    removed = clearest_first[:, : int(_MOST_REMOVED * features.shape[1])]
    shifts = removed.T @ sites.sum(residuals)
    _, sizes, directions = np.linalg.svd(shifts, full_matrices=False)
    return directions[sizes > 1e-6 * sizes.max(initial=0)]


def _whitened_components(residuals: Floats, spreads: Floats) -> Floats:
    """Return the main principal components, each with a variance of 1.

    A probe may standardise the features, so a faint one counts as much as any.
    """
    tested = slice(None, None, math.ceil(len(spreads) / _MOST_TESTED_FEATURES))
    standardised = residuals[:, tested] / np.where(spreads > 0, spreads, 1)[tested]
    variances, axes = linalg.eigh(standardised.T @ standardised / len(residuals))
    largest = np.argsort(-variances)[: len(residuals) // _ROWS_PER_COMPONENT]
    largest = largest[variances[largest] > 1e-8]
    return standardised @ axes[:, largest] / np.sqrt(variances[largest])


def _contrasts(given: Floats, sites: Sites) -> Floats:
    """Return orthonormal contrasts between the environments, with a row for each.

    They are orthogonal to the `given` columns, as in an analysis of covariance.
    """
    shared = sites.sum(given)
    variances, axes = linalg.eigh(np.diag(sites.sizes) - shared @ shared.T)
    is_free = variances > 1e-6
    return axes[:, is_free] / np.sqrt(variances[is_free])
