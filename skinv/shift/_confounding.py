"""Whether a model could get the target by recognising the environment."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .._core._sites import Sites, as_splits
from .._core._types import Floats, MatrixLike
from .._inputs import Labels
from ._leakage import Leakage
from ._levels import level_differences

# The least size that is named. For two classes, it is an AUC of 0.675.
NOTABLE_SIZE = 0.35
_STANDARD_ERRORS = 3
_N_FOLDS = 5


class Confounding(NamedTuple):
    """The two steps of the path from the features over the environment to the target.

    `association` is how well the environment alone ranks the targets, and `leakage` how
    well the features reveal it. Both are 0 for guessing and 1 for certainty. Unless it
    `is_separable`, too few environments share a class to tell a class from their marks.
    """

    association: float
    leakage: float
    is_separable: bool

    @property
    def size(self) -> float:
        """How well a model could rank the targets by recognising the environment.

        For two classes, two environments and a yes-or-no mark, the product is exact.
        """
        return self.association * self.leakage


def find_confounding(
    X: MatrixLike, labels: Labels, rng: np.random.RandomState
) -> Confounding | None:
    """Return the confounding, if it is both beyond chance and of a notable size."""
    (judged,) = np.nonzero(labels.outcome.judged(labels.target))
    firsts = judged[labels.sites.take(judged).first_of_subjects]
    sites = labels.sites.take(firsts)
    targets = labels.outcome.contrasts(labels.target[firsts])
    if sites.is_counted.sum() < 2 or not level_differences(targets, sites).any():
        return None
    association = _association(targets, sites, rng)
    # No leakage could make up for a weak association, so spare the probe.
    if association < NOTABLE_SIZE:
        return None

    # What counts is whether the environments with unusual targets can be recognised.
    importance = np.zeros(len(labels.sites))
    deviations = sites.mean(targets) - targets.mean(axis=0)
    importance[labels.sites.holding(firsts)] = np.square(deviations).sum(axis=1)
    leakage, error = Leakage.of(X, labels.sites, labels, rng).pooled(importance)
    is_separable = _STANDARD_ERRORS * error < 1
    if not is_separable:
        # Whatever tells the target may then be the environment's mark.
        leakage, error = Leakage.of(X, labels.sites, None, rng).pooled(importance)
    found = Confounding(association, leakage, is_separable)
    if leakage > _STANDARD_ERRORS * error and found.size >= NOTABLE_SIZE:
        return found
    return None


def _association(targets: Floats, sites: Sites, rng: np.random.RandomState) -> float:
    """Return the normalised Gini coefficient of the environments' means, held out.

    For a class it is 2 AUC - 1, and for a normal number its correlation with them.
    """
    reached = 0.0
    possible = 0.0
    for train, test in as_splits(sites.assign_folds(_N_FOLDS, rng)):
        is_known = np.bincount(train, minlength=len(targets)).astype(np.float64)
        known = Sites(sites.names, sites.index, is_known)
        means = known.mean(targets - targets[train].mean(axis=0))
        centred = targets[test] - targets[test].mean(axis=0)
        reached += np.sum(centred * stats.rankdata(means[sites.index[test]], axis=0))
        possible += np.sum(centred * stats.rankdata(centred, axis=0))
    return float(reached / possible) if possible > 0 else 0.0
