"""A shortcut that has been found: a linear projection of the features, with clusters.

The projection gives each row a few *scores*, such as how red an image is. K-means then
clusters the scores, into the red and the green images, say. The search makes these
objects, and the balanced classifier keeps them to read the shortcut in new rows.
"""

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

# K-means runs once for each number of clusters, so larger limits would be slow.
_MAX_CLUSTERED_ROWS = 3000
_MAX_CLUSTERS = 20
# New rows are encoded in batches, so that all their features are never in memory.
_ROWS_PER_BATCH = 4096
# The *relative inertia* of k clusters is the variance left within them, divided by the
# variance that k clusters would leave of evenly spread rows. It is 1 for uniform scores
# and 1.45 for normal scores that are cut in two. Two equal normal clusters reach this
# value when their means are 4.8 standard deviations apart, and count as distinct from
# there on.
_MAX_DISTINCT_INERTIA = 0.6
# More clusters are preferred only if their relative inertia is this many times smaller.
# Otherwise the extra clusters just cut up one true cluster. The factor is a round
# number, set by judgement.
_TIGHTER = 3
# Clusters that leave less than this share of the variance fit all but exactly.
_NEGLIGIBLE_INERTIA = 1e-3


@dataclass(eq=False)
class _Shortcut(VersionedStateMixin):
    """A row's scores are ``Z[:, columns] @ filters``, where Z holds the features.

    Attributes
    ----------
    columns : ndarray of shape (n_columns,)
        The features that the shortcut is read from.
    filters : ndarray of shape (n_columns, n_scores)
        Their weights, scaled so that the scores have a mean variance of 1.
    centres : ndarray of shape (n_clusters, n_scores)
        The clusters' centres. A row belongs to the nearest.
    is_distinct : bool
        Whether the clusters lie apart, as colours do, or only cut up a continuum.
    """

    columns: Indices
    filters: Floats
    centres: Floats
    is_distinct: bool

    @classmethod
    def from_filters(
        cls, Z: NDArray[Any], columns: Indices, filters: Floats, n_classes: int
    ) -> Self:
        """Scale the filters, and cluster the scores. Z's rows are in random order."""
        scale = _project(Z, columns, filters).var(axis=0).mean() ** 0.5
        filters = filters / scale
        scores = _project(Z[:_MAX_CLUSTERED_ROWS], columns, filters)
        centres, is_distinct = _find_clusters(scores, n_classes)
        return cls(columns, filters, centres, is_distinct)

    @property
    def is_categorical(self) -> bool:
        """Whether the clusters can be the levels of one category.

        A category with k levels needs k - 1 scores, as it needs k - 1 dummy codes. More
        clusters than k suggest that a score is the sum of several separate features.
        """
        return self.is_distinct and len(self.centres) <= self.filters.shape[1] + 1

    def scores(self, Z: NDArray[Any]) -> Floats:
        """Return the scores, of shape (n_rows, n_scores), for the features Z."""
        return _project(Z, self.columns, self.filters)

    def assign_clusters(self, scores: Floats) -> Indices:
        """Return the number of each row's cluster."""
        # This is minus half the squared distance, up to a term that all centres share.
        nearness = scores @ self.centres.T - (self.centres**2).sum(axis=1) / 2
        return nearness.argmax(axis=1)

    def quantise(self, scores: Floats) -> Floats:
        """Replace each row's scores by the centre of the row's cluster.

        A single score without distinct clusters is replaced by -1 or 1, according to
        its side of the centres' mean.
        """
        if self.is_distinct or scores.shape[1] > 1:
            return self.centres[self.assign_clusters(scores)]
        return np.sign(scores - self.centres.mean())

    def basis(self, scores: Floats) -> Floats:
        """Return the regressors that stand for the shortcut in a linear model.

        They are the clusters' indicators, and for a continuum also the scores.
        """
        indicators = np.eye(len(self.centres))[self.assign_clusters(scores)]
        if self.is_distinct:
            return indicators
        return np.hstack([indicators, scores - self.centres.mean(axis=0)])


def shortcut_scores(
    features: _FeatureEncoder, shortcuts: list[_Shortcut], X: MatrixLike
) -> list[Floats]:
    """Return each shortcut's scores for the raw rows X.

    `features` is the fitted transformer that turns raw rows into the features Z.
    """
    (X,) = indexable(X)
    by_batch = []
    for rows in gen_batches(count_rows(X), _ROWS_PER_BATCH):
        Z = features.transform(take_rows(X, rows))
        by_batch.append([shortcut.scores(Z) for shortcut in shortcuts])
    return [np.vstack(batches) for batches in zip(*by_batch, strict=True)]


def joint_basis(shortcuts: list[_Shortcut], scores: list[Floats]) -> Floats:
    """Put the regressors of several shortcuts side by side."""
    pairs = zip(shortcuts, scores, strict=True)
    return np.hstack([shortcut.basis(own_scores) for shortcut, own_scores in pairs])


def _find_clusters(scores: Floats, n_classes: int) -> tuple[Floats, bool]:
    """Return the k-means centres, and whether the clusters are distinct.

    It takes the fewest clusters that are distinct and nearly as tight as the tightest.
    If no number of clusters is distinct, it takes the largest number that was tried.
    """
    n_rows, n_scores = scores.shape
    # Allow for two categories that are added up, or for a cluster for each class.
    max_k = min(max(2 * n_scores + 2, n_classes), _MAX_CLUSTERS, n_rows)
    min_k = min(n_scores + 1, max_k)
    total_inertia = n_rows * n_scores  # as the scores have unit variance

    centres_by_inertia = {}
    for k in range(min_k, max_k + 1):
        # It warns if there are fewer distinct rows than clusters.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(k, n_init=2, random_state=0).fit(scores)
        # Of evenly spread rows, k clusters leave a share of k ** (-2 / n_scores).
        relative_inertia = kmeans.inertia_ / total_inertia * k ** (2 / n_scores)
        centres_by_inertia[relative_inertia] = kmeans.cluster_centers_
        if kmeans.inertia_ < _NEGLIGIBLE_INERTIA * total_inertia:
            break

    near_the_best = _TIGHTER * min(centres_by_inertia) + _NEGLIGIBLE_INERTIA
    for relative_inertia, centres in centres_by_inertia.items():
        if relative_inertia < min(_MAX_DISTINCT_INERTIA, near_the_best):
            return centres, True
    return kmeans.cluster_centers_, False


def _project(Z: NDArray[Any], columns: Indices, filters: Floats) -> Floats:
    """Return ``Z[:, columns] @ filters``."""
    # Padding the filters is cheaper than copying the columns.
    padded = np.zeros((Z.shape[1], filters.shape[1]), Z.dtype)
    padded[columns] = filters
    return (Z @ padded).astype(np.float64)
