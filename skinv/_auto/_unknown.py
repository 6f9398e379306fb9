"""Allow for what training never showed: an empty cell, or a value far outside."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.linear_model import Ridge

from .._core._groups import rows_by_code
from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Floats32, Mask
from ..preprocessing._encoder import BOUND
from ..shift._profile import RARE_GAPS
from ._rows import TrainingRows

DRAWS, _MOST_COLUMNS, _RIDGE = 8, 1000, 0.02


@dataclass(eq=False)
class _GaussianImputer(VersionedStateMixin):
    """Draws empty cells from a normal distribution, given the rest of their row.

    It fills only the encoded columns that `were_whole`, or all but. The models have
    learnt what a gap means in the others.
    """

    mean: Floats32
    precision: Floats32
    ends: Floats32
    were_whole: Mask

    @classmethod
    def of(cls, with_gaps: Floats32) -> Self | None:
        if with_gaps.shape[1] > _MOST_COLUMNS:
            return None
        X = np.nan_to_num(with_gaps)
        covariance = np.atleast_2d(np.cov(X, rowvar=False, bias=True))
        covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-4)
        precision = np.linalg.inv(covariance).astype(np.float32)
        ends = np.array([X.min(axis=0), X.max(axis=0)])
        return cls(
            X.mean(axis=0),
            precision,
            ends,
            np.isnan(with_gaps).mean(axis=0) < RARE_GAPS,
        )

    def draw(self, X: Floats32, is_gap: Mask) -> Floats32:
        """Return `DRAWS` versions of the rows. No row's depend on the other rows."""
        versions = np.tile(X, (DRAWS, 1, 1))
        patterns, kinds = np.unique(is_gap, axis=0, return_inverse=True)
        # Evenly spread normal values, in another order for each column.
        scores = stats.zscore(stats.norm.ppf((np.arange(DRAWS) + 0.5) / DRAWS))
        noise = np.random.default_rng(0).permuted(
            np.tile(scores, (X.shape[1], 1)), axis=1
        )
        for gaps, rows in zip(patterns, rows_by_code(kinds.ravel()), strict=True):
            covariance = np.linalg.inv(
                self.precision[np.ix_(gaps, gaps)].astype(np.float64)
            )
            known = (X[rows] - self.mean)[:, ~gaps].astype(np.float64)
            means = (
                self.mean[gaps]
                - known @ self.precision[np.ix_(~gaps, gaps)] @ covariance
            )
            spread = (np.linalg.cholesky(covariance) @ noise[gaps]).T
            filled = (means + spread[:, None]).clip(*self.ends[:, gaps])
            versions[:, rows[:, None], gaps] = filled
        return versions


@dataclass(eq=False)
class _Extrapolator(VersionedStateMixin):
    """A ridge regression that goes on beyond the rows' `ends`, as the blend doesn't."""

    coef: Floats
    intercept: float
    ends: Floats

    @classmethod
    def of(cls, rows: TrainingRows) -> Self:
        Z = _unbent(rows.encoded)
        line = Ridge(1e-3 * len(Z)).fit(Z, rows.target)
        return cls(
            line.coef_, float(line.intercept_), np.array([Z.min(axis=0), Z.max(axis=0)])
        )

    def widened(
        self, intervals: Floats, encoded: Floats32, is_odd: NDArray[Any]
    ) -> Floats:
        """Let odd rows' intervals hold the line, and move out as far as it does."""
        Z = _unbent(encoded[is_odd])
        line, beyond = (
            Z @ self.coef + self.intercept,
            (Z - Z.clip(*self.ends)) @ self.coef,
        )
        points = np.column_stack(
            [intervals[is_odd], intervals[is_odd] + beyond[:, None], line]
        )
        intervals[is_odd] = np.column_stack([points.min(axis=1), points.max(axis=1)])
        return intervals


def _unbent(encoded: Floats32) -> Floats:
    X = encoded.astype(np.float64)
    return X / np.sqrt((1 - (X / BOUND) ** 2).clip(1e-7))
