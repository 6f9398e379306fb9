"""E_K, EIRS and LEIR (Eyre, Zemel and Creager 2022) on kernel tiles."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._core._types import Indices
from ._device import send
from ._segments import Segments
from ._tiles import Term, centered, fill_own, log_floor, log_kernel_tiles


def label_columns(targets: Tensor, n_classes: int | None, dtype: torch.dtype) -> Tensor:
    """Encode targets so that the L1 distance of two means is their disagreement.

    That is half the L1 distance between class distributions, or the absolute
    difference averaged over a regression's outputs.
    """
    if n_classes is None:
        return targets.to(dtype) / targets.shape[1]
    if n_classes == 2:
        return targets.to(dtype)[:, None]
    classes = torch.arange(n_classes, device=targets.device)
    return (targets[:, None] == classes).to(dtype) / 2


def _with_mass(labels: Tensor, weights: Tensor) -> Tensor:
    """Weigh the labels and append the weights: one product then gives both sums."""
    return torch.cat([labels * weights[:, None], weights[:, None]], dim=1)


def _neighbour_sums(
    tile: Tensor, queries: Tensor, columns: Tensor, segments: Segments
) -> tuple[Tensor, Tensor]:
    """Sum `columns` over each query's other rows, by environment, weighted by K.

    K is divided by its peak in each environment, so that far rows don't give 0/0,
    and the tile is overwritten with those ratios. Returns the sums (environments,
    columns, queries) and the log peaks (environments, 1, queries).
    """
    fill_own(tile, queries, torch.finfo(tile.dtype).min)
    peaks = []
    for block in segments.blocks(tile):
        peaks.append(block.amax(dim=1, keepdim=True))
        block.sub_(peaks[-1])
    tile.clamp_(min=log_floor(tile.dtype)).exp_()
    fill_own(tile, queries, 0)
    return segments.outer_sum(columns, tile), torch.cat(peaks)


def expected_labels(
    z: Tensor, gamma: Tensor | float, labels: Tensor, segments: Segments
) -> Tensor:
    """Return E_K, (rows, environments, columns).

    It is NaN for a row's own environment if that has no other row.
    """
    columns = _with_mass(labels, labels.new_ones(len(labels)))
    queries = torch.arange(len(z), device=z.device)
    result = z.new_empty(len(z), len(segments), labels.shape[1])
    for tile, rows in log_kernel_tiles(*centered(z), gamma, queries):
        sums, _ = _neighbour_sums(tile, rows, columns, segments)
        result[rows] = (sums[:, :-1] / sums[:, -1:]).permute(2, 0, 1)
    return result


def _pairwise_signs(values: Tensor, absent: Tensor | None) -> Tensor:
    """Return s such that sum(s * values) adds |a - b| over pairs along axis 0.

    Among m sorted values the k-th is added k times and subtracted m - 1 - k times.
    """
    last = values if absent is None else values.masked_fill(absent, torch.inf)
    signs = 2 * last.argsort(dim=0).argsort(dim=0) - (len(values) - 1)
    if absent is None:
        return signs
    return (signs + absent.sum(dim=0)).masked_fill_(absent, 0)


def pairs_per_row(sizes: Sequence[int]) -> Indices:
    """Count the pairs of environments in which both sides have another row."""
    n_present = len(sizes) - (np.array(sizes) == 1)
    return np.repeat(n_present * (n_present - 1) // 2, sizes)


def leir_term(
    labels: Tensor,
    weights: Tensor,
    segments: Segments,
    *,
    gram_weight: float = 0.0,
    reduction: str = "mean",
) -> Term:
    """Return the term whose sum over the rows is EIRS + gram_weight * mean K."""
    columns, total = _with_mass(labels, weights), weights.sum()
    has_lone_row = 1 in segments.sizes
    eirs_share: Tensor | float = 1.0
    if reduction == "mean" and has_lone_row:
        pairs = send(torch.from_numpy(pairs_per_row(segments.sizes)), weights.device)
        eirs_share = 1 / (weights * pairs).sum().clamp(min=torch.finfo().tiny)
    elif reduction == "mean":
        eirs_share = 1 / max(1, math.comb(len(segments), 2)) / total
    gram_share = gram_weight / total.square()

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        sums, log_peaks = _neighbour_sums(tile, queries, columns, segments)
        own, found = weights.index_select(0, queries), sums[:, -1:]
        absent = found == 0 if has_lone_row else None
        mass = found if absent is None else found.masked_fill(absent, 1)
        expected, own_gram = sums[:, :-1] / mass, own * gram_share
        signs = _pairwise_signs(expected, absent) * (own * eirs_share)
        peaks = log_peaks.clamp_(log_floor(tile.dtype), 0).exp_().mul_(own_gram)
        gaps = (signs * expected).sum(dim=1, keepdim=True)
        values = gaps.addcmul(peaks, found).sum(dim=(0, 1)).addcmul_(own_gram, own)
        if not wants_gradient:
            return values, None

        # d E_K / d log K_j = K_j w_j (y_j - E_K) / mass, which is linear in `columns`.
        factors = torch.cat([signs / mass, peaks - gaps / mass], dim=1)
        return values, segments.multiply_(tile, columns, factors)

    return term
