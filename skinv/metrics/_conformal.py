"""Intervals and sets that are calibrated on the errors in held-out environments."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import ridge_regression

from .._core._checks import check_coverage
from .._core._columns import clip_outliers
from .._core._groups import verdict_weights
from .._core._persistence import VersionedStateMixin
from ..exceptions import EnvironmentWarning

_Floats = NDArray[np.float64]

_MOST_FEATURES, _MOST_ROWS = 30, 10_000
_RIDGES = (0.03, 0.3, 3)  # times the number of rows


@dataclass(eq=False)
class _HeldOutErrors(VersionedStateMixin):
    """A model's predictions of rows from environments that it had not seen.

    `y` is the target or the class's column. `scales` is how hard each row looked.
    """

    predicted: NDArray[Any]
    y: NDArray[Any]
    index: NDArray[np.intp]
    sample_weight: _Floats
    scales: Any = 1.0

    def intervals(
        self, predicted: _Floats, scales: Any, coverage: float, conservative: bool
    ) -> _Floats:
        scores = np.abs(self.y - self.predicted) / self.scales
        reach = self._quantile(scores, coverage, conservative) * scales
        return np.column_stack([predicted - reach, predicted + reach])

    def sets(
        self, probabilities: _Floats, coverage: float, conservative: bool
    ) -> NDArray[np.bool_]:
        scores = _doubts(self.predicted)[np.arange(len(self.y)), self.y]
        return _doubts(probabilities) <= self._quantile(scores, coverage, conservative)

    def _quantile(self, scores: _Floats, coverage: float, conservative: bool) -> float:
        """Give each environment an equal share, and the next row or environment one."""
        check_coverage(coverage)
        sizes = np.bincount(self.index)
        shares = (sizes > 0) if conservative else verdict_weights(sizes)
        totals = np.bincount(self.index, self.sample_weight).clip(1e-300)
        weights = self.sample_weight * (shares / totals)[self.index]
        n = np.count_nonzero(shares if conservative else weights)
        level = coverage * (n + 1) / n - 1e-12
        if level > 1:
            units = "environments" if conservative else "rows"
            result = "is unbounded" if conservative else "covers just those"
            warnings.warn(
                f"A coverage of {coverage:g} takes "
                f"{np.ceil(coverage / (1 - coverage) - 1e-9):.0f} held-out {units}, "
                f"but there are {n}, so the result {result}. Lower it, or add {units}.",
                EnvironmentWarning,
                stacklevel=4,
            )
            return np.inf if conservative else float(scores.max())
        order = np.argsort(scores)
        reached = weights[order].cumsum() / weights.sum()
        return float(scores[order[np.searchsorted(reached[:-1], level)]])


def _doubts(probabilities: NDArray[Any]) -> _Floats:
    """Rank the classes for a set. The likeliest is always in, so that none is empty."""
    doubts = 1 - probabilities.astype(np.float64)
    doubts[np.arange(len(doubts)), probabilities.argmax(axis=1)] = -1
    return doubts


@dataclass(eq=False)
class _Difficulty(VersionedStateMixin):
    """Predicts the logarithm of an error's size, from the row and its prediction."""

    knots: _Floats
    columns: NDArray[np.intp]
    coef: _Floats
    intercept: float
    bounds: _Floats

    @classmethod
    def cross_fit(cls, X: NDArray[Any], errors: _HeldOutErrors) -> tuple[Self, _Floats]:
        """Return the model, and each row's scale by a model that had not seen it."""
        predicted, sizes = errors.predicted, np.abs(errors.y - errors.predicted)
        # Without an offset, the errors that happen to be near 0 would decide the fit.
        logs = np.log(sizes + (0.3 * clip_outliers(sizes).mean() or 1e-300))
        knots = np.quantile(predicted, [0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1])
        features = _features(X, predicted, knots)
        units = pd.factorize(errors.index)[0]
        folds = (units if units.any() else np.arange(len(units))) % 3

        def fit(rows: NDArray[np.bool_], ridge: float) -> Any:
            (chosen,) = np.nonzero(rows if rows.any() else ~rows)
            chosen = chosen[:: 1 + len(chosen) // _MOST_ROWS]
            return cls._fit(features[chosen], logs[chosen], ridge, knots)

        held_out = np.empty((len(_RIDGES), len(logs)))
        for fold in np.unique(folds):
            for i, ridge in enumerate(_RIDGES):
                model = fit(folds != fold, ridge)
                held_out[i, folds == fold] = model._logs(features[folds == fold])
        best = ((held_out - logs) ** 2).sum(axis=1).argmin()
        return fit(folds >= 0, _RIDGES[best]), np.exp(held_out[best])

    @classmethod
    def _fit(
        cls, features: NDArray[Any], logs: _Floats, ridge: float, knots: _Floats
    ) -> Self:
        means, target = features.mean(axis=0), logs - logs.mean()
        features = features - means
        links = np.abs(target.astype(features.dtype) @ features)
        columns = np.argsort(-links, kind="stable")[:_MOST_FEATURES]
        features = features[:, columns].astype(np.float64)
        coef = ridge_regression(features, target, ridge * len(target))
        bounds = np.quantile(logs.mean() + features @ coef, [0, 1])
        return cls(knots, columns, coef, logs.mean() - means[columns] @ coef, bounds)

    def predict(self, X: NDArray[Any], predicted: _Floats) -> _Floats:
        return np.exp(self._logs(_features(X, predicted, self.knots)))

    def _logs(self, features: NDArray[Any]) -> _Floats:
        return (features[:, self.columns] @ self.coef + self.intercept).clip(
            *self.bounds
        )


def _features(X: NDArray[Any], predicted: _Floats, knots: _Floats) -> NDArray[Any]:
    """Errors may grow along a column or at both its ends, and with the prediction."""
    steps = (predicted[:, None] - knots[:-1]) / np.diff(knots).clip(1e-150)
    return np.hstack([X, 1.5 * np.abs(X), 3 * steps.clip(0, 1)], dtype=np.float32)
