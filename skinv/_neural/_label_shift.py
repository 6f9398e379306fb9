"""How far each environment's labels lie from the common level."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._types import Floats, Indices
from ..shift._shares import class_shares, common_shares

# An environment without a class counts as having this much of its common share. At its
# true share of 0, classes that never meet in one environment would never be told apart.
_ABSENT_CLASS_RATIO = 0.1


class LabelShift(NamedTuple):
    """By environment: its `levels` on the scale of the network's output.

    `efficiency` is the share of its rows that it is worth once its classes are weighted
    to the common shares.
    """

    levels: Floats
    efficiency: Floats


def measure_label_shift(
    targets: NDArray[Any],
    environments: Indices,
    weights: Floats,
    n_environments: int,
    n_classes: int | None,
) -> LabelShift:
    """Differences that sampling noise explains give levels of exactly 0."""
    sites = Sites.of(environments, weights)
    if n_classes is None:
        found = LabelShift(_shrunk_means(targets, sites), np.ones(len(sites)))
    else:
        found = _log_share_ratios(targets, sites, weights, n_classes)
    # An environment whose rows all have a weight of 0 has no level.
    levels = np.zeros((n_environments, found.levels.shape[1]))
    levels[sites.names] = found.levels
    efficiency = np.ones(n_environments)
    efficiency[sites.names] = found.efficiency
    return LabelShift(levels, efficiency)


def _log_share_ratios(
    targets: Indices, sites: Sites, weights: Floats, n_classes: int
) -> LabelShift:
    present, classes = np.unique(targets, return_inverse=True)
    shares = class_shares(classes, sites.index, weights)
    common = common_shares(shares)
    levels = np.zeros((len(sites), n_classes))
    if np.ptp(shares, axis=0).any():
        ratios = shares / common
        is_absent = np.ones(shares.shape, dtype=bool)
        is_absent[sites.index, classes] = False
        ratios[is_absent] = ratios[is_absent].clip(_ABSENT_CLASS_RATIO)
        levels[:, present] = np.log(ratios)
    if n_classes == 2:
        levels = np.diff(levels, axis=1)  # the network has one logit
    return LabelShift(levels, 1 / np.sum(common**2 / shares, axis=1))


def _shrunk_means(targets: Floats, sites: Sites) -> Floats:
    """Return the best linear unbiased predictions of random intercepts."""
    means = sites.mean(targets)
    deviations = means - means.mean(axis=0)
    n_free = len(targets) - len(sites)
    if len(sites) < 2 or n_free == 0:
        return np.zeros_like(means)
    within = sites.sizes @ sites.mean(sites.centre(targets) ** 2) / n_free
    noise = within / sites.sizes[:, None]
    between = (deviations.var(axis=0, ddof=1) - noise.mean(axis=0)).clip(0)
    shrinkage = between / (between + noise).clip(1e-300)
    # A target that is all but fixed in each environment, as a patient's may be, can
    # only be learnt by comparing those. Its rows then tell less than their means do.
    varies_within = n_free * within > len(sites) * between
    return deviations * shrinkage * varies_within
