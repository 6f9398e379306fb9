"""The effective sample size of labels that come in runs of one class.

A laboratory may measure one class after another. Twenty such rows are two or three
draws from the site's classes, and not twenty. A Bayes factor compares two models of the
labels' order: independent draws, and runs. `adapt` gives the labels less weight if runs
explain the order better.
"""

import numpy as np
from scipy.special import betaln, gammaln

from .._core._types import Indices

# A beta prior on the chance that a run goes on. At the prior's mean, a run has about
# ten rows.
_PRIOR_CONTINUATIONS = 9
_PRIOR_ENDS = 1
# Jeffreys' prior on the classes' shares.
_CONCENTRATION = 0.5
# A run counts as one draw for each stretch of this many rows, so that a large sample
# keeps some weight even if it was sorted. This is the size of the samples in
# benchmarks/many_classes.py.
_MAX_ROWS_PER_DRAW = 20


def count_draws(y: Indices, n_classes: int) -> int:
    """Return how many independent draws of a class the labels `y` amount to."""
    # With two classes, one is often rare, so long runs of the other class are normal.
    # Labels that hold every class are taken for a fair sample, which may have been
    # sorted.
    if n_classes < 3 or len(np.unique(y)) == n_classes:
        return len(y)

    # In the model of runs, each row either continues a run or ends it, and only a run's
    # first row draws a class.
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
    return int(np.ceil(lengths / _MAX_ROWS_PER_DRAW).sum())


def _log_evidence_of_draws(y: Indices, n_classes: int) -> float:
    """Return the Dirichlet-multinomial log probability of independent draws."""
    total = n_classes * _CONCENTRATION
    by_class = gammaln(np.bincount(y) + _CONCENTRATION) - gammaln(_CONCENTRATION)
    return float(by_class.sum() - gammaln(len(y) + total) + gammaln(total))
