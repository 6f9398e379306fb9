"""The squared maximum mean discrepancy (Gretton et al. 2012), exact or sampled."""

import torch
from torch import Tensor

from ._device import send
from ._segments import Segments
from ._tiles import Term, fill_own, log_floor


def _strata(masses: Tensor, segments: Segments) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows' shares, who has mass in each stratum, and a pair's weight."""
    totals = segments.sum(masses)
    shares = masses / totals.masked_fill(totals == 0, 1)[segments.index]
    n_present = (totals > 0).sum(dim=0).to(masses.dtype)
    n_pairs = n_present * (n_present - 1) / 2
    has_pair = n_pairs > 0
    return shares, totals > 0, has_pair / (n_pairs * has_pair.sum()).clamp(min=1)


def fourier_features(
    z: Tensor,
    gamma: Tensor | float,
    n_frequencies: int,
    generator: torch.Generator,
    *,
    scale_free: bool,
) -> Tensor:
    """Return random features whose dot products have the kernel as their mean.

    With `scale_free`, shrinking `z` has no gradient.
    """
    draws = torch.randn(
        z.shape[1], n_frequencies, generator=generator, dtype=torch.float32
    )
    phases = z @ (send(draws, z.device).to(z.dtype) * (2 * gamma) ** 0.5)
    phases = phases - phases.mean(dim=0)  # changes no product, and keeps precision
    if scale_free:
        size = (z.var(dim=0).sum() + torch.finfo(z.dtype).tiny ** 0.5).sqrt()
        phases = phases * (size.detach() / size)
    return torch.cat([phases.cos(), phases.sin()], dim=1) * n_frequencies**-0.5


def mmd_of_features(features: Tensor, masses: Tensor, segments: Segments) -> Tensor:
    """Return each environment's share of what `mmd_term` sums to, given features.

    MMD is a small difference of large means, so sampling rows would drown it. Here
    every row enters the means.
    """
    shares, is_present, per_pair = _strata(masses, segments)
    means, n_present = segments.outer_sum(shares, features), is_present.sum(dim=0)
    centre = means.sum(dim=0) / n_present.clamp(min=1)[:, None]
    distances = (means - centre).square().sum(dim=2) * is_present
    return distances @ (n_present * per_pair)


def mmd_term(masses: Tensor, segments: Segments) -> Term:
    """Return the term whose sum over the rows is the mean squared MMD.

    `masses` is (rows, strata): each row's weight in each stratum. Environments are
    compared within a stratum, in all pairs that both have mass there, and the result
    is averaged over those pairs and then over the strata that have one.

    For m environments with distributions a, the sum over pairs is
    sum_ij K_ij a_i a_j (m [i and j share an environment] - 1).
    """
    shares, is_present, per_pair = _strata(masses, segments)
    n_present = is_present.sum(dim=0).to(masses.dtype)
    environments = torch.arange(len(segments), device=masses.device)

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        fill_own(tile, queries, 0)
        tile.clamp_(log_floor(tile.dtype), 0).exp_()
        same = environments[:, None, None] == segments.index[queries]
        factors = (same * n_present[:, None] - 1) * (shares[queries] * per_pair).T
        segments.multiply_(tile, shares, factors)
        # The summands are their own derivatives with respect to log K.
        return tile.sum(dim=0), tile

    return term
