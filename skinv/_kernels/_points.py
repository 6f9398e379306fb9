"""EIRS and the expected labels of NumPy arrays, in double precision.

`metrics.eirs` and the related metrics use `LabelledPoints`. That class scales the rows
so that no distance overflows, chooses the kernel's width, sorts the rows by
environment, and then runs the tensor code that LEIR trains with.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from .._core._types import Floats, Indices
from ._eirs import expected_labels, label_columns, leir_term, pairs_per_row
from ._segments import Segments
from ._tiles import kernel_sum, median_heuristic, sample_queries

# Medians are taken over at most this many rows. Their 2 million distances take 16 MB.
_MEDIAN_ROWS = 2000
# An outlier is winsorised to this many times the typical row's size. Squared distances
# then span 12 of the 16 digits of a float64.
_MAX_RELATIVE_SIZE = 1e6
# This limit keeps the logarithm of the kernel finite. It changes no result, because a
# far smaller gamma already gives all the weight to the nearest row.
_MAX_GAMMA = 1e100


class LabelledPoints:
    """Labelled rows under the Gaussian kernel exp(-gamma |a - b|^2).

    Parameters
    ----------
    Z : ndarray of shape (rows, features)
        The representation of the rows.
    targets : ndarray
        Class indices of shape (rows,), or floats of shape (rows, outputs).
    gamma : float or "scale"
        "scale" is `gamma_scale` over the median squared distance between rows.
    gamma_scale : float
        It is used only if `gamma` is "scale".
    """

    def __init__(
        self,
        Z: Floats,
        targets: NDArray[np.number],
        gamma: float | str,
        gamma_scale: float,
    ):
        z, unit = _normalise(Z)
        self.z = torch.from_numpy(z)
        self.targets = torch.from_numpy(targets.copy())
        self.n_classes = None if targets.dtype.kind == "f" else int(targets.max()) + 1
        if isinstance(gamma, str):
            self.gamma = _median_gamma(self.z, gamma_scale)
        else:  # the given gamma is for Z, so convert it for the scaled rows
            self.gamma = min(float(gamma) * unit * unit, _MAX_GAMMA)

    def sum_terms(
        self, rows: Indices, environments: Indices, n_queries: int | None = None
    ) -> tuple[float, int]:
        """Return the sum of EIRS's terms among these rows, and their number.

        `environments` has one entry for each of `rows`. There is a term for each row
        and pair of environments: the distance between the row's expected labels in
        those two environments. With `n_queries`, the sum is estimated from the terms
        of that many rows.
        """
        order, segments, _ = _sort_by_environment(environments)
        z = self.z[rows[order]]
        # `label_columns` encodes the targets as floats that can be averaged.
        # `leir_term` returns the function that computes a row's terms, here with
        # weights of 1. `kernel_sum` adds up that function over the sampled rows, the
        # queries.
        labels = label_columns(self.targets[rows[order]], self.n_classes, z.dtype)
        term = leir_term(labels, z.new_ones(len(z)), segments, reduction="sum")
        queries = sample_queries(len(z), n_queries, torch.Generator())
        total, _ = kernel_sum(z, self.gamma, term, queries)
        return total.item(), int(pairs_per_row(segments.sizes).sum())

    def expected_labels(self, environments: Indices) -> Floats:
        """Return the kernel-weighted mean label near each row, in each environment.

        The shape is (rows, environments, classes or outputs).
        """
        labels = self.targets
        if self.n_classes is not None:
            labels = torch.nn.functional.one_hot(labels).to(self.z)
        order, segments, environment_order = _sort_by_environment(environments)
        expected = expected_labels(self.z[order], self.gamma, labels[order], segments)
        result = np.empty(expected.shape)
        result[np.ix_(order, environment_order)] = expected.numpy()  # undo the sorting
        return result


def _normalise(Z: Floats) -> tuple[Floats, float]:
    """Centre the rows on their median, and scale them so that a typical one has size 1.

    A row's size is its largest absolute entry. Returns the scaled rows, and the factor
    that converts a distance between them back into the units of `Z`.
    """
    z = np.divide(Z, 2, order="C")  # halved, so that subtracting can't overflow
    sample = z[:: 1 + len(z) // _MEDIAN_ROWS]
    z -= np.quantile(sample, 0.5, axis=0, method="lower")
    sizes = np.maximum(z.max(axis=1), -z.min(axis=1))
    unit = 1.0
    if z.any():
        unit = float(np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    # Each row is divided by `unit`, but an outlier is divided by more, so that its size
    # is `_MAX_RELATIVE_SIZE`. The outlier stays far from all other rows, and the
    # distances among those other rows keep their precision.
    z /= np.maximum(unit, sizes / _MAX_RELATIVE_SIZE)[:, None]
    return z, 2 * unit  # the 2 undoes the halving


def _median_gamma(z: torch.Tensor, gamma_scale: float) -> float:
    """Return `gamma_scale` over the median squared distance in a sample of the rows."""
    # The rows are sorted by their distance from the mean, and sampled at evenly spaced
    # ranks. Unlike a random sample, this sample is the same however the rows are
    # ordered, rotated or shifted.
    n_sampled = min(len(z), _MEDIAN_ROWS)
    by_distance = torch.linalg.vector_norm(z - z.mean(dim=0), dim=1).argsort()
    ranks = (2 * torch.arange(n_sampled) + 1) * len(z) // (2 * n_sampled)
    return median_heuristic(z[by_distance[ranks]], gamma_scale).item()


def _sort_by_environment(environments: Indices) -> tuple[Indices, Segments, Indices]:
    """Return the rows' sorted order, their layout, and the environments in that order.

    The layout is a `Segments`, which records each environment's number of rows. The
    environments are ordered by size, because `Segments` sums neighbouring environments
    of equal size in a single operation.
    """
    present, codes, sizes = np.unique(
        environments, return_inverse=True, return_counts=True
    )
    by_size = np.argsort(sizes, kind="stable")
    order = np.lexsort((codes, sizes[codes]))  # by size first, and then by environment
    return order, Segments(sizes[by_size].tolist()), present[by_size]
