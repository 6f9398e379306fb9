"""E_K, EIRS and LEIR (Eyre, Zemel and Creager 2022) on kernel tiles."""

import torch
from torch import Tensor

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


def _pairwise_signs(values: Tensor, present: Tensor) -> Tensor:
    """Return s such that sum(s * values) adds |a - b| over pairs along axis 0.

    Among m sorted values the k-th is added k times and subtracted m - 1 - k times.
    """
    order = values.masked_fill(~present, torch.inf).argsort(dim=0)
    positions = torch.arange(len(values), dtype=values.dtype, device=values.device)
    ranks = torch.empty_like(values).scatter_(
        0, order, positions[:, None, None].expand_as(values)
    )
    return (2 * ranks - (present.sum(dim=0) - 1)) * present


def pairs_per_row(segments: Segments, dtype: torch.dtype) -> Tensor:
    """Count the pairs of environments in which both sides have another row."""
    is_alone = segments.sum(torch.ones_like(segments.index))[segments.index] == 1
    n_present = len(segments) - is_alone.to(dtype)
    return n_present * (n_present - 1) / 2


def leir_term(
    labels: Tensor,
    weights: Tensor,
    segments: Segments,
    *,
    gram_weight: float = 0.0,
    reduction: str = "mean",
) -> Term:
    """Return the term whose sum over the rows is EIRS + gram_weight * mean K."""
    columns = _with_mass(labels, weights)
    n_terms = weights.dot(pairs_per_row(segments, weights.dtype))
    tiny = torch.finfo(weights.dtype).tiny
    eirs_share = weights / n_terms.clamp(min=tiny) if reduction == "mean" else weights
    gram_share = gram_weight * weights / weights.sum().square()

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        sums, log_peaks = _neighbour_sums(tile, queries, columns, segments)
        present = sums[:, -1:] > 0
        mass = sums[:, -1:].masked_fill(~present, 1)
        expected = sums[:, :-1] / mass
        signs = _pairwise_signs(expected, present) * eirs_share[queries]
        peaks = log_peaks.clamp(log_floor(tile.dtype), 0).exp() * gram_share[queries]
        gram = (peaks * sums[:, -1:]).sum(dim=(0, 1))
        diagonal = gram_share[queries] * weights[queries]
        values = (signs * expected).sum(dim=(0, 1)) + gram + diagonal
        if not wants_gradient:
            return values, None

        # d E_K / d log K_j = K_j w_j (y_j - E_K) / mass, which is linear in `columns`.
        by_label = signs / mass
        by_mass = peaks - (by_label * expected).sum(dim=1, keepdim=True)
        factors = torch.cat([by_label, by_mass], dim=1)
        return values, segments.multiply_(tile, columns, factors)

    return term
