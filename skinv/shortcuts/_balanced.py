"""A classifier that is trained on rows weighted so that shortcuts tell it nothing."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    clone,
    is_classifier,
)
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._core._checks import check_sample_weight, count_rows
from .._core._groups import read_groups
from .._core._nested import unwrap
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sites import Sites
from .._core._sklearn import StrOptions, check_params, take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from .._outcomes import Multiclass, mean_loss, responder_of, training_target
from ..exceptions import ShortcutWarning
from ..model_selection._held_out import Dataset
from ..preprocessing import _FeatureEncoder
from ..shift._price import Price, describe_price, measure_price
from ..shift._probes import best_held_out_prediction
from ..shift._removable import MAY_BE_A_CAUSE, reason_to_decline
from ..shift._search import Search
from ..shift._shortcut import _Shortcut, joint_basis, shortcut_scores
from ..shift._survey import Survey
from ._default import default_estimator, unweighted_estimator
from ._report import describe
from ._site import _SiteLink, _StableCalibration
from ._weights import balancing_weights, label_shift_weights

_FOLDS, _CALIBRATION_ROWS, _CHECKED_ENVIRONMENTS = 4, 5000, 30


def _estimator_has(method: str) -> Callable[[Any], bool]:
    def check(model: Any) -> bool:
        estimator = getattr(model, "estimator_", model.estimator)
        return estimator is None or hasattr(estimator, method)

    return check


class ShortcutBalancedClassifier(
    VersionedStateMixin, ClassifierMixin, MetaEstimatorMixin, BaseEstimator
):
    """Find the shortcuts, and train a classifier that can gain nothing from them.

    A shortcut is a feature whose link to the label changes between environments. The
    rows that contradict it get more weight, until it says nothing of the class in any
    environment. There is no penalty to tune, and so no need for a test environment.
    `skinv.adapt` can put the shortcut back to use at a new site.

    Use it where a link may vanish or reverse. A feature whose link merely varies in
    strength is removed too, which costs accuracy wherever that link still holds. A
    `skinv.exceptions.ShortcutWarning` names the columns, and gives that price. Where
    links change in more ways than the shortcuts explain, as when each site has its own
    version of each class, none is removed, and the warning says so.

    Parameters
    ----------
    estimator : classifier, default=None
        Any that takes ``sample_weight``. It gets X as it is, and ``groups`` if it takes
        them. None is a network without a penalty, behind an encoder of raw tables. It
        is fitted up to four more times on parts of the rows, to calibrate `adapt`. A
        network heeds weights only in part, so the default predicts with those fits,
        less what they still make of the shortcuts on held-out rows.
    label_shift : {"adjust"} or None, default="adjust"
        "adjust" trains as if every environment had the class shares of all the training
        rows together, so that an environment's signature says nothing of the class.
        Probabilities then refer to those shares, or for an invariant network, which
        adjusts by itself, to its own. None does that only along with the removal of a
        shortcut, which needs it.
    random_state : int, RandomState or None, default=None
        Seeds the search, the folds and the default estimator.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on the weighted rows.
    shortcuts_ : ShortcutReport
        What was found, whether or not it was removed.
    price_ : dict or None
        The shortcuts' ``"columns"``, and the ``"metric"``, which is the AUC,
        ``"before"`` and ``"after"`` their removal, on ``"n_rows"`` held-out rows of the
        known environments. It is None where nothing was removed.
    effective_share_ : float
        The weighted rows are worth this share of as many unweighted ones.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only where X has string column names.

    See Also
    --------
    skinv.find_shortcuts : The search alone.
    skinv.InvariantMLPClassifier : Uses a penalty, and so need not find the shortcut.

    References
    ----------
    Makar et al., "Causally motivated shortcut removal using auxiliary labels", 2022.

    Li and Li, "Propensity score weighting for causal inference with multiple
    treatments", Annals of Applied Statistics 13, 2019.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.shortcuts import ShortcutBalancedClassifier
    >>> X, y, site = make_spurious_classification(random_state=0)
    >>> old, new = site < 2, site == 2  # the shortcut is reversed in the last
    >>> model = ShortcutBalancedClassifier(LogisticRegression(), random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.75
    True
    """

    classes_: NDArray[Any]
    price_: Price | None

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseEstimator, None],
        "label_shift": [StrOptions({"adjust"}), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        label_shift: str | None = "adjust",
        random_state: int | np.random.RandomState | None = None,
    ):
        self.estimator = estimator
        self.label_shift = label_shift
        self.random_state = random_state

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Find the shortcuts, weigh the rows, and fit the estimator.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix
            A raw table, pixels or embeddings.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,)
            Each row's environment.
        sample_weight : array-like of shape (n_samples,), default=None
            The balancing weights multiply these. The search only skips rows of 0.

        Returns
        -------
        self
        """
        with fitted_aside(self) as model:
            model._fit(X, y, groups, sample_weight)
        return self

    def _fit(self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any) -> None:
        check_params(self)
        name, rng = type(self).__name__, check_random_state(self.random_state)
        X = X if isinstance(X, list | tuple) else indexable(X)[0]
        weights = check_sample_weight(sample_weight, count_rows(X))
        outcome, y = training_target(self, y, weights)
        groups = read_groups(groups, len(weights), name)
        if not weights.all():
            (kept,) = np.nonzero(weights)
            X, groups, weights = (take_rows(a, kept) for a in (X, groups, weights))
            outcome, y = training_target(self, outcome.decode(y[kept]), weights)

        self._check_estimator()
        labels = Labels(outcome, y, Sites.read(groups, len(y), name))
        survey = Survey(X, labels, rng)
        candidates = Search(survey).run()
        self.shortcuts_ = describe(survey, candidates)
        self.price_ = None
        self._features = survey.features
        self._outcome = Multiclass(self.classes_)  # with a logit for each class
        self._shortcuts: list[_Shortcut] = []
        self._calibration: _StableCalibration | None = None
        self._fold_models: list[BaseEstimator] = []
        self._adapts_well = False
        self._cancels_lean = False

        declined = reason_to_decline(survey, candidates)
        if declined:
            given = None if sample_weight is None else weights
            self._fit_with_all_signal(X, labels, given)
            message = f"{name} {declined}, so its estimator is trained as usual"
            if self.label_shift:
                message += ", but as if all environments had the same class shares"
            message += ". See shortcuts_."
        else:
            self._shortcuts = [candidate.shortcut for candidate in candidates]
            self.price_ = self._fit_without_shortcuts(X, labels, weights, rng)
            message = (
                f"{describe_price(self.price_, name)} The weighted rows are worth "
                f"{self.effective_share_:.1%} of as many plain ones. {MAY_BE_A_CAUSE}"
            )
        warnings.warn(message, ShortcutWarning, stacklevel=3)

    def _fit_with_all_signal(
        self,
        X: MatrixLike,
        labels: Labels,
        weights: Floats | None,
    ) -> None:
        """Fit without removing anything, and adjust for label shift if asked to."""
        y = labels.target
        sites = labels.sites
        estimator = self.estimator
        if estimator is None:
            is_table = self._features.encoder_ is not None
            estimator = unweighted_estimator(
                self.label_shift, self.random_state, is_table=is_table
            )
        given = np.ones(len(y)) if weights is None else weights
        # A network fits every row whatever its weight, so its own intercepts do better.
        by_intercepts = self.label_shift and _adjusts_itself(estimator)

        self.effective_share_ = 1.0
        if self.label_shift and not by_intercepts:
            adjusted = label_shift_weights(y, sites.index, given)
            if not np.array_equal(adjusted, given):
                weights = adjusted
                self.effective_share_ = _effective_share(weights)
        data = Dataset(X, self.classes_[y], sites, sample_weight=weights)
        self.estimator_, _ = data.fit(estimator, None)

    def _fit_without_shortcuts(
        self,
        X: MatrixLike,
        labels: Labels,
        weights: Floats,
        rng: np.random.RandomState,
    ) -> Price:
        """Fit on the balanced rows, prepare for adapting, and return the price."""
        y = labels.target
        sites = labels.sites
        estimator = self.estimator
        if estimator is None:
            estimator = default_estimator(X, self.random_state)
        scores = shortcut_scores(self._features, self._shortcuts, X)
        basis = joint_basis(self._shortcuts, scores)
        weights = balancing_weights(basis, y, sites.index, weights)
        self.effective_share_ = _effective_share(weights)
        data = Dataset(X, self.classes_[y], sites, sample_weight=weights)
        self.estimator_, _ = data.fit(estimator, None)

        rows, logits = self._hold_out(estimator, data, rng)
        if len(np.unique(y[rows])) > 1:
            self._calibration = _StableCalibration.fit(
                logits, basis[rows], y[rows], weights[rows]
            )
            self._check_adapting(take_rows(X, rows), logits, y[rows], sites.take(rows))
            # A network heeds the weights only in part.
            self._cancels_lean = self.estimator is None
            if self._cancels_lean:
                logits = self._calibration.logits(logits, basis[rows])

        order = rng.permutation(len(rows))
        rows = rows[order]
        return self._price(labels.take(rows), logits[order], np.hstack(scores)[rows])

    def _price(self, labels: Labels, logits: Floats, scores: Floats) -> Price:
        """Score the held-out logits, alone and with the shortcuts' scores given back.

        That spares a second set of fits, without the weights.
        """
        logits = logits - logits.mean(axis=1, keepdims=True)
        before = best_held_out_prediction(np.hstack([scores, logits]), labels)
        after = softmax(logits, axis=1)
        moves = np.abs(self.shortcuts_.directions).max(axis=0)
        moved = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves)]
        columns = [self._features.names_[i] for i in moved]
        return measure_price(labels, before, after, columns)

    def _check_estimator(self) -> None:
        if self.estimator is None:
            return
        if not (is_classifier(self.estimator) and _takes_weights(self.estimator)):
            raise TypeError(
                f"{type(self).__name__} works by weighing rows, but {self.estimator!r} "
                "is no classifier whose fit takes sample_weight. Choose one that is, "
                "such as LogisticRegression or AutoClassifier."
            )

    def _hold_out(
        self, estimator: BaseEstimator, data: Dataset, rng: np.random.RandomState
    ) -> tuple[Indices, Floats]:
        """Return enough rows to calibrate on, and their held-out logits.

        Each fit is left with a slight lean of its own on the shortcuts. The calibration
        cancels that of these models, so they are kept for adapting.
        """
        rows, logits = np.arange(0), np.empty((0, len(self.classes_)))
        for train, test in KFold(_FOLDS, shuffle=True, random_state=rng).split(data.y):
            is_whole = len(np.unique(data.y[train])) == len(self.classes_)
            if is_whole and len(rows) < _CALIBRATION_ROWS:
                with warnings.catch_warnings():  # the full fit has given them
                    warnings.simplefilter("ignore")
                    model, _ = data.fit(estimator, train)
                self._fold_models.append(model)
                found = responder_of(self._outcome).raw_scores(
                    model, take_rows(data.X, test)
                )
                rows, logits = np.hstack([rows, test]), np.vstack([logits, found])
        return rows, logits

    def _check_adapting(
        self, X: MatrixLike, logits: Floats, y: Any, sites: Sites
    ) -> None:
        """See if adapting without labels helps in the training environments."""
        (stable, parts), gain = self._separate(X, logits), 0.0
        for rows in sorted(sites.members, key=len)[-_CHECKED_ENVIRONMENTS:]:
            own = [each[rows] for each in parts]
            if (link := self._fit_link(stable[rows], own)).is_clear:
                after = mean_loss(
                    self._outcome, y[rows], stable[rows] + link.evidence(own)
                )
                before = mean_loss(self._outcome, y[rows], logits[rows])
                gain += len(rows) * (before - after)
        self._adapts_well, self._known_link = gain > 0, self._fit_link(stable, parts, y)

    def _misleads(self, link: _SiteLink, parts: list[Any]) -> bool:
        """Tell whether the site reverses a shortcut that can't be read exactly.

        No weights can keep the estimator from the rest of such a one.
        """
        here, known = (each.evidence(parts) for each in (link, self._known_link))
        is_reversed = np.sum((here.T - here.mean(axis=1)) * known.T) < 0
        shortcuts = self._shortcuts
        return is_reversed and any(
            len(s.columns) > 1 and not s.is_distinct for s in shortcuts
        )

    def _fit_link(self, stable: Floats, parts: list[Any], y: Any = None) -> _SiteLink:
        n_parts = [len(shortcut.centres) for shortcut in self._shortcuts]
        return _SiteLink.fit(stable, parts, n_parts, y)

    def _separate(
        self, X: MatrixLike, logits: Floats | None = None
    ) -> tuple[Floats, list[Indices]]:
        """Return the logits by the stable features alone, and each shortcut's parts."""
        assert self._calibration is not None
        if logits is None:
            logits = np.mean(
                [
                    responder_of(self._outcome).raw_scores(m, X)
                    for m in self._fold_models
                ],
                axis=0,
            )
        scores = shortcut_scores(self._features, self._shortcuts, X)
        basis = joint_basis(self._shortcuts, scores)
        parts = [s.parts(each) for s, each in zip(self._shortcuts, scores, strict=True)]
        return self._calibration.logits(logits, basis), parts

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Return each row's class."""
        estimator = self._fitted()
        if self._cancels_lean:
            return self.classes_[self._stable_logits(X).argmax(axis=1)]
        return estimator.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        estimator = self._fitted()
        if self._cancels_lean:
            return softmax(self._stable_logits(X), axis=1)
        return estimator.predict_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the scores: one for two classes, and else one for each class."""
        estimator = self._fitted()
        if not self._cancels_lean:
            return estimator.decision_function(X)
        logits = self._stable_logits(X)
        if len(self.classes_) == 2:
            return logits[:, 1] - logits[:, 0]
        return logits

    def _stable_logits(self, X: MatrixLike) -> Floats:
        return self._separate(X)[0]

    @available_if(_estimator_has("transform"))
    def transform(self, X: MatrixLike) -> NDArray[Any]:
        """Return the estimator's features, for transfer to another task."""
        return self._fitted().transform(X)

    @available_if(_estimator_has("transform"))
    def fit_transform(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> NDArray[Any]:
        """Fit, and return the estimator's features of the same rows."""
        return self.fit(X, y, groups, sample_weight).transform(X)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    @property
    def n_features_in_(self) -> int:
        return self._features.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return (self._features.encoder_ or self._features).feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(
            _FeatureEncoder() if self.estimator is None else self.estimator
        )
        tags.input_tags, tags.transformer_tags = (
            inner.input_tags,
            inner.transformer_tags,
        )
        return tags


def _effective_share(weights: Floats) -> float:
    """Return Kish's effective number of rows, over their number."""
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _takes_weights(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline):
        return _takes_weights(estimator[-1])
    if has_fit_parameter(estimator, "sample_weight"):
        return True
    if members := getattr(estimator, "estimators", None):  # that vote, or are stacked
        return all(each == "drop" or _takes_weights(each) for _, each in members)
    inner = getattr(estimator, "estimator", None)  # of a search, say
    return inner is not None and _takes_weights(inner)


def _adjusts_itself(estimator: Any) -> bool:
    """Tell whether it is a network that gives each environment an intercept."""
    network = unwrap(clone(estimator))[1]  # as it will be fitted: anew
    takes_groups = getattr(network, "penalty", None) is not None
    return takes_groups and getattr(network, "label_shift", None) == "adjust"
