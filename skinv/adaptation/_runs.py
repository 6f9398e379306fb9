"""Labels that come in runs of one class, as where a laboratory measures each in turn.

Twenty such rows are two or three draws from the site's classes, and not twenty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, gammaln

# A beta prior on the chance that a run goes on, under which it has about ten rows.
_GOES_ON, _ENDS = 9, 1
# Jeffreys' prior on the classes' shares.
_CONCENTRATION = 0.5
# A longer run counts as several, so that many labels prevail though they were sorted.
_LONGEST_RUN = 20


def count_draws(y: NDArray[Any], n_classes: int) -> int:
    """Return how many independent draws of a class the labels are worth.

    That is all of them, unless runs explain their order better than such draws do.
    """
    # Of two classes one is often rare, so that long runs of the other are no sign.
    # Labels that hold every class are taken for a whole sample, which may be sorted.
    if n_classes < 3 or len(np.unique(y)) == n_classes:
        return len(y)
    starts = np.flatnonzero(np.r_[True, y[1:] != y[:-1]])
    n_ends = len(starts) - 1
    n_goes_on = len(y) - len(starts)
    in_runs = betaln(_GOES_ON + n_goes_on, _ENDS + n_ends) - betaln(_GOES_ON, _ENDS)
    in_runs += _log_chance(y[starts], n_classes)
    if in_runs <= _log_chance(y, n_classes):
        return len(y)
    lengths = np.diff(starts, append=len(y))
    return int(np.ceil(lengths / _LONGEST_RUN).sum())


def _log_chance(y: NDArray[Any], n_classes: int) -> float:
    """The chance of independent draws with unknown shares (Dirichlet-multinomial)."""
    total = n_classes * _CONCENTRATION
    by_class = gammaln(np.bincount(y) + _CONCENTRATION) - gammaln(_CONCENTRATION)
    return float(by_class.sum() - gammaln(len(y) + total) + gammaln(total))
