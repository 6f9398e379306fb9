"""Choose a few columns by forward selection, for a generalised linear model.

The model is fitted to another model's predictions, which are called the *teacher's*
here, and not to the labels. That is distillation. The simplified estimators call this.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from .._core._types import Floats
from .._outcomes import Family
from ._terms import _Terms

# Each term must gain this share of what the best first column gains. A teacher's
# predictions have no noise, so a significance test would let in every column. The value
# is set by judgement: a higher one gives shorter equations, which lose more.
_MIN_GAIN_PER_TERM = 0.004
# Just enough of a ridge penalty, on standardised terms, to keep the solution finite
# where terms are collinear or the classes are separable.
_RIDGE = 1e-6


def select_terms(
    family: Family,
    candidates: list[_Terms],
    columns: Mapping[str, NDArray[Any]],
    teacher: Floats,
    max_columns: int,
) -> list[_Terms]:
    """Add the candidate that brings the equation nearest to the teacher, and repeat.

    `columns` has the parsed values by name, and `teacher` the shape (rows, outputs). A
    column may have several candidates, of which one at most is chosen.
    """
    chosen: list[_Terms] = []
    design = np.ones((len(teacher), 1))  # the intercept
    while candidates and len(chosen) < max_columns:
        raw_scores = design @ fit_glm(family, design, teacher)
        gradient, hessian = family.gradient_hessian(teacher, raw_scores)
        # One weight for each row, which all outputs share, as in weighted least
        # squares.
        root_weights = np.sqrt(hessian.mean(axis=1, keepdims=True)).clip(1e-6)
        basis, _ = np.linalg.qr(root_weights * design)

        gains = np.empty(len(candidates))
        n_terms = np.empty(len(candidates))
        for i, candidate in enumerate(candidates):
            terms = candidate.design(columns[candidate.name])
            gains[i] = _score_statistic(terms, basis, root_weights, gradient)
            n_terms[i] = terms.shape[1]

        if not chosen:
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
    weighted -= basis @ (basis.T @ weighted)  # keep what the model doesn't have yet
    score = weighted.T @ (gradient / root_weights)
    ridge = _RIDGE * np.sum(root_weights**2) * np.eye(len(score))
    information = weighted.T @ weighted + ridge
    return float(np.vdot(score, np.linalg.solve(information, score)))


def fit_glm(family: Family, design: Floats, teacher: Floats) -> Floats:
    """Return the coefficients by maximum likelihood, of shape (terms, raw scores).

    The first column of `design` is the intercept's, and is all 1.
    """
    # The optimiser works on standardised terms, in the target's own unit, and starts at
    # the best constant. So no column's or target's unit changes the result.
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

    # Back to the units of the terms.
    coef = unit * result.x.reshape(n_terms, -1) / scales[:, None]
    coef[0] += constant - means[1:] @ coef[1:]
    return coef


def _standardise(design: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardised columns, their means and their scales."""
    means = design.mean(axis=0)
    scales = design.std(axis=0)
    scales[scales == 0] = 1
    return (design - means) / scales, means, scales
