"""Predict the size of a row's error, so that its interval can be as wide as it needs.

Conformal intervals are equally wide for all rows, unless the scores are *normalised*:
divided by an estimate of each row's *difficulty*, the expected size of its error
(Norinder et al. 2014). Other modules call a row's difficulty its *scale*. Here it is
estimated by a ridge regression of the logarithm of the held-out errors. `AutoRegressor`
fits that regression for its main model, the one that predicts the target.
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

# The values below were chosen by judgement. They can change how well the widths suit
# single rows, but the conformal quantile sets the overall coverage whatever they are.

# These three limits keep the fits fast, and the stored model small.
_N_FOLDS = 3
_MAX_FEATURES = 30
_MAX_ROWS = 10_000
# The ridge penalties to choose from. Each is multiplied by the number of rows.
_ALPHAS = (0.03, 0.3, 3)
# This share of the mean error is added to each error before its logarithm is taken.
# Otherwise the errors that happen to be near 0 would decide the fit.
_OFFSET_SHARE = 0.3
# If all errors are 0, this offset is added instead, to keep their logarithms finite.
_MIN_OFFSET = 1e-300
# The linear spline of the main model's predictions has its knots at these quantiles.
_KNOT_QUANTILES = [0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1]
# Tied predictions can make two knots equal. Their distance is a divisor, so it is
# kept at least this large.
_MIN_KNOT_DISTANCE = 1e-150
# The ridge penalty treats features alike only if they have a similar spread. The
# encoded columns have a standard deviation of about 1. Their absolute values have about
# 0.6, and a piece of the spline has about 0.3. These factors bring both to about 1.
_ABSOLUTE_VALUE_FACTOR = 1.5
_SPLINE_FACTOR = 3


@dataclass(eq=False)
class _Difficulty(VersionedStateMixin):
    """A linear model of a row's log error, from its columns and its prediction."""

    # The knots of the linear spline of the prediction.
    knots: Floats
    # The positions of the `_features` that the model uses, and their coefficients.
    columns: Indices
    coef: Floats
    intercept: float
    # The least and the greatest log difficulty in training. Predictions are clipped to
    # this range.
    bounds: Floats

    @classmethod
    def cross_fit(
        cls, X: NDArray[Any], record: HeldOutPredictions, model: str
    ) -> tuple["_Difficulty", Floats]:
        """Learn the errors of the record's `model`. X has the record's encoded rows.

        Returns the fit on all rows, and each row's cross-fitted difficulty. The scores
        that calibrate the intervals must be divided by the latter, because the fit on
        all rows has seen their errors, and would make the intervals too narrow.

        The cross-fitting falls short in two ways. The ridge penalty is chosen on the
        same held-out errors. And if all rows fall in one fold, they are predicted by a
        fit on themselves.
        """
        predicted = record.prediction(model)
        # For a continuous target, the nonconformity score is the size of the error.
        errors = nonconformity_of(record.outcome).scores(record.target, predicted)
        offset = _OFFSET_SHARE * clip_outliers(errors).mean()
        if offset == 0:  # a perfect model
            offset = _MIN_OFFSET
        log_errors = np.log(errors + offset)
        knots = np.quantile(predicted, _KNOT_QUANTILES)
        features = _features(X, predicted, knots)

        def fit(is_training: Mask, alpha: float) -> "_Difficulty":
            rows = np.flatnonzero(is_training)
            if len(rows) == 0:  # the only fold is held out, so train on its own rows
                rows = np.arange(len(is_training))
            # Take evenly spaced rows, so that no more than `_MAX_ROWS` remain.
            step = 1 + len(rows) // _MAX_ROWS
            rows = rows[::step]
            return cls._fit(features[rows], log_errors[rows], alpha, knots)

        folds = _folds(record.sites)
        # Each row's cross-fitted log difficulty, under each ridge penalty.
        held_out = np.empty((len(_ALPHAS), len(errors)))
        for fold in np.unique(folds):
            is_tested = folds == fold
            for i, alpha in enumerate(_ALPHAS):
                fitted = fit(~is_tested, alpha)
                held_out[i, is_tested] = fitted._log_difficulties(features[is_tested])
        squared_errors = ((held_out - log_errors) ** 2).sum(axis=1)
        best = squared_errors.argmin()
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
        """Return each encoded row's difficulty, given the main model's prediction."""
        return np.exp(self._log_difficulties(_features(X, predicted, self.knots)))

    def _log_difficulties(self, features: Floats32) -> Floats:
        log_difficulties = features[:, self.columns] @ self.coef + self.intercept
        return log_difficulties.clip(*self.bounds)


def _folds(sites: Sites) -> Indices:
    """Return each row's fold. Folds hold whole environments, if there are several."""
    if len(sites) == 1:
        return assign_folds(sites, _N_FOLDS, np.random.RandomState(0))
    # Number the environments by first appearance, so that their names affect no fold.
    return pd.factorize(sites.index)[0] % _N_FOLDS


def _features(X: NDArray[Any], predicted: Floats, knots: Floats) -> Floats32:
    """Return the columns, their absolute values, and a linear spline of the prediction.

    These let the error grow along a column, towards both ends of a column, or with the
    prediction.
    """
    # Each piece of the spline rises from 0 at one knot to 1 at the next.
    knot_distances = np.diff(knots).clip(_MIN_KNOT_DISTANCE)
    spline = ((predicted[:, None] - knots[:-1]) / knot_distances).clip(0, 1)
    blocks = [X, _ABSOLUTE_VALUE_FACTOR * np.abs(X), _SPLINE_FACTOR * spline]
    return np.hstack(blocks, dtype=np.float32)
