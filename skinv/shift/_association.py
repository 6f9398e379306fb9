"""Test whether a feature's association with the target differs between environments.

That is the sign of a shortcut. A feature may be an effect of the target or a cause of
it, so its association counts as stable if either of two models fits:

1. The feature is the environment's own intercept, plus one function of the target that
   all environments share. `AssociationTest.change` checks this with a score test (Rao
   1948) for an interaction of the environment and the target.
2. The target is the environment's own intercept, plus one curve over the feature. This
   holds for a cause, which fails the first test where environments see different parts
   of its range. `curve_changes` checks it, for the features that failed the first
   test.

The target enters as its *contrasts*: a few numeric columns, such as class indicators.
The reports, the search for shortcuts, the eraser and the networks all use this test.

`Labels` holds each row's target and environment. Its `sites` groups the rows by
environment: `sum` gives a total for each environment, `centre` subtracts the
environment's mean from each row, and `members` lists each environment's rows.
`first_of_subjects` picks one row of each subject, so that the picked rows are
independent.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, stats
from sklearn.utils import gen_batches

from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._inputs import Labels
from .._outcomes import Outcome
from ._curves import curve_changes

# A smaller change of correlation is not worth a report, however certain it is. This is
# a round number: a higher threshold would miss weak shortcuts in large tables.
MIN_CHANGE = 0.03
# The significance level of a second test, on a feature that a first test has selected.
CONFIRMATION_ALPHA = 0.01
# The significance level of Levene's test that the target's variance differs.
_LEVENE_ALPHA = 0.01
# Features are tested in batches, to save memory. A batch takes 16 MB.
_CELLS_PER_BATCH = 2**21
# The second test takes one feature at a time, so more features would be slow.
_MAX_CONFIRMED = 1000


class Change(NamedTuple):
    """The result of the score test. The features lie along the last axis."""

    scores: Floats  # the score vector, with a row for each environment and contrast
    statistic: Floats  # chi-square
    p_value: Floats  # with no correction for the number of features
    size: Floats  # how far the correlation with the target typically lies from its mean


class Verdict(NamedTuple):
    """The result of both tests together."""

    changed: Indices  # the features that failed both, the most significant first
    # The features that failed the first test, and passed or skipped the second.
    unconfirmed: Indices
    p_value: Floats  # by feature, with a Bonferroni correction
    size: Floats  # by feature, as in `Change`


@dataclass(eq=False)
class AssociationTest:
    """The test for one set of rows, whose targets and environments are the `labels`.

    Its methods take the features of those rows as `Z`, of shape (n_rows, n_features).
    """

    labels: Labels

    @property
    def sites(self) -> Sites:
        return self.labels.sites

    @property
    def outcome(self) -> Outcome:
        return self.labels.outcome

    @cached_property
    def strata(self) -> Indices:
        """Each row's class. It is 0 throughout for a target that has no classes."""
        return self.outcome.strata(self.labels.target)

    @cached_property
    def degrees_of_freedom(self) -> int:
        """The number of the environments' own slopes, minus that of shared slopes."""
        n_shared = _orthonormal_basis(self._centred_contrasts).shape[1]
        return self._projection.shape[0] - n_shared

    def verdict(
        self, Z: NDArray[Any], alpha: float, max_confirmed: int = _MAX_CONFIRMED
    ) -> Verdict:
        """Run both tests, with a family-wise error rate of `alpha`.

        Only the `max_confirmed` most significant features get the second test.
        """
        _, statistic, p_value, size = self.change(Z)
        p_value = (p_value * Z.shape[1]).clip(0, 1)
        (suspects,) = np.nonzero((p_value < alpha) & (size > MIN_CHANGE))
        suspects = suspects[np.argsort(-statistic[suspects])]
        suspects, skipped = np.split(suspects, [max_confirmed])

        # `family.marginal` is the link and likelihood under which the second model
        # fits its curve to the contrasts.
        curve_size, curve_p = curve_changes(
            Z[:, suspects], self._contrasts, self.outcome.family.marginal, self.sites
        )
        # The second model's curve is a step function over bins of the feature, so it
        # can't explain a smooth curve in full. Some of the first test's change remains
        # even where one curve holds everywhere. To allow for that, the remaining change
        # must exceed half of `MIN_CHANGE` plus a tenth of the first test's. Both shares
        # are set by judgement.
        is_large = curve_size > MIN_CHANGE / 2 + size[suspects] / 10
        is_confirmed = is_large & (curve_p < CONFIRMATION_ALPHA)
        # Among many suspects, some are confirmed by chance. So none is confirmed unless
        # at least one is still significant after a Bonferroni correction.
        is_certain = is_confirmed & (curve_p * len(suspects) < CONFIRMATION_ALPHA)
        if not is_certain.any():
            is_confirmed[:] = False

        cleared = suspects[~is_confirmed]
        # A change counts only if both tests find it, so report the weaker result.
        p_value[suspects] = np.maximum(p_value[suspects], curve_p)
        size[cleared] = np.minimum(size[cleared], curve_size[~is_confirmed])
        unconfirmed = np.concatenate([cleared, skipped])
        return Verdict(suspects[is_confirmed], unconfirmed, p_value, size)

    def change(self, Z: NDArray[Any], given: Floats | None = None) -> Change:
        """Run the score test on each feature, with any `given` columns held fixed."""
        batch_size = 1 + _CELLS_PER_BATCH // len(Z)
        results = [
            self._score_test(self._rescaled(Z[:, batch]), given)
            for batch in gen_batches(Z.shape[1], batch_size)
        ]
        fields = [np.hstack(field) for field in zip(*results, strict=True)]
        return Change(*fields)

    def residuals(self, Z: NDArray[Any], given: Floats | None = None) -> Floats:
        """Regress out the environment, the target and any `given` columns."""
        basis = self._target_basis
        if given is not None:
            basis = _orthonormal_basis(np.hstack([basis, self.sites.centre(given)]))
        centred = self.sites.centre(Z)
        return centred - basis @ (basis.T @ centred)

    def correlations(self, feature: NDArray[Any]) -> Floats:
        """Return one feature's correlation with the target in each environment.

        It is NaN where either is constant. Several contrasts are first combined into
        the one with which the feature covaries most.
        """
        sites = self.sites
        feature = sites.centre(feature)
        contrasts = self._centred_contrasts
        target = contrasts[:, 0]
        if contrasts.shape[1] > 1:
            covariances = sites.sum(contrasts * feature[:, None])
            _, _, directions = np.linalg.svd(covariances, full_matrices=False)
            target = contrasts @ directions[0]
            if target @ feature < 0:  # a singular vector's sign is arbitrary
                target = -target
        squares = np.array([sites.sum(feature**2), sites.sum(target**2)])
        squares[squares < 1e-9] = np.nan
        return sites.sum(feature * target) / np.sqrt(squares.prod(axis=0))

    @cached_property
    def _contrasts(self) -> Floats:
        return self.outcome.contrasts(self.labels.target)

    @cached_property
    def _centred_contrasts(self) -> Floats:
        return self.sites.centre(self._contrasts)

    @cached_property
    def _target_basis(self) -> Floats:
        """Orthonormal columns that span the functions of the target that are fitted.

        They are an indicator for each class, or for a number a linear spline with knots
        at its quantiles.
        """
        functions = self.outcome.family.basis(self._contrasts)
        return _orthonormal_basis(self.sites.centre(functions))

    @cached_property
    def _projection(self) -> sparse.csr_array:
        """The matrix that projects a feature on each environment's own contrasts.

        It has a row for each environment and contrast, and a column for each row of Z.
        """
        members = self.sites.members
        bases = [_orthonormal_basis(self._centred_contrasts[rows]) for rows in members]
        by_environment = sparse.csc_array(sparse.block_diag([b.T for b in bases]))
        in_row_order = by_environment[:, np.argsort(np.hstack(members))]
        return sparse.csr_array(in_row_order)

    def _score_test(self, Z: NDArray[Any], given: Floats | None) -> Change:
        """Run the score test on one batch of features."""
        # Under the first model, the residuals are uncorrelated with the contrasts
        # within every environment. Each score is sum(a * residual) over the rows, where
        # a is one environment's contrast, scaled so that sum(a^2) = 1.
        residuals = self.residuals(Z, given)
        scores = self._projection @ residuals
        clustered = self._cluster_robust_variances(residuals)
        squares = np.square(residuals, out=residuals)
        n_parameters = len(self.sites) + self._target_basis.shape[1]
        pooled = squares.sum(axis=0) / max(1, len(Z) - n_parameters)

        # Take the larger of two variances of a score. The sandwich estimate, which is
        # sum(a^2 * residual^2), guards against outliers. The pooled variance of the
        # residuals guards against a few rows that happen to agree.
        sandwich = self._projection.power(2) @ squares
        variances = np.maximum(sandwich, pooled)
        if clustered is not None:
            # With several rows for each subject, the sandwich estimate that sums within
            # subjects replaces the plain one, and the pooled variance rises alike.
            design_effect = clustered.sum(axis=0) / variances.sum(axis=0).clip(1e-12)
            pooled *= design_effect.clip(1)
            variances = np.maximum(clustered, pooled)
        statistic = (scores**2 / variances.clip(1e-12)).sum(axis=0)

        # Sampling noise adds about degrees_of_freedom * pooled to the sum of squared
        # scores. The size is sqrt(excess / (rows * the feature's variance)), which is
        # on the scale of a correlation.
        excess = (scores**2).sum(axis=0) - self.degrees_of_freedom * pooled
        size = np.sqrt(excess.clip(0) / (len(Z) * Z.var(axis=0)).clip(1e-12))
        if self.degrees_of_freedom > 0:
            p_value = stats.chi2.sf(statistic, self.degrees_of_freedom)
        else:
            p_value = np.ones(len(size))
        return Change(scores, statistic, p_value, size)

    def _cluster_robust_variances(self, residuals: Floats) -> Floats | None:
        """Return the scores' variances if some subjects have several rows, or None.

        A score is a sum over rows. Its terms are added up by subject, and then squared.
        """
        subjects = self.sites.clusters  # the rows, grouped by subject
        if subjects is None:
            return None
        entries = self._projection.tocoo()
        # Number the pairs of a score and a subject.
        codes = (
            entries.row.astype(np.intp) * len(subjects) + subjects.index[entries.col]
        )
        pairs = Sites.of(codes)
        shape = (len(pairs), len(residuals))
        by_pair = sparse.csr_array((entries.data, (pairs.index, entries.col)), shape)
        # `pairs.names` are the distinct codes, so this groups the pairs by their score.
        pairs_by_score = Sites.of(pairs.names // len(subjects))
        return pairs_by_score.sum((by_pair @ residuals) ** 2)

    def _rescaled(self, Z: NDArray[Any]) -> NDArray[Any]:
        """Rescale the features, if the target's variance differs between environments.

        The test compares the slopes of a feature x on the target y. For a true cause,
        that slope differs wherever the variance of y does. Multiplied by var(y) /
        var(x), it becomes the slope of y on x, which is the same in all environments.
        """
        if not self._target_variance_differs:
            return Z
        centred = self.sites.centre(Z)
        target_scales = self._relative_scales(self._centred_contrasts)
        ratios = target_scales / self._relative_scales(centred)
        return centred * (ratios**2)[self.sites.index]

    @cached_property
    def _target_variance_differs(self) -> bool:
        """Run Levene's test, if the target is one number with a variance of its own."""
        if not self.outcome.family.has_dispersion or self._contrasts.shape[1] > 1:
            return False
        firsts = self.sites.first_of_subjects
        members = self.sites.take(firsts).members
        if len(members) < 2:
            return False
        samples = [self._centred_contrasts[firsts[rows], 0] for rows in members]
        with np.errstate(all="ignore"):
            return bool(stats.levene(*samples).pvalue < _LEVENE_ALPHA)

    def _relative_scales(self, centred: Floats) -> Floats:
        """Return each environment's standard deviation, divided by the pooled value.

        Each environment gets one imaginary row with the pooled variance, so that no
        result is 0.
        """
        squares = self.sites.sum(centred**2)
        pooled = squares.sum(axis=0).clip(1e-30) / len(centred)
        return np.sqrt((squares / pooled + 1) / self.sites.sizes[:, None])


def _orthonormal_basis(columns: Floats) -> Floats:
    """Return a basis of the columns' span. It is empty if all is rounding error."""
    left, singular_values, _ = linalg.svd(columns, full_matrices=False)
    return left[:, singular_values > 1e-6]
