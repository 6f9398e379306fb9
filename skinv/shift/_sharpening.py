"""Sharpen a shortcut whose two clusters overlap, with a Gaussian mixture.

Suppose that a phrase occurs in some texts and not in others. The search for shortcuts
looks for directions in the texts' embeddings whose association with the target differs
between environments. It finds only a rough direction, along which the two kinds of text
overlap. Starting from there, expectation-maximisation (EM) fits a mixture of two normal
distributions with a common covariance. Its linear discriminant is a better direction.

Each class in each environment has its own mixing proportion. A shortcut's proportions
differ between those sets of rows, and that keeps EM on the shortcut instead of on other
clusters. The search, the test of whether a shortcut can be removed, and the eraser call
this module.

A shortcut's *scores* are ``Z[:, columns] @ filters``, where Z holds the features and
the *filters* are their weights. A shortcut `is_distinct` if its scores form separate
clusters. With one score per row, it `is_categorical` if there are just two of those.

The `Survey` is the sample of rows that was searched, with their features `Z`. Its
`test.change` gives a chi-square statistic of how much an association with the target
changes between environments. `test.residuals` regresses out the target and the
environment, and `test.strata` numbers each row's class.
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

# EM converges to the shortcut if its clusters lie well apart. Otherwise each further
# step drifts towards stronger clusters, such as topics. These numbers of steps are
# round numbers, which trade that drift against a rough direction. `sharpen` first lets
# EM run for long, and then checks the result.
_MANY_STEPS = 60
# If the long run fails that check, `sharpen` tries again and stops early.
_FEW_STEPS = 6
# The search for shortcuts calls `two_cluster_discriminant` itself, with this default.
_DEFAULT_STEPS = 4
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
    # The factor is a round number. A larger one would give a steadier but more biased
    # direction.
    ridge = 2 * n_features / n_rows

    def fit(n_steps: int) -> _Shortcut | None:
        """Run EM, and build a shortcut from its discriminant, unless that is 0."""
        weights = two_cluster_discriminant(Z, scores[:, 0], test, n_steps, ridge)
        if not weights.any():
            return None
        return _Shortcut.from_filters(Z, np.arange(n_features), weights, n_classes=2)

    # Accept a fit that has two separate clusters, if its association with the target
    # changes more than that of the rough shortcut.
    rough_statistic = test.change(scores).statistic.sum()
    for n_steps in (_MANY_STEPS, _FEW_STEPS):
        found = fit(n_steps)
        if found is None:
            return None
        statistic = test.change(found.scores(Z)).statistic.sum()
        if found.is_categorical and statistic > rough_statistic:
            return found

    # Neither fit was accepted. The short fit is still better than a rough mix of
    # columns, but a shortcut that is a single column of X is best left as it is.
    # `sources_` gives, for each feature, the column of X that it was encoded from.
    source_columns = np.unique(survey.features.sources_[shortcut.columns])
    return found if len(source_columns) > 1 else None


def two_cluster_discriminant(
    values: NDArray[Any],
    rough_score: Floats,
    test: AssociationTest,
    n_steps: int = _DEFAULT_STEPS,
    ridge: float = 0,
) -> Floats:
    """Return the weights, of shape (n_columns, 1), that separate the two clusters.

    `values` has the rows of `test`. EM starts from `rough_score`, which has unit
    variance. `ridge` adds that share of the mean variance to the covariance's diagonal.

    Let z be 1 in the upper cluster and 0 in the lower. With the class and the
    environment regressed out of both the values and z, the model is

        residual of values = difference * (residual of z) + normal noise.

    The weights are Fisher's discriminant, inverse(covariance) @ difference. They are
    scaled so that ``values @ weights`` is the log odds of z, up to an intercept.
    """
    strata = test.strata
    # A cell is the set of rows with one class and one environment. `Sites` is used here
    # only to sum by cell.
    cells = Sites.of(test.sites.index * (strata.max() + 1) + strata)

    def prior_log_odds(posterior: Floats) -> Floats:
        """Return the logit of the upper cluster's share in each row's cell."""
        # Half a row is added to each cluster, to keep the logit finite.
        proportions = (cells.sum(posterior) + 0.5) / (cells.sizes + 1)
        return logit(proportions)[cells.index]

    # The effects of the class and of the environment are regressed out.
    n_rows = len(rough_score)
    residuals = test.residuals(values)
    covariance = residuals.T @ residuals / n_rows
    covariance += ridge * covariance.diagonal().mean() * np.eye(len(covariance))
    precision = np.linalg.pinv(covariance, hermitian=True)

    # `posterior` is each row's probability of the upper cluster. Its first value is
    # rough. The prior log odds are doubled, since splitting a noisy score at its mean
    # understates how much the cells' proportions differ. The score is doubled because
    # clusters at -1 and 1, with unit variance, have a log likelihood ratio of 2 *
    # score.
    centred_score = rough_score - rough_score.mean()
    is_upper = (centred_score > 0).astype(np.float64)
    posterior = expit(2 * prior_log_odds(is_upper) + 2 * centred_score)
    for _ in range(n_steps):
        # M step. The difference between the clusters' means is the regression slope
        # cov(z, values) / var(z). As z is unknown, its variance is that of the
        # posteriors plus each row's own uncertainty, p * (1 - p).
        cluster_residuals = test.residuals(posterior[:, None])[:, 0]
        uncertainty = posterior * (1 - posterior)
        cluster_variance = np.mean(cluster_residuals**2 + uncertainty) + 1e-12
        difference = cluster_residuals @ residuals / n_rows / cluster_variance

        # Along the discriminant, the clusters' means lie `separation` apart, and
        #     total variance = within variance + var(z) * separation^2.
        # The log likelihood ratio of two normal clusters has the slope separation /
        # within variance. The floor keeps that finite if the clusters are single
        # points.
        weights = precision @ difference
        separation = difference @ weights
        total_variance = np.var(residuals @ weights) + 1e-300
        within_variance = total_variance - cluster_variance * separation**2
        weights *= separation / max(1e-6 * total_variance, within_variance)

        # E step. The log likelihood ratio is weights @ (values - midpoint), where the
        # midpoint lies halfway between the clusters' means. The residuals are measured
        # from the expected z instead, which is `posterior - cluster_residuals`. So
        #     values - midpoint = residuals + difference * (expected z - 0.5).
        from_midpoint = posterior - cluster_residuals - 0.5
        log_ratio = residuals @ weights + difference @ weights * from_midpoint
        posterior = expit(prior_log_odds(posterior) + log_ratio)
    return weights[:, None]
