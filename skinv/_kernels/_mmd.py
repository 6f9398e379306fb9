"""The squared maximum mean discrepancy (Gretton et al. 2012) on kernel tiles."""

import torch
from torch import Tensor

from ._segments import Segments
from ._tiles import Term, fill_own, log_floor


def mmd_term(masses: Tensor, segments: Segments) -> Term:
    """Return the term whose sum over the rows is the mean squared MMD.

    `masses` is (rows, strata): each row's weight in each stratum. Environments are
    compared within a stratum, in all pairs that both have mass there, and the result
    is averaged over those pairs and then over the strata that have one.

    For m environments with distributions a, the sum over pairs is
    sum_ij K_ij a_i a_j (m [i and j share an environment] - 1).
    """
    totals = segments.sum(masses)
    shares = masses / totals.masked_fill(totals == 0, 1)[segments.index]
    n_present = (totals > 0).sum(dim=0).to(masses.dtype)
    n_pairs = n_present * (n_present - 1) / 2
    has_pair = n_pairs > 0
    per_pair = has_pair / (n_pairs * has_pair.sum()).clamp(min=1)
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
