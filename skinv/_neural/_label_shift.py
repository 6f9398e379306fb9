"""Estimate label shift: how far each environment's labels lie from the average.

Under ``label_shift="adjust"``, a network adds these offsets to its output in training,
so that recognising the environment gains it nothing. For classes, an offset is the log
of the environment's class share over the common share (logit adjustment, Menon et al.
2021). For a number, it is the environment's random intercept. Both are shrunk by
empirical Bayes, so differences that sampling noise explains give offsets of exactly 0.

`Sites` groups the rows by environment. Its `mean` gives one value for each environment,
and its `centre` subtracts that mean from each row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._types import Floats, Indices
from ..shift._label_shift import class_shares, common_shares

# If an environment has no rows of a class, the class's share there is taken to be at
# least this multiple of its common share. It is a round number. With the true share of
# 0, the network would never learn to separate two classes that never occur in the same
# environment.
_ABSENT_CLASS_RATIO = 0.1


class LabelShift(NamedTuple):
    """The label shift of each environment.

    Attributes
    ----------
    offsets : ndarray of shape (n_environments, n_outputs)
        On the scale of the network's output: logits, or the standardised target.
    efficiency : ndarray of shape (n_environments,)
        Kish's effective sample size divided by the number of rows, once the classes are
        weighted to their common shares. It is 1 over the design effect.
    """

    offsets: Floats
    efficiency: Floats


def measure_label_shift(
    targets: NDArray[Any],
    environments: Indices,
    weights: Floats,
    n_environments: int,
    n_classes: int | None,
) -> LabelShift:
    """Estimate the label shift from each row's target, environment and weight.

    `targets` are class indices. For regression, `n_classes` is None, and they have the
    shape (n_rows, n_outputs).
    """
    sites = Sites.of(environments, weights)
    if n_classes is None:
        found = LabelShift(_random_intercepts(targets, sites), np.ones(len(sites)))
    else:
        found = _log_share_ratios(targets, sites, weights, n_classes)
    # `sites` lacks any environment without training rows, which gets no offset.
    offsets = np.zeros((n_environments, found.offsets.shape[1]))
    offsets[sites.names] = found.offsets
    efficiency = np.ones(n_environments)
    efficiency[sites.names] = found.efficiency
    return LabelShift(offsets, efficiency)


def _log_share_ratios(
    targets: Indices, sites: Sites, weights: Floats, n_classes: int
) -> LabelShift:
    """Return the label shift of classes, as offsets to the logits."""
    present_classes, classes = np.unique(targets, return_inverse=True)
    # `shares` has the shrunk share of each class in each environment, and `common` the
    # shares to assume in a new environment.
    shares = class_shares(classes, sites.index, weights)
    common = common_shares(shares)
    offsets = np.zeros((len(sites), n_classes))
    shares_differ = np.ptp(shares, axis=0).any()
    if shares_differ:
        ratios = shares / common
        is_absent = np.ones(shares.shape, dtype=bool)
        is_absent[sites.index, classes] = False
        ratios[is_absent] = ratios[is_absent].clip(min=_ABSENT_CLASS_RATIO)
        offsets[:, present_classes] = np.log(ratios)
    if n_classes == 2:
        offsets = np.diff(offsets, axis=1)  # the network has one logit
    # Weighting a row by w = common / share gives the design effect E[w^2] / E[w]^2.
    # Here E[w] is 1, and E[w^2] is the sum over the classes of share * w^2.
    design_effects = np.sum(common**2 / shares, axis=1)
    return LabelShift(offsets, 1 / design_effects)


def _random_intercepts(targets: Floats, sites: Sites) -> Floats:
    """Return each environment's best linear unbiased prediction, for every output."""
    means = sites.mean(targets)
    degrees_of_freedom = len(targets) - len(sites)
    if len(sites) < 2 or degrees_of_freedom == 0:
        return np.zeros_like(means)

    # The variance components of a one-way analysis of variance, by their moments.
    deviations = means - means.mean(axis=0)
    within_squares = sites.sizes @ sites.mean(sites.centre(targets) ** 2)
    within = within_squares / degrees_of_freedom
    sampling_variances = within / sites.sizes[:, None]
    between = deviations.var(axis=0, ddof=1) - sampling_variances.mean(axis=0)
    between = between.clip(min=0)
    shrinkage = between / (between + sampling_variances).clip(min=1e-300)

    # A target may be almost constant within each environment, as when the environments
    # are patients. It can then be learnt only by comparing environments, and intercepts
    # would leave nothing to learn. So the intercepts are 0 if the rows' sum of squares
    # within environments is below that of the environments' means.
    varies_within = degrees_of_freedom * within > len(sites) * between
    return np.where(varies_within, deviations * shrinkage, 0.0)
