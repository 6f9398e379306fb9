"""Row weights under which environments and shortcuts say nothing of the class.

They are propensity weights, as in causal inference, with the class in the place of the
treatment (Makar et al. 2022). A row's propensity is the probability of its own class,
given its environment and its shortcuts. `ShortcutBalancedClassifier` trains on them.

`y` and `environments` number each row's class and environment. `weights` are the user's
own, which the new ones multiply.
"""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from .._core._types import Floats, Indices
from ..shift._label_shift import class_shares

# The columns that all environments share are this much larger than each one's own, so
# the L2 penalty holds them back a ninth as much. It is set by judgement: more pools the
# environments, and less follows each one's noise.
_SHARED_SCALE = 3


def label_shift_weights(y: Indices, environments: Indices, weights: Floats) -> Floats:
    """Give every environment the overall class shares, and keep the total weight."""
    _, y = np.unique(y, return_inverse=True)
    shares = class_shares(y, environments, weights)
    if not np.ptp(shares, axis=0).any():  # they differ by no more than chance
        return weights
    return weights.mean() * _overlap_weights(shares[environments], y, weights)


def balancing_weights(
    basis: Floats, y: Indices, environments: Indices, weights: Floats
) -> Floats:
    """Give the overall class shares to every value of the shortcuts, everywhere.

    `basis` has the shortcuts' values as columns, such as an indicator for each colour.
    """
    weights = weights / weights.mean()
    _, y = np.unique(y, return_inverse=True)
    design = _design_matrix(basis, environments)
    model = LogisticRegression(max_iter=500, tol=1e-5).fit(design, y, weights)
    propensities = model.predict_proba(design).clip(1e-9)  # they are divided by
    return _overlap_weights(propensities, y, weights)


def effective_share(weights: Floats) -> float:
    """Return Kish's effective sample size, as a share of the number of rows."""
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _overlap_weights(propensities: Floats, y: Indices, weights: Floats) -> Floats:
    """Divide by the propensity of each row's own class, and scale to a mean of 1.

    That alone would let a few rows decide wherever a class is rare. So all rows there
    are weighted down together, by the factor that leaves the least variance (the
    overlap weights of Li and Li 2019). `propensities` has a column for each class.
    """
    shares = np.bincount(y, weights) / weights.sum()
    overlap = 1 / (shares**2 / propensities).sum(axis=1)
    own_propensities = propensities[np.arange(len(y)), y]
    balanced = weights * overlap * shares[y] / own_propensities
    return balanced / balanced.mean()


def _design_matrix(basis: Floats, environments: Indices) -> sparse.csr_array:
    """Give each environment an intercept and slopes, shrunk towards shared slopes."""
    own = np.column_stack([basis, np.ones(len(basis))])
    n_rows, width = own.shape
    # Each row's values go into its environment's block of columns.
    columns = environments[:, None] * width + np.arange(width)
    row_starts = np.arange(n_rows + 1) * width
    by_environment = sparse.csr_array((own.ravel(), columns.ravel(), row_starts))
    shared = sparse.csr_array(_SHARED_SCALE * basis)
    return sparse.hstack([shared, by_environment], format="csr")
