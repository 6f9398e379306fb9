"""Self-training: a logistic regression that learns from a model's predicted classes.

Some shortcuts can be measured only roughly, such as a phrase in a long text. At a site
that reverses such a shortcut, the adapted classifier's predicted classes are associated
with the whole shortcut, and not only with what was measured of it. So a regression of
those classes on all the features finds more of the shortcut than the search did.
`adapt` averages that regression's logits with the classifier's.

`Z` is the rows' encoded features, and `logits` has the shape (rows, classes).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats

# At most about this many rows are used, to keep the fits fast.
_MAX_ROWS = 20_000
# Each round refits the regression on its own last predictions. More would take longer.
_N_ROUNDS = 6


@dataclass(eq=False)
class _SelfTrained(VersionedStateMixin):
    """A linear map from the features to a logit for each class."""

    coef: Floats  # of shape (features, classes)
    intercept: Floats

    @classmethod
    def fit(cls, Z: NDArray[Any], logits: Floats) -> Self | None:
        """Return the fitted model, or None if some class is never predicted."""
        stride = 1 + len(Z) // _MAX_ROWS
        Z = Z[::stride]
        logits = logits[::stride]

        # The penalty is strong, so that the model can't just copy its labels' errors.
        total_variance = Z.var(axis=0).sum()
        C = 1 / total_variance if total_variance > 0 else 1.0
        model = LogisticRegression(C=C, max_iter=300)
        pseudo_labels = logits.argmax(axis=1)
        for _ in range(_N_ROUNDS):
            if len(np.unique(pseudo_labels)) < logits.shape[1]:
                return None
            pseudo_labels = model.fit(Z, pseudo_labels).predict(Z)

        # A row for each class, whose last value is the intercept.
        weights = np.column_stack([model.coef_, model.intercept_])
        if len(weights) == 1:  # scikit-learn keeps one row for two classes
            weights = np.vstack([-weights, weights])
        # Training on its own predictions makes the regression overconfident. So it is
        # rescaled until its logits have the same standard deviation as the given
        # logits.
        centred = logits - logits.mean(axis=1, keepdims=True)
        own_logits = Z @ weights[:, :-1].T + weights[:, -1]
        weights *= centred.std() / own_logits.std()
        return cls(weights[:, :-1].T, weights[:, -1])

    def apply(self, Z: NDArray[Any], logits: Floats) -> Floats:
        """Return the mean of the given logits and this regression's logits."""
        return (logits + Z @ self.coef + self.intercept) / 2
