"""Quick statistical tests on the input columns, which a network runs before it trains.

They answer two questions. Do the environments differ by more than chance, so that a
penalty has something to act on? And which columns are only noise, so that an MLP can
ignore them? All tests use a `ColumnSample`: some rows, standardised and winsorised.

`Labels` holds each row's target and environment. The tests themselves come from
`skinv.shift`. Its `level_differences` gives the range of each column's means by
environment, or 0 where chance explains the range.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from .._core._sites import Sites
from .._core._types import Floats32, Indices, MatrixLike
from .._inputs import Labels
from ..shift._association import AssociationTest
from ..shift._label_shift import level_differences
from ..shift._leakage import Leakage

# These limits keep the tests quick. The sample takes 32 MB at most.
_MAX_COLUMNS = 2000
_MAX_CELLS = 8_000_000
_MAX_TARGET_COLUMNS = 10
_COLUMNS_PER_BLOCK = 64
# A change of association must be confirmed by a second, slower test. At most this many
# columns of a block get that test.
_MAX_CONFIRMED_COLUMNS = 20
# The significance level for a difference between environments. It is strict, as a false
# alarm would let a strong penalty fit noise.
_DIFFERENCE_ALPHA = 1e-3
# The significance level for a column's association with the target: about three
# standard errors.
_ASSOCIATION_ALPHA = 0.003
# This is a round number. With fewer noise columns, a network could not use them to
# memorise its rows, so they do little harm.
_MIN_NOISE_COLUMNS = 10
# Values are winsorised at this many standard deviations, the usual rule for outliers.
_WINSORISING_LIMIT = 3


@dataclass
class ColumnSample:
    """Some rows and columns of the input, on a scale without units or outliers."""

    X: Floats32  # dense, of shape (len(rows), len(columns))
    labels: Labels  # the targets and environments of these rows
    rows: Indices  # their positions in the whole input
    columns: Indices  # the positions of these columns in the whole input
    has_all_columns: bool  # False if the input was too wide to take every column

    def with_environments(self, environments: Indices) -> Self:
        """Regroup the rows. `environments` has an entry for each row of the input."""
        sites = Sites.of(environments[self.rows])
        return replace(self, labels=replace(self.labels, sites=sites))

    def target_means_differ(self) -> bool:
        """Test for label shift: other means of the target, or other class shares."""
        targets = self.labels.outcome.contrasts(self.labels.target)
        differences = level_differences(targets, self.labels.sites, _DIFFERENCE_ALPHA)
        return bool(differences.any())

    def feature_means_differ(self) -> bool:
        """Test whether any column's mean differs between environments."""
        differences = level_differences(self.X, self.labels.sites, _DIFFERENCE_ALPHA)
        return bool(differences.any())

    def associations_differ(self) -> bool:
        """Test whether any column's association with the target differs."""
        test = AssociationTest(self.labels)
        # One change is enough, so the columns are tested a block at a time, with a
        # Bonferroni correction for the blocks.
        n_blocks = math.ceil(self.X.shape[1] / _COLUMNS_PER_BLOCK)
        alpha = _DIFFERENCE_ALPHA / n_blocks
        for start in range(n_blocks):
            block = self.X[:, start::n_blocks]
            if len(test.verdict(block, alpha, _MAX_CONFIRMED_COLUMNS).changed) > 0:
                return True
        return False

    def leakage(self) -> float:
        """Return how well the columns reveal the environment, from 0 to 1."""
        rng = np.random.RandomState(0)
        leakage, _ = Leakage.of(self.X, self.labels.sites, self.labels, rng).pooled()
        return leakage

    def dependence(self, prediction: NDArray[Any]) -> Floats32:
        """Return, for each column, how much a prediction of these rows depends on it.

        That is the sum of the prediction's squared correlations with the column and
        with its absolute value. The absolute value catches a U-shaped dependence.
        """
        outputs = _winsorised_z_scores(prediction.reshape(len(prediction), -1))
        features = np.stack([self.X, _winsorised_z_scores(np.abs(self.X))])
        correlations = outputs.T @ features / len(outputs)
        return np.square(correlations).sum(axis=(0, 1))

    def noise_columns(self) -> Indices:
        """Return the columns that show no association with the target, if many do.

        There must be at least ten such columns, and they must make up half of the
        columns that vary. Otherwise the result is empty.
        """
        no_columns = np.arange(0)
        varying = np.flatnonzero(self.X.any(axis=0))
        targets = self._whitened_targets()
        n_targets = targets.shape[1]
        is_testable = n_targets > 0 and self.has_all_columns
        if not is_testable or len(varying) <= _MIN_NOISE_COLUMNS:
            return no_columns

        critical_value = stats.chi2.isf(_ASSOCIATION_ALPHA, n_targets)
        linear_statistics = _score_statistics(self.X, targets)[varying]
        is_noise = linear_statistics < critical_value
        n_needed = max(_MIN_NOISE_COLUMNS, len(varying) / 2)
        if is_noise.sum() < n_needed:
            return no_columns

        # A column without a linear association may still have a U-shaped one.
        magnitudes = _winsorised_z_scores(np.abs(self.X[:, varying[is_noise]]))
        is_noise[is_noise] = _score_statistics(magnitudes, targets) < critical_value
        n_noise = int(is_noise.sum())
        if n_noise < n_needed or is_noise.all():  # the network needs some input
            return no_columns

        # Weak associations may add up over many columns, so test them together too.
        joint_statistic = linear_statistics[is_noise].sum()
        if stats.chi2.sf(joint_statistic, n_targets * n_noise) > _ASSOCIATION_ALPHA:
            return varying[is_noise]
        return no_columns

    def _whitened_targets(self) -> NDArray[np.floating]:
        """Return the outputs, or the commonest classes' indicators, whitened."""
        columns = self.labels.outcome.columns(self.labels.target)
        commonest_first = np.argsort(-np.count_nonzero(columns, axis=0), kind="stable")
        targets = _winsorised_z_scores(
            columns[:, commonest_first[:_MAX_TARGET_COLUMNS]]
        )
        basis, singular_values, _ = np.linalg.svd(targets, full_matrices=False)
        # The indicators of all classes sum to 1, so one direction is rounding error.
        is_real = singular_values > 1e-3 * singular_values[0]
        return basis[:, is_real] * len(basis) ** 0.5


def draw_sample(X: MatrixLike, labels: Labels, rows: Indices) -> ColumnSample:
    """Take, in random order, as many of the `rows` as are quick to test."""
    n_columns = min(math.prod(X.shape[1:]), _MAX_COLUMNS)
    shuffled = np.random.default_rng(0).permutation(rows)
    return take_sample(X, labels, shuffled[: _MAX_CELLS // n_columns])


def take_sample(X: MatrixLike, labels: Labels, rows: Indices) -> ColumnSample:
    """Take just those `rows`. Of very many columns, take those with fewest zeros."""
    X = X[rows]
    if X.ndim > 2:  # each pixel of an image counts as a column
        X = X.reshape(len(X), -1)
    columns = np.arange(X.shape[1])
    has_all_columns = len(columns) <= _MAX_COLUMNS
    if not has_all_columns:
        n_nonzero = np.ravel((X != 0).sum(axis=0))
        tie_breaks = np.random.default_rng(0).random(len(columns))
        columns = np.argsort(-(n_nonzero + tie_breaks))[:_MAX_COLUMNS]
        X = X[:, columns]
    if sparse.issparse(X):
        X = X.toarray()
    return ColumnSample(
        _winsorised_z_scores(X), labels.take(rows), rows, columns, has_all_columns
    )


def _score_statistics(X: Floats32, targets: NDArray[Any]) -> NDArray[np.floating]:
    """Return n times each column's R2 with the targets, both being standardised.

    Without an association it is chi-square, with a degree of freedom for each target.
    """
    return np.square(targets.T @ X).sum(axis=0) / len(X)


def _winsorised_z_scores(values: NDArray[Any]) -> Floats32:
    """Standardise, winsorise and standardise again, so no outlier decides a test."""
    # Subtracting a row makes a constant column exactly 0, where a mean would leave
    # rounding error. Scaling into [-1, 1] keeps the squares within float32's range.
    values = np.subtract(values, values[0], dtype=np.float32)
    values /= np.maximum(values.max(axis=0), -values.min(axis=0)).clip(1e-30)
    _standardise_in_place(values)
    values.clip(-_WINSORISING_LIMIT, _WINSORISING_LIMIT, out=values)
    _standardise_in_place(values)
    return values


def _standardise_in_place(values: Floats32) -> None:
    values -= values.mean(axis=0)
    variances = np.einsum("ij,ij->j", values, values) / len(values)
    values /= np.sqrt(variances).clip(1e-30)
