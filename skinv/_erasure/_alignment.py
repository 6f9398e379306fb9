"""Find clouds of rows, and turn one onto another without knowing which rows match.

That is Procrustes' rotation on mutual nearest neighbours, over more and more principal
axes (Hoshen and Wolf 2018).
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

_MOST_AXES, _SIGNED_AXES, _LEAST_KEPT = 50, 12, 0.8
_SAMPLE_ROWS, _AXES_ROWS, _LEAST_ROWS = 3000, 500, 50
_MOST_CLOUDS, _MOST_SHARED = 10, 0.2
_FAINT = 0.002  # of the variance
_STAGES, _MOST_STEPS = (8, 12, 20, _MOST_AXES), 15


def separate_clouds(X: NDArray[Any]) -> Indices:
    """Number the clouds that each vary along axes of their own, as colours do.

    All rows get 0 if there are none. The rows must be in random order.
    """
    sample, found = X[:_SAMPLE_ROWS], np.zeros(len(X), dtype=np.intp)
    for k in range(2, 1 + min(_MOST_CLOUDS, X.shape[1] // 2, len(sample) // 100)):
        with warnings.catch_warnings(action="ignore"):  # of clouds that don't vary
            means = KMeans(k, n_init=3, random_state=0).fit(normalize(sample))
            clouds = [sample[means.labels_ == i] for i in range(k)]
            if (
                min(map(len, clouds)) < _LEAST_ROWS
                or not _shared(clouds) < _MOST_SHARED
            ):
                break
        found = means.predict(normalize(X)).astype(np.intp)
    return found


def _shared(clouds: list[NDArray[Any]]) -> float:
    """Return the greatest share of a cloud's variance along another's axes."""
    fits = [
        PCA(_LEAST_KEPT, svd_solver="full").fit(cloud[:_AXES_ROWS]) for cloud in clouds
    ]
    return np.max(
        [
            (cloud @ fit.components_.T).var(axis=0).sum() / cloud.var(axis=0).sum()
            for (cloud, _), (_, fit) in permutations(zip(clouds, fits, strict=True), 2)
        ]
    )


def common_coordinates(clouds: list[NDArray[Any]]) -> tuple[Floats, Floats] | None:
    """Return the linear map under which the clouds coincide, and the first one's axes.

    The map drops whatever none of the clouds shows. It has no intercept, so that a row
    that is twice as bright still has twice the coordinates. There is none where it
    would drop much of a cloud.
    """
    most = min(_MOST_AXES, *(min(len(c) - 1, c.shape[1]) for c in clouds))
    fits = [PCA(most, random_state=0).fit(cloud) for cloud in clouds]
    shares = np.array([fit.explained_variance_ratio_ for fit in fits])
    # Faint axes differ between the clouds by chance, and would tell them apart.
    n_axes = min(np.sum(shares.min(axis=0) > _FAINT), clouds[0].shape[1] // len(clouds))
    if not shares[:, :n_axes].sum(axis=1).min() > _LEAST_KEPT:
        return None
    first, *others = (fit.components_[:n_axes] for fit in fits)
    points = (clouds[0] - fits[0].mean_) @ first.T
    inputs, outputs = [first], [np.eye(n_axes)]
    for axes, fit, cloud in zip(others, fits[1:], clouds[1:], strict=True):
        rotation = _rotation((cloud - fit.mean_) @ axes.T, points, axes @ first.T)
        inputs += [axes, (fit.mean_ - fits[0].mean_)[None]]
        outputs += [rotation, np.zeros((1, n_axes))]
    known, wanted = np.vstack(inputs), np.vstack(outputs)
    # Axes that two clouds nearly share can't be sent to different places.
    ridge = 1e-3 * np.eye(len(known))
    return known.T @ np.linalg.solve(known @ known.T + ridge, wanted), first


def _rotation(source: Floats, target: Floats, nearest: Floats) -> Floats:
    """Start from axes that stay as they are, and from axes that only change sign."""
    starts = [orthogonal_procrustes(np.eye(len(nearest)), nearest)[0]]
    starts.append(np.diag(_matching_signs(source, target)))
    fits = [_refined(source, target, start) for start in starts]
    return min(fits, key=lambda fit: fit[1])[0]


def _matching_signs(source: Floats, target: Floats) -> Floats:
    """Try all signs of the first axes, for those that match the third moments."""
    n = min(_SIGNED_AXES, source.shape[1])
    ours, theirs = (
        np.einsum("ri,rj,rk->ijk", *[cloud[:, :n]] * 3, optimize=True)
        for cloud in (source, target)
    )
    signs = 1 - 2 * (np.arange(2**n)[:, None] >> np.arange(n) & 1)
    agreement = np.einsum(
        "ijk,si,sj,sk->s", ours * theirs, signs, signs, signs, optimize=True
    )
    return np.r_[signs[agreement.argmax()], np.ones(source.shape[1] - n)]


def _refined(source: Floats, target: Floats, rotation: Floats) -> tuple[Floats, float]:
    """Return the improved rotation, and the distance left between neighbours."""
    for width in sorted({min(stage, source.shape[1]) for stage in _STAGES}):
        last = np.inf
        for _ in range(_MOST_STEPS):
            ours, theirs, distance = _neighbours(
                source @ rotation[:, :width], target[:, :width]
            )
            rotation = orthogonal_procrustes(source[ours], target[theirs])[0]
            if distance > 0.998 * last:
                break
            last = distance
    return rotation, distance


def _neighbours(a: Floats, b: Floats) -> tuple[Any, Any, float]:
    """Return the rows that are each other's nearest, and the mean squared distance."""
    a32, b32 = a.astype(np.float32), b.astype(np.float32)
    squares = a32 @ (-2 * b32.T)
    squares += (a32**2).sum(axis=1)[:, None]
    squares += (b32**2).sum(axis=1)
    forward, least = squares.argmin(axis=1), squares.min(axis=0)
    distances = squares[np.arange(len(a)), forward]
    (mutual,) = np.nonzero(distances <= least[forward])
    return mutual, forward[mutual], float(distances.mean())
