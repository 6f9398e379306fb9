"""A correction that depends on the features, for a site with many labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import RidgeCV

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices
from .._outcomes import Outcome
from ..ensemble import _ForestClassifier, _ForestRegressor
from ..linear_model import AnchorClassifier

LEAST_CORRECTION_LABELS = 40
_RIDGES = np.logspace(-1, 4, 11)
# A weight of 1 must gain as much as this many rows' loss.
_CAUTION = 2.0


@dataclass(eq=False)
class _LocalCorrection(VersionedStateMixin):
    """Local learners each propose a step from the raw scores, and `weights` mixes them.

    `coef` is a ridge regression of the errors. The other `learners` suit the `task`.
    """

    task: str
    coef: Floats
    intercept: Floats
    learners: list[Any]
    weights: Any = None

    @classmethod
    def cross_fit(
        cls,
        outcome: Outcome,
        Z: NDArray[Any],
        raw: Floats,
        y: NDArray[Any],
        folds: Indices,
        worth: float,
    ) -> tuple[Self, Floats]:
        """Return the correction, and each row's step by learners that never saw it."""
        parts = [
            cls._fit(outcome, Z[~test], raw[~test], y[~test])._steps(Z[test], raw[test])
            for test in folds == np.unique(folds)[:, None]
        ]
        steps = np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
        correction = cls._fit(outcome, Z, raw, y)
        correction.weights = _weigh(outcome, steps, raw, y, worth)
        return correction, steps @ correction.weights

    @classmethod
    def _fit(
        cls, outcome: Outcome, Z: NDArray[Any], raw: Floats, y: NDArray[Any]
    ) -> Self:
        gradient, hessian = outcome.family.gradient_hessian(
            outcome.family.working_response(outcome.columns(y), raw, None), raw
        )
        proposer = _PROPOSERS[outcome.task]
        errors = -gradient / proposer.damped(hessian.mean())
        ridge = RidgeCV(_RIDGES).fit(Z.astype(np.float64), errors)
        coef = np.reshape(ridge.coef_, (raw.shape[1], -1)).T
        learners = proposer.fit(_with_raw_scores(Z, raw), raw, errors, y)
        return cls(outcome.task, coef, np.ravel(ridge.intercept_), learners)

    def _steps(self, Z: NDArray[Any], raw: Floats) -> Floats:
        """Return an array of rows x raw scores x proposals."""
        steps = _PROPOSERS[self.task].steps(
            self.learners, _with_raw_scores(Z, raw), raw
        )
        return np.stack([Z @ self.coef + self.intercept, *steps], axis=-1)

    def apply(self, Z: NDArray[Any], raw: Floats) -> Floats:
        return raw + self._steps(Z, raw) @ self.weights


class _Values:
    """Forests of the corrected scores, and of the errors."""

    def damped(self, hessian: float) -> float:
        return hessian

    def fit(self, X: Floats, raw: Floats, errors: Floats, y: Any) -> list[Any]:
        targets = raw[:, 0] + errors[:, 0], errors[:, 0]
        return [_ForestRegressor(random_state=0).fit(X, each) for each in targets]

    def steps(self, learners: list[Any], X: Floats, raw: Floats) -> list[Floats]:
        whole, errors = (each.predict(X)[:, None] for each in learners)
        return [whole - raw, errors]


class _Classes:
    """A forest and a linear model of the classes, unless the rows hold just one."""

    def damped(self, hessian: float) -> float:
        return 2 * max(0.02, hessian)

    def fit(self, X: Floats, raw: Floats, errors: Floats, y: Any) -> list[Any]:
        kinds = _ForestClassifier(random_state=0), AnchorClassifier(1, alpha=3)
        return [kind.fit(X, y) for kind in kinds if np.ptp(y)]

    def steps(self, learners: list[Any], X: Floats, raw: Floats) -> list[Floats]:
        if not learners:
            return [np.zeros_like(raw)] * 3
        forest, linear = (_votes(each, X, raw) for each in learners)
        # A forest is too timid, so its votes may also be added to the logits.
        return [forest - raw, forest, linear - raw]


_PROPOSERS: dict[str, _Values | _Classes] = {
    "regression": _Values(),
    "classification": _Classes(),
}


def _votes(learner: Any, X: Floats, logits: Floats) -> Floats:
    """Return its log probabilities, with a little left for classes that it lacks."""
    p = 0.02 * softmax(logits, axis=1) + 1e-4
    p[:, learner.classes_] += learner.predict_proba(X)
    return np.log(p)


def _with_raw_scores(Z: NDArray[Any], raw: Floats) -> Floats:
    # Several scores matter only in their differences.
    raw = raw - raw.mean(axis=1, keepdims=True) if raw.shape[1] > 1 else raw
    # Repeated, so that a tree's random choice of columns often includes them.
    return np.hstack([Z, *[raw] * (1 + Z.shape[1] // (8 * raw.shape[1]))])


def _weigh(
    outcome: Outcome, steps: Floats, raw: Floats, y: NDArray[Any], worth: float
) -> Floats:
    columns = outcome.family.working_response(outcome.columns(y), raw, None)
    noise = outcome.family.dispersion(columns, raw, centred=False) or 1.0
    before = outcome.family.objective(columns, raw)

    def objective(weights: Floats) -> float:
        rises = outcome.family.objective(columns, raw + steps @ weights) - before
        return float(worth * rises.sum() / noise + _CAUTION * weights @ weights)

    n = steps.shape[-1]
    return minimize(objective, np.zeros(n), bounds=[(0, 1)] * n, method="SLSQP").x
