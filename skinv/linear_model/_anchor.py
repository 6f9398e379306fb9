"""Linear anchor regression, for a continuous target and for classes.

The two estimators are public, and the automatic estimators try them as candidates.
Their base class checks the input, and then calls `_minimise` to fit the coefficients.

Both minimise an `AnchorLoss`, which adds to the ordinary loss a penalty on each
environment's mean residual (Rothenhäusler et al. 2021; Kook, Sick and Bühlmann 2022).
The regressor solves the normal equations, and the classifier runs L-BFGS. Neither
makes a centred or a float64 copy of X, which may be large or sparse.
"""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral, Real

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches

from .._core._quiet import warn
from .._core._sklearn import Interval
from .._core._types import Floats, MatrixLike
from ._base import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel

# X is processed in chunks of this many cells, to save memory. A chunk takes 16 MB as
# float64.
_CELLS_AT_ONCE = 2**21
# A direct solution is exact, but its time grows with the cube of the number of columns.
# With more columns than this round number, conjugate gradients are used.
_MOST_COLUMNS_IN_CLOSED_FORM = 1500


class _BaseLinear(BaseAnchorModel):
    """A model with ``coef_`` and ``intercept_``, and a ridge penalty ``alpha``."""

    _parameter_constraints = {
        **BaseAnchorModel._parameter_constraints,
        "alpha": [Interval(Real, 0, None, closed="left")],
    }

    def _raw_scores(self, X: MatrixLike) -> Floats:
        """Return the linear predictor, of shape (n_samples, n_outputs)."""
        return matmul(X, np.atleast_2d(self.coef_).T) + self.intercept_


def _row_slices(X: MatrixLike) -> Iterator[slice]:
    """Cut the rows into chunks of about `_CELLS_AT_ONCE` cells."""
    n_rows, n_columns = X.shape
    return gen_batches(n_rows, 1 + _CELLS_AT_ONCE // n_columns)


def _float64_chunks(X: MatrixLike) -> Iterator[tuple[slice, MatrixLike]]:
    """Yield slices of the rows, each with those rows of X in double precision."""
    # A sparse matrix is small enough to convert at once, and is slow to slice.
    if sparse.issparse(X):
        yield slice(None), X.astype(np.float64, copy=False)
        return
    for rows in _row_slices(X):
        yield rows, X[rows].astype(np.float64, copy=False)


def matmul(X: MatrixLike, right: Floats) -> Floats:
    """Return ``X @ right``, in double precision."""
    return np.concatenate([chunk @ right for _, chunk in _float64_chunks(X)])


def _transposed_matmul(X: MatrixLike, right: Floats) -> Floats:
    """Return ``X.T @ right``, in double precision."""
    products = [chunk.T @ right[rows] for rows, chunk in _float64_chunks(X)]
    return np.sum(products, axis=0)


def column_means(X: MatrixLike, weights: Floats) -> Floats:
    """Return each column's mean, with a weight for each row."""
    return _transposed_matmul(X, weights) / weights.sum()


def _sums_of_squares(X: MatrixLike, weights: Floats, mean: Floats) -> Floats:
    """Return each column's weighted sum of squares about its `mean`."""
    if sparse.issparse(X):
        # Centring would make X dense. This form can round to just below 0.
        return (X.power(2).T @ weights - weights.sum() * mean**2).clip(0)
    sums = [weights[rows] @ (chunk - mean) ** 2 for rows, chunk in _float64_chunks(X)]
    return np.sum(sums, axis=0)


class AnchorRegressor(RegressorMixin, _BaseLinear):
    """Ridge regression that guards against shifts between environments.

    This is anchor regression, with the environment as the anchor. The error that all
    rows of an environment share gets a weight of its own, `gamma`.

    With residuals r, and their mean m in each row's environment, it minimises
    ``sum((r - m)^2) + gamma * sum(m^2) + alpha * sum(coef_^2)``. The result has the
    lowest worst-case squared error over shifts of up to ``sqrt(gamma)`` times those
    between the known environments.

    Parameters
    ----------
    gamma : float, default=2.0
        0 gives each environment its own intercept, and so learns only from differences
        within them. 1 is ridge regression. Larger values guard against larger shifts.
    alpha : float, default=1.0
        The weight of the squared coefficients, as in ``Ridge``.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    environments_ : ndarray of shape (n_environments,)
        The sorted values of ``groups``, unless `gamma` is 1.

    See Also
    --------
    skinv.ensemble.AnchorBoostingRegressor : The same loss, with boosted trees.

    References
    ----------
    Rothenhäusler, Meinshausen, Bühlmann and Peters, "Anchor regression: heterogeneous
    data meet causality", JRSS B 83, 2021.

    Examples
    --------
    Within each site y rises with x, though across the sites it falls.

    >>> from skinv.linear_model import AnchorRegressor
    >>> X, y, site = [[0], [1], [5], [6]], [3, 4, 0, 1], ["a", "a", "b", "b"]
    >>> AnchorRegressor(gamma=0, alpha=0).fit(X, y, groups=site).coef_.round(3)
    array([1.])
    """

    def __init__(self, gamma: float = 2.0, *, alpha: float = 1.0):
        self.gamma = gamma
        self.alpha = alpha

    def _minimise(self, X: MatrixLike, loss: AnchorLoss) -> None:
        """Set ``coef_`` and ``intercept_`` by solving the normal equations.

        The `loss` holds the targets, the environments and the sample weights. Its
        `mean` is the mean target, and its `masses` are the environments' total weights.
        """
        # With centred columns the intercept drops out. The loss is quadratic in the
        # coefficients, so they solve: Hessian @ coef = -(the gradient at 0).
        weights = loss.weights[:, 0]
        mean = column_means(X, weights)
        squares = _sums_of_squares(X, weights, mean)
        n_features = len(mean)

        # Solve for columns of equal size, so that their units cost no precision.
        scale = np.sqrt(squares + self.alpha)
        # A standard deviation under 1e-12 of the mean is rounding error. An infinite
        # scale gives such a column the coefficient 0.
        is_constant = squares <= 1e-24 * loss.masses.sum() * mean**2
        scale[is_constant] = np.inf

        def gradient(coef: Floats) -> Floats:
            """Return the penalised loss's gradient. ``by_x`` is a derivative by x."""
            raw = matmul(X, coef[:, None]) - mean @ coef + loss.mean
            by_raw, _ = loss.derivatives(raw)
            by_row = weights * by_raw[:, 0]
            by_coef = _transposed_matmul(X, by_row) - mean * by_row.sum()
            return by_coef + self.alpha * coef

        gradient_at_zero = gradient(np.zeros(n_features))
        right_side = -gradient_at_zero / scale
        if n_features > _MOST_COLUMNS_IN_CLOSED_FORM:

            def hessian_times(vector: Floats) -> Floats:
                return (gradient(vector / scale) - gradient_at_zero) / scale

            hessian = LinearOperator((n_features, n_features), hessian_times)
            solution, _ = cg(hessian, right_side, rtol=1e-9)
        else:
            hessian = self._hessian(X, loss, mean) / scale / scale[:, None]
            # With alpha=0, collinear columns make the Hessian singular. `cond` makes
            # the solver ignore singular values that are only rounding error.
            solution, *_ = linalg.lstsq(
                hessian, right_side, cond=1e-13, lapack_driver="gelsy"
            )
        self.coef_ = solution / scale
        self.intercept_ = float(loss.mean[0] - mean @ self.coef_)

    def _hessian(self, X: MatrixLike, loss: AnchorLoss, mean: Floats) -> Floats:
        """Return ridge regression's Gram matrix of centred X, plus the anchor term."""
        gram = self.alpha * np.eye(len(mean))
        environment_sums = np.zeros((len(loss.masses), len(mean)))
        for rows in _row_slices(X):
            chunk = X[rows]
            if sparse.issparse(chunk):
                chunk = chunk.toarray()
            centred = chunk - mean
            environment_sums += loss.sites.membership[:, rows] @ centred
            centred *= np.sqrt(loss.weights[rows])
            gram += centred.T @ centred
        # All of an environment's rows may have the weight 0.
        environment_means = environment_sums / np.where(loss.masses > 0, loss.masses, 1)
        return gram + (self.gamma - 1) * environment_means.T @ environment_sums


class AnchorClassifier(AnchorClassifierMixin, _BaseLinear):
    """Logistic regression that guards against shifts between environments.

    This is anchor regression for classes, with the environment as the anchor. The error
    that all rows of an environment share gets a weight of its own, `gamma`.

    Let m be the mean of label minus probability in each row's environment. It minimises
    ``sum(log loss) + (gamma - 1) / 2 * sum(m^2) + alpha / 2 * sum(coef_^2)``.

    Parameters
    ----------
    gamma : float, default=2.0
        1 is logistic regression, and larger values guard against larger shifts. Below
        1, each environment gets an intercept of its own in place of the term in m.
        The nearer `gamma` is to 0, the less these intercepts are shrunk towards a
        common one. Predictions use the common one.
    alpha : float, default=1.0
        The weight of the squared coefficients: ``1 / C`` of ``LogisticRegression``.
    max_iter : int, default=1000
        The maximum number of iterations of L-BFGS.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    environments_ : ndarray of shape (n_environments,)
        The sorted values of ``groups``, unless `gamma` is 1.
    n_iter_ : int

    See Also
    --------
    AnchorRegressor : The same for a continuous target.
    skinv.ensemble.AnchorBoostingClassifier : The same loss, with boosted trees.

    References
    ----------
    Kook, Sick and Bühlmann, "Distributional anchor regression", Statistics and
    Computing 32, 2022.

    Examples
    --------
    >>> from skinv.linear_model import AnchorClassifier
    >>> X, y, site = [[0], [3], [1], [4]], [0, 1, 0, 1], ["a", "a", "b", "b"]
    >>> AnchorClassifier().fit(X, y, groups=site).predict([[0], [5]])
    array([0, 1])
    """

    _parameter_constraints = {
        **_BaseLinear._parameter_constraints,
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(self, gamma: float = 2.0, *, alpha: float = 1.0, max_iter: int = 1000):
        self.gamma = gamma
        self.alpha = alpha
        self.max_iter = max_iter

    def _minimise(self, X: MatrixLike, loss: AnchorLoss) -> None:
        """Set ``coef_``, ``intercept_`` and ``n_iter_`` by running L-BFGS.

        The `loss` holds the targets, the environments and the sample weights. For a
        gamma below 1 it `has_offsets`: each environment then gets a penalised intercept
        of its own, its offset, which is fitted here but not kept.
        """
        weights = loss.weights[:, 0]
        mean = column_means(X, weights)
        n_features = len(mean)
        n_outputs = len(loss.mean)
        total_weight = loss.masses.sum()

        # The unknowns form a matrix with a column for each output. Its rows are the
        # coefficients, the intercept for centred X, and any environments' offsets.
        # Each row multiplies a column of the design matrix, with this sum of squares:
        squares = np.append(_sums_of_squares(X, weights, mean), total_weight)
        if loss.has_offsets:
            squares = np.append(squares, loss.sites.total_weights)

        ridge = np.zeros((len(squares), n_outputs))  # each unknown's penalty
        ridge[:n_features] = self.alpha
        if loss.has_offsets:
            ridge[n_features + 1 :] = loss.offset_precision

        # Precondition by the Hessian's diagonal, so that the columns' units don't slow
        # L-BFGS. It works on ``unknowns * scale``.
        diagonal = squares[:, None] * loss.curvature.mean() + ridge
        scale = np.sqrt(np.where(diagonal > 0, diagonal, 1) / total_weight)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            """Return the penalised loss and its gradient by the scaled unknowns.

            A name ``by_x`` means the derivative of the loss with respect to x.
            """
            unknowns = scaled.reshape(scale.shape) / scale
            coef, intercept, offsets = np.split(unknowns, [n_features, n_features + 1])
            raw = matmul(X, coef) + (intercept - mean @ coef)
            if loss.has_offsets:
                raw += offsets[loss.sites.index]
            value = loss.value(raw) + np.sum(ridge * unknowns**2) / 2

            by_raw, _ = loss.derivatives(raw)
            by_offset = loss.sites.membership @ by_raw  # weighted sums by environment
            by_intercept = by_offset.sum(axis=0)
            by_coef = _transposed_matmul(X, loss.weights * by_raw)
            by_coef -= np.outer(mean, by_intercept)  # as if X were centred
            blocks = [by_coef, by_intercept]
            if loss.has_offsets:
                blocks.append(by_offset)
            gradient = (np.vstack(blocks) + ridge * unknowns) / scale
            # Return means over the rows, so that one tolerance suits a table of any
            # size.
            return value / total_weight, gradient.ravel() / total_weight

        # Start from the model that predicts the mean target for every row.
        start = np.zeros_like(scale)
        start[n_features] = loss.best_constant * scale[n_features]
        # gtol is SciPy's default. ftol is near rounding error, so that gtol decides.
        options = {"maxiter": self.max_iter, "gtol": 1e-5, "ftol": 1e-13}
        result = optimize.minimize(
            objective, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        if result.nit >= self.max_iter:
            warn(
                f"AnchorClassifier did not converge in {self.max_iter} iterations. "
                "Raise max_iter or alpha.",
                ConvergenceWarning,
                stacklevel=3,
            )
        unknowns = result.x.reshape(scale.shape) / scale
        self.coef_ = unknowns[:n_features].T
        self.intercept_ = unknowns[n_features] - self.coef_ @ mean
        self.n_iter_ = max(1, result.nit)  # scikit-learn's checks want at least 1
