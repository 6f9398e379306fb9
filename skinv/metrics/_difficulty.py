"""Predict the size of a row's error, so that its interval can be as wide as it needs.

Conformal intervals are equally wide for all rows, unless the scores are *normalised*:
divided by an estimate of each row's difficulty (Norinder et al. 2014). Here that
estimate is a ridge regression of the logarithm of the held-out errors. `AutoRegressor`
fits it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import ridge_regression

from .._core._folds import assign_folds
from .._core._persistence import VersionedStateMixin
from .._core._scaling import clip_outliers
from .._core._sites import Sites
from .._core._types import Floats, Floats32, Indices, Mask
from .._outcomes import nonconformity_of
from ._record import HeldOutPredictions

# The values below were chosen by judgement. They can change how well the widths fit
# single rows, but the conformal quantile sets the coverage whatever they are.

# These bound the time of the ten small fits, and the size of the model.
_N_FOLDS = 3
_MAX_FEATURES = 30
_MAX_ROWS = 10_000
# The ridge penalties to choose from, for each row.
_ALPHAS = (0.03, 0.3, 3)
# This share of the mean error is added to each before its logarithm is taken. Otherwise
# the errors that happen to be near 0 would decide the fit.
_OFFSET_SHARE = 0.3
# The quantiles of the predictions at which their linear spline has its knots.
_KNOT_LEVELS = [0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1]


@dataclass(eq=False)
class _Difficulty(VersionedStateMixin):
    """A linear model of the logarithm of an error, on the row and its prediction."""

    # The knots of the linear spline of the prediction.
    knots: Floats
    # Which of the `_features` it uses, and their coefficients.
    columns: Indices
    coef: Floats
    intercept: float
    # The least and the greatest fitted logarithm. It never extrapolates beyond them.
    bounds: Floats

    @classmethod
    def cross_fit(
        cls, X: NDArray[Any], record: HeldOutPredictions, model: str
    ) -> tuple["_Difficulty", Floats]:
        """Learn the errors of that model of the record, whose encoded rows are X.

        Returns the fit on all rows, and each row's scale by a fit that had not seen it.
        Only such scales may normalise the scores that calibrate the intervals.
        """
        predicted = record.prediction(model)
        errors = nonconformity_of(record.outcome).scores(record.target, predicted)
        offset = _OFFSET_SHARE * clip_outliers(errors).mean()
        if offset == 0:  # a perfect model
            offset = 1e-300
        log_errors = np.log(errors + offset)
        knots = np.quantile(predicted, _KNOT_LEVELS)
        features = _features(X, predicted, knots)

        def fit(is_training: Mask, alpha: float) -> "_Difficulty":
            rows = np.flatnonzero(is_training)
            if len(rows) == 0:  # there was only one fold
                rows = np.arange(len(is_training))
            rows = rows[:: 1 + len(rows) // _MAX_ROWS]
            return cls._fit(features[rows], log_errors[rows], alpha, knots)

        folds = _folds(record.sites)
        held_out = np.empty((len(_ALPHAS), len(errors)))
        for fold in np.unique(folds):
            is_tested = folds == fold
            for i, alpha in enumerate(_ALPHAS):
                fitted = fit(~is_tested, alpha)
                held_out[i, is_tested] = fitted._log_scales(features[is_tested])
        best = ((held_out - log_errors) ** 2).sum(axis=1).argmin()
        all_rows = np.ones(len(errors), dtype=bool)
        return fit(all_rows, _ALPHAS[best]), np.exp(held_out[best])

    @classmethod
    def _fit(
        cls, features: Floats32, log_errors: Floats, alpha: float, knots: Floats
    ) -> Self:
        """Fit a ridge regression on the features that covary most with the errors."""
        means = features.mean(axis=0)
        centred = features - means
        target = log_errors - log_errors.mean()
        covariances = np.abs(target.astype(centred.dtype) @ centred)
        columns = np.argsort(-covariances, kind="stable")[:_MAX_FEATURES]
        selected = centred[:, columns].astype(np.float64)
        coef = ridge_regression(selected, target, alpha * len(target))
        intercept = log_errors.mean() - means[columns] @ coef
        bounds = np.quantile(log_errors.mean() + selected @ coef, [0, 1])
        return cls(knots, columns, coef, intercept, bounds)

    def predict(self, X: NDArray[Any], predicted: Floats) -> Floats:
        """Return the scale of each encoded row, given the main model's prediction."""
        return np.exp(self._log_scales(_features(X, predicted, self.knots)))

    def _log_scales(self, features: Floats32) -> Floats:
        log_scales = features[:, self.columns] @ self.coef + self.intercept
        return log_scales.clip(*self.bounds)


def _folds(sites: Sites) -> Indices:
    """Return each row's fold: of whole environments, unless there is only one."""
    if len(sites) == 1:
        return assign_folds(sites, _N_FOLDS, np.random.RandomState(0))
    # By first appearance, so that renaming the environments changes no fold.
    return pd.factorize(sites.index)[0] % _N_FOLDS


def _features(X: NDArray[Any], predicted: Floats, knots: Floats) -> Floats32:
    """Return the columns, their absolute values, and a linear spline of the prediction.

    An error may grow along a column, at both of its ends, or with the prediction.
    """
    spline = (predicted[:, None] - knots[:-1]) / np.diff(knots).clip(1e-150)
    # The factors give each part about the spread of a standardised column, so that the
    # ridge penalty treats them alike.
    return np.hstack([X, 1.5 * np.abs(X), 3 * spline.clip(0, 1)], dtype=np.float32)
