"""The anchor loss, and what the estimators that minimise it share."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import expit, logit, logsumexp, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import MatrixLike, check_sample_weight, check_target
from ._groups import check_groups, missing_groups_error
from ._persistence import VersionedStateMixin, fitted_aside
from ._sklearn import Interval, check_params

_Floats = NDArray[np.float64]

# A weak prior on an environment's own logit, which keeps it finite with one class.
_OFFSET_PRECISION = 0.25


class AnchorLoss:
    """The loss of raw scores, of shape (rows, outputs).

    It is half the squared error or the log loss, plus (gamma - 1) / 2 times the square
    of the mean residual in the row's environment. In regression, a gamma below 1 equals
    an offset for each environment, penalised with gamma / (1 - gamma). For classes the
    two differ, and the offsets are used.
    """

    def __init__(
        self,
        targets: _Floats,
        index: NDArray[np.intp],
        weights: _Floats,
        gamma: float,
        *,
        is_classes: bool,
    ):
        self.targets, self.index, self.weights = targets, index, weights[:, None]
        self.gamma, self.is_classes = gamma, is_classes
        self.membership = sparse.csr_array((weights, (index, np.arange(len(index)))))
        self.masses = np.bincount(index, weights)[:, None]
        self.mean = np.average(targets, axis=0, weights=weights)
        self.has_offsets = is_classes and gamma < 1
        if self.has_offsets:
            information = self.masses * self.mean * (1 - self.mean)
            self.offset_precision = (
                gamma / (1 - gamma) * information + _OFFSET_PRECISION
            )

    def environment_means(self, values: _Floats) -> _Floats:
        return self.membership @ values / np.where(self.masses > 0, self.masses, 1)

    def best_constant(self) -> _Floats:
        if not self.is_classes:
            return self.mean
        shares = self.mean.clip(1e-12, 1 - 1e-12)
        return logit(shares) if len(shares) == 1 else np.log(shares)

    def value(self, raw: _Floats) -> float:
        """Return the loss for classes, without the penalty on any offsets."""
        normaliser = np.logaddexp(0, raw) if raw.shape[1] == 1 else logsumexp(raw, 1)
        total = np.vdot(self.weights, normaliser) - np.vdot(
            self.weights * self.targets, raw
        )
        if self.gamma > 1:
            means = self.environment_means(probabilities(raw) - self.targets)
            total += (self.gamma - 1) / 2 * np.sum(self.masses * means**2)
        return float(total)

    def derivatives(self, raw: _Floats) -> tuple[_Floats, _Floats]:
        """Return each row's gradient, and its plain loss's curvature, unweighted."""
        predicted = probabilities(raw) if self.is_classes else raw
        gradient = predicted - self.targets
        curvature = (
            predicted * (1 - predicted) if self.is_classes else np.ones_like(raw)
        )
        if self.gamma != 1 and not self.has_offsets:
            means = (self.gamma - 1) * self.environment_means(gradient)[self.index]
            if raw.shape[1] == 1:
                gradient += curvature * means
            else:
                gradient += predicted * (
                    means - (predicted * means).sum(1, keepdims=True)
                )
        return gradient, curvature


def probabilities(raw: _Floats) -> _Floats:
    return expit(raw) if raw.shape[1] == 1 else softmax(raw, axis=1)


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
        targets = check_target(self, y, weights)[:, None]
        if is_classes := is_classifier(self):
            columns = np.arange(len(self.classes_))[len(self.classes_) == 2 :]
            targets = 1.0 * (targets == columns)
        index = np.zeros(len(weights), dtype=np.intp)
        if self.gamma != 1:
            if groups is None:
                raise missing_groups_error(type(self).__name__, "Or set gamma=1.")
            self.environments_, index = check_groups(
                groups, len(index), type(self).__name__
            )
        self._minimise(
            X,
            AnchorLoss(targets, index, weights, self.gamma, is_classes=is_classes),
        )

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict each row's target, as in a new environment."""
        return self._scores(X)[:, 0]

    def _scores(self, X: MatrixLike) -> _Floats:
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
    def decision_function(self, X: MatrixLike) -> _Floats:
        """Return the log-odds of ``classes_[1]``, or for more classes, a logit each."""
        raw = self._scores(X)
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def predict_proba(self, X: MatrixLike) -> _Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return class_probabilities(self._scores(X))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def class_probabilities(raw: _Floats) -> _Floats:
    return expit(np.hstack([-raw, raw])) if raw.shape[1] == 1 else softmax(raw, axis=1)
