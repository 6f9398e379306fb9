"""How well features reveal the environment, among rows with the same target."""

import warnings
from typing import NamedTuple, Self

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.utils import indexable

from .._core._checks import count_columns
from .._core._sites import Sites, as_splits
from .._core._sklearn import take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from ..exceptions import ColumnWarning
from ..preprocessing import _FeatureEncoder

_LEAST_ROWS = 600
_MOST_ROWS = 3000
_MOST_CELLS = 3_000_000
_MOST_ENVIRONMENTS = 50
# A mark in a few columns would drown among many, and a diffuse one needs them.
_N_COLUMNS = 10, 300
_N_FOLDS = 3
_N_BINS = 10
_N_RANDOM_FEATURES = 100
_ALPHAS = np.logspace(-1, 5, 7)


class Leakage(NamedTuple):
    """For each environment, how well a probe ranks its held-out rows above the others.

    `values` are Somers' D, which is 2 AUC - 1. Only rows of the same stratum are
    compared, and `precisions` tell how many such comparisons there were. An
    environment that was not probed, or shares no stratum, has a precision of 0.
    """

    values: Floats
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
        rows = _sample(count_columns(X), sites, rng)
        probed, index = np.unique(sites.index[rows], return_inverse=True)
        found = cls(np.zeros(len(sites)), np.zeros(len(sites)))
        if len(rows) < 2 * _N_FOLDS:
            return found
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            Z = _FeatureEncoder().fit_transform(take_rows(indexable(X)[0], rows))
        strata, trends = _strata(labels, rows)
        cells = sites.take(rows).regrouped(strata.index * len(probed) + index)
        folds = cells.assign_folds(_N_FOLDS, rng)
        membership = np.eye(len(probed))[index]
        targets = _residuals(membership, strata, trends)
        # Each fold has a probe of its own, so their scores are not compared.
        blocks = Sites.of(strata.index * _N_FOLDS + folds)

        # The probes stay apart. Once each environment is centred on all its rows, a
        # linear probe does worse than guessing on the held-out ones, and that would
        # cancel what the other still reads.
        Z = _standardised(Z.astype(np.float64))
        trials = []
        for features in Z, _nonlinear(Z, rng):
            features = _standardised(_residuals(features, strata, trends))
            for n_columns in np.unique(np.minimum(_N_COLUMNS, features.shape[1])):
                scores = _held_out_scores(features, targets, folds, n_columns)
                trials.append(cls(*_somers_d(scores, membership, blocks)))
        best = max(trials, key=lambda trial: trial.values @ trial.precisions)
        found.values[probed] = best.values
        found.precisions[probed] = best.precisions
        return found

    def pooled(self, importance: Floats | float = 1.0) -> tuple[float, float]:
        """Return the mean, from 0 to 1, and its standard error under guessing.

        The error is infinite if too few rows could be compared.
        """
        weights = importance * self.precisions
        if not weights.any():
            return 0.0, np.inf
        weights = weights / weights.sum()
        is_compared = self.precisions > 0
        variance = np.sum(weights[is_compared] ** 2 / self.precisions[is_compared])
        # Each comparison has counted for both of its environments.
        variance *= is_compared.sum() / (is_compared.sum() - 1)
        error = float(np.sqrt(variance))
        if error >= 1:
            return 0.0, np.inf
        # The best of four probes that guess is lucky by about one standard error.
        beyond_luck = (weights @ self.values - error) / (1 - error)
        return float(np.clip(beyond_luck, 0, 1)), error


def _sample(n_columns: int, sites: Sites, rng: np.random.RandomState) -> Indices:
    """Draw one row of each subject, or the probe would know a subject again."""
    n_rows = np.clip(_MOST_CELLS // max(1, n_columns), _LEAST_ROWS, _MOST_ROWS)
    firsts = sites.first_of_subjects
    return firsts[sites.take(firsts).sample(n_rows, _MOST_ENVIRONMENTS, rng)]


def _strata(labels: Labels | None, rows: Indices) -> tuple[Sites, Floats]:
    """Group the rows by their target, and give the trends that are left in a group."""
    no_trends = np.zeros((len(rows), 1))
    if labels is None:
        return Sites.single(len(rows)), no_trends
    outcome = labels.outcome
    target = labels.target[rows]
    if (classes := outcome.strata(target)).any():
        return Sites.of(classes), no_trends
    amounts = outcome.contrasts(target)
    n_bins = np.clip(len(rows) // 30, 1, _N_BINS)
    edges = np.quantile(amounts[:, 0], np.arange(1, n_bins) / n_bins)
    return Sites.of(np.searchsorted(edges, amounts[:, 0])), outcome.family.basis(
        amounts
    )


def _residuals(values: Floats, strata: Sites, trends: Floats) -> Floats:
    """Remove what the target tells of the values."""
    values = strata.centre(values)
    axes, sizes, _ = np.linalg.svd(strata.centre(trends), full_matrices=False)
    axes = axes[:, sizes > 1e-6]
    return values - axes @ (axes.T @ values)


def _standardised(Z: Floats) -> Floats:
    # The floor keeps the rounding error of a constant column small.
    return (Z - Z.mean(axis=0)) / (Z.std(axis=0) + 1e-3)


def _nonlinear(Z: Floats, rng: np.random.RandomState) -> Floats:
    """Return distances from the columns' means, and from random hyperplanes.

    The first show a difference in spread, and the others one in correlation or shape.
    """
    projections = Z @ rng.normal(size=(Z.shape[1], _N_RANDOM_FEATURES))
    anchors = rng.randint(len(Z), size=_N_RANDOM_FEATURES)
    offsets = projections[anchors, np.arange(_N_RANDOM_FEATURES)]
    return np.abs(np.hstack([Z, projections - offsets]))


def _held_out_scores(
    features: Floats, targets: Floats, folds: Indices, n_columns: int
) -> Floats:
    """Score each fold by a ridge regression on the `n_columns` that tell most."""
    scores = np.zeros_like(targets)
    for train, test in as_splits(folds):
        if len(train) < 2:
            continue
        # Chosen on the training rows, or noise would seem to tell.
        strength = np.square(features[train].T @ targets[train]).sum(axis=1)
        chosen = features[:, np.argsort(-strength)[:n_columns]]
        probe = RidgeCV(_ALPHAS, fit_intercept=False).fit(chosen[train], targets[train])
        scores[test] = probe.predict(chosen[test]).reshape(len(test), -1)
    return scores


def _somers_d(
    scores: Floats, membership: Floats, blocks: Sites
) -> tuple[Floats, Floats]:
    """Return each column's D over the blocks, and 1 over its variance under guessing.

    The blocks are weighted as in van Elteren's stratified rank-sum test.
    """
    lead = np.zeros(scores.shape[1])
    pairs = np.zeros(scores.shape[1])
    for rows in blocks.members:
        # Rounded, so that equal rows tie whatever the order of a sum.
        ranks = stats.rankdata(scores[rows].round(12), axis=0) / (len(rows) + 1)
        n_own = membership[rows].sum(axis=0)
        lead += np.sum(membership[rows] * (2 * ranks - 1), axis=0)
        pairs += n_own * (len(rows) - n_own) / (len(rows) + 1)
    return lead / np.where(pairs > 0, pairs, 1), 3 * pairs
