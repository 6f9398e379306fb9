"""Separate the evidence of a row's stable features from that of its shortcuts.

The *stable* features are all the features but the shortcuts. A classifier that was
fitted on balanced rows should use only the stable features, but every fit keeps a
slight dependence on the shortcuts. A calibration on held-out rows cancels that
dependence. `ShortcutBalancedClassifier` uses the result for its default predictions,
and `adapt` to put the shortcuts back to use.

A `_SiteAssociation` holds, for one site, the probability of each shortcut's parts (such
as red and green) in each class. Its `evidence` is what a row's parts add to the logits.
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

# The logit of a class that is absent from the held-out rows. Its probability is near 0.
_ABSENT_LOGIT = -20.0
# Adapting without labels is tried in at most this many environments, the largest ones,
# because each trial takes a run of EM.
_MAX_TRIED_ENVIRONMENTS = 30


@dataclass(eq=False)
class _StableCalibration(VersionedStateMixin):
    """A logistic regression of the class on a model's logits and on the shortcuts.

    It is fitted on balanced rows, where the shortcuts say nothing of the class. So the
    regression can use the shortcuts only to subtract their effect on the model's
    logits. `basis` has the shortcuts' values as columns, such as an indicator for each
    colour.
    """

    coef: Floats  # of shape (predictors, classes)
    intercept: Floats

    @classmethod
    def fit(cls, logits: Floats, basis: Floats, y: Indices, weights: Floats) -> Self:
        """Fit the regression on held-out rows, with their balancing `weights`."""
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
    """Return the regression's predictors: logits, probabilities and shortcuts."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    # With the probabilities as further predictors, the calibration need not be linear
    # in the logits. The factor 4 puts them on the same scale, since a probability
    # changes by 1/4 for each unit of log-odds near 0.
    return np.hstack([centred, 4 * softmax(logits, axis=1), basis])


class Separated(NamedTuple):
    """Some rows' evidence of their class, from its two sources."""

    stable_logits: Floats  # of shape (rows, classes)
    parts: Parts  # each row's part under each shortcut, such as red or green

    def take(self, rows: Indices) -> "Separated":
        return Separated(self.stable_logits[rows], [each[rows] for each in self.parts])

    def logits_given(self, association: _SiteAssociation) -> Floats:
        """Return the logits from both sources, at a site with that `association`."""
        return self.stable_logits + association.evidence(self.parts)


@dataclass
class StableModel:
    """What a fitted balanced classifier needs to separate a row's evidence."""

    outcome: Outcome  # the classes
    encoder: _FeatureEncoder  # gives the features in which the shortcuts were found
    shortcuts: list[_Shortcut]
    fold_models: list[BaseEstimator]  # fitted on balanced rows, each without one fold
    calibration: _StableCalibration  # fitted on those models' held-out logits

    def separate(self, X: MatrixLike, logits: Floats | None = None) -> Separated:
        """Return each row's stable logits, and its part under each shortcut.

        For training rows, pass their held-out `logits`. For new rows, the logits are
        the mean over the fold models.
        """
        if logits is None:
            responder = responder_of(self.outcome)
            by_model = [responder.raw_scores(model, X) for model in self.fold_models]
            logits = np.mean(by_model, axis=0)
        # A score is a shortcut's value in a row. The basis turns the scores into the
        # calibration's predictors.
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
        """Estimate the shortcuts' association with the class, with any labels `y`."""
        # A shortcut's parts are clusters of its scores, and each part has one centre.
        n_parts = [len(shortcut.centres) for shortcut in self.shortcuts]
        return _SiteAssociation.fit(rows.stable_logits, rows.parts, n_parts, y)

    def adapts_without_labels(
        self, held_out: Separated, logits: Floats, y: Indices, sites: Sites
    ) -> bool:
        """Return whether adapting without labels helps in the training environments.

        In each environment, the association is estimated without `y`. It helps if the
        total loss then falls below that of `logits`, the held-out logits that
        `held_out` was made from.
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
        """Whether some shortcut is measured too roughly for weights to balance it.

        A shortcut is exact if it is one column, or if its parts lie clearly apart.
        """
        return any(
            len(shortcut.columns) > 1 and not shortcut.is_distinct
            for shortcut in self.shortcuts
        )
