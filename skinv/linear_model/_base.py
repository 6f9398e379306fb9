"""The loss of anchor regression, and the base of the estimators that minimise it.

Anchor regression (Rothenhäusler, Meinshausen, Bühlmann and Peters 2021) gives extra
weight, gamma, to the error that all rows of an environment share. That guards against
shifts of the kind seen between the environments. The linear models of this package
build on these classes, and so do the boosters, forests and networks of ``ensemble``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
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
from .._outcomes import Outcome, outcome_of, responder_of, training_target

# The precision of a weak normal prior on each environment's offset. The prior keeps the
# offset finite in an environment that has only one class, and has a standard deviation
# of 2 on the logit scale. A higher precision would shrink small environments' offsets
# more.
_OFFSET_PRECISION = 0.25


@dataclass(eq=False)
class AnchorLoss:
    """The anchor loss on the training rows, as a function of a model's raw scores.

    Raw scores have the shape (n_samples, n_outputs), and are on the scale of the link
    function: logits for classes, say. The loss sums, over the rows, the outcome's
    ordinary loss plus (gamma - 1) / 2 times the squared mean residual of the row's
    environment.

    That second part is the *anchor term*. For a squared error and a gamma below 1, it
    is equivalent to fitting an *offset* (a random intercept) for each environment, with
    a ridge penalty of gamma / (1 - gamma). For any other loss there is no such
    equivalence, and a gamma below 1 uses offsets in place of the anchor term. The
    estimator must then add the offsets to the raw scores, and their penalty to the
    loss.
    """

    outcome: Outcome  # the kind of target, which supplies the ordinary loss
    targets: Floats  # of the same shape as the raw scores
    sites: Sites  # each row's environment and its sample weight
    gamma: float

    @cached_property
    def weights(self) -> Floats:
        """The sample weights, of shape (n_samples, 1)."""
        assert self.sites.sample_weight is not None
        return self.sites.sample_weight[:, None]

    @cached_property
    def masses(self) -> Floats:
        """Each environment's total weight, of shape (n_environments, 1)."""
        return self.sites.total_weights[:, None]

    @cached_property
    def mean(self) -> Floats:
        """The weighted mean of the targets, of shape (n_outputs,)."""
        return np.average(self.targets, axis=0, weights=self.sites.sample_weight)

    @cached_property
    def best_constant(self) -> Floats:
        """The raw score that predicts `mean`."""
        # `family.intercept` applies the link function.
        return self.outcome.family.intercept(self.mean)

    @cached_property
    def curvature(self) -> Floats:
        """The second derivative of a row's ordinary loss at `best_constant`."""
        _, hessian = self.outcome.family.gradient_hessian(
            self.mean, self.best_constant[None]
        )
        return hessian[0]

    @property
    def has_offsets(self) -> bool:
        """Whether the estimator must fit an offset for each environment."""
        # Only the squared error has a constant Hessian.
        return self.gamma < 1 and not self.outcome.family.constant_hessian

    @cached_property
    def offset_precision(self) -> Floats:
        """The ridge penalty on the offsets, of shape (n_environments, n_outputs)."""
        # The penalty for a squared error is scaled to this loss by the environment's
        # total curvature, which is its weight times a row's second derivative.
        ratio = self.gamma / (1 - self.gamma)
        return ratio * self.masses * self.curvature + _OFFSET_PRECISION

    @property
    def _has_anchor_term(self) -> bool:
        return self.gamma != 1 and not self.has_offsets

    def value(self, raw: Floats) -> float:
        """Return the weighted sum of the loss, without the penalty on any offsets."""
        total = np.vdot(self.weights, self.outcome.family.objective(self.targets, raw))
        if self._has_anchor_term:
            # Under a canonical link, the ordinary loss's gradient is the residual.
            residuals, _ = self.outcome.family.gradient_hessian(self.targets, raw)
            means = self.sites.mean(residuals)
            total += (self.gamma - 1) / 2 * np.sum(self.masses * means**2)
        return float(total)

    def derivatives(self, raw: Floats) -> tuple[Floats, Floats]:
        """Return the gradient by `raw`, and the ordinary loss's second derivative.

        Both have the shape of `raw`, and are not yet multiplied by `weights`.
        """
        gradient, curvature = self.outcome.family.gradient_hessian(self.targets, raw)
        if self._has_anchor_term:
            # The anchor term depends on `raw` through the residuals. Their derivative
            # is the ordinary loss's Hessian, so the chain rule multiplies by that
            # Hessian.
            means = (self.gamma - 1) * self.sites.mean(gradient)[self.sites.index]
            gradient += self.outcome.family.hessian_times(raw, means)
        return gradient, curvature


class BaseAnchorModel(VersionedStateMixin, BaseEstimator):
    """Checks the input, builds the `AnchorLoss`, and turns raw scores into predictions.

    A subclass supplies two methods. ``_minimise(X, loss)`` sets its fitted attributes,
    and ``_raw_scores(X)`` returns an array of shape (n_samples, n_outputs).
    """

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    # A subclass without the parameter `gamma` inherits 1, which is the ordinary loss.
    gamma: float = 1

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
            Numeric features. `skinv.preprocessing.make_table_encoder` encodes a raw
            table.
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
        # A copy is fitted, so that a failed fit leaves this estimator as it was.
        with fitted_aside(self) as model:
            model._fit(X, y, groups, sample_weight)
        return self

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> None:
        """Check the arguments, build the loss, and let the subclass minimise it."""
        check_params(self)
        X = self._validate_features(X, reset=True)
        weights = check_sample_weight(sample_weight, X.shape[0])
        outcome, target = training_target(self, y, weights)
        if self.gamma == 1:  # no anchor term, so all rows can share one environment
            sites = Sites.of(np.zeros(len(weights)))
        else:
            if groups is None:
                raise missing_groups_error(type(self).__name__, "Or set gamma=1.")
            sites = Sites.read(groups, len(weights), type(self).__name__)
            self.environments_ = sites.names
        sites.sample_weight = weights
        # `columns` gives the target as a matrix of numbers, such as class indicators.
        loss = AnchorLoss(outcome, outcome.columns(target), sites, self.gamma)
        self._minimise(X, loss)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict each row's target, as in a new environment."""
        prediction = self._predict(X)
        outcome = outcome_of(self)
        # For classes, `decide` picks the likeliest one, and `decode` restores its name.
        return outcome.decode(responder_of(outcome).decide(prediction))

    def _predict(self, X: MatrixLike) -> Floats:
        """Return the expected target, or the probability of each class."""
        raw = self._checked_raw_scores(X)
        return outcome_of(self).family.inverse(raw)

    def _checked_raw_scores(self, X: MatrixLike) -> Floats:
        check_is_fitted(self)
        return self._raw_scores(self._validate_features(X, reset=False))

    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Return X as floats. With `reset`, record its columns, or else check them."""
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
    """Adds a classifier's methods to a `BaseAnchorModel`."""

    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the log-odds of ``classes_[1]``, or for 3 or more classes, logits."""
        raw = self._checked_raw_scores(X)
        if len(self.classes_) == 2:
            return raw[:, 0]
        return raw

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return self._predict(X)
