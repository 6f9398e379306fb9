"""Row weights under which environments and shortcuts say nothing of the class."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from .._core._types import Floats, Indices
from ..shift._shares import class_shares


def label_shift_weights(y: Indices, index: Indices, weights: Floats) -> Floats:
    """Give every environment the overall class shares, and keep the total weight."""
    y = np.unique(y, return_inverse=True)[1]
    shares = class_shares(y, index, weights)
    if not np.ptp(shares, axis=0).any():
        return weights
    return weights.mean() * _overlap_weights(shares[index], y, weights)


def balancing_weights(
    basis: Floats, y: Indices, index: Indices, weights: Floats
) -> Floats:
    """Give the overall class shares to every value of the shortcuts, everywhere."""
    weights = weights / weights.mean()
    y = np.unique(y, return_inverse=True)[1]
    design = _design(basis, index)
    model = LogisticRegression(max_iter=500, tol=1e-5).fit(design, y, weights)
    return _overlap_weights(model.predict_proba(design).clip(1e-9), y, weights)


def _overlap_weights(propensities: Floats, y: Indices, weights: Floats) -> Floats:
    """Divide by the propensity of each row's own class, and scale to a mean of 1.

    That alone would let a few rows decide wherever a class is rare. So all rows there
    are weighed down together, by the factor that leaves the least variance (the overlap
    weights of Li and Li 2019).
    """
    shares = np.bincount(y, weights) / weights.sum()
    overlap = 1 / (shares**2 / propensities).sum(axis=1)
    balanced = weights * overlap * shares[y] / propensities[np.arange(len(y)), y]
    return balanced / balanced.mean()


def _design(basis: Floats, index: Indices) -> sparse.csr_array:
    """Give each environment its own coefficients, shrunk towards common ones."""
    own = np.column_stack([basis, np.ones(len(basis))])
    n_rows, width = own.shape
    columns = index[:, None] * width + np.arange(width)
    starts = np.arange(n_rows + 1) * width
    by_environment = sparse.csr_array((own.ravel(), columns.ravel(), starts))
    return sparse.hstack([sparse.csr_array(3 * basis), by_environment], format="csr")
