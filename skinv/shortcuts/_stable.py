"""Separate the evidence of a row's stable features from that of its shortcuts.

The *stable* features are those that are no shortcut. A classifier that was fitted on
balanced rows should use only those, but every fit keeps a slight dependence on the
shortcuts. A calibration on held-out rows cancels it. `ShortcutBalancedClassifier` uses
the result for its default predictions, and `adapt` to put the shortcuts back to use.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import Outcome, mean_loss, responder_of
from ..preprocessing import _FeatureEncoder
from ..shift._shortcut import _Shortcut, joint_basis, shortcut_scores
from ._association import Parts, _SiteAssociation

# The logit of a class that no fold has held out: a probability of next to 0.
_ABSENT_LOGIT = -20.0
# A limit of time. The largest environments are the ones that are tried.
_MAX_TRIED_ENVIRONMENTS = 30


@dataclass(eq=False)
class _StableCalibration(VersionedStateMixin):
    """A logistic regression of the class on a model's logits and on the shortcuts.

    It is fitted on balanced rows, where the shortcuts say nothing of the class. So all
    that it can learn from them is to subtract what the model's logits owe to them.
    `basis` has the shortcuts' values as columns, such as an indicator for each colour.
    """

    coef: Floats  # of shape (predictors, classes)
    intercept: Floats

    @classmethod
    def fit(cls, logits: Floats, basis: Floats, y: Indices, weights: Floats) -> Self:
        design = _design_matrix(logits, basis)
        model = LogisticRegression(max_iter=1000).fit(design, y, weights)

        n_classes = logits.shape[1]
        coef = np.zeros((n_classes, design.shape[1]))
        intercept = np.full(n_classes, _ABSENT_LOGIT)
        intercept[model.classes_] = 0
        # Of two classes, scikit-learn gives coefficients only to the second.
        fitted = model.classes_[-len(model.coef_) :]
        coef[fitted] = model.coef_
        intercept[fitted] = model.intercept_
        return cls(coef.T, intercept)

    def logits(self, logits: Floats, basis: Floats) -> Floats:
        """Return the log probabilities of the classes, given the stable features."""
        design = _design_matrix(logits, basis)
        return log_softmax(design @ self.coef + self.intercept, axis=1)


def _design_matrix(logits: Floats, basis: Floats) -> Floats:
    centred = logits - logits.mean(axis=1, keepdims=True)
    # The probabilities let the curve bend. Times 4, they have the log-odds' slope at 0.
    return np.hstack([centred, 4 * softmax(logits, axis=1), basis])


class Separated(NamedTuple):
    """Some rows' evidence of their class, from its two sources."""

    stable_logits: Floats  # of shape (rows, classes)
    parts: Parts  # each row's part under each shortcut, such as red or green

    def take(self, rows: Indices) -> "Separated":
        return Separated(self.stable_logits[rows], [each[rows] for each in self.parts])

    def logits_given(self, association: _SiteAssociation) -> Floats:
        """Join the two, for a site where the shortcuts have that association."""
        return self.stable_logits + association.evidence(self.parts)


@dataclass
class StableModel:
    """What a fitted balanced classifier needs to separate a row's evidence."""

    outcome: Outcome  # the classes
    encoder: _FeatureEncoder  # gives the features in which the shortcuts were found
    shortcuts: list[_Shortcut]
    fold_models: list[BaseEstimator]  # fitted on balanced rows, each without one fold
    calibration: _StableCalibration  # fitted on their held-out logits

    def separate(self, X: MatrixLike, logits: Floats | None = None) -> Separated:
        """Split the evidence of new rows, or of training rows by held-out `logits`."""
        if logits is None:
            responder = responder_of(self.outcome)
            by_model = [responder.raw_scores(model, X) for model in self.fold_models]
            logits = np.mean(by_model, axis=0)
        scores = shortcut_scores(self.encoder, self.shortcuts, X)
        basis = joint_basis(self.shortcuts, scores)
        parts = [
            shortcut.assign_clusters(own)
            for shortcut, own in zip(self.shortcuts, scores, strict=True)
        ]
        return Separated(self.calibration.logits(logits, basis), parts)

    def fit_association(
        self, rows: Separated, y: Indices | None = None
    ) -> _SiteAssociation:
        """Estimate how the shortcuts go with the class in these rows."""
        n_parts = [len(shortcut.centres) for shortcut in self.shortcuts]
        return _SiteAssociation.fit(rows.stable_logits, rows.parts, n_parts, y)

    def adapts_without_labels(
        self, held_out: Separated, logits: Floats, y: Indices, sites: Sites
    ) -> bool:
        """Try that in each training environment, and tell if the total loss falls.

        `logits` are the held-out ones that `held_out` was made from.
        """
        gain = 0.0
        for rows in sorted(sites.members, key=len)[-_MAX_TRIED_ENVIRONMENTS:]:
            local = held_out.take(rows)
            association = self.fit_association(local)
            if association.is_significant:
                adapted = local.logits_given(association)
                before = mean_loss(self.outcome, y[rows], logits[rows])
                after = mean_loss(self.outcome, y[rows], adapted)
                gain += len(rows) * (before - after)
        return gain > 0

    @property
    def has_inexact_shortcut(self) -> bool:
        """Whether one is measured only roughly, so that no weights fully balance it.

        It is exact if it is one column, or if its parts lie clearly apart.
        """
        return any(
            len(shortcut.columns) > 1 and not shortcut.is_distinct
            for shortcut in self.shortcuts
        )
