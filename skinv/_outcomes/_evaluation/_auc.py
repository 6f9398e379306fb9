"""The AUC and Harrell's concordance, with their errors, in all environments at once.

A call to scikit-learn for each environment and resample would take minutes. Both are
shares of rightly ordered pairs, and both get Wilson's interval for the number of
independent trials that would give the same variance.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..._core._sites import Sites
from ..._core._types import Floats, Mask, Target
from .._ranks import Ranking
from ._estimates import _Estimates

# Of the two estimates of an AUC's variance, Newcombe's counts as this many cases. So it
# decides among a handful of cases, and fades among dozens.
_FORMULA_CASES = 5


def auc_by_site(
    is_class: Mask,
    scores: Floats,
    sites: Sites,
    weights: Floats | None = None,
    add_influence: Callable[[Floats], Floats] | None = None,
) -> tuple[_Estimates, Floats]:
    """Return each environment's AUC, and each row's influence on it.

    `is_class` and `scores` have a column for each class. The AUC is the mean of each
    class against the rest, over the classes that an environment has. Where the rows'
    `weights` are estimates themselves, `add_influence` allows for that.
    """
    index = sites.index
    if weights is None:
        weights = np.ones(len(index))
    influence = np.zeros(len(index))
    # By environment, summed over its classes.
    total = np.zeros(len(sites))
    n_classes = np.zeros(len(sites))
    by_formula = np.zeros(len(sites))
    n_rarer = np.zeros(len(sites))
    for is_case, score in zip(is_class.T, scores.T, strict=True):
        as_case = weights * is_case
        as_control = weights * ~is_case
        cases = sites.sum(as_case)
        controls = sites.sum(as_control)
        pairs = cases * controls
        concordant = Ranking.of(score, index).concordant(as_case, as_control)
        auc = np.nan_to_num(sites.sum(concordant) / (2 * pairs)).clip(0, 1)
        total += auc
        n_classes += pairs > 0

        # DeLong's influence: how far a row's own pairs are from the AUC.
        own_pairs = as_case * controls[index] + as_control * cases[index]
        influence += np.nan_to_num((concordant - auc[index] * own_pairs) / pairs[index])

        n_cases = sites.sum(as_case > 0)
        n_controls = sites.sum(as_control > 0)
        by_formula += np.where(pairs > 0, _newcombe(auc, n_cases, n_controls), 0)
        n_rarer += np.minimum(n_cases, n_controls)

    values = total / n_classes
    if add_influence is not None:
        influence = add_influence(influence)

    # DeLong's variance fails with few cases or a perfect ranking, so it is mixed with
    # the formula's. Both are taken over AUC (1 - AUC), as the inverse of some trials.
    by_delong = sites.sum(influence**2) / n_classes**2 / (values * (1 - values))
    is_usable = (by_delong > 0) & (by_delong < np.inf)
    freedom = np.where(is_usable, n_rarer / n_classes - 1, 0)
    mixed = np.nan_to_num(freedom * by_delong)
    mixed += _FORMULA_CASES * by_formula / n_classes**2
    trials = (freedom + _FORMULA_CASES) / mixed / sites.design_effect(influence)
    found = _Estimates.of_shares(values, trials, sites.sizes)
    return found, influence / n_classes[index]


def _newcombe(auc: Floats, n_cases: Floats, n_controls: Floats) -> Floats:
    """Return an AUC's variance over AUC (1 - AUC), by Newcombe's formula (2006)."""
    n_others = (n_cases + n_controls) / 2 - 1
    overlap = n_others * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    return (1 + overlap) / (n_cases * n_controls)


@np.errstate(divide="ignore", invalid="ignore")
def concordance(
    target: Target,
    cause: int,
    scores: Floats,
    sites: Sites,
    weights: Floats | float = 1,
) -> _Estimates:
    """Return Harrell's C: the share of pairs whose earlier event has the higher score.

    The target has a "time" and an "event". A row with another cause never has the
    event.
    """
    index = sites.index
    is_case = target["event"] == cause
    times = np.where(is_case | (target["event"] == 0), target["time"], np.inf)
    # At one time, an event comes before a censored row.
    _, time_ranks = np.unique(times, return_inverse=True)
    ranks = 2 * time_ranks + ~is_case

    # Any two ranks have a highest bit in which they differ, and the earlier has a 0
    # there. So going through the bits meets each pair once, in n log(n)^2 steps.
    concordant = np.zeros(len(ranks))
    pairs = np.zeros(len(ranks))
    for bit in range(int(ranks.max()).bit_length()):
        is_later = (ranks >> bit) & 1
        higher_bits = ranks >> (bit + 1)
        sets, _ = pd.factorize(index * len(ranks) * 2 + higher_bits)
        earlier = weights * is_case * (1 - is_later)
        later = weights * is_later
        concordant += Ranking.of(scores, sets).concordant(earlier, later)
        pairs += earlier * np.bincount(sets, later)[sets]
        pairs += later * np.bincount(sets, earlier)[sets]

    values = (sites.sum(concordant) / sites.sum(pairs)).clip(0, 1)
    influence = 2 * (concordant - values[index] * pairs) / sites.sum(pairs)[index]
    variances = sites.sum(influence**2) * sites.design_effect(influence)
    # A few events may all rank rightly by chance, which leaves no variance to see.
    trials = np.fmin(values * (1 - values) / variances, 4 * sites.sum(is_case))
    return _Estimates.of_shares(values, trials, sites.sizes)
