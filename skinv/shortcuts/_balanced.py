"""`ShortcutBalancedClassifier`, which trains on rows weighted against shortcuts.

Its fit searches for shortcuts, gives the rows propensity weights under which the
shortcuts say nothing of the class (Makar et al. 2022), and fits any classifier with
those weights. The fit then cross-validates that classifier, for two purposes: to tell
the user what the removal costs, and so that `adapt` can later put the shortcuts back to
use.

The search is in the package ``shift``. A `Survey` is an encoded sample of the rows,
with tests of which associations change, and `Search` finds the shortcuts in it. A
`Dataset` holds rows with their metadata. Its ``fit(estimator, rows)`` returns a fitted
clone and the seconds that the fit took, where ``rows=None`` means all rows.
"""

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
    is_classifier,
)
from sklearn.model_selection import KFold
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._core._checks import check_sample_weight, count_rows
from .._core._groups import read_groups
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sites import Sites
from .._core._sklearn import StrOptions, check_params, take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from .._outcomes import Multiclass, responder_of, training_target
from .._reporting._noun import column_name
from ..exceptions import ShortcutWarning
from ..model_selection._held_out import Dataset
from ..preprocessing import _FeatureEncoder
from ..shift._price import Price, describe_price, measure_price
from ..shift._probes import best_held_out_prediction
from ..shift._removable import MAY_BE_A_CAUSE, reason_to_decline
from ..shift._search import Search
from ..shift._shortcut import _Shortcut, joint_basis, shortcut_scores
from ..shift._survey import Survey
from ._association import _SiteAssociation
from ._inner_estimator import (
    adjusts_for_label_shift,
    default_estimator,
    takes_weights,
    unweighted_estimator,
)
from ._report import describe
from ._stable import StableModel, _StableCalibration
from ._weights import balancing_weights, effective_share, label_shift_weights

# Each fold costs a fit, so there are few folds. No further fold is fitted once this
# many rows have been held out, which is plenty for a calibration of a few coefficients.
_N_FOLDS = 4
_ENOUGH_HELD_OUT_ROWS = 5000


def _estimator_has(method: str) -> Callable[[BaseEstimator], bool]:
    """Return a check for `available_if`. The default estimator has every method."""

    def check(model: BaseEstimator) -> bool:
        estimator = getattr(model, "estimator_", model.estimator)
        return estimator is None or hasattr(estimator, method)

    return check


class ShortcutBalancedClassifier(
    VersionedStateMixin, ClassifierMixin, MetaEstimatorMixin, BaseEstimator
):
    """Find the shortcuts, and train a classifier that can gain nothing from them.

    A shortcut is a feature whose association with the label changes between
    environments. The rows that contradict it get more weight, until the shortcut says
    nothing of the class in any environment (propensity weighting). There is no penalty
    to tune, and so no need for a test environment. `skinv.adapt` can put the shortcut
    back to use at a new site.

    Use this classifier where an association may vanish or reverse. A feature whose
    association merely varies in strength is removed too, which costs accuracy wherever
    it still holds. A `skinv.exceptions.ShortcutWarning` names the columns, and gives
    that price. The environments may also differ in more ways than the shortcuts
    explain, as when each site has its own version of each class. Then no shortcut is
    removed, and the warning says so.

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier that takes ``sample_weight``. It gets X as it is, and ``groups``
        if it takes them. It is fitted up to four more times, in a cross-validation that
        prepares for `adapt`. None stands for a network without a penalty, behind an
        encoder of raw tables. A network follows weights only in part, so that default
        predicts with the cross-validation's fits, and subtracts their remaining
        dependence on the shortcuts.
    label_shift : {"adjust"} or None, default="adjust"
        "adjust" trains as if every environment had the class shares of all the training
        rows together, so that recognising the environment says nothing of the class.
        The probabilities then refer to those shares, except that skinv's networks
        choose shares of their own. None adjusts only if a shortcut is removed, because
        balancing always includes this adjustment.
    random_state : int, RandomState or None, default=None
        Seeds the search, the folds and the default estimator.

    Attributes
    ----------
    estimator_ : classifier
        Fitted on the weighted rows.
    shortcuts_ : ShortcutReport
        What was found, whether or not it was removed.
    price_ : dict or None
        What the removal costs, or None if nothing was removed. ``"columns"`` lists the
        shortcuts' columns. ``"before"`` and ``"after"`` are scores in the ``"metric"``
        AUC, on ``"n_rows"`` held-out rows of the known environments.
    effective_share_ : float
        The effective sample size of the weighted rows, as a share of their number.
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

    _shortcuts: list[_Shortcut]  # the shortcuts that were removed
    _features: _FeatureEncoder  # gives the features in which the shortcuts were found
    # The cross-validation's fitted models, and a logistic regression that cancels their
    # remaining dependence on the shortcuts. The regression is None if no shortcut was
    # removed, or if fewer than two classes were held out.
    _fold_models: list[BaseEstimator]
    _calibration: _StableCalibration | None
    _predicts_by_folds: bool  # whether the fold models predict, instead of `estimator_`
    # For `adapt`: the shortcuts' association with the class in training, and whether
    # estimating that association without labels helped in the training environments.
    _training_association: _SiteAssociation
    _adapts_without_labels: bool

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
        """Find the shortcuts, weight the rows, and fit the estimator.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix
            A raw table, pixels or embeddings.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,)
            Each row's environment.
        sample_weight : array-like of shape (n_samples,), default=None
            The balancing weights multiply these. The search for shortcuts ignores
            them, except that it skips the rows whose weight is 0.

        Returns
        -------
        self
        """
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
        """Search for shortcuts, fit the estimator, and warn of what was done."""
        check_params(self)
        name = type(self).__name__
        groups_name = column_name(groups)
        X, labels, weights = self._read_rows(X, y, groups, sample_weight)
        self._check_estimator()

        rng = check_random_state(self.random_state)
        survey = Survey.of(X, labels, rng)
        candidates = Search(survey).run()
        self.shortcuts_ = describe(survey, candidates, groups_name=groups_name)
        self._features = survey.features
        self._outcome = Multiclass(self.classes_)  # with a logit for each class

        self.price_ = None
        self._shortcuts = []
        self._fold_models = []
        self._calibration = None
        self._predicts_by_folds = False
        self._adapts_without_labels = False

        # Nothing is removed if the search found no shortcut, or if the environments
        # differ in more ways than the shortcuts explain. `declined` then gives the
        # reason.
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

    def _read_rows(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> tuple[MatrixLike, Labels, Floats]:
        """Check the arguments, set ``classes_``, and drop rows of no weight."""
        name = type(self).__name__
        if not isinstance(X, list | tuple):
            (X,) = indexable(X)
        weights = check_sample_weight(sample_weight, count_rows(X))
        outcome, target = training_target(self, y, weights)
        groups = read_groups(groups, len(weights), name)
        if not weights.all():
            kept = np.flatnonzero(weights)
            X = take_rows(X, kept)
            groups = take_rows(groups, kept)
            weights = weights[kept]
            # A class may have gone with those rows.
            y = outcome.decode(target[kept])
            outcome, target = training_target(self, y, weights)
        sites = Sites.read(groups, len(target), name)
        return X, Labels(outcome, target, sites), weights

    def _check_estimator(self) -> None:
        """Refuse an estimator that is no classifier, or that takes no weights."""
        if self.estimator is None:
            return
        if not (is_classifier(self.estimator) and takes_weights(self.estimator)):
            raise TypeError(
                f"{type(self).__name__} works by weighing rows, but {self.estimator!r} "
                "is no classifier whose fit takes sample_weight. Choose one that is, "
                "such as LogisticRegression or AutoClassifier."
            )

    def _fit_with_all_signal(
        self, X: MatrixLike, labels: Labels, weights: Floats | None
    ) -> None:
        """Fit without removing anything, and adjust for label shift if asked to."""
        y = labels.target
        estimator = self.estimator
        if estimator is None:
            is_table = self._features.encoder_ is not None
            estimator = unweighted_estimator(
                self.label_shift, self.random_state, is_table=is_table
            )

        self.effective_share_ = 1.0
        # A network can fit every row whatever the row's weight, so weights adjust it
        # poorly. A network with an intercept for each environment needs no weights.
        if self.label_shift and not adjusts_for_label_shift(estimator):
            given = np.ones(len(y)) if weights is None else weights
            adjusted = label_shift_weights(y, labels.sites.index, given)
            if not np.array_equal(adjusted, given):
                weights = adjusted
                self.effective_share_ = effective_share(weights)
        data = Dataset(X, self.classes_[y], labels.sites, sample_weight=weights)
        self.estimator_, _ = data.fit(estimator, rows=None)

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

        # Here a score is a shortcut's value in a row. The basis turns those values into
        # the predictors of a regression, such as an indicator for each colour.
        scores = shortcut_scores(self._features, self._shortcuts, X)
        basis = joint_basis(self._shortcuts, scores)
        weights = balancing_weights(basis, y, sites.index, weights)
        self.effective_share_ = effective_share(weights)
        data = Dataset(X, self.classes_[y], sites, sample_weight=weights)
        self.estimator_, _ = data.fit(estimator, rows=None)

        rows, logits = self._cross_validate(estimator, data, rng)
        if len(np.unique(y[rows])) > 1:
            self._calibration = _StableCalibration.fit(
                logits, basis[rows], y[rows], weights[rows]
            )
            stable_model = self._stable_model
            # Split each row's evidence into the stable logits and the shortcuts' parts.
            held_out = stable_model.separate(take_rows(X, rows), logits)
            self._training_association = stable_model.fit_association(held_out, y[rows])
            self._adapts_without_labels = stable_model.adapts_without_labels(
                held_out, logits, y[rows], sites.take(rows)
            )
            if self.estimator is None:  # a network follows the weights only in part
                self._predicts_by_folds = True
                logits = self._calibration.logits(logits, basis[rows])

        # Measuring the price splits these rows again, so they must be in random order.
        order = rng.permutation(len(rows))
        rows = rows[order]
        return self._price(labels.take(rows), logits[order], np.hstack(scores)[rows])

    def _cross_validate(
        self, estimator: BaseEstimator, data: Dataset, rng: np.random.RandomState
    ) -> tuple[Indices, Floats]:
        """Return the rows that were held out, and their logits.

        Each fold's model keeps a slight dependence on the shortcuts, in its own way.
        The calibration cancels that dependence only for these very models, so they are
        stored in `_fold_models`.
        """
        responder = responder_of(self._outcome)
        rows = np.arange(0)
        logits = np.empty((0, len(self.classes_)))
        folds = KFold(_N_FOLDS, shuffle=True, random_state=rng)
        for train, test in folds.split(data.y):
            if len(rows) >= _ENOUGH_HELD_OUT_ROWS:
                break
            if len(np.unique(data.y[train])) < len(self.classes_):
                continue
            # The fit on all rows has already issued any warnings.
            with warnings.catch_warnings(action="ignore"):
                model, _ = data.fit(estimator, train)
            self._fold_models.append(model)
            fold_logits = responder.raw_scores(model, take_rows(data.X, test))
            rows = np.hstack([rows, test])
            logits = np.vstack([logits, fold_logits])
        return rows, logits

    def _price(self, labels: Labels, logits: Floats, scores: Floats) -> Price:
        """Return the AUC on the held-out rows, with and without the shortcuts.

        `scores` has the shortcuts' values. The AUC without the shortcuts is that of the
        `logits`. The AUC with them is that of a probe on the logits and the `scores`
        together, which spares a second cross-validation without the weights.
        """
        logits = logits - logits.mean(axis=1, keepdims=True)
        before = best_held_out_prediction(np.hstack([scores, logits]), labels)
        after = softmax(logits, axis=1)
        # List the columns that any shortcut involves, the most involved first.
        loadings = np.abs(self.shortcuts_.directions).max(axis=0)
        largest_first = np.argsort(-loadings, kind="stable")
        columns = [self._features.names_[i] for i in largest_first if loadings[i] != 0]
        return measure_price(labels, before, after, columns)

    @property
    def _stable_model(self) -> StableModel:
        """The model of all features but the shortcuts. It needs `_calibration`."""
        assert self._calibration is not None
        return StableModel(
            self._outcome,
            self._features,
            self._shortcuts,
            self._fold_models,
            self._calibration,
        )

    def _stable_logits(self, X: MatrixLike) -> Floats:
        """Return the fold models' logits, without their dependence on shortcuts."""
        return self._stable_model.separate(X).stable_logits

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Return each row's class."""
        check_is_fitted(self)
        if self._predicts_by_folds:
            return self.classes_[self._stable_logits(X).argmax(axis=1)]
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        check_is_fitted(self)
        if self._predicts_by_folds:
            return softmax(self._stable_logits(X), axis=1)
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the scores: one for two classes, and else one for each class."""
        check_is_fitted(self)
        if not self._predicts_by_folds:
            return self.estimator_.decision_function(X)
        logits = self._stable_logits(X)
        if len(self.classes_) == 2:
            return logits[:, 1] - logits[:, 0]
        return logits

    @available_if(_estimator_has("transform"))
    def transform(self, X: MatrixLike) -> NDArray[Any]:
        """Return the estimator's features, for transfer to another task."""
        check_is_fitted(self)
        return self.estimator_.transform(X)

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

    @property
    def n_features_in_(self) -> int:
        return self._features.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        table_encoder = self._features.encoder_
        if table_encoder is None:
            return self._features.feature_names_in_
        return table_encoder.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        # X goes to the estimator as it is, so the estimator's tags apply. The default
        # estimator is a pipeline that starts with a `_FeatureEncoder`.
        first = _FeatureEncoder() if self.estimator is None else self.estimator
        inner = get_tags(first)
        tags = super().__sklearn_tags__()
        tags.input_tags = inner.input_tags
        tags.transformer_tags = inner.transformer_tags
        return tags
