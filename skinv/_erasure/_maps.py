"""The linear maps that remove a shortcut's mark from rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.utils import gen_batches

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices, MatrixLike
from ..shift._labels import Labels
from ..shift._links import LinkTest
from ._alignment import common_coordinates
from ._parts import Parts

# A map without its intercept: it sends X to ``X * kept + X @ left @ right``.
Factors = tuple[Floats, Floats, Floats]

_CLOUD_ROWS, _LEAST_CLOUD_ROWS, _CELLS_AT_ONCE = 3000, 200, 2**22
_CLEAR, _RISK = 4.5, 1e-3  # for one column, in standard errors, and for all others


@dataclass(eq=False)
class _Projection(VersionedStateMixin):
    """Takes out the directions in which the mark moves some `columns`."""

    method = "projected"

    columns: Indices
    centre: Floats
    scale: Floats
    directions: Floats

    @classmethod
    def fit(
        cls,
        X: NDArray[Any],
        parts: Parts,
        labels: Labels,
        rows: Indices,
        named: Indices,
    ) -> Self:
        """Regress X on the mark within classes. The search has `named` some columns."""
        test, X = LinkTest(labels.take(rows)), X[rows]
        marks, residuals = test.residuals(parts.strengths[rows]), test.residuals(X)
        moves = np.linalg.lstsq(marks, residuals, rcond=None)[0]
        is_moved = np.isin(np.arange(X.shape[1]), named)
        if parts.is_exact:
            # A move that is only sampling error would write the mark into its column.
            explained = np.einsum("ij,ij->j", moves, marks.T @ residuals)
            left = np.einsum("ij,ij->j", residuals, residuals) - explained
            squares = len(X) * explained / left.clip(1e-300) / marks.shape[1]
            is_moved |= squares > _CLEAR**2
            rest = squares[~is_moved & (left > 0)]
            if stats.chi2.sf(rest.sum(), len(rest)) < _RISK:
                is_moved[:] = True
        scale = np.ptp(X, axis=0).astype(np.float64)
        (columns,) = np.nonzero(is_moved & (scale > 0))
        _, sizes, axes = np.linalg.svd(moves[:, columns] / scale[columns], False)
        centre = X[:, columns].mean(axis=0, dtype=np.float64)
        return cls(
            columns, centre, scale[columns], axes[sizes > 1e-6 * sizes.max(initial=0)]
        )

    def apply(self, X: NDArray[Any]) -> NDArray[Any]:
        values, X = (X[:, self.columns] - self.centre) / self.scale, X.copy()
        values -= values @ self.directions.T @ self.directions
        # A scaler could blow a trace of error up into the mark again.
        values[np.abs(values) < 1e-4] = 0
        X[:, self.columns] = self.centre + self.scale * values
        return X

    def factors(self, n_columns: int) -> Factors:
        left, right = np.zeros((2, len(self.directions), n_columns))
        left[:, self.columns] = -self.directions / self.scale
        right[:, self.columns] = self.directions * self.scale
        return np.ones(n_columns), left.T, right


@dataclass(eq=False)
class _Alignment(VersionedStateMixin):
    """Reads each row's coordinates, and writes them as the first part would."""

    method = "aligned"

    reads: Floats
    writes: Floats

    @classmethod
    def fit(cls, X: NDArray[Any], parts: Parts, rows: Indices) -> Self | None:
        """Return None where the rows or the columns are too few to align."""
        clouds = [X[each].astype(np.float64) for each in parts.alike(rows, _CLOUD_ROWS)]
        if len(clouds[0]) < _LEAST_CLOUD_ROWS or X.shape[1] < len(clouds):
            return None
        maps = common_coordinates(clouds)
        return maps and cls(*maps)

    def apply(self, X: NDArray[Any]) -> NDArray[Any]:
        return (X @ self.reads @ self.writes).astype(X.dtype)

    def factors(self, n_columns: int) -> Factors:
        return np.zeros(n_columns), self.reads, self.writes


@dataclass(eq=False)
class _Erasure(VersionedStateMixin):
    """Applies its `steps` in turn to some `columns`, and leaves the others alone."""

    columns: Indices
    steps: list[_Projection | _Alignment]

    @property
    def methods(self) -> list[str]:
        return [step.method for step in self.steps]

    def searched(self, X: MatrixLike) -> NDArray[Any]:
        X = X if len(self.columns) == X.shape[1] else X[:, self.columns]
        return X.toarray() if sparse.issparse(X) else X

    def apply(self, X: MatrixLike) -> MatrixLike:
        if not self.steps:
            return X
        batches = gen_batches(X.shape[0], 1 + _CELLS_AT_ONCE // len(self.columns))
        parts = [self._apply(X[rows]) for rows in batches]
        return sparse.vstack(parts, "csr") if sparse.issparse(X) else np.vstack(parts)

    def _apply(self, X: MatrixLike) -> MatrixLike:
        erased = self.searched(X)
        for step in self.steps:
            erased = step.apply(erased)
        if not sparse.issparse(X):
            X = X.copy()
            X[:, self.columns] = erased
            return X
        picks = sparse.eye_array(X.shape[1], dtype=X.dtype, format="csr")[self.columns]
        return X - X @ picks.T @ picks + type(X)(erased) @ picks

    def factors(self, n_columns: int) -> list[Factors]:
        """Return each step's, for an X of that many columns."""
        picks = sparse.eye_array(n_columns, format="csr")[self.columns]
        return [
            (1 + (kept - 1) @ picks, picks.T @ left, right @ picks)
            for kept, left, right in (s.factors(len(self.columns)) for s in self.steps)
        ]
