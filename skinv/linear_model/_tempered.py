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
# The best factor is infinite if the held-out classes separate. This round number keeps
# the probabilities off 0 and 1, and a lower one would leave more of them too timid.
_MAX_FACTOR = 20
# Held-out rows get this share of their weight, which spares a copy of X without them.
# At exactly 0, a class that the other rows lack would have an infinite intercept.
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
        weights = loss.weights[:, 0]
        mean = column_means(X, weights)

        # Each row's logits from a model that has not seen it, without the intercept.
        logits = np.zeros_like(loss.targets)
        folds = np.random.default_rng(0).permutation(len(weights)) % _N_FOLDS
        for fold in range(_N_FOLDS):
            is_held_out = folds == fold
            # The other rows make up the total weight, so that alpha shrinks as much as
            # it will in the final fit.
            factors = np.where(is_held_out, _HELD_OUT_WEIGHT, _N_FOLDS / (_N_FOLDS - 1))
            sites = replace(loss.sites, sample_weight=weights * factors)
            super()._minimise(X, replace(loss, sites=sites))
            uncentred = matmul(X[is_held_out], self.coef_.T)
            logits[is_held_out] = uncentred - self.coef_ @ mean

        factor, intercepts = _calibrate(logits, loss)
        super()._minimise(X, loss)
        self.coef_ *= factor
        self.intercept_ = intercepts - self.coef_ @ mean


def _calibrate(logits: Floats, loss: AnchorLoss) -> tuple[float, Floats]:
    """Return the factor and the intercepts that give `logits` the lowest loss."""

    def objective(unknowns: Floats) -> tuple[float, Floats]:
        raw = unknowns[0] * logits + unknowns[1:]
        by_raw = loss.weights * loss.derivatives(raw)[0]
        by_factor = np.vdot(by_raw, logits)
        by_intercepts = by_raw.sum(axis=0)
        return loss.value(raw), np.append(by_factor, by_intercepts)

    unbounded = [(None, None) for _ in loss.best_constant]
    start = np.append(1, loss.best_constant)
    result = minimize(objective, start, jac=True, bounds=[(0, _MAX_FACTOR), *unbounded])
    return result.x[0], result.x[1:]
