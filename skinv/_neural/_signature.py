"""The directions of a representation that give the environment away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from .._core._sites import Sites

_Floats = NDArray[np.float64]

# Many environments could span every direction, and leave nothing to transfer.
_MOST_REMOVED = 1 / 3


def signature_directions(
    representation: NDArray[Any], output: NDArray[Any], sites: Sites
) -> _Floats:
    """Return orthonormal directions in which the environments' mean features differ.

    Only rows with the same `output` are compared. The output is linear in the features,
    so these directions are orthogonal to the head, and projecting them out changes no
    prediction. A new linear head then can't find the environment beside that output.
    There are none if chance explains the differences.
    """
    given = linalg.orth(np.column_stack([np.ones(len(output)), output]), rcond=1e-6)
    features = representation.astype(np.float64)
    residuals = features - given @ (given.T @ features)
    effects = _environment_effects(residuals, given, sites)

    # A probe may standardise the features, so a faint one counts as much as any.
    spread = residuals.std(axis=0)
    is_live = spread > 1e-5 * features.std(axis=0)
    scaled_effects = effects[:, is_live] / spread[is_live]
    mixes, sizes, _ = np.linalg.svd(scaled_effects, full_matrices=False)
    standardised = residuals[:, is_live] / spread[is_live]
    if not len(sizes) or sizes[0] <= _chance_size(standardised, len(effects)):
        return np.empty((0, features.shape[1]))

    clearest = mixes[:, : int(_MOST_REMOVED * features.shape[1])].T @ effects
    _, sizes, directions = np.linalg.svd(clearest, full_matrices=False)
    return directions[sizes > 1e-6 * sizes.max(initial=0)]


def _environment_effects(residuals: _Floats, given: _Floats, sites: Sites) -> _Floats:
    """Project the residuals on orthonormal contrasts between the environments.

    The contrasts are orthogonal to the `given` columns too, as in an analysis of
    covariance.
    """
    shared = sites.sum(given)
    variances, axes = linalg.eigh(np.diag(sites.sizes) - shared @ shared.T)
    is_free = variances > 1e-6
    contrasts = axes[:, is_free] / np.sqrt(variances[is_free])
    return contrasts.T @ sites.sum(residuals)


def _chance_size(standardised: _Floats, n_contrasts: int) -> float:
    """Bound the greatest singular value that shuffled environments would give.

    This is Chevet's inequality for a Gaussian matrix, plus two standard deviations.
    """
    n_rows, n_features = standardised.shape
    widest = np.sqrt(linalg.eigvalsh(standardised.T @ standardised / n_rows)[-1])
    return float(np.sqrt(n_features) + widest * (np.sqrt(n_contrasts) + 2))
