"""Multiple imputation of missing values, in columns that had none in training.

The members of a blend have not learnt what such a missing value means. So an automatic
estimator fills it several times, by draws from a multivariate normal distribution given
the rest of the row. The mean of the predictions is served, and their spread widens the
interval.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from .._core._groups import rows_by_code
from .._core._persistence import VersionedStateMixin
from .._core._types import Floats32, Mask
from ..shift._profile import RARE_MISSING_SHARE

# Each draw costs a prediction of the row. Textbooks advise five to ten.
N_DRAWS = 8
# A limit of memory: the precision matrix then takes 4 MB.
_MOST_COLUMNS = 1000
# This share is added to each variance, so that collinear columns can be inverted.
_RIDGE = 0.02


@dataclass(eq=False)
class _GaussianImputer(VersionedStateMixin):
    """A normal distribution of the encoded columns."""

    mean: Floats32
    precision: Floats32  # the inverse of the covariance matrix
    ranges: Floats32  # each column's least and greatest value, of shape (2, n_columns)
    is_complete: Mask  # the columns to impute: those with next to no gaps in training

    @classmethod
    def of(cls, encoded: Floats32) -> Self | None:
        """Fit it to rows that have NaN for a gap. Return None if they are too wide."""
        if encoded.shape[1] > _MOST_COLUMNS:
            return None
        X = np.nan_to_num(encoded)  # as the members of the blend saw them
        covariance = np.atleast_2d(np.cov(X, rowvar=False, bias=True))
        covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-4)
        return cls(
            mean=X.mean(axis=0),
            precision=np.linalg.inv(covariance).astype(np.float32),
            ranges=np.array([X.min(axis=0), X.max(axis=0)]),
            is_complete=np.isnan(encoded).mean(axis=0) < RARE_MISSING_SHARE,
        )

    def draw(self, X: Floats32, is_missing: Mask) -> Floats32:
        """Return completed copies of X, of shape (N_DRAWS, n_samples, n_columns)."""
        # The noise is fixed, so a row's draws don't depend on the rest of its batch. It
        # is evenly spread normal quantiles, in another order for each column.
        quantiles = stats.zscore(stats.norm.ppf((np.arange(N_DRAWS) + 0.5) / N_DRAWS))
        rng = np.random.default_rng(0)
        noise = rng.permuted(np.tile(quantiles, (X.shape[1], 1)), axis=1)

        copies = np.tile(X, (N_DRAWS, 1, 1))
        # Rows that miss the same columns share one conditional covariance.
        patterns, codes = np.unique(is_missing, axis=0, return_inverse=True)
        for missing, rows in zip(patterns, rows_by_code(codes.ravel()), strict=True):
            own_precision = self.precision[np.ix_(missing, missing)]
            cross_precision = self.precision[np.ix_(~missing, missing)]
            covariance = np.linalg.inv(own_precision.astype(np.float64))
            observed = (X[rows] - self.mean)[:, ~missing].astype(np.float64)
            means = self.mean[missing] - observed @ cross_precision @ covariance
            deviations = (np.linalg.cholesky(covariance) @ noise[missing]).T
            draws = means + deviations[:, None]
            copies[:, rows[:, None], missing] = draws.clip(*self.ranges[:, missing])
        return copies
