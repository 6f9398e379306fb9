"""Multiple imputation of missing values, in columns that had none in training.

The members of a blend have not learnt what such a missing value means. So an automatic
estimator fills the gap several times, by draws from a multivariate normal distribution
given the rest of the row. It returns the mean of the resulting predictions, and their
spread widens the prediction interval.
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
# A wider table gets no imputer, to save memory. At this width the precision matrix
# takes 4 MB.
_MOST_COLUMNS = 1000
# Each variance is raised by this share, so that the covariance matrix has an inverse
# even if columns are collinear.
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
        """Fit an imputer to encoded rows, in which a gap is NaN.

        Return None if there are too many columns.
        """
        if encoded.shape[1] > _MOST_COLUMNS:
            return None
        X = np.nan_to_num(encoded)  # a gap is 0, as in the members' training
        covariance = np.atleast_2d(np.cov(X, rowvar=False, bias=True))
        # The 1e-4 gives even a constant column a variance above 0.
        covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-4)
        return cls(
            mean=X.mean(axis=0),
            precision=np.linalg.inv(covariance).astype(np.float32),
            ranges=np.array([X.min(axis=0), X.max(axis=0)]),
            is_complete=np.isnan(encoded).mean(axis=0) < RARE_MISSING_SHARE,
        )

    def draw(self, X: Floats32, is_missing: Mask) -> Floats32:
        """Return completed copies of X, of shape (N_DRAWS, n_samples, n_columns)."""
        # The noise is fixed, so a row's draws don't depend on the rest of its batch.
        # Each column's noise is the same evenly spaced normal quantiles, standardised
        # to the variance 1, and shuffled in an order of that column's own.
        probabilities = (np.arange(N_DRAWS) + 0.5) / N_DRAWS
        quantiles = stats.zscore(stats.norm.ppf(probabilities))
        rng = np.random.default_rng(0)
        noise = rng.permuted(np.tile(quantiles, (X.shape[1], 1)), axis=1)

        copies = np.tile(X, (N_DRAWS, 1, 1))
        # Rows that miss the same columns share one conditional covariance, so handle
        # each such pattern at once. `rows_by_code` yields the rows of each pattern.
        patterns, codes = np.unique(is_missing, axis=0, return_inverse=True)
        for missing, rows in zip(patterns, rows_by_code(codes.ravel()), strict=True):
            # With the precision matrix P, missing columns m and observed columns o, the
            # conditional covariance is inv(P_mm), and the conditional mean is mean_m -
            # (x_o - mean_o) @ P_om @ inv(P_mm).
            own_precision = self.precision[np.ix_(missing, missing)]
            cross_precision = self.precision[np.ix_(~missing, missing)]
            covariance = np.linalg.inv(own_precision.astype(np.float64))
            observed = (X[rows] - self.mean)[:, ~missing].astype(np.float64)
            means = self.mean[missing] - observed @ cross_precision @ covariance
            deviations = (np.linalg.cholesky(covariance) @ noise[missing]).T
            draws = means + deviations[:, None]
            copies[:, rows[:, None], missing] = draws.clip(*self.ranges[:, missing])
        return copies
