"""Estimate how shortcuts are associated with the class at one site, without labels.

Each shortcut sorts the rows into a few *parts*, such as red and green digits. A
balanced classifier gives each row's class probabilities from the *stable* features,
which are all the features but the shortcuts. Given the class, the stable features say
nothing of the part. So among the rows whose stable features make a class likely, the
parts that are typical of that class turn up more often (Eastwood et al. 2023). That is
a mixture model, which is fitted by EM. `adapt` uses the result to put the shortcuts
back to use.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import softmax

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices

# For each shortcut, the number of each row's part.
Parts = list[Indices]

# Marks a row without a label, as in scikit-learn's semi-supervised estimators.
UNKNOWN_CLASS = -1

# More rows or more iterations of EM would be slow, and would change the result little.
_MAX_ROWS = 20_000
_MAX_ITERATIONS = 500
# EM stops once the log-likelihood gains less than this, which is far too little to
# affect the likelihood-ratio test.
_TOLERANCE = 1e-4
# Each class gets this many made-up rows, which keep a small site's shares moderate.
_PSEUDO_ROWS = 2
# The significance level is lenient. An association that passes by chance is weak, and
# so changes the predictions little.
_ALPHA = 0.1


@dataclass(eq=False)
class _SiteAssociation(VersionedStateMixin):
    """The association of each shortcut with the class, at one site."""

    # For each shortcut, P(part | class), of shape (parts, classes).
    shares: list[Floats]
    # The p-value of the likelihood-ratio test against no association at all.
    p_value: float = 1.0

    @classmethod
    def fit(
        cls,
        logits: Floats,
        parts: Parts,
        n_parts: list[int],
        y: Indices | None = None,
    ) -> Self:
        """Maximise the likelihood of the rows' parts.

        `logits`, of shape (rows, classes), come from the stable features. `n_parts` has
        each shortcut's number of parts. `y` has the rows' classes where they are known,
        and `UNKNOWN_CLASS` elsewhere.
        """
        n_rows, n_classes = logits.shape
        if y is None:
            y = np.full(n_rows, UNKNOWN_CLASS)
        is_labelled = y != UNKNOWN_CLASS
        # A row's prior for its class comes from the logits, or is certain if it has a
        # label.
        prior = softmax(logits, axis=1)
        prior[is_labelled] = np.eye(n_classes)[y[is_labelled]]

        # If there are too many rows, take a random sample, with labelled rows first.
        shuffled = np.random.default_rng(0).permutation(n_rows)
        labelled_first = np.argsort(~is_labelled[shuffled], kind="stable")
        rows = shuffled[labelled_first[:_MAX_ROWS]]
        prior = prior[rows]
        parts = [each[rows] for each in parts]
        # For each shortcut: a one-hot matrix of shape (rows, parts), and the parts'
        # sizes.
        indicators = [np.eye(n)[each] for n, each in zip(n_parts, parts, strict=True)]
        sizes = [each.sum(axis=0) for each in indicators]

        fitted = cls([])
        posterior = prior
        log_likelihood = -np.inf
        for _ in range(_MAX_ITERATIONS):
            # The M step counts each class's rows in each part. The made-up rows are
            # spread by the parts' overall shares. Half a row is added to each part's
            # size, so that no share is 0.
            fitted.shares = []
            for indicator, size in zip(indicators, sizes, strict=True):
                overall = (size + 0.5) / len(rows)
                counts = indicator.T @ posterior + _PSEUDO_ROWS * overall[:, None]
                fitted.shares.append(counts / counts.sum(axis=0))
            # The E step is Bayes' rule.
            joint = prior * np.exp(fitted.evidence(parts))
            likelihoods = joint.sum(axis=1, keepdims=True)
            posterior = joint / likelihoods

            previous = log_likelihood
            log_likelihood = np.log(likelihoods).sum()
            if log_likelihood - previous < _TOLERANCE:
                break

        # Without any association, each part has its overall share in every class.
        null_log_likelihood = -len(rows) * sum(stats.entropy(size) for size in sizes)
        statistic = 2 * (log_likelihood - null_log_likelihood)
        n_free = (n_classes - 1) * sum(np.count_nonzero(size) - 1 for size in sizes)
        fitted.p_value = float(stats.chi2.sf(statistic, max(1, n_free)))
        return fitted

    @property
    def is_significant(self) -> bool:
        return self.p_value < _ALPHA

    @property
    def accuracy(self) -> float:
        """The balanced accuracy with which the best shortcut alone names the class."""
        return max(each.max(axis=1).sum() / each.shape[1] for each in self.shares)

    def evidence(self, parts: Parts) -> Floats:
        """Return what the parts add to the logits, of shape (rows, classes).

        As in naive Bayes, the shortcuts are taken to be independent given the class.
        """
        by_shortcut = [
            np.log(shares)[each]
            for shares, each in zip(self.shares, parts, strict=True)
        ]
        return np.sum(by_shortcut, axis=0)

    def reverses(self, other: Self, parts: Parts) -> bool:
        """Return whether this association and the `other` favour opposite classes.

        That is so if their evidence has a negative covariance over the rows in `parts`.
        """
        own = self.evidence(parts)
        centred = own - own.mean(axis=1, keepdims=True)
        return bool(np.sum(centred * other.evidence(parts)) < 0)
