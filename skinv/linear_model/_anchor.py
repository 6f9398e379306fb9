"""Anchor regression and classification."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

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

_CELLS_AT_ONCE = 2**21
_MOST_COLUMNS_IN_CLOSED_FORM = 1500


class _BaseLinear(BaseAnchorModel):
    _parameter_constraints = {
        **BaseAnchorModel._parameter_constraints,
        "alpha": [Interval(Real, 0, None, closed="left")],
    }

    def _raw_scores(self, X: MatrixLike) -> Floats:
        return _times(X, np.atleast_2d(self.coef_).T) + self.intercept_


def _chunks(X: MatrixLike) -> Any:
    """Yield rows, and X's in double precision, of which a whole copy may not fit."""
    size = X.shape[0] if sparse.issparse(X) else 1 + _CELLS_AT_ONCE // X.shape[1]
    for rows in gen_batches(X.shape[0], size):
        yield (
            rows,
            (X if size >= X.shape[0] else X[rows]).astype(np.float64, copy=False),
        )


def _times(X: MatrixLike, right: Floats) -> Floats:
    return np.concatenate([part @ right for _, part in _chunks(X)])


def _transposed_times(X: MatrixLike, right: Floats) -> Floats:
    return np.sum([part.T @ right[rows] for rows, part in _chunks(X)], axis=0)


def _moments(X: MatrixLike, weights: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted mean, and its sum of squares about that."""
    mean = _transposed_times(X, weights) / weights.sum()
    if sparse.issparse(X):
        return mean, (X.power(2).T @ weights - weights.sum() * mean**2).clip(0)
    return mean, np.sum([weights[rows] @ (x - mean) ** 2 for rows, x in _chunks(X)], 0)


class AnchorRegressor(RegressorMixin, _BaseLinear):
    """Ridge regression that guards against shifts between environments.

    This is anchor regression, with the environment as the anchor: the error that all
    rows of an environment share is weighed apart from the rest.

    With residuals r, and their mean m in each row's environment, it minimises
    ``sum((r - m)^2) + gamma * sum(m^2) + alpha * sum(coef_^2)``. That is the least
    squared error under the worst shift that is up to ``sqrt(gamma)`` times as large as
    those between the known environments.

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
        mean, squares = _moments(X, loss.weights[:, 0])
        # Solved for columns of one size, so that their units cost no precision.
        scale = np.sqrt(squares + self.alpha)
        scale[squares <= 1e-24 * loss.masses.sum() * mean**2] = np.inf

        def gradient(coef: Floats) -> Floats:
            raw = _times(X, coef[:, None]) - mean @ coef + loss.mean
            pull = (loss.weights * loss.derivatives(raw)[0])[:, 0]
            return _transposed_times(X, pull) - mean * pull.sum() + self.alpha * coef

        start = gradient(np.zeros(len(mean)))
        if len(mean) > _MOST_COLUMNS_IN_CLOSED_FORM:
            system = LinearOperator(
                (len(mean),) * 2, lambda v: (gradient(v / scale) - start) / scale
            )
            solution, _ = cg(system, -start / scale, rtol=1e-9)
        else:
            system = self._gram(X, loss, mean) / scale / scale[:, None]
            solution = linalg.lstsq(
                system, -start / scale, 1e-13, lapack_driver="gelsy"
            )[0]
        self.coef_ = solution / scale
        self.intercept_ = float(loss.mean[0] - mean @ self.coef_)

    def _gram(self, X: MatrixLike, loss: AnchorLoss, mean: Floats) -> Floats:
        gram, sums = self.alpha * np.eye(len(mean)), 0
        for rows in gen_batches(X.shape[0], 1 + _CELLS_AT_ONCE // X.shape[1]):
            part = (X[rows].toarray() if sparse.issparse(X) else X[rows]) - mean
            sums = sums + loss.sites.membership[:, rows] @ part
            part *= np.sqrt(loss.weights[rows])
            gram += part.T @ part
        means = sums / np.where(loss.masses > 0, loss.masses, 1)
        return gram + (self.gamma - 1) * means.T @ sums


class AnchorClassifier(AnchorClassifierMixin, _BaseLinear):
    """Logistic regression that guards against shifts between environments.

    The error that all rows of an environment share is weighed apart from the rest.

    Let m be the mean of label minus probability in each row's environment. It minimises
    ``sum(log loss) + (gamma - 1) / 2 * sum(m^2) + alpha / 2 * sum(coef_^2)``.

    Parameters
    ----------
    gamma : float, default=2.0
        1 is logistic regression, and larger values guard against larger shifts. Below
        1, each environment gets an intercept of its own in place of the term in m,
        which is the freer the nearer `gamma` is to 0. Predictions use the typical one.
    alpha : float, default=1.0
        The weight of the squared coefficients: ``1 / C`` of ``LogisticRegression``.
    max_iter : int, default=1000
        The most iterations of L-BFGS.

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
        mean, squares = _moments(X, loss.weights[:, 0])
        n_features, total = len(mean), loss.masses.sum()
        # The unknowns are the coefficients, the intercept and any offsets. L-BFGS sees
        # each in units of its curvature, so that the columns' scales don't slow it.
        sizes = np.r_[squares, total, loss.sites.masses if loss.has_offsets else []]
        precision = np.zeros((len(sizes), len(loss.mean)))
        precision[:n_features] = self.alpha
        if loss.has_offsets:
            precision[n_features + 1 :] = loss.offset_precision
        curvature = sizes[:, None] * loss.curvature.mean() + precision
        scale = np.sqrt(np.where(curvature > 0, curvature, 1) / total)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            unknowns = scaled.reshape(scale.shape) / scale
            coef, intercept, offsets = np.split(unknowns, [n_features, n_features + 1])
            raw = _times(X, coef) + (intercept - mean @ coef)
            if loss.has_offsets:
                raw += offsets[loss.sites.index]
            slopes = loss.derivatives(raw)[0]
            by_environment = loss.sites.membership @ slopes
            pull = by_environment.sum(axis=0)
            by_coef = _transposed_times(X, loss.weights * slopes) - np.outer(mean, pull)
            gradient = np.vstack([by_coef, pull, by_environment[: len(offsets)]])
            value = loss.value(raw) + np.sum(precision * unknowns**2) / 2
            return value / total, (
                (gradient + precision * unknowns) / scale
            ).ravel() / total

        start = np.zeros_like(scale)
        start[n_features] = loss.best_constant * scale[n_features]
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
        self.coef_, self.n_iter_ = unknowns[:n_features].T, max(1, result.nit)
        self.intercept_ = unknowns[n_features] - self.coef_ @ mean
