"""Find clusters of rows that lie in different subspaces, and rotate them together.

Red and green digits show the same shapes in different pixels. No projection can hide
the colour there, but rotating one cluster onto the other can. Nobody knows which rows
match, so the rotation is found by the iterative closest point method: pair the mutual
nearest neighbours, solve the orthogonal Procrustes problem for the pairs, and repeat,
over more and more principal axes (Hoshen and Wolf 2018, "Non-adversarial unsupervised
word translation").

The eraser calls `find_subspace_clusters` to read such a shortcut, and `align_clusters`
to remove it. The constants are round numbers, set by judgement. Their effect shows in
the images of `benchmarks.eraser`.
"""

import warnings
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from .._core._types import Floats, Indices

# These keep the search quick. They limit the rows that k-means is fitted on, the rows
# from which a cluster's principal axes are computed, and the numbers of clusters and
# axes.
_KMEANS_ROWS = 3000
_PCA_ROWS = 500
_MAX_CLUSTERS = 10
_MAX_AXES = 50
# The smallest cluster and the average cluster need this many rows. The principal axes
# of a smaller cluster are mostly noise.
_MIN_CLUSTER_ROWS = 50
_MIN_MEAN_CLUSTER_ROWS = 100
# A cluster's main axes explain this share of its variance, and the rest may be lost.
_MAIN_VARIANCE = 0.8
# Clusters lie in different subspaces if less than this share of each cluster's variance
# lies along the main axes of any other cluster.
_MAX_SHARED_VARIANCE = 0.2
# An axis with a smaller share of the variance differs between clusters by chance, so
# keeping it would let a model distinguish the clusters.
_MIN_AXIS_VARIANCE = 0.002
# The ridge penalty is small beside the axes' unit length, so that it acts only on
# nearly parallel axes.
_RIDGE = 1e-3
# Every combination of this many axes' signs is tried, so more axes would be slow.
_SIGN_SEARCH_AXES = 12
# Neighbours are matched on the first few axes, which are the most reliable, and then on
# more. Each stage ends when a step lowers their distance by less than 0.2%.
_AXES_BY_STAGE = (8, 12, 20, _MAX_AXES)
_MAX_STEPS_PER_STAGE = 15
_CONVERGED_RATIO = 0.998


def find_subspace_clusters(X: NDArray[Any]) -> Indices:
    """Return each row's cluster, if clusters vary along axes of their own.

    All rows get 0 if there are no such clusters. The rows must be in random order.
    """
    sample = X[:_KMEANS_ROWS]
    labels = np.zeros(len(X), dtype=np.intp)
    # Each cluster needs two columns to itself.
    max_clusters = min(
        _MAX_CLUSTERS, X.shape[1] // 2, len(sample) // _MIN_MEAN_CLUSTER_ROWS
    )
    # Keep the largest number of clusters that still lie in different subspaces.
    for n_clusters in range(2, max_clusters + 1):
        with warnings.catch_warnings(action="ignore"):  # a cluster may be constant
            # On rows of unit length, k-means groups by direction, not by brightness.
            kmeans = KMeans(n_clusters, n_init=3, random_state=0).fit(normalize(sample))
            clusters = [sample[kmeans.labels_ == i] for i in range(n_clusters)]
            if not _lie_in_different_subspaces(clusters):
                break
        labels = kmeans.predict(normalize(X)).astype(np.intp)
    return labels


def _lie_in_different_subspaces(clusters: list[NDArray[Any]]) -> bool:
    """Return whether every cluster varies little along the other clusters' axes."""
    if min(len(cluster) for cluster in clusters) < _MIN_CLUSTER_ROWS:
        return False
    main_axes = [
        PCA(_MAIN_VARIANCE, svd_solver="full").fit(cluster[:_PCA_ROWS]).components_
        for cluster in clusters
    ]
    shares = []
    for i, j in permutations(range(len(clusters)), 2):
        along_other = (clusters[i] @ main_axes[j].T).var(axis=0).sum()
        shares.append(along_other / clusters[i].var(axis=0).sum())
    # A cluster that doesn't vary has a share of NaN, which fails this comparison.
    return bool(np.max(shares) < _MAX_SHARED_VARIANCE)


def align_clusters(clusters: list[NDArray[Any]]) -> tuple[Floats, Floats] | None:
    """Return a linear map under which the clusters coincide, as two factors.

    The first, of shape (n_columns, n_axes), takes a row of any cluster to common
    coordinates. The second, of shape (n_axes, n_columns), holds the first cluster's
    principal axes, which turn those coordinates into a row of that cluster.

    The map drops whatever none of the clusters shows. It has no intercept, so that a
    row that is twice as bright still has twice the coordinates. The result is None
    where the map would drop much of a cluster's variance.
    """
    n_columns = clusters[0].shape[1]
    fewest_rows = min(len(cluster) for cluster in clusters)
    n_components = min(_MAX_AXES, fewest_rows - 1, n_columns)
    pcas = [PCA(n_components, random_state=0).fit(cluster) for cluster in clusters]
    shares = np.array([pca.explained_variance_ratio_ for pca in pcas])
    n_strong_axes = np.sum(shares.min(axis=0) > _MIN_AXIS_VARIANCE)
    # The clusters' subspaces must fit side by side into the columns.
    n_axes = min(n_strong_axes, n_columns // len(clusters))
    keeps_enough = shares[:, :n_axes].sum(axis=1).min() > _MAIN_VARIANCE
    if not keeps_enough:
        return None

    # List directions in X, each with the coordinates that the map is to give it. The
    # first cluster's axes define the coordinates. Every other cluster's axes go to
    # their rotated places, and the offset of its mean goes to 0.
    reference_axes = pcas[0].components_[:n_axes]
    reference_mean = pcas[0].mean_
    reference_points = (clusters[0] - reference_mean) @ reference_axes.T
    directions = [reference_axes]
    coordinates = [np.eye(n_axes)]
    for cluster, pca in zip(clusters[1:], pcas[1:], strict=True):
        axes = pca.components_[:n_axes]
        points = (cluster - pca.mean_) @ axes.T
        rotation = _find_rotation(points, reference_points, axes @ reference_axes.T)
        directions += [axes, (pca.mean_ - reference_mean)[None]]
        coordinates += [rotation, np.zeros((1, n_axes))]

    # Solve ``inputs @ map = outputs`` for the map of least norm. A ridge penalty is
    # needed, as axes that two clusters nearly share can't be sent to different places.
    inputs = np.vstack(directions)
    outputs = np.vstack(coordinates)
    gram = inputs @ inputs.T + _RIDGE * np.eye(len(inputs))
    return inputs.T @ np.linalg.solve(gram, outputs), reference_axes


def _find_rotation(source: Floats, target: Floats, axis_cosines: Floats) -> Floats:
    """Return the orthogonal matrix R for which ``source @ R`` lies closest to `target`.

    Both are points on their own cluster's principal axes, and `axis_cosines` holds the
    inner products of those two sets of axes.
    """
    # The method finds a local optimum, so it gets two starts. One supposes that the
    # clusters are aligned already, and the other that their axes match up to sign.
    already_aligned, _ = orthogonal_procrustes(np.eye(len(axis_cosines)), axis_cosines)
    up_to_sign = np.diag(_matching_signs(source, target))
    first, first_distance = _iterate_closest_points(source, target, already_aligned)
    second, second_distance = _iterate_closest_points(source, target, up_to_sign)
    return second if second_distance < first_distance else first


def _matching_signs(source: Floats, target: Floats) -> Floats:
    """Return a sign for each axis of `source`, so that the third moments match best.

    PCA leaves each axis's sign open. Flipping an axis changes no variance, but it does
    change the skewness, which therefore determines the sign.
    """
    n_axes = min(_SIGN_SEARCH_AXES, source.shape[1])
    products = _third_moments(source[:, :n_axes]) * _third_moments(target[:, :n_axes])
    # Row s of `signs` spells the number s in binary, with 1 for 0 and -1 for 1.
    bits = (np.arange(2**n_axes)[:, None] >> np.arange(n_axes)) & 1
    signs = 1 - 2 * bits
    # For each row of signs, sum the products of the two clusters' third moments, as
    # they would be with those signs applied to the axes of `source`.
    agreement = np.einsum(
        "ijk,si,sj,sk->s", products, signs, signs, signs, optimize=True
    )
    other_signs = np.ones(source.shape[1] - n_axes)
    return np.concatenate([signs[agreement.argmax()], other_signs])


def _third_moments(points: Floats) -> Floats:
    """Return the sum over rows of ``x[i] * x[j] * x[k]``, for all axes i, j and k."""
    return np.einsum("ri,rj,rk->ijk", points, points, points, optimize=True)


def _iterate_closest_points(
    source: Floats, target: Floats, rotation: Floats
) -> tuple[Floats, float]:
    """Return the improved rotation, and the distance left between neighbours."""
    for n_axes in sorted({min(each, source.shape[1]) for each in _AXES_BY_STAGE}):
        last_distance = np.inf
        for _ in range(_MAX_STEPS_PER_STAGE):
            source_rows, target_rows, distance = _mutual_neighbours(
                source @ rotation[:, :n_axes], target[:, :n_axes]
            )
            rotation, _ = orthogonal_procrustes(
                source[source_rows], target[target_rows]
            )
            if distance > _CONVERGED_RATIO * last_distance:
                break
            last_distance = distance
    return rotation, distance


def _mutual_neighbours(a: Floats, b: Floats) -> tuple[Indices, Indices, float]:
    """Return the rows of `a` and of `b` that are each other's nearest neighbours.

    The third value is the mean squared distance from a row of `a` to the nearest row of
    `b`.
    """
    # The matrix of distances is the costly step, so it is computed in single precision
    # and in place, as |a|^2 - 2 a.b + |b|^2.
    a32 = a.astype(np.float32)
    b32 = b.astype(np.float32)
    squared_distances = a32 @ (-2 * b32.T)
    squared_distances += (a32**2).sum(axis=1)[:, None]
    squared_distances += (b32**2).sum(axis=1)

    nearest_in_b = squared_distances.argmin(axis=1)
    from_a = squared_distances[np.arange(len(a)), nearest_in_b]
    from_b = squared_distances.min(axis=0)
    mutual = np.flatnonzero(from_a <= from_b[nearest_in_b])
    return mutual, nearest_in_b[mutual], float(from_a.mean())
