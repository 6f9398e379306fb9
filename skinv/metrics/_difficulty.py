"""How hard a row is to predict, by which its interval is scaled."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import ridge_regression

from .._core._columns import clip_outliers
from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices, Mask
from .._outcomes import nonconformity_of
from ._record import HeldOutPredictions

_FOLDS, _MOST_FEATURES, _MOST_ROWS = 3, 30, 10_000
_RIDGES = (0.03, 0.3, 3)  # times the number of rows


@dataclass(eq=False)
class _Difficulty(VersionedStateMixin):
    """Predicts the logarithm of an error's size, from the row and its prediction."""

    knots: Floats
    columns: Indices
    coef: Floats
    intercept: float
    bounds: Floats

    @classmethod
    def cross_fit(
        cls, X: NDArray[Any], record: HeldOutPredictions, model: str
    ) -> tuple[Self, Floats]:
        """Return the model, and each row's scale by a model that had not seen it."""
        predicted = record.prediction(model)
        sizes = nonconformity_of(record.outcome).scores(record.target, predicted)
        # Without an offset, the errors that happen to be near 0 would decide the fit.
        logs = np.log(sizes + (0.3 * clip_outliers(sizes).mean() or 1e-300))
        knots = np.quantile(predicted, [0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1])
        features = _features(X, predicted, knots)
        folds = pd.factorize(record.sites.index)[0] % _FOLDS
        if not folds.any():
            folds = record.sites.assign_folds(_FOLDS, np.random.RandomState(0))

        def fit(rows: Mask, ridge: float) -> Any:
            (chosen,) = np.nonzero(rows if rows.any() else ~rows)
            chosen = chosen[:: 1 + len(chosen) // _MOST_ROWS]
            return cls._fit(features[chosen], logs[chosen], ridge, knots)

        held_out = np.empty((len(_RIDGES), len(logs)))
        for fold in np.unique(folds):
            for i, ridge in enumerate(_RIDGES):
                fitted = fit(folds != fold, ridge)
                held_out[i, folds == fold] = fitted._logs(features[folds == fold])
        best = ((held_out - logs) ** 2).sum(axis=1).argmin()
        return fit(folds >= 0, _RIDGES[best]), np.exp(held_out[best])

    @classmethod
    def _fit(
        cls, features: NDArray[Any], logs: Floats, ridge: float, knots: Floats
    ) -> Self:
        means, target = features.mean(axis=0), logs - logs.mean()
        features = features - means
        links = np.abs(target.astype(features.dtype) @ features)
        columns = np.argsort(-links, kind="stable")[:_MOST_FEATURES]
        features = features[:, columns].astype(np.float64)
        coef = ridge_regression(features, target, ridge * len(target))
        bounds = np.quantile(logs.mean() + features @ coef, [0, 1])
        return cls(knots, columns, coef, logs.mean() - means[columns] @ coef, bounds)

    def predict(self, X: NDArray[Any], predicted: Floats) -> Floats:
        return np.exp(self._logs(_features(X, predicted, self.knots)))

    def _logs(self, features: NDArray[Any]) -> Floats:
        return (features[:, self.columns] @ self.coef + self.intercept).clip(
            *self.bounds
        )


def _features(X: NDArray[Any], predicted: Floats, knots: Floats) -> NDArray[Any]:
    """Errors may grow along a column or at both its ends, and with the prediction."""
    steps = (predicted[:, None] - knots[:-1]) / np.diff(knots).clip(1e-150)
    return np.hstack([X, 1.5 * np.abs(X), 3 * steps.clip(0, 1)], dtype=np.float32)
