"""Find a mark that is a set of clusters, as scanners or styles are in an embedding.

Such a mark explains little of the variance beside the classes, so the direction of the
greatest change mostly follows those. But the clusters can be found within the classes,
without the environments, which then only have to choose among a few of them.
"""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.cluster import KMeans

from ._links import LinkTest

_Floats = NDArray[np.float64]

_CLUSTERS, _STARTS, _STEPS = 8, 5, 15
_CLUSTERED_COMPONENTS, _MOST_ROWS = 30, 3000
_LEAST_ROWS = 20 * _CLUSTERS


def cluster_mark_weights(values: _Floats, test: LinkTest) -> _Floats | None:
    """Return the mix of principal components that reads the clusters whose link changes.

    There is none for too few rows, which must be in random order.
    """
    if len(values) < _LEAST_ROWS:
        return None
    values = values[:_MOST_ROWS]
    test = LinkTest(test.labels.take(np.arange(len(values))))
    if test.n_free <= 0:
        return None
    strata = test.outcome.strata(test.labels.target)
    classes = np.unique(strata, return_inverse=True)[1]
    clustered = test.sites.centre(values[:, :_CLUSTERED_COMPONENTS])
    residuals = test.residuals(clustered)

    marks = []
    for seed in range(_STARTS):
        with warnings.catch_warnings(action="ignore"):  # of too few distinct rows
            start = KMeans(_CLUSTERS, n_init=1, random_state=seed).fit(residuals)
        memberships = _memberships(clustered, classes, start.labels_)
        marks.append(_most_changing_mix(memberships, test))
    statistics = test.change(np.column_stack(marks)).statistic
    return _filter(values, marks[statistics.argmax()], test)


def _memberships(
    values: _Floats, classes: NDArray[np.intp], start: NDArray[np.intp]
) -> _Floats:
    """Return each row's probability of each cluster, by EM.

    A row is its class's mean plus its cluster's, plus normal noise of one covariance.
    Each class has its own shares of the clusters.
    """
    n_classes = classes.max() + 1
    indicators = np.eye(n_classes)[classes]
    memberships = np.eye(_CLUSTERS)[start]
    squares = values.T @ values
    ridge = 1e-9 * np.trace(squares) * np.eye(len(squares))
    for _ in range(_STEPS):
        design = np.hstack([indicators, memberships])
        gram = design.T @ design
        # A row is in just one cluster, so these are the expected products.
        gram[n_classes:, n_classes:] = np.diag(memberships.sum(axis=0))
        means = np.linalg.pinv(gram, 1e-9, hermitian=True) @ (design.T @ values)
        covariance = (squares - means.T @ gram @ means + ridge) / len(values)
        class_means, cluster_means = np.split(means, [n_classes])

        filters = np.linalg.solve(covariance, cluster_means.T)
        evidence = (values - class_means[classes]) @ filters
        evidence -= np.sum(cluster_means.T * filters, axis=0) / 2
        counts = indicators.T @ memberships + 0.5
        memberships = softmax(evidence + np.log(counts)[classes], axis=1)
    return memberships


def _most_changing_mix(memberships: _Floats, test: LinkTest) -> _Floats:
    """Give each cluster the value under which the link changes most, for the noise."""
    residuals = test.residuals(memberships)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # The floor keeps a cluster of a few rows from standing out by chance.
    whiten = axes / np.sqrt(variances + 0.01 * variances.max() + 1e-12)
    change = test.change(memberships).scores @ whiten
    leading = np.linalg.svd(change, full_matrices=False)[2][0]
    return memberships @ whiten @ leading


def _filter(values: _Floats, mark: _Floats, test: LinkTest) -> _Floats | None:
    """Return the weights that read the mark, and least of all else, the class included.

    That is Fisher's discriminant, where the classes' own means count as noise.
    """
    within = test.residuals(mark[:, None])[:, 0]
    if within.std() < 1e-6:  # the clusters are the classes
        return None
    move = within @ values / (within @ within)
    rest = test.sites.centre(values - np.outer(mark, move))
    return np.linalg.lstsq(rest.T @ rest, move[:, None], rcond=None)[0]
