"""Find a mark that is a set of clusters, as scanners or styles are in an embedding.

Such a mark explains little of the variance beside the classes, so the direction of the
greatest change mostly follows those. But the clusters can be found within the classes,
without the environments, which then only have to choose among a few of them.
"""

import warnings

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from .._core._types import Floats, Indices
from ._links import LinkTest

_CLUSTERS, _STARTS, _STEPS = 8, 5, 15
_CLUSTERED_COMPONENTS, _MOST_ROWS, _LEAST_ROWS = 30, 3000, 160
_PERMUTATIONS = 199
CLUSTER_RISK = 1 / (1 + _PERMUTATIONS)


class Clusters:
    """Several clusterings of the principal components `values`, within the classes.

    The rows must be in random order.
    """

    def __init__(self, values: Floats, test: LinkTest):
        self.values = values[:_MOST_ROWS]
        self.test = LinkTest(test.labels.take(slice(_MOST_ROWS)))
        strata = test.outcome.strata(self.test.labels.target)
        self.classes = np.unique(strata, return_inverse=True)[1]

        clustered = self.test.sites.centre(self.values[:, :_CLUSTERED_COMPONENTS])
        residuals = self.test.residuals(clustered)
        clusterings = []
        for seed in range(_STARTS):
            with warnings.catch_warnings(action="ignore"):  # of too few distinct rows
                start = KMeans(_CLUSTERS, n_init=1, random_state=seed).fit(residuals)
            memberships = _memberships(clustered, self.classes, start.labels_)
            clusterings.append(_whitened(memberships, self.test))
        self.memberships = np.hstack(clusterings)
        self.mark, self.statistic = self._most_changing(self.memberships)

    @staticmethod
    def can_be_found(test: LinkTest) -> bool:
        strata = test.outcome.strata(test.labels.target)
        has_classes = len(np.unique(strata)) > 1
        return has_classes and len(strata) >= _LEAST_ROWS and test.n_free > 0

    def is_significant(self) -> bool:
        """Tell whether the mark changes more than in any permutation within classes.

        The clusters were found without the environments' links, so they need not be
        found anew. On data without a mark, the first few permutations end the test.
        """
        if self.test.sites.clusters is not None:  # a subject's rows can't be permuted
            return False
        rng = np.random.default_rng(0)
        in_order = np.argsort(self.classes, kind="stable")
        permuted = np.empty_like(self.memberships)
        for _ in range(_PERMUTATIONS):
            shuffled = np.lexsort([rng.random(len(in_order)), self.classes])
            permuted[in_order] = self.memberships[shuffled]
            if self._most_changing(permuted)[1] >= self.statistic:
                return False
        return True

    def weights(self) -> Floats | None:
        """Return the mix of components that reads the mark, and least of all else.

        That is Fisher's discriminant, where the classes' own means count as noise.
        """
        within = self.test.residuals(self.mark[:, None])[:, 0]
        if within.std() < 1e-3:  # the clusters are the classes
            return None
        move = within @ self.values / (within @ within)
        rest = self.test.sites.centre(self.values - np.outer(self.mark, move))
        weights = np.linalg.lstsq(rest.T @ rest, move[:, None], rcond=None)[0]
        return weights.astype(np.float64)

    def _most_changing(self, memberships: Floats) -> tuple[Floats, float]:
        """Return the mix of one clustering's columns whose link changes most."""
        changes = np.hsplit(self.test.change(memberships).scores, _STARTS)
        marks = []
        for own, change in zip(np.hsplit(memberships, _STARTS), changes, strict=True):
            leading = np.linalg.svd(change, full_matrices=False)[2][0]
            marks.append(own @ leading)
        statistics = self.test.change(np.column_stack(marks)).statistic
        return marks[statistics.argmax()], statistics.max()


def _memberships(values: Floats, classes: Indices, start: Indices) -> Floats:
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


def _whitened(memberships: Floats, test: LinkTest) -> Floats:
    """Mix the columns to be uncorrelated, and of one spread, within the classes."""
    residuals = test.residuals(memberships)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # The floor keeps a cluster of a few rows from standing out by chance.
    return memberships @ axes / np.sqrt(variances + 0.01 * variances.max() + 1e-9)
