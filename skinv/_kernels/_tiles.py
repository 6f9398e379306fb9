"""Sums over a Gaussian kernel matrix and their gradients, a few columns at a time.

The kernel is K(a, b) = exp(-gamma |a - b|^2). LEIR, MMD and the score EIRS are each a
sum with one term per row, which compares that row with all the others. Three words
are used throughout:

- A *query* is a row whose term is computed.
- A *tile* holds log K between all rows (axis 0) and a few queries (axis 1).
- A *slope* is the derivative of the sum with respect to an entry of a tile.

A query's term depends on its own column alone. So one pass over the tiles yields both
the value and the gradient, and the n x n matrix is never held. A sample of the queries
estimates both without bias, since each query is still compared with every row.

A GPU runs its work asynchronously. Several functions here avoid operations that
*synchronise*, which means that the CPU has to wait for a result from the GPU.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

# A `Term` is a function that defines the sum. It takes a tile (which it may overwrite),
# the row numbers of the tile's queries, and whether a gradient is wanted. It returns
# each query's term, and the tile's slopes or None.
Term = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor | None]]


class _TileLimits(NamedTuple):
    """The largest size of a tile, in columns and in entries."""

    max_queries: int
    max_entries: int


# A CPU is fastest with a tile near the size of its cache (32 MiB in float32). A GPU
# needs wide tiles to keep busy (256 MiB).
_CPU_TILE = _TileLimits(max_queries=256, max_entries=2**23)
_GPU_TILE = _TileLimits(max_queries=4096, max_entries=2**26)
# Using K's symmetry saves a third of the matrix products, but needs copies of the
# slopes. The products take longer with more features. From about this many features,
# the time saved on the products exceeds the time spent on the copies.
_SYMMETRY_MIN_FEATURES = 64
# The most memory that those copies may take. It is enough for 16,384 rows in float32.
_SYMMETRY_MAX_BYTES = 2**28


def log_floor(dtype: torch.dtype) -> float:
    """Return a lower limit for log K, which keeps K from slow, denormal numbers.

    The limit is the log of eps^2.5, for the machine epsilon eps. So small a value of K
    is lost in rounding when it is added to a value near 1.
    """
    return 2.5 * math.log(torch.finfo(dtype).eps)


def median_heuristic(z: Tensor, gamma_scale: float) -> Tensor:
    """Return `gamma_scale` over the median squared distance of rows that differ.

    `z` is (rows, features). If all its rows are equal, the median is taken as 1.
    """
    squared = torch.pdist(z.detach()).square_()
    # In sorted order the zeros come first, so the median of the nonzero distances lies
    # halfway between the last zero and the end. `middle` holds the two positions around
    # that point. The zeros are not dropped, because dropping them would synchronise.
    twice_middle = (squared == 0).sum() + len(squared)
    middle = torch.stack([(twice_middle - 1) // 2, twice_middle // 2])
    # One more entry keeps `middle` in range when all distances are zero.
    ordered = functional.pad(squared, (0, 1), value=1.0)
    if ordered.is_cpu:  # NumPy's partial sort is far quicker than torch's sort
        last = max(0, len(squared) - 1)
        ordered.numpy()[:-1].partition(middle.numpy().clip(0, last))
    else:  # on CUDA, a sort is the deterministic way that does not synchronise
        ordered[:-1] = squared.sort().values
    median = torch.where(squared.any(), ordered[middle].mean(), 1.0)
    smallest = torch.finfo(z.dtype).tiny ** 0.5  # keeps gamma finite
    return gamma_scale / median.clamp(min=smallest)


def sample_queries(
    n_rows: int, n_queries: int | None, generator: torch.Generator
) -> Tensor:
    """Draw a systematic sample of row numbers, or take all rows for None.

    The rows are evenly spaced from a random start. So every row is equally likely, and
    if the rows are sorted by environment, every environment gets its share.
    """
    if n_queries is None or n_queries >= n_rows:
        return torch.arange(n_rows)
    start = torch.randint(n_rows, (), generator=generator)
    # This is floor(offset + i * n_rows / n_queries), in whole-number arithmetic.
    return (start + torch.arange(n_queries) * n_rows) // n_queries


def centered(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centred copy of the rows, and their squared lengths."""
    z = z - z.mean(dim=0)
    return z, torch.linalg.vector_norm(z, dim=1).square_()


def log_kernel_tiles(
    z: Tensor, squared_norms: Tensor, gamma: Tensor | float, queries: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tile with its queries. A tile overwrites the one before.

    Distances are computed as |a|^2 + |b|^2 - 2 a.b, which is accurate only for centred
    rows. So `z` and `squared_norms` should come from `centered`.
    """
    max_queries, max_entries = _CPU_TILE if z.device.type == "cpu" else _GPU_TILE
    width = min(max_queries, max_entries // len(z), len(queries))
    width = max(1, width)
    offsets = squared_norms * -gamma
    buffer = z.new_empty(len(z) * width)
    for rows in queries.split(width):
        tile = buffer[: len(z) * len(rows)].view(len(z), len(rows))
        # log K = -gamma |a|^2 - gamma |b|^2 + 2 gamma a.b
        torch.add(offsets[:, None], offsets.index_select(0, rows), out=tile)
        tile.addmm_(z, z.index_select(0, rows).mul_(2 * gamma).T)
        yield tile, rows


def fill_own(tile: Tensor, queries: Tensor, value: float) -> None:
    """Set the entry of each query with itself, which lies on K's diagonal."""
    tile.scatter_(0, queries[None], value)  # indexing would synchronise


def kernel_sum(
    z: Tensor,
    gamma: Tensor | float,
    term: Term,
    queries: Tensor,
    *,
    scale_free: bool = False,
) -> tuple[Tensor, Tensor]:
    """Estimate the sum of `term` over all rows of `z`, from the rows in `queries`.

    Returns the sum, which is differentiable in `z`, and each query's contribution to
    it, which is not. With `scale_free`, the gradient treats `gamma` as inversely
    proportional to the variance of `z`, so that shrinking `z` gains nothing.
    """
    wants_gradient = z.requires_grad and torch.is_grad_enabled()
    return _KernelSum.apply(z, gamma, term, queries, scale_free, wants_gradient)


def _symmetry_pays(z: Tensor, queries: Tensor) -> bool:
    """Return whether `_to_upper_triangle` can be used, and would save time."""
    # The copied slopes fill at most a quarter of the n x n matrix.
    pending_bytes = len(z) ** 2 // 4 * z.element_size()
    return (
        len(queries) == len(z)
        and z.shape[1] >= _SYMMETRY_MIN_FEATURES
        and pending_bytes <= _SYMMETRY_MAX_BYTES
    )


def _to_upper_triangle(slopes: Tensor, pending: list[list[Tensor]]) -> Tensor:
    """Move the slopes below the diagonal onto their mirror images above it.

    K is symmetric, so the gradient depends only on the sum of a slope and its mirror
    image. Once the two are added, the matrix products below the diagonal can be
    skipped.

    Call this function on each tile in turn. It returns the tile's slopes down to the
    diagonal. The square blocks below the diagonal are copied into `pending`, where each
    block stays until the tile with its mirror image is reached. The pending blocks
    never add up to more than a quarter of the matrix.
    """
    start = 0
    for blocks in pending:  # one list for each earlier tile
        mirrored = blocks.pop(0).T
        slopes[start : start + len(mirrored)] += mirrored
        start += len(mirrored)
    width = slopes.shape[1]
    stop = start + width
    pending.append([block.clone() for block in slopes[stop:].split(width)])
    return slopes[:stop]


class _KernelSum(torch.autograd.Function):
    """`kernel_sum`, with a gradient that is gathered while each tile is at hand.

    For the slopes s, the gradient at row j is 2 gamma times

        sum_i (s_ji + s_ij) (z_i - z_j) = weighted_sums_j - slope_sums_j * z_j,

    where weighted_sums_j = sum_i (s_ji + s_ij) z_i, and slope_sums_j = sum_i (s_ji +
    s_ij). Each tile adds to both sums twice: once for its rows, and once for its
    queries.
    """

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
        """Return the sum and the queries' contributions, and prepare the gradient."""
        z, squared_norms = centered(z)
        uses_symmetry = _symmetry_pays(z, queries)
        order = queries
        if uses_symmetry:  # the tiles must then run along the diagonal
            order = torch.arange(len(z), device=z.device)
        pending: list[list[Tensor]] = []

        # These tensors are filled in place, because keeping a small result from each
        # tile would fragment the memory.
        terms = z.new_zeros(len(z))
        slope_sums = z.new_zeros(len(z))
        weighted_sums = None  # as large as z, and not needed for a single tile
        weighted_dot_z = z.new_zeros(())  # sum_j weighted_sums_j . z_j
        n_left = len(queries)
        for tile, rows in log_kernel_tiles(z, squared_norms, gamma, order):
            terms[rows], slopes = term(tile, rows, wants_gradient)
            if slopes is None or not wants_gradient:
                continue
            if uses_symmetry:
                slopes = _to_upper_triangle(slopes, pending)
            height = len(slopes)  # with symmetry, only the rows down to the diagonal
            query_z = z.index_select(0, rows)
            query_sums = (z[:height].T @ slopes).T  # faster than slopes.T @ z
            slope_sums[:height] += slopes.sum(dim=1)
            slope_sums.index_add_(0, rows, slopes.sum(dim=0))
            weighted_dot_z += 2 * (query_z * query_sums).sum()
            # The last tile's weighted sums are left to `backward`. There the upstream
            # gradient can multiply the queries' rows, which are few, rather than a
            # result as large as z. If there is only one tile, that saves two passes
            # over z.
            n_left -= len(rows)
            if n_left > 0:
                if weighted_sums is None:
                    weighted_sums = torch.zeros_like(z)
                weighted_sums[:height].addmm_(slopes, query_z)
                weighted_sums.index_add_(0, rows, query_sums)

        # Multiplying by this factor scales a sum over the queries up to all rows.
        rows_per_query = len(z) / len(queries)
        if wants_gradient:
            if scale_free:  # project out the gradient's component along z
                along_z = weighted_dot_z - slope_sums.dot(squared_norms)
                z_dot_z = squared_norms.sum().clamp(min=torch.finfo(z.dtype).tiny)
                slope_sums += along_z / z_dot_z
            last_tile = (slopes, rows, query_sums)
            ctx.save_for_backward(z, slope_sums, weighted_sums, *last_tile)
            ctx.factor = 2 * gamma * rows_per_query
        contributions = terms[queries] * rows_per_query
        ctx.mark_non_differentiable(contributions)
        return contributions.sum(), contributions

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient for z, and None for the other arguments of `forward`."""
        z, slope_sums, weighted_sums, slopes, rows, query_sums = ctx.saved_tensors
        factor = upstream[0] * ctx.factor
        gradient = z * (-factor * slope_sums)[:, None]
        # Add the last tile's weighted sums, and then those of the tiles before it.
        gradient.addmm_(slopes, factor * z[rows])
        gradient.index_put_((rows,), factor * query_sums, accumulate=True)
        if weighted_sums is not None:
            gradient.addcmul_(weighted_sums, factor)
        return gradient, None, None, None, None, None
