"""`adapt`, and the models that it returns."""

from __future__ import annotations

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    ClassifierMixin,
    RegressorMixin,
)
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from .._core._checks import as_keys, count_rows, labelled_rows, native_labels
from .._core._persistence import fitted_aside
from .._core._quiet import warn
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._text import format_names
from .._core._types import Floats, Mask, MatrixLike
from .._outcomes import Multiclass, read_target
from ..exceptions import EnvironmentWarning
from ..preprocessing import read_amounts
from ._base import _BaseAdapted
from ._drift import read_periods
from ._original import Original
from ._steps import Steps, with_new_classes


class _Adapted(_BaseAdapted):
    __metadata_request__fit = {"subjects": True, "periods": True, "groups": True}
    _recent: Any = 0

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        periods: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Adapt the original model anew, as `skinv.adapt` does."""
        with fitted_aside(self) as model:
            model._fit(X, y, subjects, periods, groups)
        return self

    def _fit(
        self, X: MatrixLike, y: Any, subjects: Any, periods: Any, groups: Any
    ) -> None:
        model, inputs = self._start(X, groups)
        original = Original(model, inputs, self._validated, self._as_known)
        n_rows = count_rows(X)
        self._scale = self._outcome = original.outcome
        labelled, known = labelled_rows(read_amounts(y, self._outcome.task), n_rows)
        target = self._encode(known)
        site = Sites.single(n_rows, subjects).take(labelled)
        if subjects is None and len(labelled):
            site = site.with_duplicates(take_rows(indexable(X)[0], labelled), target)
        steps = Steps(
            original,
            labelled,
            target,
            self._outcome,
            site,
            read_periods(periods, n_rows, labelled),
        )
        self._link, self._shift, self._errors = steps.link, steps.shift, steps.errors
        self._correction, self._features = steps.correction, steps.features
        self._retrained, self._lowest = steps.retrained, steps.lowest
        self._recent = steps.recent
        self._new_shares, self.adaptation_ = steps.new_shares, steps.report()

    def _encode(self, y: NDArray[Any]) -> NDArray[Any]:
        if len(y):
            y = read_target(y, len(y), self._outcome.task)[1]
        return self._outcome.encode(y)

    def _original(self, X: MatrixLike, groups: Any) -> Original:
        model, inputs = self._bound(X, groups)._served
        return Original(model, inputs, self._validated, self._as_known, self._scale)

    def _learnt(self) -> list[Any]:
        numbers = [self._recent]
        if self._shift is not None:
            numbers += [self._shift.intercept, self._shift.tilt]
        if self._correction is not None:
            numbers.append(self._correction.coef)
        return numbers

    def _adjusted(self, original: Original, raw: Floats) -> Floats:
        model = original.model
        inputs = original.inputs
        if self._link is not None:
            stable, parts = model._separate(inputs)
            raw = stable + self._link.evidence(parts)
        if self._retrained is not None:
            raw = self._retrained.apply(model._features.transform(inputs), raw)
        raw = with_new_classes(raw, self._new_shares)
        if self._shift is not None:
            raw = self._shift.apply(raw)
        if self._correction is not None and self._features is not None:
            raw = self._correction.apply(self._features.transform(inputs), raw)
        return raw + self._recent

    @property
    def _is_unchanged(self) -> bool:
        check_is_fitted(self)
        return not self.adaptation_.steps


class AdaptedClassifier(ClassifierMixin, _Adapted):
    """A fitted classifier that `skinv.adapt` has adjusted to one environment.

    Parameters
    ----------
    estimator : classifier
        The original, fitted and frozen by `skinv.freeze`.
    validation : skinv.inspection.Validation, default=None
        See `skinv.adapt`.

    Attributes
    ----------
    adaptation_ : Adaptation
        What was changed, and why.
    classes_ : ndarray of shape (n_classes,)
        The original's, and any that it had never seen but the local labels hold.
    adapted_to_ : list
        The names of the environments in the ``groups`` of `skinv.adapt`, as text.
    model_id_ : str
        Only where the original has one. It differs from that.

    See Also
    --------
    skinv.adapt : Makes it.
    AdaptedRegressor : The same for a continuous target.

    References
    ----------
    Steyerberg et al., "Validation and updating of predictive logistic regression
    models", Statistics in Medicine 23, 2004.

    Examples
    --------
    The event is much rarer at the new site than it was in training.

    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import adapt
    >>> X = np.linspace(-3, 3, 200).reshape(-1, 1)
    >>> model = LogisticRegression().fit(X, X[:, 0] > 0)
    >>> local = adapt(model, X[::8], X[::8, 0] > 2)  # 25 local labels
    >>> model.predict([[1]]), local.predict([[1]])
    (array([ True]), array([False]))
    """

    __metadata_request__predict_proba = {"groups": True}
    __metadata_request__decision_function = {"groups": True}

    def _encode(self, y: NDArray[Any]) -> NDArray[Any]:
        """Number the labels, with any new classes after the original's."""
        known, y = np.asarray(self.estimator.classes_), np.asarray(native_labels(y))
        labels = as_keys(y.astype(known.dtype) if y.dtype.kind == "M" else y)
        places = {label: i for i, label in enumerate(as_keys(known))}
        self.classes_, self._columns = known, np.arange(len(known))
        if new := [label for label in dict.fromkeys(labels) if label not in places]:
            _check_new_classes(new, known, has_known=len(new) < len(set(labels)))
            places |= {label: len(known) + i for i, label in enumerate(new)}
            kind = known.dtype if known.dtype.kind in "iO" else None
            classes = np.concatenate([known, np.array(new, kind)])
            self.classes_, self._columns = np.unique(classes, return_index=True)
            self._outcome = Multiclass(classes)
        return np.array([places[label] for label in labels], dtype=np.intp)

    def predict_proba(self, X: MatrixLike, groups: ArrayLike | None = None) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        original = self._original(X, groups)
        if self._is_unchanged and hasattr(original.model, "predict_proba"):
            return original.model.predict_proba(original.inputs)
        logits = self._adjusted(original, original.raw_scores())
        return self._outcome.family.inverse(logits)[:, self._columns]

    def predict(self, X: MatrixLike, groups: ArrayLike | None = None) -> NDArray[Any]:
        """Return each row's most probable class, or apply the original's threshold.

        Rows are taken to be from the model's own site. It warns if `groups` names
        another.
        """
        bound = self._bound(X, groups)
        original = bound._original(X, groups)
        if self._is_unchanged:
            return original.model.predict(original.inputs)
        if (decided := original.decide(bound, X)) is not None:
            return decided
        return self.classes_[bound.predict_proba(X).argmax(axis=1)]

    def decision_function(
        self, X: MatrixLike, groups: ArrayLike | None = None
    ) -> Floats:
        """Return the log-odds of ``classes_[1]``, or for more classes, a logit each."""
        original = self._original(X, groups)
        if self._is_unchanged and hasattr(original.model, "decision_function"):
            return original.model.decision_function(original.inputs)
        logits = self._adjusted(original, original.raw_scores())[:, self._columns]
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_set(
        self,
        X: MatrixLike,
        coverage: float = 0.9,
        *,
        groups: ArrayLike | None = None,
        by_class: bool = True,
    ) -> Mask:
        """Mark the classes that can't be ruled out here, as `AutoClassifier` does."""
        probabilities = self.predict_proba(X, groups)[:, np.argsort(self._columns)]
        sets = self._conformal().region(probabilities, 1, coverage, by_class)
        return sets[:, self._columns]


class AdaptedRegressor(RegressorMixin, _Adapted):
    """A fitted regressor that `skinv.adapt` has adjusted to one environment.

    Its parameters and attributes are those of `AdaptedClassifier`, without
    ``classes_``.

    See Also
    --------
    skinv.adapt : Makes it.
    AdaptedClassifier : The same for classes.

    References
    ----------
    Steyerberg et al., "Validation and updating of predictive logistic regression
    models", Statistics in Medicine 23, 2004.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from skinv import adapt
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = Ridge().fit(X, X[:, 0])
    >>> local = adapt(model, X[:20], X[:20, 0] + 5)  # a site that runs 5 higher
    >>> model.predict([[1, 0]]).round(), local.predict([[1, 0]]).round()
    (array([1.]), array([6.]))
    """

    def predict(self, X: MatrixLike, groups: ArrayLike | None = None) -> Floats:
        """Predict each row's target. See `AdaptedClassifier.predict` for `groups`."""
        original = self._original(X, groups)
        if self._is_unchanged:
            return original.model.predict(original.inputs)
        return self._predicted(original, original.raw_scores())

    def predict_interval(
        self, X: MatrixLike, coverage: float = 0.9, *, groups: ArrayLike | None = None
    ) -> Floats:
        """Return a low and a high bound, which hold that share of the targets here."""
        original = self._original(X, groups)
        raw = original.raw_scores()
        predicted = self._predicted(original, raw)
        intervals = self._conformal().region(predicted, original.scales(raw), coverage)
        model = original.model
        if getattr(model, "_filler", None):  # an automatic one knows what a row lacks
            intervals = model._widened(intervals, predicted, model._batch, coverage)
        return intervals

    def _predicted(self, original: Original, raw: Floats) -> Floats:
        before = self._outcome.family.inverse(raw)
        after = self._outcome.family.inverse(self._adjusted(original, raw))
        # Counts and prices stay positive, unless the original itself says otherwise.
        return np.where(before < self._lowest, after, after.clip(self._lowest))


def _check_new_classes(new: list[Any], known: NDArray[Any], *, has_known: bool) -> None:
    """Warn of a further class among several, and refuse what is likelier a mistake."""
    found = f"y holds {format_names(new)}, but the model's classes are "
    found += f"{format_names(known)}."
    is_alike = all(
        isinstance(label, str) == isinstance(known[0], str)
        and not (isinstance(label, Real) and (label == -1 or label % 1))
        for label in new
    )
    if not (len(known) > 2 and has_known and is_alike):
        raise ValueError(
            f"{found} Spell the labels as in training, and leave the label missing "
            "where a row has none."
        )
    warn(
        f"{found} The adapted model has those classes too. If they are misspelt, "
        "correct the labels.",
        EnvironmentWarning,
        stacklevel=6,
    )
