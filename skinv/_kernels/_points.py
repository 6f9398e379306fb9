"""EIRS and E_K of NumPy arrays, in double precision."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._core._types import Floats, Indices
from ._eirs import expected_labels, label_columns, leir_term, pairs_per_row
from ._segments import Segments
from ._tiles import kernel_sum, median_heuristic, sample_queries

_MEDIAN_ROWS = 2000
_FARTHEST = 1e6


class LabelledPoints:
    """Rows under a Gaussian kernel, with class indices or (rows, outputs) floats."""

    def __init__(
        self, Z: NDArray[Any], targets: NDArray[Any], gamma: float | str, scale: float
    ):
        z, unit = _normalise(Z)
        self.z = torch.from_numpy(z)
        self.targets = torch.from_numpy(targets.copy())
        self.n_classes = None if targets.dtype.kind == "f" else int(targets.max()) + 1
        if isinstance(gamma, str):
            self.gamma = self._median_gamma(scale)
        else:  # past the cap, only the nearest row counts in any case
            self.gamma = min(float(gamma) * unit * unit, 1e100)

    def sum_terms(
        self, rows: Indices, index: Indices, n_queries: int | None = None
    ) -> tuple[float, int]:
        """Sum and count the disagreements among `rows`, of the environments `index`."""
        order, segments, _ = _arrange(index)
        z = self.z[rows[order]]
        labels = label_columns(self.targets[rows[order]], self.n_classes, z.dtype)
        term = leir_term(labels, z.new_ones(len(z)), segments, reduction="sum")
        queries = sample_queries(len(z), n_queries, torch.Generator())
        total, _ = kernel_sum(z, self.gamma, term, queries)
        return total.item(), int(pairs_per_row(segments.sizes).sum())

    def expected_labels(self, index: Indices) -> Floats:
        """Return E_K, of shape (rows, environments, classes or outputs)."""
        labels = self.targets
        if self.n_classes:
            labels = torch.nn.functional.one_hot(labels).to(self.z)
        order, segments, environments = _arrange(index)
        result = np.empty((len(index), len(environments), labels.shape[1]))
        result[np.ix_(order, environments)] = expected_labels(
            self.z[order], self.gamma, labels[order], segments
        ).numpy()
        return result

    def _median_gamma(self, scale: float) -> float:
        # Evenly spaced by distance from the centre: unlike a random sample, this one
        # is the same however the rows are ordered, rotated or shifted.
        z, n_rows = self.z, min(len(self.z), _MEDIAN_ROWS)
        order = torch.linalg.vector_norm(z - z.mean(dim=0), dim=1).argsort()
        sample = z[order[(2 * torch.arange(n_rows) + 1) * len(z) // (2 * n_rows)]]
        return median_heuristic(sample, scale).item()


def _normalise(Z: NDArray[Any]) -> tuple[Floats, float]:
    """Centre the rows, and measure them in a unit in which no distance overflows."""
    z = np.divide(Z, 2, order="C")
    z -= np.quantile(z[:: 1 + len(z) // _MEDIAN_ROWS], 0.5, axis=0, method="lower")
    reach = np.maximum(z.max(axis=1), -z.min(axis=1))
    unit = float(np.quantile(reach[reach > 0], 0.5, method="lower")) if z.any() else 1.0
    # A wild row stays far from all others, but no longer costs them their precision.
    z /= np.maximum(unit, reach / _FARTHEST)[:, None]
    return z, 2 * unit


def _arrange(index: Indices) -> tuple[Indices, Segments, Indices]:
    """Sort by environment, small ones first; return rows, layout, environments."""
    present, codes, sizes = np.unique(index, return_inverse=True, return_counts=True)
    by_size = np.argsort(sizes, kind="stable")
    rows = np.lexsort((codes, sizes[codes]))
    return rows, Segments(sizes[by_size].tolist()), present[by_size]
