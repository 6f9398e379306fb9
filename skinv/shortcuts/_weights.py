"""Row weights under which environments and shortcuts say nothing of the class.

They are propensity weights, as in causal inference, with the class in the place of the
treatment (Makar et al. 2022). A row's propensity is the probability of its own class,
given its environment and its shortcuts. `ShortcutBalancedClassifier` trains with these
weights.

`y` and `environments` number each row's class and environment. `weights` are the user's
sample weights, which the propensity weights multiply.
"""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from .._core._types import Floats, Indices
from ..shift._label_shift import class_shares

# In the model of the propensities, the columns that all environments share are
# multiplied by this factor, so their slopes get a ninth of the L2 penalty. It is set by
# judgement. A larger factor pools the environments more, and a smaller factor follows
# each environment's noise more.
_SHARED_SCALE = 3


def label_shift_weights(y: Indices, environments: Indices, weights: Floats) -> Floats:
    """Give every environment the overall class shares, and keep the total weight."""
    _, y = np.unique(y, return_inverse=True)
    # The shape is (environments, classes). `class_shares` gives all environments the
    # same shares if their shares differ by no more than chance.
    shares = class_shares(y, environments, weights)
    if not np.ptp(shares, axis=0).any():
        return weights
    return weights.mean() * _overlap_weights(shares[environments], y, weights)


def balancing_weights(
    basis: Floats, y: Indices, environments: Indices, weights: Floats
) -> Floats:
    """Return weights under which the class shares are the same for all rows.

    The shares then depend neither on the environment nor on the shortcuts. `basis` has
    the shortcuts' values as columns, such as an indicator for each colour.
    """
    weights = weights / weights.mean()
    _, y = np.unique(y, return_inverse=True)
    design = _design_matrix(basis, environments)
    model = LogisticRegression(max_iter=500, tol=1e-5).fit(design, y, weights)
    # The weights divide by the propensities, so no propensity may be 0.
    propensities = model.predict_proba(design).clip(1e-9)
    return _overlap_weights(propensities, y, weights)


def effective_share(weights: Floats) -> float:
    """Return Kish's effective sample size, as a share of the number of rows."""
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _overlap_weights(propensities: Floats, y: Indices, weights: Floats) -> Floats:
    """Divide by the propensity of each row's own class, and scale to a mean of 1.

    Where some class has a tiny propensity, that alone would give a few rows huge
    weights. So all rows with such propensities are weighted down together, by the
    factor that minimises the variance (the overlap weights of Li and Li 2019).
    `propensities` has a column for each class.
    """
    shares = np.bincount(y, weights) / weights.sum()
    overlap = 1 / (shares**2 / propensities).sum(axis=1)
    own_propensities = propensities[np.arange(len(y)), y]
    balanced = weights * overlap * shares[y] / own_propensities
    return balanced / balanced.mean()


def _design_matrix(basis: Floats, environments: Indices) -> sparse.csr_array:
    """Return the predictors of the propensities, as a sparse matrix.

    The first columns are the `basis`, for slopes that all environments share. Then each
    environment has a block of columns, for its own slopes and intercept.
    """
    own = np.column_stack([basis, np.ones(len(basis))])
    n_rows, width = own.shape
    # Each row's values go into its environment's block of columns.
    columns = environments[:, None] * width + np.arange(width)
    row_starts = np.arange(n_rows + 1) * width
    by_environment = sparse.csr_array((own.ravel(), columns.ravel(), row_starts))
    shared = sparse.csr_array(_SHARED_SCALE * basis)
    return sparse.hstack([shared, by_environment], format="csr")
