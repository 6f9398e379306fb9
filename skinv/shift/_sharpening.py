"""Sharpen a shortcut whose two clusters overlap, with a Gaussian mixture.

Suppose that a phrase occurs in some texts and not in others. In their embeddings, the
search finds only a rough direction, along which the two kinds of text overlap. Starting
from there, EM fits a mixture of two normal distributions with a common covariance, and
its linear discriminant is a better direction.

Each class in each environment has its own mixing proportion. A shortcut's proportions
differ between them, and that keeps EM on the shortcut instead of on other clusters.
The search, the test of whether a shortcut can be removed, and the eraser call this.

A shortcut's *scores* are its values in each row, which are linear in the features. The
`Survey` is the sample of rows that was searched, with their features `Z`. Its
`test.change` measures how much an association with the target changes between
environments, and `test.residuals` regresses out the target and the environment.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._core._sites import Sites
from .._core._types import Floats
from ._association import AssociationTest
from ._shortcut import _Shortcut
from ._survey import Survey

# EM is stopped early, as further steps drift to stronger clusters, such as topics.
# The three counts are round numbers, which trade that drift against a rough direction.
_DEFAULT_STEPS = 4
_FEW_STEPS = 6
_MANY_STEPS = 60
# The features' covariance matrix is inverted, which would be slow for more features.
_MAX_FEATURES = 2000


def sharpen(survey: Survey, shortcut: _Shortcut, scores: Floats) -> _Shortcut | None:
    """Return a sharper version of a shortcut, read from all features, or None.

    The search computes the shortcut from a few features or principal components, which
    may blur it. The result is None if this method does not apply, or is no better.
    `scores` are the shortcut's scores in the survey's rows.
    """
    Z = survey.Z
    test = survey.test
    n_rows, n_features = Z.shape
    may_be_blurred = not shortcut.is_distinct and scores.shape[1] == 1
    has_classes = test.strata.any()  # a numeric target has the stratum 0 in every row
    if not may_be_blurred or not has_classes or n_features > _MAX_FEATURES:
        return None
    # The covariance's estimate needs more shrinkage with fewer rows for each feature.
    ridge = 2 * n_features / n_rows

    def fit(n_steps: int) -> _Shortcut | None:
        weights = two_cluster_discriminant(Z, scores[:, 0], test, n_steps, ridge)
        if not weights.any():
            return None
        return _Shortcut.from_filters(Z, np.arange(n_features), weights, n_classes=2)

    # Many steps are best if the clusters are distinct, but drift away if they are not.
    rough_statistic = test.change(scores).statistic.sum()
    for n_steps in (_MANY_STEPS, _FEW_STEPS):
        found = fit(n_steps)
        if found is None:
            return None
        statistic = test.change(found.scores(Z)).statistic.sum()
        if found.is_categorical and statistic > rough_statistic:
            return found

    # There are no distinct clusters. The last fit is still better than a rough mix of
    # columns, but a shortcut that is a single column of X is best left as it is.
    source_columns = np.unique(survey.features.sources_[shortcut.columns])
    return found if len(source_columns) > 1 else None


def two_cluster_discriminant(
    values: NDArray[Any],
    rough_score: Floats,
    test: AssociationTest,
    n_steps: int = _DEFAULT_STEPS,
    ridge: float = 0,
) -> Floats:
    """Return the weights, of shape (n_columns, 1), that tell the two clusters apart.

    `values` has the rows of `test`. EM starts from `rough_score`, which has unit
    variance. `ridge` adds that share of the mean variance to the covariance's diagonal.
    """
    strata = test.strata
    # Group the rows by class and environment together.
    cells = Sites.of(test.sites.index * (strata.max() + 1) + strata)

    def prior_log_odds(posterior: Floats) -> Floats:
        """Estimate the mixing proportion of each row's class and environment."""
        proportions = (cells.sum(posterior) + 0.5) / (cells.sizes + 1)
        return logit(proportions)[cells.index]

    # The effects of the class and of the environment are regressed out.
    n_rows = len(rough_score)
    residuals = test.residuals(values)
    covariance = residuals.T @ residuals / n_rows
    covariance += ridge * covariance.diagonal().mean() * np.eye(len(covariance))
    precision = np.linalg.pinv(covariance, hermitian=True)

    # `posterior` is each row's probability of the upper cluster. The prior counts twice
    # at first, since a rough score understates how much the proportions differ.
    centred_score = rough_score - rough_score.mean()
    is_upper = (centred_score > 0).astype(np.float64)
    posterior = expit(2 * prior_log_odds(is_upper) + 2 * centred_score)
    for _ in range(n_steps):
        # M step: regress the values on the unknown cluster, to get the difference
        # between the clusters' means.
        cluster_residuals = test.residuals(posterior[:, None])[:, 0]
        uncertainty = posterior * (1 - posterior)
        cluster_variance = np.mean(cluster_residuals**2 + uncertainty) + 1e-12
        difference = cluster_residuals @ residuals / n_rows / cluster_variance

        # The total covariance gives the discriminant's direction. Its length must come
        # from the variance within a cluster, for the result to be a log odds.
        weights = precision @ difference
        separation = difference @ weights
        total_variance = np.var(residuals @ weights) + 1e-300
        within_variance = total_variance - cluster_variance * separation**2
        weights *= separation / max(1e-6 * total_variance, within_variance)

        # E step. The residuals have lost the clusters' mean for the row's class and
        # environment, so that is added back, as measured from their midpoint.
        from_midpoint = posterior - cluster_residuals - 0.5
        log_ratio = residuals @ weights + difference @ weights * from_midpoint
        posterior = expit(prior_log_odds(posterior) + log_ratio)
    return weights[:, None]
