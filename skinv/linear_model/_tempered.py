"""A heavily shrunk logistic regression, stretched until it is calibrated again."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from .._core._types import Floats
from ._anchor import AnchorClassifier, _moments, _times
from ._base import AnchorLoss

_FOLDS, _MOST_STRETCH = 3, 20


class _TemperedClassifier(AnchorClassifier):
    """On embeddings, the penalty that ranks classes best leaves them all near even.

    So the coefficients are scaled, by a factor that is learnt on held-out rows.
    `alpha` may be a column of one penalty for each feature.
    """

    _parameter_constraints = {
        **AnchorClassifier._parameter_constraints,
        "alpha": "no_validation",
    }

    def _minimise(self, X: Any, loss: AnchorLoss) -> None:
        weights, scores = loss.weights[:, 0], np.zeros_like(loss.targets)
        mean, _ = _moments(X, weights)
        folds = np.random.default_rng(0).permutation(len(weights)) % _FOLDS
        for fold in range(_FOLDS):
            kept = weights * np.where(folds == fold, 1e-9, _FOLDS / (_FOLDS - 1))
            sites = replace(loss.sites, sample_weight=kept)
            super()._minimise(
                X, AnchorLoss(loss.outcome, loss.targets, sites, loss.gamma)
            )
            held_out = _times(X[folds == fold], self.coef_.T) - self.coef_ @ mean
            scores[folds == fold] = held_out
        stretch, levels = _calibrate(scores, loss)
        super()._minimise(X, loss)
        self.coef_ *= stretch
        self.intercept_ = levels - self.coef_ @ mean


def _calibrate(scores: Floats, loss: AnchorLoss) -> tuple[float, Floats]:
    def objective(unknowns: Floats) -> tuple[float, Floats]:
        raw = unknowns[0] * scores + unknowns[1:]
        slopes = loss.weights * loss.derivatives(raw)[0]
        return loss.value(raw), np.r_[np.vdot(slopes, scores), slopes.sum(axis=0)]

    bounds = [(0, _MOST_STRETCH), *[(None, None)] * scores.shape[1]]
    start = np.r_[1, loss.best_constant]
    found = minimize(objective, start, jac=True, bounds=bounds).x
    return found[0], found[1:]
