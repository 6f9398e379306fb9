"""A smooth curve of the outcome over the prediction, with its error."""

import numpy as np
from scipy.interpolate import CubicSpline

from .._core._sites import Sites
from .._core._types import Floats
from .._outcomes import Family

_KNOTS, _STEPS = [0.05, 0.35, 0.65, 0.95], 25


def smooth_curve(
    family: Family, observed: Floats, expected: Floats, whole: Sites
) -> Floats:
    """Regress on a natural spline of the raw score (Austin and Steyerberg 2019).

    Return a grid of predictions, the curve there, and the ends of its 95% band.
    """
    low, high = np.quantile(expected, [0.005, 0.995])
    grid = np.linspace(low, high, 100)
    x, at = family.intercept(expected), family.intercept(grid)
    knots = np.unique(np.quantile(x, _KNOTS))
    design, rows = _basis(x, knots), _basis(at, knots)
    raw = np.full(len(x), family.intercept(observed.mean(keepdims=True))[0])
    for _ in range(_STEPS):
        gradient, weights = family.gradient_hessian(observed, raw)
        # A little ridge keeps it finite where the classes lie apart.
        inverse = np.linalg.inv(design.T * weights @ design + 1e-6 * np.eye(len(knots)))
        coef = inverse @ (design.T @ (weights * raw - gradient))
        raw = design @ coef
    scores = design * gradient[:, None] @ inverse
    if whole.clusters is not None:
        scores = whole.clusters.sum(scores)
    errors = np.sqrt(np.sum(rows @ (scores.T @ scores) * rows, axis=1).clip(0))
    lines = rows @ coef + np.outer([0, -1.96, 1.96], errors)
    return np.vstack([grid, family.gradient_hessian(0 * lines, lines)[0]])


def _basis(x: Floats, knots: Floats) -> Floats:
    """Return cubic splines that each peak at one knot, and go on straight outside."""
    if len(knots) < 2:
        return np.ones((len(x), 1))
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (x - inside)[:, None]
