"""The formulas of EIRS and LEIR (Eyre, Zemel and Creager 2022).

E_K(i, e), the expected label of row i in environment e, is the mean label of e's other
rows, weighted by their Gaussian kernel K with row i: a Nadaraya-Watson estimate. EIRS
adds up the distance between E_K(i, e) and E_K(i, e') over all rows and all pairs of
environments. The LEIR penalty is EIRS plus a multiple of the mean of K, the Gram term.

The kernel matrix is never held whole. It is computed in *tiles*, and a tile holds log K
between all rows (axis 0) and a few chosen rows, the *queries* (axis 1). The argument
`queries` holds those rows' numbers. `fill_own` sets the entries of a tile at which a
query meets itself. `log_floor` is a lower limit for log K, which avoids slow denormal
numbers.

The rows are sorted by environment, and `segments` records each environment's number of
rows in its `sizes`. The callers are `penalties.LEIR`, and `LabelledPoints`, which
computes `metrics.eirs`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._core._types import Indices
from ._segments import Segments
from ._tiles import Term, centered, fill_own, log_floor, log_kernel_tiles
from ._torch import send


def label_columns(targets: Tensor, n_classes: int | None, dtype: torch.dtype) -> Tensor:
    """Encode targets as (rows, columns), so that EIRS can use the L1 distance.

    The L1 distance between two means of the result is the total variation distance
    between class distributions. In regression, where `n_classes` is None, it is the
    absolute difference averaged over the outputs.
    """
    if n_classes is None:
        return targets.to(dtype) / targets.shape[1]
    if n_classes == 2:
        return targets.to(dtype)[:, None]
    classes = torch.arange(n_classes, device=targets.device)
    # The total variation distance is half the L1 distance between the class shares.
    return (targets[:, None] == classes).to(dtype) / 2


def _weighted_columns(labels: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted labels, with the weights as a last column.

    One matrix product with K then gives both E_K's numerators and its denominator.
    """
    return torch.cat([labels * weights[:, None], weights[:, None]], dim=1)


def _neighbour_sums(
    tile: Tensor, queries: Tensor, columns: Tensor, segments: Segments
) -> tuple[Tensor, Tensor]:
    """Sum `columns` over each query's other rows, by environment, weighted by K.

    As in a stable softmax, K is divided by its *peak*, which is its largest value for
    that query in that environment. Otherwise a query that is far from all of an
    environment's rows would give 0/0. The tile is overwritten with K / peak.
    Returns the sums (environments, columns, queries) and the log peaks (environments,
    1, queries).
    """
    # A row is not its own neighbour, so it must set no peak and add to no sum.
    fill_own(tile, queries, torch.finfo(tile.dtype).min)
    log_peaks = []
    # A block is a view of the tile for several environments of equal size, with the
    # shape (environments, rows, queries).
    for block in segments.blocks(tile):
        log_peak = block.amax(dim=1, keepdim=True)
        block.sub_(log_peak)
        log_peaks.append(log_peak)
    tile.clamp_(min=log_floor(tile.dtype)).exp_()
    fill_own(tile, queries, 0)
    # `outer_sum` returns each environment's ``columns.T @ tile``.
    return segments.outer_sum(columns, tile), torch.cat(log_peaks)


def expected_labels(
    z: Tensor, gamma: Tensor | float, labels: Tensor, segments: Segments
) -> Tensor:
    """Return E_K of the rows `z`, with the shape (rows, environments, label columns).

    The result is NaN for a row's own environment if the row is alone there.
    """
    columns = _weighted_columns(labels, labels.new_ones(len(labels)))
    queries = torch.arange(len(z), device=z.device)
    result = z.new_empty(len(z), len(segments), labels.shape[1])
    z, squared_norms = centered(z)  # distances are more accurate between centred rows
    for tile, rows in log_kernel_tiles(z, squared_norms, gamma, queries):
        sums, _ = _neighbour_sums(tile, rows, columns, segments)
        # The last column is the sum of the weights, and the others are the label sums.
        means = sums[:, :-1] / sums[:, -1:]
        result[rows] = means.permute(2, 0, 1)  # move the queries to the first axis
    return result


def _pairwise_signs(values: Tensor, is_absent: Tensor | None) -> Tensor:
    """Return s such that sum(s * values) adds |a - b| over pairs along axis 0.

    Among m sorted values the k-th is added k times and subtracted m - 1 - k times.
    Here k counts from 0. Values that `is_absent` marks are left out of all pairs.
    """
    if is_absent is not None:
        # Absent values are sorted last, so that they change no other value's rank.
        values = values.masked_fill(is_absent, torch.inf)
    ranks = values.argsort(dim=0).argsort(dim=0)
    signs = 2 * ranks - (len(values) - 1)
    if is_absent is None:
        return signs
    n_absent = is_absent.sum(dim=0)  # each absent value lowers m by 1
    return (signs + n_absent).masked_fill_(is_absent, 0)


def pairs_per_row(sizes: Sequence[int]) -> Indices:
    """Count, for each row, the pairs of environments in which it has an E_K.

    `sizes` holds each environment's number of rows. A row that is alone in its
    environment has no neighbours there, and so has no E_K for that environment.
    """
    n_usable = np.where(np.array(sizes) == 1, len(sizes) - 1, len(sizes))
    return np.repeat(n_usable * (n_usable - 1) // 2, sizes)


def _mean_factor(weights: Tensor, segments: Segments) -> Tensor:
    """Return the factor that turns the weighted sum of EIRS's terms into their mean."""
    if 1 in segments.sizes:  # a row that is alone in its environment has fewer pairs
        # `send` copies a tensor to the device.
        pairs = send(torch.from_numpy(pairs_per_row(segments.sizes)), weights.device)
        return 1 / (weights * pairs).sum().clamp(min=torch.finfo().tiny)
    n_pairs = max(1, math.comb(len(segments), 2))
    return 1 / n_pairs / weights.sum()


def leir_term(
    labels: Tensor,
    weights: Tensor,
    segments: Segments,
    *,
    gram_weight: float = 0.0,
    reduction: str = "mean",
) -> Term:
    """Return the term for `kernel_sum` that adds up to EIRS + gram_weight * mean K.

    `labels` come from `label_columns`, and `weights` are (rows,). EIRS is the "mean" or
    the "sum" over rows and pairs of environments, as `reduction` says.

    `kernel_sum` calls the returned function on each tile, and adds up the results. The
    function returns each query's term. If a gradient is wanted, it also returns the
    derivative of the terms with respect to each entry of the tile.
    """
    columns = _weighted_columns(labels, weights)
    has_lone_row = 1 in segments.sizes
    eirs_factor: Tensor | float = 1.0
    if reduction == "mean":
        eirs_factor = _mean_factor(weights, segments)
    gram_factor = gram_weight / weights.sum().square()

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        query_weights = weights.index_select(0, queries)
        sums, log_peaks = _neighbour_sums(tile, queries, columns, segments)
        kernel_sums = sums[:, -1:]
        denominators = kernel_sums
        is_absent = None
        if has_lone_row:
            # A row that is alone in its environment has an E_K of 0/0 there. That value
            # is left out.
            is_absent = kernel_sums == 0
            denominators = kernel_sums.masked_fill(is_absent, 1)
        expected = sums[:, :-1] / denominators

        # Sorting gives the distances of all pairs of environments without a loop.
        signs = _pairwise_signs(expected, is_absent) * (query_weights * eirs_factor)
        eirs_terms = (signs * expected).sum(dim=1, keepdim=True)

        # The Gram term needs K itself, so multiply by the peaks again. It also counts
        # each query's entry with itself, which is 1.
        query_gram = query_weights * gram_factor
        peaks = log_peaks.clamp_(log_floor(tile.dtype), 0).exp_()
        gram_scales = peaks.mul_(query_gram)
        # ``a.addcmul(b, c)`` is a + b * c.
        values = eirs_terms.addcmul(gram_scales, kernel_sums).sum(dim=(0, 1))
        values.addcmul_(query_gram, query_weights)
        if not wants_gradient:
            return values, None

        # d E_K / d log K_j = K_j w_j (y_j - E_K) / denominator, which is linear in
        # `columns`: one factor for w_j y_j, and one for w_j. Here w_j and y_j are the
        # weight and the label of row j. `multiply_` multiplies each row of the tile by
        # the product of the row's `columns` and its environment's `factors`.
        label_factors = signs / denominators
        weight_factors = gram_scales - eirs_terms / denominators
        factors = torch.cat([label_factors, weight_factors], dim=1)
        return values, segments.multiply_(tile, columns, factors)

    return term
