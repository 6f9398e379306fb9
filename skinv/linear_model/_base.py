"""The anchor loss, and what the estimators that minimise it share."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core._checks import check_sample_weight
from .._core._groups import missing_groups_error
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sites import Sites
from .._core._sklearn import Interval, check_params
from .._core._types import Floats, MatrixLike
from .._outcomes import Outcome, outcome_of, training_target

# A weak prior on an environment's own offset, which keeps it finite with one class.
_OFFSET_PRECISION = 0.25


class AnchorLoss:
    """The loss of raw scores, of shape (rows, outputs).

    It is the outcome's objective, plus (gamma - 1) / 2 times the square of the mean
    residual in the row's environment. Under a squared error, a gamma below 1 equals an
    offset for each environment, penalised with gamma / (1 - gamma). Under any other
    loss the two differ, and the offsets are used.
    """

    def __init__(self, outcome: Outcome, targets: Floats, sites: Sites, gamma: float):
        assert sites.sample_weight is not None
        self.outcome, self.targets, self.sites = outcome, targets, sites
        self.weights, self.masses = sites.sample_weight[:, None], sites.masses[:, None]
        self.gamma = gamma
        self.mean = np.average(targets, axis=0, weights=sites.sample_weight)
        self.best_constant = outcome.intercept(self.mean)
        at_constant = outcome.gradient_hessian(self.mean, self.best_constant[None])
        self.curvature = at_constant[1][0]
        self.has_offsets = gamma < 1 and not outcome.constant_hessian
        if self.has_offsets:
            self.offset_precision = (
                gamma / (1 - gamma) * self.masses * self.curvature + _OFFSET_PRECISION
            )

    def value(self, raw: Floats) -> float:
        """Return the loss, without the penalty on any offsets."""
        total = np.vdot(self.weights, self.outcome.objective(self.targets, raw))
        if self.gamma != 1 and not self.has_offsets:
            means = self.sites.mean(self.outcome.gradient_hessian(self.targets, raw)[0])
            total += (self.gamma - 1) / 2 * np.sum(self.masses * means**2)
        return float(total)

    def derivatives(self, raw: Floats) -> tuple[Floats, Floats]:
        """Return each row's gradient, and its plain loss's curvature, unweighted."""
        gradient, curvature = self.outcome.gradient_hessian(self.targets, raw)
        if self.gamma != 1 and not self.has_offsets:
            means = (self.gamma - 1) * self.sites.mean(gradient)[self.sites.index]
            gradient += self.outcome.hessian_times(raw, means)
        return gradient, curvature


class BaseAnchorModel(VersionedStateMixin, BaseEstimator):
    """A subclass supplies ``_minimise(X, loss)`` and ``_raw_scores(X)``."""

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    gamma: float = 1  # for a subclass that minimises the plain loss

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "gamma": [Interval(Real, 0, None, closed="left")]
    }

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Minimise the anchor loss.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers. `skinv.preprocessing.make_table_encoder` makes them of a raw table.
        y : array-like of shape (n_samples,)
            The targets.
        groups : array-like of shape (n_samples,), default=None
            Each row's environment. Required, unless ``gamma=1`` ignores it.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight.

        Returns
        -------
        self
        """
        with fitted_aside(self) as model:
            model._fit(X, y, groups, sample_weight)
        return self

    def _fit(self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any) -> None:
        check_params(self)
        X = self._validate_features(X, reset=True)
        weights = check_sample_weight(sample_weight, X.shape[0])
        outcome, target = training_target(self, y, weights)
        sites = Sites.of(np.zeros(len(weights)))
        if self.gamma != 1:
            if groups is None:
                raise missing_groups_error(type(self).__name__, "Or set gamma=1.")
            sites = Sites.read(groups, len(weights), type(self).__name__)
            self.environments_ = sites.names
        sites.sample_weight = weights
        self._minimise(
            X, AnchorLoss(outcome, outcome.columns(target), sites, self.gamma)
        )

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict each row's target, as in a new environment."""
        prediction = self._predict(X)
        outcome = outcome_of(self)
        return outcome.decode(outcome.decide(prediction))

    def _predict(self, X: MatrixLike) -> Floats:
        raw = self._scores(X)
        return outcome_of(self).inverse(raw)

    def _scores(self, X: MatrixLike) -> Floats:
        check_is_fitted(self)
        return self._raw_scores(self._validate_features(X, reset=False))

    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=not self.__sklearn_tags__().input_tags.allow_nan,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class AnchorClassifierMixin(ClassifierMixin):
    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the log-odds of ``classes_[1]``, or for more classes, a logit each."""
        raw = self._scores(X)
        return raw[:, 0] if len(self.classes_) == 2 else raw

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return self._predict(X)
