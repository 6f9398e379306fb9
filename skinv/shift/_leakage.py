"""Measure leakage: how well the features reveal the environment, given the target.

A *probe*, here a ridge regression, learns to predict each row's environment. It is
scored on held-out rows by Somers' D, which is 2 AUC - 1. The target is regressed out
first, and only rows of the same *stratum* are compared: a class, or a bin of a numeric
target. So label shift alone gives no leakage.

`environment_leakage`, the test for confounding and the networks' checks all use
`Leakage`.

`Labels` holds each row's target and environment. `Sites` groups rows by any code, here
also by stratum and by fold: `index` is each row's group, and `centre` subtracts the
mean of the row's group.
"""

import warnings
from typing import NamedTuple, Self

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.utils import indexable

from .._core._checks import count_columns
from .._core._folds import as_splits, assign_folds
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from ..exceptions import ColumnWarning
from ..preprocessing import _FeatureEncoder

# These limits keep the probe quick. For two equal environments, the standard error of
# the leakage is 0.02 with `_MAX_ROWS`. The widest tables get `_MIN_ROWS`, and then it
# is 0.05.
_MAX_ROWS = 3000
_MIN_ROWS = 600
_MAX_CELLS = 3_000_000
_MAX_ENVIRONMENTS = 50
_N_FOLDS = 3
_N_RANDOM_FEATURES = 100
# Each probe is tried on this many columns. A batch effect in a few columns would be
# lost in the noise of many, and a batch effect that is spread thinly needs many
# columns. Both widths are round numbers.
_PROBE_WIDTHS = (10, 300)
# A numeric target is cut into deciles, or into fewer bins if a bin would have under ten
# rows in each fold.
_MAX_BINS = 10
_MIN_BIN_ROWS = 10 * _N_FOLDS
# The ridge penalties run from next to none to far more than the number of rows.
_ALPHAS = np.logspace(-1, 5, 7)


class Leakage(NamedTuple):
    """For each environment, how well a probe ranks its rows above the others' rows."""

    values: Floats  # Somers' D
    # 1 over the variance of D under guessing. It is 0 for an environment that was not
    # probed, or that shares no stratum with another.
    precisions: Floats

    @classmethod
    def of(
        cls,
        X: MatrixLike,
        sites: Sites,
        labels: Labels | None,
        rng: np.random.RandomState,
    ) -> Self:
        """Probe a sample of X. Without `labels`, all rows are one stratum."""
        rows = _sample_rows(count_columns(X), sites, rng)
        leakage = cls(np.zeros(len(sites)), np.zeros(len(sites)))
        if len(rows) < 2 * _N_FOLDS:
            return leakage
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            sample = take_rows(indexable(X)[0], rows)
            Z = _FeatureEncoder().fit_transform(sample)  # raw columns become numbers
        Z = _standardise(Z.astype(np.float64))

        probed, environments = np.unique(sites.index[rows], return_inverse=True)
        strata, covariates = _stratify(labels, rows)
        # Every fold gets its share of each stratum in each environment.
        cells = sites.take(rows).regrouped(strata.index * len(probed) + environments)
        folds = assign_folds(cells, _N_FOLDS, rng)
        indicators = np.eye(len(probed))[environments]
        targets = _regress_out(indicators, strata, covariates)
        # Each fold has a probe of its own, so rows are compared within a fold too.
        blocks = Sites.of(strata.index * _N_FOLDS + folds)

        # The linear and the nonlinear features get separate probes. If the user has
        # centred each environment on all its rows, the linear features predict worse
        # than guessing on held-out rows. In a joint probe, that would cancel the signal
        # in the nonlinear features.
        results = []
        for features in (Z, _nonlinear_features(Z, rng)):
            features = _standardise(_regress_out(features, strata, covariates))
            for n_columns in np.unique(np.minimum(_PROBE_WIDTHS, features.shape[1])):
                scores = _held_out_scores(features, targets, folds, n_columns)
                results.append(cls(*_somers_d(scores, indicators, blocks)))
        best = max(results, key=lambda result: result.values @ result.precisions)
        leakage.values[probed] = best.values
        leakage.precisions[probed] = best.precisions
        return leakage

    def pooled(self, importance: Floats | float = 1.0) -> tuple[float, float]:
        """Return the mean, from 0 to 1, and its standard error under guessing.

        An environment's weight is its `importance` times its precision. The standard
        error is infinite if too few rows could be compared.
        """
        weights = importance * self.precisions
        if not weights.any():
            return 0.0, np.inf
        weights = weights / weights.sum()
        is_compared = self.precisions > 0
        variance = np.sum(weights[is_compared] ** 2 / self.precisions[is_compared])
        # Each comparison has counted for both of its environments.
        variance *= is_compared.sum() / (is_compared.sum() - 1)
        standard_error = float(np.sqrt(variance))
        if standard_error >= 1:
            return 0.0, np.inf
        # The best of four probes that only guess scores about one standard error, so
        # that is taken off. The divisor keeps a perfect score at 1.
        corrected = (weights @ self.values - standard_error) / (1 - standard_error)
        return float(np.clip(corrected, 0, 1)), standard_error


def _sample_rows(n_columns: int, sites: Sites, rng: np.random.RandomState) -> Indices:
    """Draw at most one row of each subject, or the probe would recognise subjects."""
    n_rows = np.clip(_MAX_CELLS // max(1, n_columns), _MIN_ROWS, _MAX_ROWS)
    firsts = sites.first_of_subjects
    return firsts[balanced_sample(sites.take(firsts), n_rows, _MAX_ENVIRONMENTS, rng)]


def _stratify(labels: Labels | None, rows: Indices) -> tuple[Sites, Floats]:
    """Return the rows' strata, and covariates for the target within a stratum.

    Classes need no covariates, and get a column of zeros. A numeric target is cut into
    bins, and its covariates are a few smooth functions of its value.
    """
    no_covariates = np.zeros((len(rows), 1))
    if labels is None:
        return Sites.single(len(rows)), no_covariates
    outcome = labels.outcome
    target = labels.target[rows]
    classes = outcome.strata(target)
    if classes.any():  # a target without classes has 0 in every row
        return Sites.of(classes), no_covariates
    values = outcome.contrasts(target)
    n_bins = np.clip(len(rows) // _MIN_BIN_ROWS, 1, _MAX_BINS)
    edges = np.quantile(values[:, 0], np.arange(1, n_bins) / n_bins)
    bins = np.searchsorted(edges, values[:, 0])
    return Sites.of(bins), outcome.family.basis(values)


def _regress_out(values: Floats, strata: Sites, covariates: Floats) -> Floats:
    """Return the residuals of a linear regression on the strata and the covariates."""
    values = strata.centre(values)
    centred = strata.centre(covariates)
    basis, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    basis = basis[:, singular_values > 1e-6]
    return values - basis @ (basis.T @ values)


def _standardise(Z: Floats) -> Floats:
    # The floor keeps the rounding error of a constant column small.
    return (Z - Z.mean(axis=0)) / (Z.std(axis=0) + 1e-3)


def _nonlinear_features(Z: Floats, rng: np.random.RandomState) -> Floats:
    """Return distances from the columns' means, and from random hyperplanes.

    Distances from the means reveal a difference in spread. Distances from hyperplanes
    reveal a difference in correlation or shape.
    """
    projections = Z @ rng.normal(size=(Z.shape[1], _N_RANDOM_FEATURES))
    # Each hyperplane passes through a random row.
    rows = rng.randint(len(Z), size=_N_RANDOM_FEATURES)
    offsets = projections[rows, np.arange(_N_RANDOM_FEATURES)]
    return np.abs(np.hstack([Z, projections - offsets]))


def _held_out_scores(
    features: Floats, targets: Floats, folds: Indices, n_columns: int
) -> Floats:
    """Predict each fold from the others, with the `n_columns` most useful features."""
    scores = np.zeros_like(targets)
    for train, test in as_splits(folds):
        if len(train) < 2:
            continue
        # The features are selected on the training rows, or noise would seem to
        # predict.
        relevance = np.square(features[train].T @ targets[train]).sum(axis=1)
        chosen = features[:, np.argsort(-relevance)[:n_columns]]
        probe = RidgeCV(_ALPHAS, fit_intercept=False).fit(chosen[train], targets[train])
        scores[test] = probe.predict(chosen[test]).reshape(len(test), -1)
    return scores


def _somers_d(
    scores: Floats, indicators: Floats, blocks: Sites
) -> tuple[Floats, Floats]:
    """Return each environment's Somers' D, and 1 over its variance under guessing.

    `scores` and `indicators` have a column for each environment. Rows are compared
    within a block, and blocks are weighted as in van Elteren's stratified rank-sum
    test.
    """
    net_concordant = np.zeros(scores.shape[1])  # concordant pairs less discordant ones
    n_pairs = np.zeros(scores.shape[1])
    for rows in blocks.members:
        # Rounded, so that equal rows tie whatever the order of a sum.
        ranks = stats.rankdata(scores[rows].round(12), axis=0) / (len(rows) + 1)
        n_own = indicators[rows].sum(axis=0)
        net_concordant += np.sum(indicators[rows] * (2 * ranks - 1), axis=0)
        n_pairs += n_own * (len(rows) - n_own) / (len(rows) + 1)
    somers_d = net_concordant / np.where(n_pairs > 0, n_pairs, 1)
    # Under guessing, the variance of D is 1 / (3 * n_pairs).
    return somers_d, 3 * n_pairs
