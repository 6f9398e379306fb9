"""Row weights under which shortcuts say nothing of the class."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

_Floats = NDArray[np.float64]


def balancing_weights(
    basis: _Floats, y: NDArray[np.intp], index: NDArray[np.intp], weights: _Floats
) -> _Floats:
    """Divide by the class's probability given the shortcuts and the environment.

    That alone would let a few rows decide wherever a class is rare. So all rows there
    are weighed down together, by the factor that leaves the least variance (the overlap
    weights of Li and Li 2019).
    """
    weights, y = weights / weights.mean(), np.unique(y, return_inverse=True)[1]
    design = _design(basis, index)
    model = LogisticRegression(max_iter=500, tol=1e-5).fit(design, y, weights)
    chances = model.predict_proba(design).clip(1e-9)
    shares = np.bincount(y, weights) / weights.sum()
    overlap = 1 / (shares**2 / chances).sum(axis=1)
    balanced = weights * overlap * shares[y] / chances[np.arange(len(y)), y]
    return balanced / balanced.mean()


def _design(basis: _Floats, index: NDArray[np.intp]) -> sparse.csr_array:
    """Give each environment its own coefficients, shrunk towards common ones."""
    own = np.column_stack([basis, np.ones(len(basis))])
    n_rows, width = own.shape
    columns = index[:, None] * width + np.arange(width)
    starts = np.arange(n_rows + 1) * width
    by_environment = sparse.csr_array((own.ravel(), columns.ravel(), starts))
    return sparse.hstack([sparse.csr_array(3 * basis), by_environment], format="csr")
