"""The training rows: their weights, the sample that chooses, and its folds."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from .._core._sites import Sites, as_splits
from .._core._sklearn import take_rows
from .._core._text import format_names
from .._core._types import Floats, Floats32, Indices, Mask, MatrixLike, Split
from .._outcomes import Outcome, learnable_splits
from ..exceptions import ColumnWarning, EnvironmentWarning
from ..model_selection._held_out import Dataset
from ._small_sites import has_enough_subjects, pooled_sites, renumbered_sites

_MOST_ENVIRONMENTS = 1000
_SMALL_ENVIRONMENT = 32
_ENOUGH_IN_STRATUM = 200


@dataclass
class TrainingRows:
    """The table as given and as encoded. Its `sites` hold the rows' weights."""

    raw: MatrixLike
    encoded: Floats32
    outcome: Outcome
    target: NDArray[Any]
    sites: Sites
    # The subjects, or those that a column names. They decide what may be stored.
    people: Indices | None = None
    # How many rows of the table one row stands for, in a sample of a rare class.
    worth: float = 1.0

    def take(self, rows: Indices) -> Self:
        return replace(
            self,
            raw=take_rows(indexable(self.raw)[0], rows),
            encoded=self.encoded[rows],
            target=self.target[rows],
            sites=self.sites.take(rows),
            people=None if self.people is None else self.people[rows],
        )

    def with_small_sites_merged(self) -> Self:
        """Make one last environment of those that have too few subjects.

        If they have too few together, their rows are left out.
        """
        is_large = has_enough_subjects(self.sites, self.people)
        if is_large.all():
            return self
        codes = pooled_sites(self.sites, self.people).clip(max=is_large.sum())
        merged = replace(self, sites=renumbered_sites(self.sites, codes))
        return merged.take(np.flatnonzero(codes >= 0))

    def dataset(self, *, raw: bool = False, for_user: bool = False) -> Dataset:
        """Weigh rows so that an environment counts as the square root of its size."""
        sites, X = self.sites, self.raw if raw else self.encoded
        roots = np.sqrt(sites.sizes.clip(_SMALL_ENVIRONMENT))
        weights = sites.sample_weight / roots[sites.index]
        if not for_user:  # numbers are much quicker to sort
            sites = replace(sites, names=np.arange(len(sites)))
        elif not raw:  # some estimators want X as precise as the weights
            X = X.astype(np.float64)
        weights *= self.worth / weights.mean()
        subjects = sites.subjects if for_user else None
        return Dataset.of(
            X,
            self.outcome,
            self.target,
            sites,
            sample_weight=weights,
            subjects=subjects,
        )

    def sample(self, n_rows: int, rng: np.random.RandomState) -> Self:
        """Draw about that many rows, evenly from the environments.

        A rare class gets further rows, whose weights fall to keep its share.
        """
        if len(self.target) <= n_rows:
            return self
        sites, strata = self.sites, self.outcome.strata(self.target)
        is_drawn = np.zeros(len(strata), dtype=bool)
        is_drawn[sites.sample(n_rows, _MOST_ENVIRONMENTS, rng)] = True
        rates = (np.bincount(sites.index, is_drawn) / sites.sizes)[sites.index]
        expected, totals = np.bincount(strata, rates), np.bincount(strata, rates > 0)
        wanted = np.minimum(totals, min(_ENOUGH_IN_STRATUM, n_rows / len(totals) / 10))
        extra = ((wanted - expected).clip(0) / (totals - expected).clip(1e-9))[strata]
        if not extra.any():
            return self.take(np.flatnonzero(is_drawn))
        (rows,) = np.nonzero(is_drawn | (rates > 0) & (rng.random(len(extra)) < extra))
        sample, factors = (
            self.take(rows),
            rates[rows] / (rates + (1 - rates) * extra)[rows],
        )
        sample.sites.sample_weight = factors * sample.sites.sample_weight
        return replace(sample, worth=1 / Sites.of(strata[rows]).mean(factors).min())

    def split(self, cv: Any) -> list[Split]:
        """Return the splits in which there is something to learn."""

        def usable(splits: Any) -> list[Split]:
            return learnable_splits(self.outcome, self.target, splits)

        if not (cv is None or isinstance(cv, Integral)):
            splits = usable(self.dataset(for_user=True).split(check_cv(cv)))
        elif not (splits := usable(self.sites.folds(int(cv or 3), tests_tiny=False))):
            warnings.warn(
                "No environment can be held out of this fit: it was given only one, as "
                "when one of two is being validated, or the others have too few rows "
                "or classes. The candidates are judged on shuffled rows instead, which "
                "says little of a new environment.",
                EnvironmentWarning,
                stacklevel=5,
            )
            splits = usable(
                as_splits(self.sites.assign_folds(3, np.random.RandomState(0)))
            )
        if not splits:
            raise ValueError(
                "No split leaves two classes, or any events, to train on. Pass more "
                "rows, or another cv."
            )
        return splits


def renumbered(splits: Any, is_kept: Mask) -> list[Split]:
    """Number the rows of listed splits among those that are kept."""
    places = np.cumsum(is_kept) - 1
    return [
        (places[train][is_kept[train]], places[test][is_kept[test]])
        for train, test in splits
    ]


def without_wild_values(y: Floats) -> Floats:
    """Clip a value or two that lie ten times further out than any other, and say so.

    One 9999 for "unknown" would otherwise decide every squared error.
    """
    distances = np.abs(y - np.median(y))
    for limit in np.unique(distances)[-3:-1]:
        is_wild = distances > limit
        is_rare = len(y) >= 30 and is_wild.sum() <= max(1, len(y) / 100)
        if is_rare and distances[is_wild].min() > 10 * limit > 0:
            warnings.warn(
                f"y holds {format_names(np.unique(y[is_wild]))} in {is_wild.sum()} "
                "rows, far beyond all its other values, and is clipped to their range. "
                "If that stands for an unknown target, drop those rows.",
                ColumnWarning,
                stacklevel=5,
            )
            return y.clip(y[~is_wild].min(), y[~is_wild].max())
    return y
