"""Sums over a Gaussian kernel matrix, a few of its columns at a time.

K(a, b) = exp(-gamma |a - b|^2). A tile holds log K between all rows (axis 0) and a
few query rows (axis 1). A query's term depends on its own column alone, so one pass
over the tiles yields value and gradient, and a sample of the queries estimates both
without bias and without thinning anyone's neighbourhood.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

# Maps a tile (which it may overwrite), its queries and whether a gradient is wanted
# to each query's term and the derivative of their sum with respect to the tile.
Term = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor | None]]

# Most queries and most entries in a tile: near the cache on a CPU, wide on a GPU.
_CPU_TILE = (256, 2**23)
_GPU_TILE = (4096, 2**26)
# Using the symmetry pays from this many features, and may take this much memory.
_FOLD_MIN_FEATURES, _FOLD_MAX_BYTES = 64, 2**28


def log_floor(dtype: torch.dtype) -> float:
    """Return a log K that adds nothing beside 1, yet is far from denormal numbers."""
    return 2.5 * math.log(torch.finfo(dtype).eps)


def median_heuristic(z: Tensor, gamma_scale: float) -> Tensor:
    """Return `gamma_scale` over the median squared distance of rows that differ."""
    squared = torch.pdist(z.detach()).square_()
    ends = (squared == 0).sum() + len(squared)
    middle = torch.stack([(ends - 1) // 2, ends // 2])
    ordered = functional.pad(squared, (0, 1), value=1.0)
    if ordered.is_cpu:  # NumPy finds the middle far sooner than torch
        ordered.numpy()[:-1].partition(middle.numpy().clip(0, max(0, len(squared) - 1)))
    else:  # CUDA has no deterministic median that doesn't make the host wait
        ordered[:-1] = squared.sort().values
    median = torch.where(squared.any(), ordered[middle].mean(), 1.0)
    smallest = torch.finfo(z.dtype).tiny ** 0.5
    return gamma_scale / median.clamp(min=smallest)


def sample_queries(
    n_rows: int, n_queries: int | None, generator: torch.Generator
) -> Tensor:
    """Draw evenly spaced rows from a random start, or take all rows for None.

    Every row is equally likely, and every environment gets its share.
    """
    if n_queries is None or n_queries >= n_rows:
        return torch.arange(n_rows)
    start = torch.randint(n_rows, (), generator=generator)
    return (start + torch.arange(n_queries) * n_rows) // n_queries


def log_kernel_tiles(
    z: Tensor, norms: Tensor, gamma: Tensor | float, queries: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield log K and its queries, each tile in the same buffer.

    `norms` are the rows' squared lengths. The squared distance is expanded with them,
    which is accurate only if `z` is centred.
    """
    most_queries, most_entries = _CPU_TILE if z.device.type == "cpu" else _GPU_TILE
    width = max(1, min(most_queries, most_entries // len(z), len(queries)))
    offsets = norms * -gamma
    buffer = z.new_empty(len(z) * width)
    for rows in queries.split(width):
        tile = buffer[: len(z) * len(rows)].view(len(z), len(rows))
        torch.add(offsets[:, None], offsets.index_select(0, rows), out=tile)
        yield tile.addmm_(z, z.index_select(0, rows).mul_(2 * gamma).T), rows


def centered(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centred copy of the rows, and their squared lengths."""
    z = z - z.mean(dim=0)
    return z, torch.linalg.vector_norm(z, dim=1).square_()


def fill_own(tile: Tensor, queries: Tensor, value: float) -> None:
    """Set each query's entry with itself. Indexing would make a GPU wait."""
    tile.scatter_(0, queries[None], value)


def kernel_sum(
    z: Tensor,
    gamma: Tensor | float,
    term: Term,
    queries: Tensor,
    *,
    scale_free: bool = False,
) -> tuple[Tensor, Tensor]:
    """Estimate the sum of `term` over all rows from the `queries`.

    Returns the differentiable sum, and each query's part of it. With `scale_free`
    the gradient is the one obtained when `gamma` is inversely proportional to the
    variance of `z`, so that shrinking `z` gains nothing.
    """
    wants_gradient = z.requires_grad and torch.is_grad_enabled()
    return _KernelSum.apply(z, gamma, term, queries, scale_free, wants_gradient)


def _fold(slope: Tensor, waiting: list[list[Tensor]]) -> Tensor:
    """Move the slopes below the diagonal onto their mirror images above it.

    K is symmetric, so the gradient depends only on the sum of the two, and half of its
    products can go. `waiting` holds each earlier tile's blocks until the tile with
    their mirror images comes: a quarter of the matrix at most.
    """
    stop = 0
    for blocks in waiting:
        mirrored = blocks.pop(0).T
        slope[stop : stop + len(mirrored)] += mirrored
        stop += len(mirrored)
    width = slope.shape[1]
    waiting.append([block.clone() for block in slope[stop + width :].split(width)])
    return slope[: stop + width]


class _KernelSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        gamma: Tensor | float,
        term: Term,
        queries: Tensor,
        scale_free: bool,
        wants_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        z, norms = centered(z)
        folds = (
            len(queries) == len(z)
            and z.shape[1] >= _FOLD_MIN_FEATURES
            and len(z) ** 2 // 4 * z.element_size() <= _FOLD_MAX_BYTES
        )
        order = torch.arange(len(z), device=z.device) if folds else queries
        waiting: list[list[Tensor]] = []
        # With s = d term / d log K, the gradient at row j is 2 gamma times
        # sum_i (s_ji + s_ij) (z_i - z_j) = pull_j - mass_j z_j.
        pull, mass, pull_dot_z = None, z.new_zeros(len(z)), z.new_zeros(())
        # Filled in place: small results kept between tiles would fragment the heap.
        parts, n_left = z.new_zeros(len(z)), len(queries)
        for tile, rows in log_kernel_tiles(z, norms, gamma, order):
            parts[rows], slope = term(tile, rows, wants_gradient)
            if slope is None or not wants_gradient:
                continue
            slope = _fold(slope, waiting) if folds else slope
            points = z.index_select(0, rows)
            pull_on_points = (z[: len(slope)].T @ slope).T  # faster than its transpose
            mass[: len(slope)] += slope.sum(dim=1)
            mass.index_add_(0, rows, slope.sum(dim=0))
            pull_dot_z += 2 * (points * pull_on_points).sum()
            if n_left := n_left - len(rows):
                pull = torch.zeros_like(z) if pull is None else pull
                pull[: len(slope)].addmm_(slope, points)
                pull.index_add_(0, rows, pull_on_points)

        rows_per_query = len(z) / len(queries)
        if wants_gradient:
            if scale_free:  # remove the part of the gradient that points along z
                spread = norms.sum().clamp(min=torch.finfo(z.dtype).tiny)
                mass += (pull_dot_z - mass.dot(norms)) / spread
            # The last tile's products are left to backward, which can scale their small
            # factor instead of the result. With one tile, that saves two passes over z.
            ctx.save_for_backward(z, mass, pull, slope, rows, pull_on_points)
            ctx.factor = 2 * gamma * rows_per_query
        parts = parts[queries] * rows_per_query
        ctx.mark_non_differentiable(parts)
        return parts.sum(), parts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        z, mass, pull, slope, rows, pull_on_points = ctx.saved_tensors
        factor = upstream[0] * ctx.factor
        gradient = (z * (-factor * mass)[:, None]).addmm_(slope, factor * z[rows])
        gradient.index_put_((rows,), factor * pull_on_points, accumulate=True)
        if pull is not None:
            gradient.addcmul_(pull, factor)
        return gradient, None, None, None, None, None
