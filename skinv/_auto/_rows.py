"""The training rows: their weights, the sample that chooses, and its folds."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import indexable

from .._core._checks import MatrixLike
from .._core._groups import balanced_counts, rows_by_code, verdict_weights
from .._core._sklearn import take_rows
from .._core._text import format_names
from ..exceptions import ColumnWarning, EnvironmentWarning
from ..model_selection._held_out import Dataset, Split, deal_environments

_MOST_ENVIRONMENTS = 1000
_SMALL_ENVIRONMENT = 32


@dataclass
class TrainingRows:
    """The table as given and as encoded. `index` numbers the `groups`."""

    raw: MatrixLike
    encoded: NDArray[np.float32]
    y: NDArray[Any]
    groups: NDArray[Any]
    index: NDArray[np.intp]
    sample_weight: NDArray[np.float64]

    def take(self, rows: NDArray[np.intp]) -> Self:
        whole = vars(self) | {"raw": indexable(self.raw)[0]}
        return replace(
            self, **{name: take_rows(part, rows) for name, part in whole.items()}
        )

    def dataset(self, *, raw: bool, for_user: bool) -> Dataset:
        """Weigh rows so that an environment counts as the square root of its size."""
        sizes = np.bincount(self.index).clip(_SMALL_ENVIRONMENT)
        weights = self.sample_weight / np.sqrt(sizes[self.index])
        X = self.raw if raw else self.encoded
        if for_user and not raw:  # some estimators want X as precise as the weights
            X = X.astype(np.float64)
        return Dataset(
            X,
            self.y,
            self.groups if for_user else self.index,  # numbers are much quicker to sort
            "fit",
            sample_weight=weights / weights.mean(),
        )

    def sample(self, n_rows: int, rng: np.random.RandomState) -> Self:
        """Draw at most that many rows, evenly from the environments."""
        if len(self.y) <= n_rows:
            return self
        members = sorted(
            filter(len, rows_by_code(self.index)), key=lambda rows: rows[0]
        )
        members = [
            members[i] for i in rng.permutation(len(members))[:_MOST_ENVIRONMENTS]
        ]
        counts = balanced_counts(np.array([len(rows) for rows in members]), n_rows)
        drawn = [
            rng.permutation(rows)[:n] for rows, n in zip(members, counts, strict=True)
        ]
        return self.take(np.sort(np.concatenate(drawn)))

    def split(self, cv: Any, *, is_classes: bool) -> list[Split]:
        """Return the splits in which there is something to learn."""

        def usable(splits: Any) -> list[Split]:
            return [
                (train, test)
                for train, test in splits
                if not is_classes or np.any(self.y[train] != self.y[train[0]])
            ]

        if not (cv is None or isinstance(cv, Integral)):
            splits = usable(self.dataset(raw=False, for_user=True).split(check_cv(cv)))
        elif not (splits := usable(self._by_environment(int(cv or 3)))):
            warnings.warn(
                "No environment can be held out of this fit: it was given only one, as "
                "when one of two is being validated, or the others have too few rows "
                "or classes. The candidates are judged on shuffled rows instead, which "
                "says little of a new environment.",
                EnvironmentWarning,
                stacklevel=5,
            )
            folds = KFold(min(3, len(self.y)), shuffle=True, random_state=0)
            splits = usable(folds.split(self.y))
        if not splits:
            raise ValueError(
                "No split leaves two classes to train on. Pass more rows, or another "
                "cv."
            )
        return splits

    def _by_environment(self, n_folds: int) -> list[Split]:
        index = np.unique(self.index, return_inverse=True)[1]
        # A handful of stray rows makes no fold, and always stays in training.
        counts = verdict_weights(np.bincount(index)) > 0
        if counts.sum() < 2:
            return []
        (rows,) = np.nonzero(counts[index])
        folds = deal_environments(index[rows], n_folds)
        return [(np.delete(np.arange(len(index)), rows[t]), rows[t]) for _, t in folds]


def without_wild_values(y: NDArray[np.float64]) -> NDArray[np.float64]:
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
