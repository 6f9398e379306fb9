"""A strongly penalised logistic regression, recalibrated by temperature scaling.

On embeddings, the ridge penalty that ranks the classes best shrinks the logits so far
that all probabilities are nearly equal. Temperature scaling (Guo et al. 2017) mends
that: it multiplies the logits by one factor, which is learnt on held-out rows.
``AutoClassifier`` tries this model as a candidate.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from .._core._types import Floats, MatrixLike
from ._anchor import AnchorClassifier, column_means, matmul
from ._base import AnchorLoss

# Each fold costs a fit, and few are needed to learn a single factor.
_N_FOLDS = 3
# The best factor is infinite if the held-out logits separate the classes perfectly.
# This round maximum keeps the probabilities away from 0 and 1. A lower maximum would
# leave more models underconfident.
_MAX_FACTOR = 20
# A fold is held out by multiplying its rows' weights by this number, which avoids a
# copy of X. With exactly 0, a class that occurs only in that fold would get an infinite
# intercept.
_HELD_OUT_WEIGHT = 1e-9


class _TemperedClassifier(AnchorClassifier):
    """An `AnchorClassifier` whose coefficients are scaled up by a learnt factor.

    `alpha` may also have the shape (n_features, 1), for a penalty on each feature.
    """

    _parameter_constraints = {
        **AnchorClassifier._parameter_constraints,
        "alpha": "no_validation",
    }

    def _minimise(self, X: MatrixLike, loss: AnchorLoss) -> None:
        """Fit the coefficients, and rescale them by a cross-validated factor.

        `fit` calls this with the `loss`, which holds the targets and the rows' weights.
        The parent's method of the same name sets ``coef_`` and ``intercept_``.
        """
        weights = loss.weights[:, 0]
        mean = column_means(X, weights)

        # Each row's logits from a model that has not seen it, without the intercept.
        logits = np.zeros_like(loss.targets)
        folds = np.random.default_rng(0).permutation(len(weights)) % _N_FOLDS
        for fold in range(_N_FOLDS):
            is_held_out = folds == fold
            # The training rows' weights are raised to keep the total weight the same,
            # so that alpha shrinks as much as it will in the final fit.
            factors = np.where(is_held_out, _HELD_OUT_WEIGHT, _N_FOLDS / (_N_FOLDS - 1))
            sites = replace(loss.sites, sample_weight=weights * factors)
            super()._minimise(X, replace(loss, sites=sites))
            uncentred = matmul(X[is_held_out], self.coef_.T)
            # These are the logits of centred columns, so the folds share one origin.
            logits[is_held_out] = uncentred - self.coef_ @ mean

        factor, intercepts = _calibrate(logits, loss)
        super()._minimise(X, loss)
        self.coef_ *= factor
        self.intercept_ = intercepts - self.coef_ @ mean


def _calibrate(logits: Floats, loss: AnchorLoss) -> tuple[float, Floats]:
    """Return the factor and the intercepts that give `logits` the lowest loss."""

    def objective(unknowns: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient at [factor, *intercepts]."""
        raw = unknowns[0] * logits + unknowns[1:]
        gradient, _ = loss.derivatives(raw)
        by_raw = loss.weights * gradient  # ``by_x`` is the loss's derivative by x
        by_factor = np.vdot(by_raw, logits)
        by_intercepts = by_raw.sum(axis=0)
        return loss.value(raw), np.append(by_factor, by_intercepts)

    unbounded = [(None, None) for _ in loss.best_constant]
    # Start from the factor 1, and the intercepts that predict the class shares.
    start = np.append(1, loss.best_constant)
    result = minimize(objective, start, jac=True, bounds=[(0, _MAX_FACTOR), *unbounded])
    return result.x[0], result.x[1:]
