"""The AUC with its error, in all environments at once.

A call to scikit-learn for each environment and resample would take minutes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask
from ._estimates import _Estimates

# Of the two estimates of an AUC's variance, the formula counts as this many rows.
_FORMULA_ROWS = 5


class Order:
    """Sums over the rows of each row's environment that lie below, at or above it."""

    def __init__(self, values: NDArray[Any], index: Indices):
        ranks = np.unique(values, return_inverse=True)[1]
        keys, self._place = np.unique(index * len(index) + ranks, return_inverse=True)
        homes = keys // len(index)
        first, last = (np.searchsorted(homes, homes, end) for end in ("left", "right"))
        self._first, self._last = first[self._place], last[self._place]

    def sums(self, weights: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
        place = self._place
        tied = np.bincount(place, weights).astype(np.float64)
        before = np.r_[0, tied.cumsum()]
        below = before[place] - before[self._first]
        return below, tied[place], before[self._last] - before[place + 1]

    def wins(self, cases: NDArray[Any], controls: NDArray[Any]) -> Floats:
        """Weigh each row's pairs that rank rightly. A tie counts a half."""
        (_, tied_cases, above), (below, tied, _) = self.sums(cases), self.sums(controls)
        return cases * (below + tied / 2) + controls * (above + tied_cases / 2)


def auc_by_site(
    is_class: Mask,
    scores: Floats,
    sites: Sites,
    weights: Floats | None = None,
    adjust: Callable[[Floats], Floats] = np.asarray,
) -> tuple[_Estimates, Floats]:
    """Average each class against the rest, over the classes that an environment has.

    Each row's influence on that comes with it, which `adjust` corrects for `weights`
    that are estimates themselves. DeLong's variance fails with few cases or a perfect
    ranking, and there Newcombe's formula (2006) takes over.
    """
    index, influence = sites.index, np.zeros(len(sites.index))
    weights = np.ones(len(index)) if weights is None else weights
    total, n_judged, formula, fewest = (np.zeros(len(sites)) for _ in range(4))
    for y, score in zip(is_class.T, scores.T, strict=True):
        ours, theirs = weights * y, weights * ~y
        cases, controls = sites.sum(ours), sites.sum(theirs)
        wins, pairs = Order(score, index).wins(ours, theirs), cases * controls
        auc = np.nan_to_num(sites.sum(wins) / (2 * pairs)).clip(0, 1)
        own_pairs = ours * controls[index] + theirs * cases[index]
        influence += np.nan_to_num((wins - auc[index] * own_pairs) / pairs[index])
        n, m = sites.sum(ours > 0), sites.sum(theirs > 0)
        crowding = ((n + m) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
        formula += np.where(pairs > 0, (1 + crowding) / (n * m), 0)
        fewest += np.minimum(n, m)
        total, n_judged = total + auc, n_judged + (pairs > 0)

    values, influence = total / n_judged, adjust(influence)
    # Both are the inverse of a number of coin tosses that would be as telling.
    observed = sites.sum(influence**2) / n_judged**2 / (values * (1 - values))
    freedom = np.where((observed > 0) & (observed < np.inf), fewest / n_judged - 1, 0)
    mixed = np.nan_to_num(freedom * observed) + _FORMULA_ROWS * formula / n_judged**2
    trials = (freedom + _FORMULA_ROWS) / mixed / sites.inflation(influence)
    found = _Estimates.of_shares(values, trials, sites.sizes)
    return found, influence / n_judged[index]
