"""Choose a few columns by forward selection, for a generalised linear model.

The model is fitted to another model's predictions, which are called the *teacher's*
here, and not to the labels. That is distillation. The estimators in ``_simplified.py``
call `select_terms`, and then `fit_glm` for the final coefficients.

A *candidate* is a `_Terms`: one way in which a column could enter the equation, such as
a line with one knot. Its method `design` turns the column's values into one or more
columns of the design matrix, which are its *terms*.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from .._core._types import Floats
from .._outcomes import Family
from ._terms import _Terms

# Each added term must lower the deviance by at least this share of what the first and
# best column achieved. A significance test would let in every column, because a
# teacher's predictions have no noise. The value is set by judgement: a higher one gives
# shorter equations that follow the teacher less closely.
_MIN_GAIN_PER_TERM = 0.004
# Just enough of a ridge penalty, on standardised terms, to keep the solution finite
# where terms are collinear or the classes are separable.
_RIDGE = 1e-6
# The square root of a row's weight is kept above this, because it is used as a divisor.
_MIN_ROOT_WEIGHT = 1e-6


def select_terms(
    family: Family,
    candidates: list[_Terms],
    columns: Mapping[str, NDArray[Any]],
    teacher: Floats,
    max_columns: int,
) -> list[_Terms]:
    """Add the candidate that brings the equation nearest to the teacher, and repeat.

    `columns` has each column's parsed values by name, and `teacher` has the shape
    (rows, outputs). A column may have several candidates, of which at most one is
    chosen. Returns the chosen candidates, in the order of their choice.
    """
    chosen: list[_Terms] = []
    design = np.ones((len(teacher), 1))  # the intercept
    while candidates and len(chosen) < max_columns:
        raw_scores = design @ fit_glm(family, design, teacher)
        gradient, hessian = family.gradient_hessian(teacher, raw_scores)
        # As in iteratively reweighted least squares, a row's weight is its Hessian.
        # With several outputs, they all share the mean of their Hessians.
        weights = hessian.mean(axis=1, keepdims=True)
        root_weights = np.sqrt(weights).clip(_MIN_ROOT_WEIGHT)
        basis, _ = np.linalg.qr(root_weights * design)

        gains = np.empty(len(candidates))
        n_terms = np.empty(len(candidates))
        for i, candidate in enumerate(candidates):
            terms = candidate.design(columns[candidate.name])
            gains[i] = _score_statistic(terms, basis, root_weights, gradient)
            n_terms[i] = terms.shape[1]

        if not chosen:  # the first round sets the cost for all rounds
            cost_per_term = _MIN_GAIN_PER_TERM * gains.max()
        net_gains = gains - cost_per_term * n_terms
        if not net_gains.max() > 0:
            break
        best = candidates[net_gains.argmax()]
        chosen.append(best)
        design = np.hstack([design, best.design(columns[best.name])])
        candidates = [each for each in candidates if each.name != best.name]
    return chosen


def _score_statistic(
    terms: Floats, basis: Floats, root_weights: Floats, gradient: Floats
) -> float:
    """Return Rao's score statistic for adding those terms to the current model.

    It approximates the fall of the deviance, without fitting the larger model. `basis`
    is an orthonormal basis of the current model's weighted design.
    """
    standardised, _, _ = _standardise(terms)
    weighted = root_weights * standardised
    # Keep only the part of the terms that the current model's terms can't express.
    weighted -= basis @ (basis.T @ weighted)
    score = weighted.T @ (gradient / root_weights)
    ridge = _RIDGE * np.sum(root_weights**2) * np.eye(len(score))
    information = weighted.T @ weighted + ridge
    return float(np.vdot(score, np.linalg.solve(information, score)))


def fit_glm(family: Family, design: Floats, teacher: Floats) -> Floats:
    """Return the coefficients by maximum likelihood, of shape (terms, raw scores).

    The first column of `design` is the intercept's, and is all 1.
    """
    # The optimiser works on standardised terms, and starts at the best constant. Its
    # coefficients are multiples of `unit`, the typical size of a change in the raw
    # scores. So the result doesn't depend on the units of the columns or of the target.
    Z, means, scales = _standardise(design)
    Z[:, 0] = 1
    n_rows, n_terms = Z.shape
    unit = family.unit(teacher)
    constant = family.intercept(teacher.mean(axis=0))

    def loss_and_gradient(flat_coef: Floats) -> tuple[float, Floats]:
        raw_scores = constant + unit * Z @ flat_coef.reshape(n_terms, -1)
        loss = family.objective(teacher, raw_scores).mean() / unit**2
        row_gradients, _ = family.gradient_hessian(teacher, raw_scores)
        gradient = (Z.T @ row_gradients / (unit * n_rows)).ravel()
        return loss + _RIDGE * flat_coef @ flat_coef, gradient + 2 * _RIDGE * flat_coef

    start = np.zeros(n_terms * len(constant))
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-10)

    # Convert the coefficients back to the original units of the terms.
    coef = unit * result.x.reshape(n_terms, -1) / scales[:, None]
    coef[0] += constant - means[1:] @ coef[1:]
    return coef


def _standardise(design: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardised columns, their means and their scales."""
    means = design.mean(axis=0)
    scales = design.std(axis=0)
    scales[scales == 0] = 1
    return (design - means) / scales, means, scales
