"""What the columns say before any training: do environments differ, which are idle?"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from .._core._sites import Sites
from .._core._types import Floats32, Indices, MatrixLike
from ..shift._labels import Labels
from ..shift._leakage import Leakage
from ..shift._levels import level_differences
from ..shift._links import LinkTest

_MOST_COLUMNS, _MOST_CELLS, _MOST_TARGETS = 2000, 8_000_000, 10
_LEAST_IDLE, _MOST_CONFIRMED = 10, 20
_COLUMNS_AT_ONCE = 64
_P_DIFFER, _P_LINKED = 1e-3, 0.003


@dataclass
class Sample:
    """Some `rows` and `columns`, on a scale without units or wild values."""

    X: Floats32
    labels: Labels
    rows: Indices
    columns: Indices
    has_all_columns: bool

    @classmethod
    def draw(cls, X: MatrixLike, labels: Labels, rows: Indices) -> Self:
        """Take as many of the `rows` as are quick to test."""
        n_columns = min(math.prod(X.shape[1:]), _MOST_COLUMNS)
        shuffled = np.random.default_rng(0).permutation(rows)
        return cls.of(X, labels, shuffled[: _MOST_CELLS // n_columns])

    @classmethod
    def of(cls, X: MatrixLike, labels: Labels, rows: Indices) -> Self:
        """Take just those `rows`, and of very many columns the fullest."""
        X = X[rows]
        if X.ndim > 2:
            X = X.reshape(len(X), -1)
        columns = np.arange(X.shape[1])
        has_all_columns = len(columns) <= _MOST_COLUMNS
        if not has_all_columns:
            tie_breaks = np.random.default_rng(0).random(len(columns))
            fullness = np.ravel((X != 0).sum(axis=0)) + tie_breaks
            columns = np.argsort(-fullness)[:_MOST_COLUMNS]
            X = X[:, columns]
        X = _tame(X.toarray() if sparse.issparse(X) else X)
        return cls(X, labels.take(rows), rows, columns, has_all_columns)

    def regrouped(self, index: Indices) -> Self:
        return replace(
            self, labels=replace(self.labels, sites=Sites.of(index[self.rows]))
        )

    def levels_differ(self) -> bool:
        """Test the target's mean, or the class shares."""
        levels = self.labels.outcome.contrasts(self.labels.target)
        return bool(level_differences(levels, self.labels.sites, _P_DIFFER).any())

    def inputs_differ(self) -> bool:
        """Test the columns' means."""
        return bool(level_differences(self.X, self.labels.sites, _P_DIFFER).any())

    def links_differ(self) -> bool:
        """Test each column's association with the target."""
        test = LinkTest(self.labels)
        # One change is enough, so the columns are tested a part at a time.
        n_parts = math.ceil(self.X.shape[1] / _COLUMNS_AT_ONCE)
        for start in range(n_parts):
            part = self.X[:, start::n_parts]
            if len(test.verdict(part, _P_DIFFER / n_parts, _MOST_CONFIRMED).changed):
                return True
        return False

    def leakage(self) -> float:
        """Tell how well the columns reveal the environment, from 0 to 1."""
        rng = np.random.RandomState(0)
        leakage, _ = Leakage.of(self.X, self.labels.sites, self.labels, rng).pooled()
        return leakage

    def follows(self, prediction: NDArray[Any]) -> Floats32:
        """Return how closely a prediction follows each column, or the column's size."""
        outputs = _tame(prediction.reshape(len(prediction), -1))
        features = np.stack([self.X, _tame(np.abs(self.X))])
        correlations = outputs.T @ features / len(outputs)
        return np.square(correlations).sum(axis=(0, 1))

    def idle_columns(self) -> Indices:
        """Return those that show no link to the target, if they are many.

        A few do no harm, and weak links that add up over many columns are kept.
        """
        (varying,) = np.nonzero(self.X.any(axis=0))
        columns = self.labels.outcome.columns(self.labels.target)
        commonest = np.argsort(-np.count_nonzero(columns, axis=0), kind="stable")
        basis, sizes, _ = np.linalg.svd(
            _tame(columns[:, commonest[:_MOST_TARGETS]]), False
        )
        targets = basis[:, sizes > 1e-3 * sizes[0]] * len(basis) ** 0.5  # uncorrelated
        k = targets.shape[1]
        if not (k and self.has_all_columns and len(varying) > _LEAST_IDLE):
            return varying[:0]

        def statistic(X: Floats32) -> NDArray[np.floating]:
            return np.square(targets.T @ X).sum(axis=0) / len(X)

        limit = stats.chi2.isf(_P_LINKED, k)
        straight = statistic(self.X)[varying]
        is_idle = straight < limit
        n_needed = max(_LEAST_IDLE, len(varying) / 2)
        if is_idle.sum() >= n_needed:  # a column may still matter by its size
            sizes = _tame(np.abs(self.X[:, varying[is_idle]]))
            is_idle[is_idle] = statistic(sizes) < limit
        n_idle = int(is_idle.sum())
        if n_idle < n_needed or is_idle.all():
            return varying[:0]
        is_noise = stats.chi2.sf(straight[is_idle].sum(), k * n_idle) > _P_LINKED
        return varying[is_idle & is_noise]


def _tame(values: NDArray[Any]) -> Floats32:
    """Standardise, clip and standardise again, so that no outlier decides a test."""
    values = np.subtract(values, values[0], dtype=np.float32)  # a constant becomes 0
    values /= np.maximum(values.max(axis=0), -values.min(axis=0)).clip(1e-30)
    _standardise(values)
    values.clip(-3, 3, out=values)
    _standardise(values)
    return values


def _standardise(values: Floats32) -> None:
    values -= values.mean(axis=0)
    variances = np.einsum("ij,ij->j", values, values) / len(values)
    values /= np.sqrt(variances).clip(1e-30)
