"""A correction that depends on the features, for a site with many labels.

Recalibration can only move and stretch a model's predictions. Here a few local models,
linear ones and forests, learn from the site's labelled rows. Each proposes a *step*: a
change to the model's raw scores, its predictions on the scale of the link. The steps
are blended by stacking, with weights that are fitted on out-of-fold steps.
``_labelled.py`` keeps the correction only if it clearly lowers the held-out loss.

`Z` is the rows' encoded features, of shape (rows, features), and `raw` has the shape
(rows, k), where k is the number of classes, or 1 for a continuous target.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.linear_model import RidgeCV

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices, Target
from .._outcomes import Outcome
from ..ensemble import _ForestClassifier, _ForestRegressor
from ..linear_model import AnchorClassifier

# For features of about unit size, the least of these ridge penalties has almost no
# effect, and the greatest shrinks the step almost to 0.
_RIDGE_ALPHAS = np.logspace(-1, 4, 11)
# The L2 penalty on the stacking weights, in units of the log-likelihood. It is set by
# judgement. A larger penalty guards better against a chance gain, but also gives up
# more of a true gain.
_STACKING_PENALTY = 2.0
# The next four values are set by judgement.
# The least mean Hessian that a classifier's Newton step is divided by.
_MIN_HESSIAN = 0.02
# A local classifier's probabilities get this share of the original's added to them, and
# this constant. A class that the local labels lack then stays possible.
_ORIGINAL_SHARE = 0.02
_ADDED_PROBABILITY = 1e-4
# The raw scores are repeated, to about one column for this many features, so that a
# tree's random choice of columns often includes them.
_FEATURES_PER_SCORE_COLUMN = 8


@dataclass(eq=False)
class _LocalCorrection(VersionedStateMixin):
    """The fitted local models, and the weights that blend their steps."""

    task: str  # "regression" or "classification"
    coef: Floats  # of a ridge regression of the residuals, of shape (features, k)
    intercept: Floats
    learners: list[BaseEstimator]  # the other local models, which depend on the task
    weights: Floats | None = None  # one for each step, once they have been fitted

    @classmethod
    def cross_fit(
        cls,
        outcome: Outcome,
        Z: NDArray[Any],
        raw: Floats,
        y: Target,
        folds: Indices,
        label_weight: float,
    ) -> tuple[Self, Floats]:
        """Return the correction, and each row's blended out-of-fold step.

        `folds` has each row's fold. `label_weight` is 1 over the design effect.
        """
        by_fold = []
        for fold in np.unique(folds):
            test = folds == fold
            without_fold = cls._fit(outcome, Z[~test], raw[~test], y[~test])
            by_fold.append(without_fold._steps(Z[test], raw[test]))
        # The steps are in the order of the folds. Put them back into the order of the
        # rows.
        sorted_by_fold = np.argsort(folds, kind="stable")
        steps = np.concatenate(by_fold)[np.argsort(sorted_by_fold)]

        correction = cls._fit(outcome, Z, raw, y)
        correction.weights = _stacking_weights(outcome, steps, raw, y, label_weight)
        return correction, steps @ correction.weights

    @classmethod
    def _fit(cls, outcome: Outcome, Z: NDArray[Any], raw: Floats, y: Target) -> Self:
        """Fit the local models on these rows. The stacking weights are left unset."""
        family = outcome.family
        learners = _LEARNERS[outcome.task]
        # As in gradient boosting, a row's residual is its Newton step. The working
        # response is the labels as numbers in the shape of `raw`, with outliers
        # winsorised.
        columns = family.working_response(outcome.columns(y), raw, None)
        gradient, hessian = family.gradient_hessian(columns, raw)
        residuals = -gradient / learners.damp(hessian.mean())

        ridge = RidgeCV(_RIDGE_ALPHAS).fit(Z.astype(np.float64), residuals)
        return cls(
            task=outcome.task,
            coef=np.reshape(ridge.coef_, (raw.shape[1], -1)).T,
            intercept=np.ravel(ridge.intercept_),
            learners=learners.fit(_with_raw_scores(Z, raw), raw, residuals, y),
        )

    def _steps(self, Z: NDArray[Any], raw: Floats) -> Floats:
        """Return every model's step, in an array of shape (rows, k, steps)."""
        ridge = Z @ self.coef + self.intercept
        others = _LEARNERS[self.task].steps(
            self.learners, _with_raw_scores(Z, raw), raw
        )
        return np.stack([ridge, *others], axis=-1)

    def apply(self, Z: NDArray[Any], raw: Floats) -> Floats:
        """Return the raw scores with the blended step added."""
        assert self.weights is not None
        return raw + self._steps(Z, raw) @ self.weights


class _RegressionLearners:
    """Two forests: one learns the target afresh, and one learns the residuals."""

    def damp(self, hessian: float) -> float:
        """Return the divisor of the Newton step, given the rows' mean Hessian."""
        return hessian

    def fit(
        self, X: Floats, raw: Floats, residuals: Floats, y: Target
    ) -> list[BaseEstimator]:
        return [
            _ForestRegressor(random_state=0).fit(X, raw[:, 0] + residuals[:, 0]),
            _ForestRegressor(random_state=0).fit(X, residuals[:, 0]),
        ]

    def steps(
        self, learners: list[BaseEstimator], X: Floats, raw: Floats
    ) -> list[Floats]:
        """Return each forest's change to the raw scores, of shape (rows, 1)."""
        of_target, of_residuals = learners
        return [of_target.predict(X)[:, None] - raw, of_residuals.predict(X)[:, None]]


class _ClassificationLearners:
    """A forest and a logistic regression, which both learn the classes afresh."""

    def damp(self, hessian: float) -> float:
        """Return the divisor of the Newton step, given the rows' mean Hessian."""
        # Near certainty the Hessian vanishes, and Newton's step would overshoot. The
        # step is halved because the other classes' logits move the opposite way.
        return 2 * max(_MIN_HESSIAN, hessian)

    def fit(
        self, X: Floats, raw: Floats, residuals: Floats, y: Target
    ) -> list[BaseEstimator]:
        if np.ptp(y) == 0:  # a fold's training rows may hold just one class
            return []
        return [
            _ForestClassifier(random_state=0).fit(X, y),
            # With gamma=1, this is a plain logistic regression with an L2 penalty.
            AnchorClassifier(gamma=1, alpha=3).fit(X, y),
        ]

    def steps(
        self, learners: list[BaseEstimator], X: Floats, raw: Floats
    ) -> list[Floats]:
        """Return three changes to the logits, each of shape (rows, classes)."""
        if not learners:
            return [np.zeros_like(raw)] * 3
        forest, linear = (_log_probabilities(each, X, raw) for each in learners)
        # The first and the last step replace the logits by a local model's. A forest is
        # underconfident, so the second step adds the forest's logits instead.
        return [forest - raw, forest, linear - raw]


_LEARNERS: dict[str, _RegressionLearners | _ClassificationLearners] = {
    "regression": _RegressionLearners(),
    "classification": _ClassificationLearners(),
}


def _log_probabilities(learner: BaseEstimator, X: Floats, logits: Floats) -> Floats:
    """Return a local classifier's log probabilities, in the shape of the `logits`."""
    probabilities = _ORIGINAL_SHARE * softmax(logits, axis=1) + _ADDED_PROBABILITY
    probabilities[:, learner.classes_] += learner.predict_proba(X)
    return np.log(probabilities)


def _with_raw_scores(Z: NDArray[Any], raw: Floats) -> Floats:
    """Add the model's own scores to the features, for the local models to build on."""
    n_scores = raw.shape[1]
    if n_scores > 1:  # logits matter only in their differences
        raw = raw - raw.mean(axis=1, keepdims=True)
    n_copies = 1 + Z.shape[1] // (_FEATURES_PER_SCORE_COLUMN * n_scores)
    return np.hstack([Z, np.tile(raw, n_copies)])


def _stacking_weights(
    outcome: Outcome, steps: Floats, raw: Floats, y: Target, label_weight: float
) -> Floats:
    """Return a weight from 0 to 1 for each step, by penalised maximum likelihood.

    `steps` has the shape (rows, k, steps), and holds out-of-fold changes to `raw`.
    """
    family = outcome.family
    columns = family.working_response(outcome.columns(y), raw, None)
    dispersion = family.dispersion(columns, raw, centred=False)
    if dispersion == 0:
        dispersion = 1.0
    before = family.objective(columns, raw)

    def objective(weights: Floats) -> float:
        increases = family.objective(columns, raw + steps @ weights) - before
        penalty = _STACKING_PENALTY * weights @ weights
        return float(label_weight * increases.sum() / dispersion + penalty)

    n_steps = steps.shape[-1]
    bounds = [(0, 1)] * n_steps
    return minimize(objective, np.zeros(n_steps), bounds=bounds, method="SLSQP").x
