"""The training rows of an automatic estimator, with their weights, sample and folds.

Model selection cross-validates the candidates on a sample of these rows, and refits
the chosen candidates on all the rows.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from .._core._folds import as_splits, assign_folds, environment_folds
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._small_environments import ENOUGH_ROWS
from .._core._types import Floats32, Indices, MatrixLike, Split, Target
from .._outcomes import Outcome, learnable_splits
from ..exceptions import EnvironmentWarning
from ..model_selection._held_out import Dataset
from ._small_sites import has_enough_subjects, pooled_sites, renumbered_sites

# Each fold costs a fit of every candidate. More folds lowered the loss by under 1% on
# the tables of docs/results/new_sites.md.
N_FOLDS = 3
# A sample is drawn from at most this many environments, the largest, so that each of
# them contributes several rows.
_MOST_ENVIRONMENTS = 1000
# A sample aims to have this many rows of a rare class, if the table has as many. The
# number is chosen by judgement. More rows would compare the candidates more precisely,
# but take longer.
_ENOUGH_IN_STRATUM = 200


@dataclass
class TrainingRows:
    """A table of several environments, both as it was given and as it is encoded."""

    raw: MatrixLike  # without the columns that the encoder has dropped
    encoded: Floats32
    outcome: Outcome  # the kind of target
    target: Target
    sites: Sites  # each row's environment, subject and sample weight
    # A code for each row's person, from ``subjects`` or from a column of ids. None
    # means that each row is another person. A model stores no figure that is based on
    # only a few people.
    people: Indices | None = None
    # The mean of the sample weights that a learner gets. Oversampling a rare class
    # lowers the weights of its rows. The mean is then set above 1, which brings those
    # weights back to about 1.
    mean_weight: float = 1.0

    def take(self, rows: Indices) -> Self:
        """Return the rows at those positions."""
        (raw,) = indexable(self.raw)
        return replace(
            self,
            raw=take_rows(raw, rows),
            encoded=self.encoded[rows],
            target=self.target[rows],
            sites=self.sites.take(rows),
            people=None if self.people is None else self.people[rows],
        )

    def with_small_sites_merged(self) -> Self:
        """Merge the environments that have too few subjects into one, numbered last.

        If even the merged environment would have too few subjects, its rows are left
        out.
        """
        is_large = has_enough_subjects(self.sites, self.people)
        if is_large.all():
            return self
        # `pooled_sites` numbers the large environments first, and then pools of small
        # ones, with -1 for a row in no pool. Clipping gives all the pools one code.
        codes = pooled_sites(self.sites, self.people).clip(max=is_large.sum())
        merged = replace(self, sites=renumbered_sites(self.sites, codes))
        return merged.take(np.flatnonzero(codes >= 0))

    def dataset(self, *, raw: bool = False, for_user: bool = False) -> Dataset:
        """Return what a candidate is fitted on: the `raw` table, or the encoded one.

        A `Dataset` bundles X and y with the further arguments of ``fit``. A user's
        estimator (`for_user`) also gets the environments' real names, and the subjects.
        """
        # An environment's total weight is the square root of its size. That is a
        # compromise between equal weights for all rows and equal weights for all
        # environments. Sizes below `ENOUGH_ROWS` are raised to it, so that the rows of
        # a very small environment don't get large weights.
        sites = self.sites
        roots = np.sqrt(sites.sizes.clip(ENOUGH_ROWS))
        weights = sites.sample_weight / roots[sites.index]
        weights *= self.mean_weight / weights.mean()

        X = self.raw if raw else self.encoded
        subjects = None
        if for_user:
            subjects = sites.subjects
            # Some estimators need X to have the same dtype as the weights.
            if not raw:
                X = X.astype(np.float64)
        else:
            # Replace the names by numbers, which are much quicker to sort.
            sites = replace(sites, names=np.arange(len(sites)))
        return Dataset.of(
            X,
            self.outcome,
            self.target,
            sites,
            sample_weight=weights,
            subjects=subjects,
        )

    def sample(self, n_rows: int, rng: np.random.RandomState) -> Self:
        """Draw about `n_rows` rows, evenly from the environments.

        A rare class is oversampled, and its rows' weights are lowered so that the class
        keeps its share of the total weight.
        """
        if len(self.target) <= n_rows:
            return self
        sites = self.sites
        is_drawn = np.zeros(len(self.target), dtype=bool)
        is_drawn[balanced_sample(sites, n_rows, _MOST_ENVIRONMENTS, rng)] = True
        # A row's probability of being drawn is the drawn share of its environment.
        drawn_shares = np.bincount(sites.index, weights=is_drawn) / sites.sizes
        first_chance = drawn_shares[sites.index]
        is_eligible = first_chance > 0  # its environment is in the sample

        # A second draw adds rows to each stratum (a class, or the rows with an event)
        # of which the first draw is expected to have too few. It adds at most a tenth
        # of `n_rows`. The arrays from `expected` to `shortfall` count rows by stratum.
        strata = self.outcome.strata(self.target)
        expected = np.bincount(strata, first_chance)
        available = np.bincount(strata, is_eligible)
        enough = min(_ENOUGH_IN_STRATUM, n_rows / len(available) / 10)
        shortfall = (np.minimum(available, enough) - expected).clip(0)
        undrawn = (available - expected).clip(1e-9)
        second_chance = (shortfall / undrawn)[strata]
        if not second_chance.any():
            return self.take(np.flatnonzero(is_drawn))
        is_drawn |= is_eligible & (rng.random(len(strata)) < second_chance)
        rows = np.flatnonzero(is_drawn)

        # Inverse probability weights undo the second draw. A row's weight is multiplied
        # by P(in the first draw) / P(in either draw).
        either_chance = first_chance + (1 - first_chance) * second_chance
        factors = first_chance[rows] / either_chance[rows]
        sample = self.take(rows)
        sample.sites.sample_weight = factors * sample.sites.sample_weight
        # Find the lowest mean factor of any stratum. `Sites` only does the grouping.
        least_factor = Sites.of(strata[rows]).mean(factors).min()
        return replace(sample, mean_weight=1 / least_factor)

    def split(self, cv: Any) -> list[Split]:
        """Return the training and test rows of each split of the parameter `cv`."""
        if cv is None or isinstance(cv, Integral):
            splits = self._split_environments(int(cv) if cv else N_FOLDS)
        else:
            splits = self._learnable(self.dataset(for_user=True).split(check_cv(cv)))
        if not splits:
            raise ValueError(
                "No split leaves two classes, or any events, to train on. Pass more "
                "rows, or another cv."
            )
        return splits

    def split_within_environments(self, rng: np.random.RandomState) -> list[Split]:
        """Return splits in which each fold has its share of every environment."""
        return self._learnable(as_splits(assign_folds(self.sites, N_FOLDS, rng)))

    def _split_environments(self, n_folds: int) -> list[Split]:
        """Hold out whole environments if possible, or else warn and hold out rows."""
        # Environments that are too small to be scored are only ever trained on.
        splits = self._learnable(
            environment_folds(self.sites, n_folds, test_uncounted=False)
        )
        if splits:
            return splits
        warnings.warn(
            "No environment can be held out of this fit: it was given only one, as "
            "when one of two is being validated, or the others have too few rows "
            "or classes. The candidates are judged on shuffled rows instead, which "
            "says little of a new environment.",
            EnvironmentWarning,
            stacklevel=6,
        )
        return self.split_within_environments(np.random.RandomState(0))

    def _learnable(self, splits: Iterable[Split]) -> list[Split]:
        """Drop each split whose training rows have only one class, or no events."""
        return learnable_splits(self.outcome, self.target, splits)
