"""Find confounding: a model could predict the target by recognising the environment.

That takes two things. The environment must predict the target, which a held-out Gini
coefficient measures. And the features must reveal the environment, which is called
leakage, and which a linear probe measures. `describe_shift`, `find_shortcuts`,
`validate` and `environment_report` all call this module, so their findings agree.

`Labels` holds each row's target and environment. Its `sites` groups the rows by
environment, and `sites.mean` gives one value for each environment. `sites.is_counted`
marks the environments that are large enough to compare, and `sites.holding(rows)` those
that have any of the given rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .._core._folds import as_splits, assign_folds
from .._core._sites import Sites
from .._core._types import Floats, MatrixLike
from .._inputs import Labels
from .._outcomes import Outcome, wording_of
from .._reporting._noun import Noun
from ._label_shift import level_differences
from ._leakage import Leakage

# The smallest `Confounding.size` that is reported, which for two classes is an AUC of
# 0.675. It trades missed cases against alarms of no consequence;
# `benchmarks.confounding` counts both.
_MIN_SIZE = 0.35
# The leakage must lie this many standard errors above 0, which is a one-sided p-value
# of about 0.001.
_STANDARD_ERRORS = 3
# The usual number of folds, for the environments' mean targets.
_N_FOLDS = 5


class Confounding(NamedTuple):
    """The two steps from the features, through the environment, to the target.

    Attributes
    ----------
    association : float
        How well the environment alone ranks the targets: 0 is guessing, 1 certainty.
    leakage : float
        How well the features reveal the environment, on the same scale.
    is_separable : bool
        Whether enough rows have the same target in different environments to separate
        the target's effect on the features from the environment's.
    """

    association: float
    leakage: float
    is_separable: bool

    @property
    def size(self) -> float:
        """How well a model could rank the targets by recognising the environment.

        The product is exact for two classes, two environments and a binary feature.
        """
        return self.association * self.leakage


def find_confounding(
    X: MatrixLike, labels: Labels, rng: np.random.RandomState
) -> Confounding | None:
    """Return the confounding, or None unless it is both significant and large."""
    # Take one row of each subject, in the environments where the target can be scored.
    (scorable,) = np.nonzero(labels.outcome.judged(labels.target))
    rows = scorable[labels.sites.take(scorable).first_of_subjects]
    sites = labels.sites.take(rows)
    targets = labels.outcome.contrasts(labels.target[rows])
    # There must be label shift: `level_differences` is 0 where chance explains it.
    if sites.is_counted.sum() < 2 or not level_differences(targets, sites).any():
        return None
    association = _held_out_gini(targets, sites, rng)
    # No leakage could make up for a weak association, so the probe's time is saved.
    if association < _MIN_SIZE:
        return None

    # What counts is whether the environments with unusual targets can be recognised.
    importance = np.zeros(len(labels.sites))
    deviations = sites.mean(targets) - targets.mean(axis=0)
    has_rows = labels.sites.holding(rows)
    importance[has_rows] = np.square(deviations).sum(axis=1)
    # `Leakage.of` fits the probe, and holds the target fixed if it is given the labels.
    # `pooled` weights the environments by `importance`, and returns the overall leakage
    # with its standard error.
    leakage, error = Leakage.of(X, labels.sites, labels, rng).pooled(importance)
    # With a larger standard error, not even a perfect probe would be significant.
    is_separable = _STANDARD_ERRORS * error < 1
    if not is_separable:
        # Whatever predicts the target may then be a batch effect, so the probe is run
        # again without holding the target fixed.
        leakage, error = Leakage.of(X, labels.sites, None, rng).pooled(importance)

    found = Confounding(association, leakage, is_separable)
    if leakage > _STANDARD_ERRORS * error and found.size >= _MIN_SIZE:
        return found
    return None


def describe_confounding(
    found: Confounding,
    outcome: Outcome,
    *,
    is_remedied: bool = False,
    noun: Noun | None = None,
) -> str:
    """Return a report's sentences on the confounding that was `found`.

    They end with advice, unless the model `is_remedied`, which means that it follows
    the advice already. `noun` is the user's word for an environment, such as
    "hospital".
    """
    noun = noun or Noun()
    wording = wording_of(outcome)  # the phrases for this kind of target
    association = wording.confounding.format(noun=noun)
    text = (
        f"Confounding: {association}, and the features reveal the {noun} "
        f"(a leakage of {found.leakage:.2f}, where 0 is guessing and 1 is certainty). "
        f"Just by recognising it, a model could get about {found.size:.0%} of the way "
        "from guessing to a perfect ranking. That shortcut fails on rows that are "
        f"unusual for their {noun}, and in a new one."
    )
    if not found.is_separable:
        return (
            f"{text} Too few rows have the same target in different {noun.plural} to "
            "tell the two apart, so no way of training can mend this. Collect such "
            "rows."
        )
    if is_remedied:
        return text
    return f"{text} {wording.confounding_remedy.format(noun=noun)}"


def _held_out_gini(targets: Floats, sites: Sites, rng: np.random.RandomState) -> float:
    """Cross-validate the environments' mean targets as a prediction of the target.

    The score is the normalised Gini coefficient: the target's covariance with the ranks
    of the prediction, divided by the target's covariance with its own ranks. For two
    classes it is 2 AUC - 1.
    """
    achieved = 0.0
    possible = 0.0
    for train, test in as_splits(assign_folds(sites, _N_FOLDS, rng)):
        # Weights of 0 hide the test rows, and keep every environment in its place.
        weights = np.zeros(len(targets))
        weights[train] = 1
        training_sites = Sites(sites.names, sites.index, weights)
        means = training_sites.mean(targets - targets[train].mean(axis=0))
        predictions = means[sites.index[test]]
        centred = targets[test] - targets[test].mean(axis=0)
        achieved += np.sum(centred * stats.rankdata(predictions, axis=0))
        possible += np.sum(centred * stats.rankdata(centred, axis=0))
    return float(achieved / possible) if possible > 0 else 0.0
