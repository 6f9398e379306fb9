"""Find a shortcut that is a set of clusters, as scanners or styles are in an embedding.

Beside many classes such a shortcut explains little variance, so the direction whose
association with the target changes most tends to follow the classes instead. But a
Gaussian mixture can find the clusters within the classes, without knowing how the
environments differ. The test of a changing association then only has to choose among a
few combinations of clusters. The search for shortcuts calls this on wide data.

That test is an `AssociationTest`. Its `change` gives a chi-square statistic for each
column, its `residuals` regresses out the class and the environment, and its `strata`
are the rows' classes. `test.sites.centre` subtracts each environment's mean.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from .._core._types import Floats, Indices
from ._association import AssociationTest

# A round number. Spare clusters do little harm, as the shortcut may combine several.
_N_CLUSTERS = 8
# Estimating a cluster's mean needs about 20 rows.
_MIN_ROWS = 20 * _N_CLUSTERS
# These limits keep the fit quick. EM finds only a local optimum, so it is started
# several times.
_N_STARTS = 5
_N_EM_STEPS = 15
_N_CLUSTERED_COMPONENTS = 30
_MAX_ROWS = 3000
# The permutation test passes only at its smallest possible p-value, which is 0.005.
_N_PERMUTATIONS = 199
PERMUTATION_P_VALUE = 1 / (1 + _N_PERMUTATIONS)


@dataclass(eq=False)
class Clusterings:
    """Several Gaussian mixtures, and the combination of clusters that changes most.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_components)
        The principal components of the rows that were clustered.
    test : AssociationTest
        The test for those rows.
    classes : ndarray of shape (n_rows,)
        Each row's class, numbered from 0.
    memberships : ndarray of shape (n_rows, _N_STARTS * _N_CLUSTERS)
        The mixtures' whitened probabilities of each cluster, side by side.
    score : ndarray of shape (n_rows,)
        The combination of one mixture's memberships whose association changes most.
    statistic : float
        The chi-square statistic of that change.
    """

    values: Floats
    test: AssociationTest
    classes: Indices
    memberships: Floats
    score: Floats
    statistic: float

    @staticmethod
    def can_be_fitted(test: AssociationTest) -> bool:
        """Return whether the test has classes, enough rows, and sites to compare."""
        has_classes = len(np.unique(test.strata)) > 1
        has_rows = len(test.strata) >= _MIN_ROWS
        return has_classes and has_rows and test.degrees_of_freedom > 0

    @classmethod
    def fit(cls, values: Floats, test: AssociationTest) -> Self:
        """Cluster the principal components `values`, whose rows are in random order."""
        values = values[:_MAX_ROWS]
        test = AssociationTest(test.labels.take(slice(_MAX_ROWS)))
        _, classes = np.unique(test.strata, return_inverse=True)

        centred = test.sites.centre(values[:, :_N_CLUSTERED_COMPONENTS])
        residuals = test.residuals(centred)
        mixtures = []
        for seed in range(_N_STARTS):
            with warnings.catch_warnings(action="ignore"):  # rows may be duplicates
                start = KMeans(_N_CLUSTERS, n_init=1, random_state=seed).fit(residuals)
            probabilities = _fit_mixture(centred, classes, start.labels_)
            mixtures.append(_whiten(probabilities, test))
        memberships = np.hstack(mixtures)
        score, statistic = _most_changing(memberships, test)
        return cls(values, test, classes, memberships, score, statistic)

    def is_significant(self) -> bool:
        """Run a permutation test, which shuffles the rows within each class.

        The mixtures did not see how the associations differ, so they need no refitting.
        Without a shortcut, one of the first few permutations ends the test.
        """
        if self.test.sites.clusters is not None:  # a subject's rows can't be permuted
            return False
        rng = np.random.default_rng(0)
        by_class = np.argsort(self.classes, kind="stable")
        permuted = np.empty_like(self.memberships)
        for _ in range(_N_PERMUTATIONS):
            shuffled_by_class = np.lexsort([rng.random(len(by_class)), self.classes])
            permuted[by_class] = self.memberships[shuffled_by_class]
            _, statistic = _most_changing(permuted, self.test)
            if statistic >= self.statistic:
                return False
        return True

    def discriminant(self) -> Floats | None:
        """Return weights, of shape (n_components, 1), that predict `score` linearly.

        The weights are Fisher's linear discriminant, with the classes' means counted as
        noise. The result is None if the clusters are just the classes.
        """
        within_class = self.test.residuals(self.score[:, None])[:, 0]
        if within_class.std() < 1e-3:
            return None
        # Regress the components on the score. What the score leaves is the noise.
        slopes = within_class @ self.values / (within_class @ within_class)
        noise = self.test.sites.centre(self.values - np.outer(self.score, slopes))
        weights = np.linalg.lstsq(noise.T @ noise, slopes[:, None], rcond=None)[0]
        return weights.astype(np.float64)


def _most_changing(memberships: Floats, test: AssociationTest) -> tuple[Floats, float]:
    """Return the combination of one mixture's columns that changes most.

    The first value has an entry for each row. The second is the chi-square statistic of
    the change.
    """
    # `scores` here are the components of the score test, which are linear in a column.
    mixtures = np.hsplit(memberships, _N_STARTS)
    test_scores = np.hsplit(test.change(memberships).scores, _N_STARTS)
    combinations = []
    for mixture, scores in zip(mixtures, test_scores, strict=True):
        # The columns are whitened, so all combinations w of unit length have the same
        # variance, and the statistic grows with |scores @ w|^2. The leading right
        # singular vector maximises that.
        _, _, directions = np.linalg.svd(scores, full_matrices=False)
        combinations.append(mixture @ directions[0])
    statistics = test.change(np.column_stack(combinations)).statistic
    return combinations[statistics.argmax()], statistics.max()


def _fit_mixture(values: Floats, classes: Indices, start: Indices) -> Floats:
    """Return each row's probability of each cluster, by EM from the clusters `start`.

    A row is its class's mean plus its cluster's mean, plus normal noise whose
    covariance all clusters share. Each class has its own mixing proportions.
    """
    n_classes = classes.max() + 1
    class_indicators = np.eye(n_classes)[classes]
    probabilities = np.eye(_N_CLUSTERS)[start]
    squares = values.T @ values
    ridge = 1e-9 * np.trace(squares) * np.eye(len(squares))
    for _ in range(_N_EM_STEPS):
        # M step: regress the values on the class and the cluster.
        design = np.hstack([class_indicators, probabilities])
        gram = design.T @ design
        # The clusters' indicators z are unknown, so their products are replaced by
        # expected values. A row is in just one cluster, so E[z_j z_k] is the
        # probability of cluster j if j equals k, and otherwise 0.
        gram[n_classes:, n_classes:] = np.diag(probabilities.sum(axis=0))
        means = np.linalg.pinv(gram, 1e-9, hermitian=True) @ (design.T @ values)
        covariance = (squares - means.T @ gram @ means + ridge) / len(values)
        class_means, cluster_means = np.split(means, [n_classes])
        counts = class_indicators.T @ probabilities + 0.5  # Jeffreys' prior

        # E step. Let x be a row minus its class's mean, m a cluster's mean, and S the
        # covariance. Up to a term that all clusters share, the log-likelihood is
        #     x' inverse(S) m - m' inverse(S) m / 2.
        coefficients = np.linalg.solve(covariance, cluster_means.T)
        log_likelihoods = (values - class_means[classes]) @ coefficients
        log_likelihoods -= np.sum(cluster_means.T * coefficients, axis=0) / 2
        probabilities = softmax(log_likelihoods + np.log(counts)[classes], axis=1)
    return probabilities


def _whiten(probabilities: Floats, test: AssociationTest) -> Floats:
    """Make the columns uncorrelated, and of equal variance, within the classes."""
    residuals = test.residuals(probabilities)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # The floor keeps a cluster of a few rows from standing out by chance.
    return probabilities @ axes / np.sqrt(variances + 0.01 * variances.max() + 1e-9)
