"""Put a balanced classifier's shortcuts back to use, as they work at this site.

A `ShortcutBalancedClassifier` ignores its shortcuts. Its predictions can therefore
stand in for labels, to estimate how each shortcut is associated with the class here
(Eastwood et al. 2023). The shortcuts' evidence for each class is then added to the
classifier's logits. `adapt` takes this step first, and only for such a classifier.

The classifier's `_stable_model` does the work. Its `separate` splits each row into the
logits of the stable features and the row's part under each shortcut, such as red or
green. Its `fit_association` estimates each part's probability in each class.
"""

from typing import NamedTuple

import numpy as np

from .._core._types import Floats, MatrixLike
from ..shortcuts import ShortcutBalancedClassifier
from ..shortcuts._association import UNKNOWN_CLASS, _SiteAssociation
from ..shortcuts._self_training import _SelfTrained
from ._record import Recorder, Step
from ._sample import LocalSample

# With this many labels, the association is estimated from the labels, even if
# estimating it without labels failed in training. Ten labels is the rule of thumb for
# one coefficient.
_MIN_LABELS = 10
# Self-training fits a linear model to the predicted classes, with a coefficient for
# every feature. With fewer rows than this round number, it would mostly fit noise.
_MIN_ROWS_FOR_SELF_TRAINING = 300


class ShortcutUpdate(NamedTuple):
    """What `reuse_shortcuts` has learnt at one site."""

    association: _SiteAssociation  # of each shortcut with the class
    self_trained: _SelfTrained | None  # a further linear model, if one was needed
    logits: Floats  # of the local rows, after the association and that model


def reuse_shortcuts(
    model: ShortcutBalancedClassifier,
    X: MatrixLike,
    logits: Floats,
    sample: LocalSample,
    recorder: Recorder,
) -> ShortcutUpdate | None:
    """Return the update, or None if the shortcuts stay unused.

    `logits` are the model's own for the rows of X, of shape (rows, classes).
    """
    if not model._shortcuts:
        recorder.skipped(Step.SHORTCUT, "The model found no shortcut to use.")
        return None
    # `_adapts_without_labels` says whether this step helped in the training
    # environments. `_calibration` is None if the model could not be cross-validated,
    # and it then has no `_stable_model`.
    is_trusted = model._adapts_without_labels or sample.n_labels >= _MIN_LABELS
    if model._calibration is None or not is_trusted:
        recorder.skipped(
            Step.SHORTCUT,
            "The shortcut stays unused: in the training environments, estimating its "
            "association with the label did not help.",
        )
        return None

    stable_model = model._stable_model
    separated = stable_model.separate(X)
    # A class that is new at this site has no logit yet, so its rows count as
    # unlabelled.
    y = np.full(sample.n_rows, UNKNOWN_CLASS)
    has_logit = sample.target < logits.shape[1]
    y[sample.rows] = np.where(has_logit, sample.target, UNKNOWN_CLASS)
    rows = np.arange(sample.n_rows) if model._adapts_without_labels else sample.rows
    association = stable_model.fit_association(separated.take(rows), y[rows])
    if not association.is_significant:
        recorder.skipped(
            Step.SHORTCUT,
            "The shortcut stays unused: these rows show no association with the label "
            "beyond chance.",
        )
        return None

    updated = separated.logits_given(association)
    changed = np.mean(logits.argmax(axis=1) != updated.argmax(axis=1))
    recorder.took(
        Step.SHORTCUT,
        "The shortcut is used again, as it is associated with the label here: alone, "
        f"it would tell equally common classes apart in {association.accuracy:.0%} of "
        f"rows. That changes {changed:.0%} of the predictions.",
    )

    # If a shortcut is measured only roughly, the model still depends on the unmeasured
    # remainder. At a site that reverses the shortcut, that dependence misleads, so
    # self-training learns the remainder's local association.
    self_trained = None
    if (
        sample.n_rows >= _MIN_ROWS_FOR_SELF_TRAINING
        and stable_model.has_inexact_shortcut
        and association.reverses(model._training_association, separated.parts)
    ):
        Z = model._features.transform(X)
        self_trained = _SelfTrained.fit(Z, updated)
        if self_trained is not None:
            updated = self_trained.apply(Z, updated)
            recorder.took(
                Step.SELF_TRAINING,
                "The shortcut is reversed here, and hard to read. So a linear model "
                "that learnt it anew from those predictions is averaged in.",
            )
    return ShortcutUpdate(association, self_trained, updated)
