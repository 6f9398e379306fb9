"""Which steps an adapted classifier or regressor takes, and in what order.

Each step changes the *raw* scores of the *original*, the model that is being adapted.
Raw scores are predictions on the scale of the link, such as logits, of shape (rows, k).
`_take_steps` learns the steps from the local rows, and `_adapted_scores` repeats the
steps on new rows. The public classes add only their predict methods.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core._persistence import fitted_aside
from .._core._text import in_words, printable
from .._core._types import Floats, MatrixLike, Target
from .._outcomes import Outcome, own_scale
from .._reporting._small_cells import WITHHELD
from ..preprocessing import _FeatureEncoder
from ..shortcuts import ShortcutBalancedClassifier
from ..shortcuts._association import _SiteAssociation
from ..shortcuts._self_training import _SelfTrained
from ._base import _BaseAdapted
from ._conformal import borrow_after_update, calibrate, expected_scores
from ._correction import _LocalCorrection
from ._labelled import LabelledSteps
from ._original import Original
from ._recalibration import _Recalibration
from ._record import Recorder, Step, has_small_cell
from ._sample import LocalSample
from ._shortcut_steps import reuse_shortcuts
from ._unlabelled import choose_safe_method


class _AdaptedInSteps(_BaseAdapted):
    """What `AdaptedClassifier` and `AdaptedRegressor` share."""

    # What the steps have learnt, in their order. None marks a step that was not taken.
    _association: _SiteAssociation | None  # of a balanced classifier's shortcuts with y
    _self_trained: _SelfTrained | None  # a linear model of the predicted classes
    _new_shares: Floats  # the shares of the classes that only this site has
    _recalibration: _Recalibration | None  # a new intercept and slope
    _correction: _LocalCorrection | None  # a change that depends on the features
    _features: _FeatureEncoder | None  # encodes the rows for the correction
    _recent_level: Floats  # a further intercept, for the period to come

    _original_outcome: Outcome  # `_outcome` without any new classes
    _lower_bound: float  # 0 if the target is never negative, or else -inf

    __metadata_request__fit = {"subjects": True, "periods": True, "groups": True}

    # The first sentence of ``adaptation_`` if no step is taken.
    _headline_if_unchanged = (
        "Nothing could safely be changed on {sample}, so the predictions stay as they "
        "were. Even ten or twenty labels usually help."
    )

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
            model._fit(X, y, groups, subjects=subjects, periods=periods)
        return self

    def _outcome_of(self, model: BaseEstimator, exposure: ArrayLike | None) -> Outcome:
        """Return the outcome with the link and the loss that `model` was fitted by."""
        return own_scale(model)

    def _take_steps(
        self, original: Original, sample: LocalSample, recorder: Recorder
    ) -> None:
        """Learn each step that the rows allow, and calibrate the intervals or sets.

        The base class's `_fit` calls this. `sample` has the site's labelled rows, and
        the `recorder` collects the sentences of ``adaptation_``.
        """
        raw = original.raw_scores()
        scales = original.scales(raw)  # the size of error to expect in each row
        self._start_unchanged(original)
        self._lower_bound = _find_lower_bound(original, raw, sample.target)
        environments = original.environments  # held-out rows from other sites

        if isinstance(original.model, ShortcutBalancedClassifier):
            reused = reuse_shortcuts(
                original.model, original.inputs, raw, sample, recorder
            )
            if reused is not None:
                self._association = reused.association
                self._self_trained = reused.self_trained
                raw = reused.logits
                # The held-out errors were made without the shortcuts, and so don't
                # describe the new predictions.
                environments = []

        # Each branch also gives `scores`: the nonconformity scores of the adapted
        # model.
        if sample.n_labels > 0:
            original.check_threshold()
            raw = self._add_new_classes(raw, sample, recorder)
            update = LabelledSteps(
                original, self._outcome, sample, raw, scales, environments, recorder
            ).run()
            self._recalibration = update.recalibration
            self._recent_level = update.recent_level
            if update.correction is not None:
                self._correction = update.correction.model
                self._features = update.correction.encoder
            scores = update.scores
        elif self._association is not None:
            # Without labels, the scores are those that the model's probabilities imply.
            scores = [expected_scores(self._outcome, raw)]
        else:
            # Move the intercept without labels, if a way of doing so has helped in the
            # held-out environments. Those environments then supply the scores too.
            trial = choose_safe_method(
                self._outcome, environments, sample.n_rows, recorder
            )
            if trial is None:
                return
            self._recalibration = trial.recalibration(raw)
            scores = borrow_after_update(
                self._outcome,
                environments,
                lambda other, _: trial.recalibration(other).apply(other),
                n_labels=0,
            )

        # The predictions have changed, so they need a new conformal calibration, which
        # `_errors` holds.
        self._errors = calibrate(self._outcome, self._lower_bound, scores)

    def _start_unchanged(self, original: Original) -> None:
        """Mark every step as not taken, and keep the original's calibration."""
        self._original_outcome = original.outcome
        # `errors` summarises the original's held-out errors, or is None if none are
        # known.
        self._errors = None if original.errors is None else original.errors.usual
        self._association = None
        self._self_trained = None
        self._new_shares = np.zeros(0)
        self._recalibration = None
        self._correction = None
        self._features = None
        self._recent_level = np.zeros(1)

    def _add_new_classes(
        self, raw: Floats, sample: LocalSample, recorder: Recorder
    ) -> Floats:
        """Give a logit to each class that only this site has, if there are any."""
        n_known = raw.shape[1]
        new_classes = getattr(self._outcome, "classes", ())[n_known:]
        if len(new_classes) == 0:
            return raw
        y = sample.target
        # One more row in the denominator leaves a share for the known classes.
        self._new_shares = np.bincount(y)[n_known:] / (len(y) + 1)

        is_new = y >= n_known
        # Withhold the new classes' names if only a few subjects have one of them.
        if has_small_cell(sample.site.take(is_new), y[is_new]):
            names = WITHHELD
        else:
            names = in_words(map(printable, new_classes))
        recorder.took(Step.CLASSES, f"These classes are new here: {names}.")
        return _with_new_classes(raw, self._new_shares)

    def _adapted_scores(self, original: Original, raw: Floats) -> Floats:
        """Apply the fitted steps to `raw`, the original's scores for its rows."""
        model = original.model
        X = original.inputs
        if self._association is not None:
            # The balanced classifier separates each row's shortcuts from its other
            # columns. `logits_given` recombines them with this site's association.
            raw = model._stable_model.separate(X).logits_given(self._association)
        if self._self_trained is not None:
            raw = self._self_trained.apply(model._features.transform(X), raw)
        if len(self._new_shares) > 0:
            raw = _with_new_classes(raw, self._new_shares)
        if self._recalibration is not None:
            raw = self._recalibration.apply(raw)
        if self._correction is not None and self._features is not None:
            raw = self._correction.apply(self._features.transform(X), raw)
        return raw + self._recent_level

    def _original(self, X: MatrixLike, groups: ArrayLike | None) -> Original:
        """Return the original, ready to answer for these rows."""
        # `_bound` reads the rows once. `_served` is then the model that answers for
        # those rows, with X in the form that the model takes.
        model, inputs = self._bound(X, groups)._served
        return Original(
            model, inputs, self._original_outcome, self._validated, self._is_known_site
        )

    @property
    def _is_unchanged(self) -> bool:
        check_is_fitted(self)
        return not self.adaptation_.steps

    def _learnt_numbers(self) -> list[ArrayLike]:
        """Return the fitted numbers that go into ``model_id_``."""
        numbers: list[ArrayLike] = [self._recent_level]
        if self._recalibration is not None:
            numbers += [self._recalibration.intercept, self._recalibration.slope_change]
        if self._correction is not None:
            numbers.append(self._correction.coef)
        return numbers


def _find_lower_bound(original: Original, raw: Floats, labels: Target) -> float:
    """Return 0 if no prediction or known target is negative, or else -inf."""
    family = original.outcome.family
    seen = [family.inverse(raw), *(each.target for each in original.environments)]
    if len(labels) > 0:
        seen.append(labels)
    return family.lower_bound(*seen)


def _with_new_classes(logits: Floats, shares: Floats) -> Floats:
    """Append a logit for each new class, whose probability is then its share."""
    known = log_softmax(logits, axis=1) + np.log1p(-shares.sum())
    return np.hstack([known, np.tile(np.log(shares), (len(logits), 1))])
