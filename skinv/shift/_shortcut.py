"""A shortcut: a few directions in the features, and the parts that rows fall into."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches, indexable

from .._core._checks import count_rows
from .._core._persistence import VersionedStateMixin
from .._core._sklearn import take_rows
from .._core._types import Floats, Indices, MatrixLike
from ..preprocessing import _FeatureEncoder

_SAMPLE_ROWS, _CHUNK_ROWS, _MOST_PARTS = 3000, 4096, 20
# Parts are distinct if they leave less than this share of the variance that as many
# parts would leave of evenly spread rows.
_DISTINCT = 0.6


@dataclass(eq=False)
class _Shortcut(VersionedStateMixin):
    """A row's scores are its `columns` times `filters`; its part is the nearest centre.

    Unless the parts are distinct, as colours are, they only cut up a continuum.
    """

    columns: Indices
    filters: Floats
    centres: Floats
    is_distinct: bool

    @classmethod
    def along(
        cls,
        Z: NDArray[Any],
        columns: Indices,
        filters: Floats,
        n_strata: int,
    ) -> Self:
        """Scale the filters, and find the parts. The rows must be in random order."""
        spread = _project(Z, columns, filters).var(axis=0).mean() ** 0.5
        filters, rank = filters / spread, filters.shape[1]
        scores = _project(Z[:_SAMPLE_ROWS], columns, filters)
        most = min(max(2 * rank + 2, n_strata), _MOST_PARTS, len(scores))
        total, fits = len(scores) * rank, {}
        with warnings.catch_warnings():  # of fewer distinct rows than parts
            warnings.simplefilter("ignore", ConvergenceWarning)
            for k in range(min(rank + 1, most), most + 1):
                fit = KMeans(k, n_init=2, random_state=0).fit(scores)
                fits[fit.inertia_ / total * k ** (2 / rank)] = fit.cluster_centers_
                if fit.inertia_ < 1e-3 * total:
                    break
        # Further parts must be much tighter, or they only cut up a part's own spread.
        for ratio, centres in fits.items():
            if ratio < min(_DISTINCT, 3 * min(fits) + 1e-3):
                return cls(columns, filters, centres, is_distinct=True)
        return cls(columns, filters, fit.cluster_centers_, is_distinct=False)

    @property
    def has_fewest_parts(self) -> bool:
        """Whether it is one feature's levels, and not two features added up."""
        return self.is_distinct and len(self.centres) <= self.filters.shape[1] + 1

    def scores(self, Z: NDArray[Any]) -> Floats:
        return _project(Z, self.columns, self.filters)

    def parts(self, scores: Floats) -> Indices:
        nearness = scores @ self.centres.T - (self.centres**2).sum(axis=1) / 2
        return nearness.argmax(axis=1)

    def coarse(self, scores: Floats) -> Floats:
        """Replace each score by its part's centre, or in a continuum, by its side."""
        if self.is_distinct or scores.shape[1] > 1:
            return self.centres[self.parts(scores)]
        return np.sign(scores - self.centres.mean())

    def basis(self, scores: Floats) -> Floats:
        """Return columns in which the shortcut's evidence is taken to be linear."""
        indicators = np.eye(len(self.centres))[self.parts(scores)]
        if self.is_distinct:
            return indicators
        return np.hstack([indicators, scores - self.centres.mean(axis=0)])


def shortcut_scores(
    features: _FeatureEncoder, shortcuts: list[_Shortcut], X: MatrixLike
) -> list[Floats]:
    """Score every row on each shortcut, without holding all their features at once."""
    (X,) = indexable(X)
    batches = gen_batches(count_rows(X), _CHUNK_ROWS)
    chunks = (features.transform(take_rows(X, rows)) for rows in batches)
    scores = [[shortcut.scores(Z) for shortcut in shortcuts] for Z in chunks]
    return [np.vstack(parts) for parts in zip(*scores, strict=True)]


def joint_basis(shortcuts: list[_Shortcut], scores: list[Floats]) -> Floats:
    return np.hstack([s.basis(each) for s, each in zip(shortcuts, scores, strict=True)])


def _project(Z: NDArray[Any], columns: Indices, filters: Floats) -> Floats:
    # Padding the filters is cheaper than copying the columns.
    padded = np.zeros((Z.shape[1], filters.shape[1]), Z.dtype)
    padded[columns] = filters
    return (Z @ padded).astype(np.float64)
