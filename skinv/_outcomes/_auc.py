"""The AUC with its error, in all environments at once.

A call to scikit-learn for each environment and resample would take minutes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from ._estimates import _Estimates

_Floats = NDArray[np.float64]

# Of the two estimates of an AUC's variance, the formula counts as this many rows.
_FORMULA_ROWS = 5


def auc_by_site(
    is_class: NDArray[np.bool_], scores: _Floats, sites: Sites
) -> tuple[_Estimates, _Floats]:
    """Average each class against the rest, over the classes that an environment has.

    Each row's influence on that comes with it.

    DeLong's variance fails with few cases or a perfect ranking, and there Newcombe's
    formula (2006) takes over.
    """
    sizes, index = sites.sizes, sites.index
    total, n_judged, formula, fewest = (np.zeros(len(sizes)) for _ in range(4))
    influence = np.zeros(len(index))
    for y, score in zip(is_class.T, scores.T, strict=True):
        cases = sites.sum(y)
        is_judged, pairs = (cases > 0) & (cases < sizes), cases * (sizes - cases)
        wins = _wins(score, y, index)
        auc = np.nan_to_num(sites.sum(y * wins) / pairs)
        others = np.where(y, (sizes - cases)[index], cases[index])
        influence += np.nan_to_num((wins - auc[index] * others) / pairs[index])
        crowding = (sizes / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
        formula += np.where(is_judged, (1 + crowding) / pairs, 0)
        fewest += np.minimum(cases, sizes - cases)
        total, n_judged = total + auc, n_judged + is_judged

    values = total / n_judged
    # Both are the inverse of a number of coin tosses that would be as telling.
    observed = sites.sum(influence**2) / n_judged**2 / (values * (1 - values))
    freedom = np.where(observed > 0, fewest / n_judged - 1, 0)
    mixed = freedom * np.nan_to_num(observed) + _FORMULA_ROWS * formula / n_judged**2
    trials = (freedom + _FORMULA_ROWS) / mixed / sites.inflation(influence)
    found = _Estimates.of_shares(values, trials, sizes)
    return found, influence / n_judged[index]


def _wins(scores: _Floats, y: NDArray[np.bool_], index: NDArray[np.intp]) -> Any:
    """Count the rows of the other class, in its environment, that each ranks rightly.

    A tie counts a half.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, place = np.unique(index * len(y) + ranks, return_inverse=True)
    homes = keys // len(y)
    first, last = (np.searchsorted(homes, homes, side) for side in ("left", "right"))
    cases, controls = (np.bincount(place, part) for part in (y, ~y))
    cases_before, controls_before = (np.r_[0, n.cumsum()] for n in (cases, controls))
    below = controls_before[:-1] - controls_before[first] + controls / 2
    above = cases_before[last] - cases_before[1:] + cases / 2
    return np.where(y, below[place], above[place])
