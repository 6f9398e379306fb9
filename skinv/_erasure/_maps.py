"""The linear maps that erase a shortcut from the rows of X.

A `_Projection` removes the directions along which the shortcut moves a row, as in
linear concept erasure (Belrose et al. 2023, "LEACE"). An `_Alignment` rotates the
shortcut's groups of rows, such as red and green digits, onto one another. An `_Erasure`
chains one such step for each shortcut, and is what a fitted `ShortcutEraser` stores.
`learn_erasure` chooses between the two kinds.

`Parts` holds each row's value of one shortcut, and the group of rows that it is in.
`Labels` holds each row's target and environment.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.utils import gen_batches

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices, Mask, MatrixLike
from .._inputs import Labels
from ..shift._association import AssociationTest
from ._alignment import align_clusters
from ._parts import Parts

# The number of rows from each group that an alignment is fitted on. It compares all
# pairs of rows, so more rows would be slow. With fewer than the minimum, a round
# number, it would fit noise.
_MAX_ALIGNED_ROWS = 3000
_MIN_ALIGNED_ROWS = 200
# X is erased in chunks, to save memory. A chunk of float64 takes 32 MiB.
_CELLS_PER_CHUNK = 2**22
# A column's slope on the shortcut is significant from this many standard errors. With
# 1,000 columns of noise, any of them reaches this value in under 1 of 100 fits.
_SIGNIFICANT_Z = 4.5
# The significance level of the joint test of all other columns. It is strict, since a
# false alarm changes every column.
_JOINT_ALPHA = 1e-3
# After a projection, a value that is nearer to its column's mean than this share of the
# column's range is set to the mean. The share is well above float32's rounding error.
_RESIDUE = 1e-4


class Factors(NamedTuple):
    """A linear map that sends X to ``X * diagonal + X @ left @ right``.

    A network folds this form into its first layer. It leaves out the map's intercept,
    which the layer's bias can learn.
    """

    diagonal: Floats  # of shape (n_columns,)
    left: Floats  # of shape (n_columns, rank)
    right: Floats  # of shape (rank, n_columns)


@dataclass(eq=False)
class _Projection(VersionedStateMixin):
    """Projects out the directions along which a shortcut moves some columns."""

    method = "projected"

    columns: Indices  # the columns that it changes; the other fields cover only these
    centre: Floats  # their means
    scale: Floats  # their ranges
    directions: Floats  # orthonormal rows, in the centred and scaled columns

    @classmethod
    def fit(
        cls,
        X: NDArray[Any],
        parts: Parts,
        labels: Labels,
        rows: Indices,
        known_columns: Indices,
    ) -> Self:
        """Learn the directions on some `rows`, by regressing X on the shortcut.

        `parts` has the shortcut's value in each row. `known_columns` are the columns in
        which the search has found the shortcut.
        """
        X = X[rows]
        # With the target and the environment partialled out of both sides, the slopes
        # leave out the true signal that is merely correlated with the shortcut.
        # `test.residuals` does the partialling.
        test = AssociationTest(labels.take(rows))
        shortcut = test.residuals(parts.values[rows])
        residuals = test.residuals(X)
        slopes = np.linalg.lstsq(shortcut, residuals, rcond=None)[0]

        is_affected = np.isin(np.arange(X.shape[1]), known_columns)
        # If the shortcut's values also hold real signal, further columns could depend
        # on them through that signal. So more columns are sought only for exact values.
        if parts.is_exact:
            is_affected = _affected_columns(shortcut, residuals, slopes, is_affected)
        ranges = np.ptp(X, axis=0).astype(np.float64)
        columns = np.flatnonzero(is_affected & (ranges > 0))

        _, singular_values, axes = np.linalg.svd(
            slopes[:, columns] / ranges[columns], full_matrices=False
        )
        is_above_rounding = singular_values > 1e-6 * singular_values.max(initial=0)
        # An erased column becomes its mean. A standardised column's mean is 0 up to
        # rounding error. Make it exactly 0, or it would look like a badly scaled
        # feature.
        centre = X[:, columns].mean(axis=0, dtype=np.float64)
        centre[np.abs(centre) < np.finfo(np.float32).eps * ranges[columns]] = 0
        return cls(
            columns=columns,
            centre=centre,
            scale=ranges[columns],
            directions=axes[is_above_rounding],
        )

    def apply(self, X: NDArray[Any]) -> NDArray[Any]:
        """Return a copy of X without the shortcut's directions."""
        values = (X[:, self.columns] - self.centre) / self.scale
        values -= values @ self.directions.T @ self.directions
        # A later scaler could blow a trace of the shortcut up to full size again.
        values[np.abs(values) < _RESIDUE] = 0
        erased = X.copy()
        erased[:, self.columns] = self.centre + self.scale * values
        return erased

    def factors(self, n_columns: int) -> Factors:
        """Return the projection as a map of `n_columns` columns, in factored form."""
        left = np.zeros((len(self.directions), n_columns))
        left[:, self.columns] = -self.directions / self.scale
        right = np.zeros((len(self.directions), n_columns))
        right[:, self.columns] = self.directions * self.scale
        return Factors(np.ones(n_columns), left.T, right)


def _affected_columns(
    shortcut: Floats, residuals: Floats, slopes: NDArray[np.floating], is_known: Mask
) -> Mask:
    """Return a mask of the columns that hold the shortcut.

    These are the columns where the search found it, `is_known`, and any column whose
    regression on the shortcut is significant. Subtracting a slope that is only sampling
    error would write the shortcut into a column that did not hold it.

    `shortcut` has the shape (n_rows, n_predictors), `residuals` (n_rows, n_columns) and
    `slopes` (n_predictors, n_columns).
    """
    n_rows, n_predictors = shortcut.shape
    # Each column's explained and residual sums of squares give its F statistic.
    explained = np.einsum("ij,ij->j", slopes, shortcut.T @ residuals)
    unexplained = np.einsum("ij,ij->j", residuals, residuals) - explained
    f_statistics = n_rows * explained / unexplained.clip(1e-300) / n_predictors
    is_affected = is_known | (f_statistics > _SIGNIFICANT_Z**2)
    # A shortcut that is spread thinly shows only in all the other columns together.
    others = f_statistics[~is_affected & (unexplained > 0)]
    if stats.chi2.sf(others.sum(), len(others)) < _JOINT_ALPHA:
        is_affected[:] = True
    return is_affected


@dataclass(eq=False)
class _Alignment(VersionedStateMixin):
    """Makes every row look as if it were in the shortcut's first group of rows."""

    method = "aligned"

    reads: Floats  # (n_columns, n_axes): from a row of any group to common coordinates
    writes: Floats  # (n_axes, n_columns): from those to a row of the first group

    @classmethod
    def fit(cls, X: NDArray[Any], parts: Parts, rows: Indices) -> Self | None:
        """Learn the map on some `rows`. Return None if the groups can't be aligned."""
        # With the same mix of classes, the groups differ by the shortcut alone.
        matched = parts.matched_rows(rows, _MAX_ALIGNED_ROWS)
        clusters = [X[each].astype(np.float64) for each in matched]
        if len(clusters[0]) < _MIN_ALIGNED_ROWS or X.shape[1] < len(clusters):
            return None
        factors = align_clusters(clusters)
        if factors is None:
            return None
        return cls(*factors)

    def apply(self, X: NDArray[Any]) -> NDArray[Any]:
        """Return the rows of X as they would look in the first group."""
        return (X @ self.reads @ self.writes).astype(X.dtype)

    def factors(self, n_columns: int) -> Factors:
        """Return the alignment in factored form."""
        return Factors(np.zeros(n_columns), self.reads, self.writes)


@dataclass(eq=False)
class _Erasure(VersionedStateMixin):
    """Applies its steps in turn to some columns, and leaves the others alone."""

    columns: Indices  # the columns that were searched; the steps see only these
    steps: list[_Projection | _Alignment]

    @property
    def methods(self) -> list[str]:
        return [step.method for step in self.steps]

    def dense_columns(self, X: MatrixLike) -> NDArray[Any]:
        """Return the searched columns of X as an array, which is what steps take."""
        if len(self.columns) < X.shape[1]:
            X = X[:, self.columns]
        return X.toarray() if sparse.issparse(X) else X

    def apply(self, X: MatrixLike) -> MatrixLike:
        """Return X without the shortcuts. A sparse matrix stays sparse."""
        if not self.steps:
            return X
        chunk_size = 1 + _CELLS_PER_CHUNK // len(self.columns)
        chunks = [self._apply(X[rows]) for rows in gen_batches(X.shape[0], chunk_size)]
        if sparse.issparse(X):
            return sparse.vstack(chunks, "csr")
        return np.vstack(chunks)

    def _apply(self, X: MatrixLike) -> MatrixLike:
        """Erase the shortcuts from one chunk of rows."""
        erased = self.dense_columns(X)
        for step in self.steps:
            erased = step.apply(erased)
        if not sparse.issparse(X):
            X = X.copy()
            X[:, self.columns] = erased
            return X
        # Assigning to columns of a CSR matrix is slow, so products swap them instead.
        identity = sparse.eye_array(X.shape[1], dtype=X.dtype, format="csr")
        selection = identity[self.columns]
        other_columns = X - X @ selection.T @ selection
        return other_columns + type(X)(erased) @ selection

    def factors(self, n_columns: int) -> list[Factors]:
        """Return each step as a map of all `n_columns` columns of X."""
        selection = sparse.eye_array(n_columns, format="csr")[self.columns]
        widened = []
        for step in self.steps:
            factors = step.factors(len(self.columns))
            # The columns that were not searched get a diagonal of 1, and nothing else.
            diagonal = 1 + (factors.diagonal - 1) @ selection
            left = selection.T @ factors.left
            right = factors.right @ selection
            widened.append(Factors(diagonal, left, right))
        return widened
