"""A correction that depends on the features, for a site with many labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import RidgeCV

from .._core._persistence import VersionedStateMixin
from ..ensemble import _ForestClassifier, _ForestRegressor
from ..linear_model import AnchorClassifier
from ..metrics._logits import mean_loss
from ._shift import tamed_errors

_Floats = NDArray[np.float64]

LEAST_CORRECTION_LABELS = 40
_FOLDS = 5
_RIDGES = np.logspace(-1, 4, 11)
# A weight of 1 must gain as much as this many rows' loss.
_CAUTION = 2.0


@dataclass(eq=False)
class _Correction(VersionedStateMixin):
    """Local learners each propose a step from the logits, and `weights` mixes them.

    `coef` is a ridge regression of the errors. In regression the `learners` are forests
    of the target and of the errors, and for classes a forest and a linear model.
    """

    coef: _Floats
    intercept: _Floats
    learners: list[Any]
    weights: Any = None

    @classmethod
    def cross_fit(
        cls, Z: NDArray[Any], logits: _Floats, y: NDArray[Any]
    ) -> tuple[Self, _Floats]:
        """Return the correction, and each row's step by learners that never saw it."""
        folds = np.random.default_rng(0).permutation(len(y)) % _FOLDS
        parts = [
            cls._fit(Z[~test], logits[~test], y[~test])._steps(Z[test], logits[test])
            for test in folds == np.arange(_FOLDS)[:, None]
        ]
        steps = np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
        correction = cls._fit(Z, logits, y)
        correction.weights = _weigh(steps, logits, y)
        return correction, steps @ correction.weights

    @classmethod
    def _fit(cls, Z: NDArray[Any], logits: _Floats, y: NDArray[Any]) -> Self:
        both = _with_logits(Z, logits)
        if logits.shape[1] == 1:
            errors = tamed_errors(logits, y)[:, None]
            targets = [logits[:, 0] + errors[:, 0], errors[:, 0]]
            learners = [_ForestRegressor(random_state=0).fit(both, t) for t in targets]
        else:
            p = softmax(logits, axis=1)
            curvature = 2 * max(0.02, np.mean(p * (1 - p)))
            errors = (np.eye(p.shape[1])[y] - p) / curvature
            kinds = _ForestClassifier(random_state=0), AnchorClassifier(1, alpha=3)
            learners = [kind.fit(both, y) for kind in kinds if np.ptp(y)]
        ridge = RidgeCV(_RIDGES).fit(Z.astype(np.float64), errors)
        coef = np.reshape(ridge.coef_, (logits.shape[1], -1)).T
        return cls(coef, np.ravel(ridge.intercept_), learners)

    def _steps(self, Z: NDArray[Any], logits: _Floats) -> _Floats:
        """Return an array of rows x logits x proposals."""
        both, steps = _with_logits(Z, logits), [Z @ self.coef + self.intercept]
        if logits.shape[1] == 1:
            whole, errors = (each.predict(both)[:, None] for each in self.learners)
            steps += [whole - logits, errors]
        elif not self.learners:  # the rows held one class
            steps += [0 * logits] * 3
        else:
            forest, linear = (_votes(each, both, logits) for each in self.learners)
            # A forest is too timid, so its votes may also be added to the logits.
            steps += [forest - logits, forest, linear - logits]
        return np.stack(steps, axis=-1)

    def apply(self, Z: NDArray[Any], logits: _Floats) -> _Floats:
        return logits + self._steps(Z, logits) @ self.weights


def _votes(learner: Any, X: _Floats, logits: _Floats) -> _Floats:
    """Return its log probabilities, with a little left for classes that it lacks."""
    p = 0.02 * softmax(logits, axis=1) + 1e-4
    p[:, learner.classes_] += learner.predict_proba(X)
    return np.log(p)


def _with_logits(Z: NDArray[Any], logits: _Floats) -> _Floats:
    # Repeated, so that a tree's random choice of columns often includes them.
    if logits.shape[1] > 1:
        logits = logits - logits.mean(axis=1, keepdims=True)
    return np.hstack([Z, *[logits] * (1 + Z.shape[1] // (8 * logits.shape[1]))])


def _weigh(steps: _Floats, logits: _Floats, y: NDArray[Any]) -> _Floats:
    # The squared error is counted in units of its present value, as a log loss is.
    unit = 1.0
    if logits.shape[1] == 1:
        y = logits[:, 0] + tamed_errors(logits, y)
        unit = 2 * mean_loss(logits, y) or 1.0

    def objective(weights: _Floats) -> float:
        loss = mean_loss(logits + steps @ weights, y) / unit
        return float(len(y) * loss + _CAUTION * weights @ weights)

    n = steps.shape[-1]
    return minimize(objective, np.zeros(n), bounds=[(0, 1)] * n, method="SLSQP").x
