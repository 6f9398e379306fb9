"""The effective sample size of labels that come in runs of one class.

A laboratory may measure one class after another. Twenty such rows are two or three
draws from the site's classes, and not twenty. A Bayes factor compares the two accounts
of the labels' order. `adapt` gives the labels less weight if runs are the better one.
"""

import numpy as np
from scipy.special import betaln, gammaln

from .._core._types import Indices

# A beta prior on the chance that a run goes on, under which it has about ten rows.
_PRIOR_CONTINUATIONS = 9
_PRIOR_ENDS = 1
# Jeffreys' prior on the classes' shares.
_CONCENTRATION = 0.5
# A longer run counts as several, so that many labels prevail though they were sorted.
# This is the size of the samples in benchmarks/many_classes.py.
_LONGEST_RUN = 20


def count_draws(y: Indices, n_classes: int) -> int:
    """Return how many independent draws of a class the labels `y` amount to."""
    # Of two classes one is often rare, so that long runs of the other are no sign.
    # Labels that hold every class are taken for a whole sample, which may be sorted.
    if n_classes < 3 or len(np.unique(y)) == n_classes:
        return len(y)

    # If they come in runs, each row either continues a run or ends it, and only a
    # run's first row draws a class.
    starts = np.flatnonzero(np.r_[True, y[1:] != y[:-1]])
    n_ends = len(starts) - 1
    n_continuations = len(y) - len(starts)
    log_evidence_of_runs = (
        betaln(_PRIOR_CONTINUATIONS + n_continuations, _PRIOR_ENDS + n_ends)
        - betaln(_PRIOR_CONTINUATIONS, _PRIOR_ENDS)
        + _log_evidence_of_draws(y[starts], n_classes)
    )
    if log_evidence_of_runs <= _log_evidence_of_draws(y, n_classes):
        return len(y)
    lengths = np.diff(starts, append=len(y))
    return int(np.ceil(lengths / _LONGEST_RUN).sum())


def _log_evidence_of_draws(y: Indices, n_classes: int) -> float:
    """Return the Dirichlet-multinomial log probability of independent draws."""
    total = n_classes * _CONCENTRATION
    by_class = gammaln(np.bincount(y) + _CONCENTRATION) - gammaln(_CONCENTRATION)
    return float(by_class.sum() - gammaln(len(y) + total) + gammaln(total))
