"""What the columns say before any training: do environments differ, which are idle?"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from .._core._checks import MatrixLike

_Floats = NDArray[np.float32]

_MOST_COLUMNS, _MOST_CELLS, _MOST_TARGETS = 2000, 8_000_000, 10
_LEAST_IDLE = 10
_P_DIFFER, _P_LINKED = 1e-3, 0.003


@dataclass
class Sample:
    """Rows on a scale without units or wild values. `targets` are uncorrelated."""

    X: _Floats
    targets: _Floats
    index: NDArray[np.intp]
    rows: NDArray[np.intp]
    has_all_columns: bool

    @classmethod
    def draw(
        cls,
        X: MatrixLike,
        targets: NDArray[Any],
        index: NDArray[np.intp],
        rows: NDArray[np.intp],
    ) -> Self:
        X, rng = X if X.ndim == 2 else X.reshape(len(X), -1), np.random.default_rng(0)
        n_columns = min(X.shape[1], _MOST_COLUMNS)
        rows = rng.permutation(rows)[: _MOST_CELLS // n_columns]
        X, targets = X[rows], targets[rows]
        if not (has_all := n_columns == X.shape[1]):
            fullness = np.ravel((X != 0).sum(axis=0)) + rng.random(X.shape[1])
            X = X[:, np.argsort(-fullness)[:n_columns]]
        if targets.ndim == 1:
            commonest = np.argsort(-np.bincount(targets), kind="stable")[:_MOST_TARGETS]
            targets = targets[:, None] == commonest
        basis, sizes, _ = np.linalg.svd(_tame(targets), full_matrices=False)
        basis = basis[:, sizes > 1e-3 * sizes[0]][:, :_MOST_TARGETS]
        return cls(
            _tame(X.toarray() if sparse.issparse(X) else X),
            basis * len(rows) ** 0.5,
            np.unique(index[rows], return_inverse=True)[1],
            rows,
            has_all,
        )

    def regrouped(self, index: NDArray[np.intp]) -> Self:
        return replace(self, index=np.unique(index[self.rows], return_inverse=True)[1])

    def environments_differ(self, *, in_inputs: bool = False) -> bool:
        """Test the means of the target, of its products with the columns, or theirs."""
        sizes, rows = np.bincount(self.index), np.arange(len(self.index))
        members = sparse.csr_array((np.ones(len(rows), np.float32), (self.index, rows)))
        n_tests = (self.X.shape[1] + 1) * (self.targets.shape[1] + 1)
        limit = stats.chi2.isf(_P_DIFFER / n_tests, max(1, len(sizes) - 1))

        def differ(values: _Floats) -> bool:
            means, squares = (members @ v / sizes[:, None] for v in (values, values**2))
            grand = sizes @ means / len(rows)
            pooled = sizes @ squares / len(rows) - grand**2
            # By its own spread about the grand mean, no wild row can sway a test.
            own = squares - 2 * means * grand + grand**2
            variances = np.maximum(own, pooled).clip(1e-6)
            return bool(np.any(sizes @ ((means - grand) ** 2 / variances) > limit))

        return (
            differ(self.targets)
            or any(differ(self.X * target[:, None]) for target in self.targets.T)
            or (in_inputs and differ(self.X))
        )

    def idle_columns(self) -> NDArray[np.intp]:
        """Return those that show no link to the target, if they are many.

        A few do no harm, and weak links that add up over many columns are kept.
        """
        (varying,) = np.nonzero(self.X.any(axis=0))
        k = self.targets.shape[1]
        if not (k and self.has_all_columns and len(varying) > _LEAST_IDLE):
            return varying[:0]
        straight, bent = (
            ((self.targets.T @ X) ** 2).sum(axis=0) / len(X)
            for X in (self.X[:, varying], _tame(np.abs(self.X[:, varying])))
        )
        is_idle = np.maximum(straight, bent) < stats.chi2.isf(_P_LINKED, k)
        n_idle = int(is_idle.sum())
        if n_idle < max(_LEAST_IDLE, len(varying) / 2) or is_idle.all():
            return varying[:0]
        is_noise = stats.chi2.sf(straight[is_idle].sum(), k * n_idle) > _P_LINKED
        return varying[is_idle & is_noise]


def _tame(values: NDArray[Any]) -> _Floats:
    """Standardise, clip and standardise again, so that no outlier decides a test."""
    values = np.subtract(values, values[0], dtype=np.float32)  # a constant becomes 0
    values /= np.abs(values).max(axis=0).clip(1e-30)
    for limit in (3, np.inf):
        values -= values.mean(axis=0)
        values /= np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)).clip(
            1e-30
        )
        values.clip(-limit, limit, out=values)
    return values
