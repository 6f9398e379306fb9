"""The squared maximum mean discrepancy between environments (Gretton et al. 2012).

`penalties.MMD` calls it in one of two forms: exactly (`mmd_term`), or through random
Fourier features (`mmd_of_features`; Rahimi and Recht 2007).

Both take `weights` of the shape (rows, strata), with each row's weight in each stratum.
There is one stratum, or one for each class. Within a stratum, the squared MMD is
averaged over the pairs of environments that both have rows there. The result is then
averaged over the strata that have such a pair. Rows are sorted by environment, as
`segments` describes.
"""

import torch
from torch import Tensor

from ._segments import Segments
from ._tiles import Term, fill_own, log_floor
from ._torch import send


def _normalise(weights: Tensor, segments: Segments) -> tuple[Tensor, Tensor, Tensor]:
    """Turn the weights into one distribution for each environment and stratum.

    Returns
    -------
    shares : Tensor of shape (rows, strata)
        The weights, scaled to sum to 1 in each environment and stratum.
    is_present : Tensor of shape (environments, strata)
        Whether the environment has rows in the stratum.
    pair_weights : Tensor of shape (strata,)
        The weight that one pair of environments has in the overall mean.
    """
    totals = segments.sum(weights)
    shares = weights / totals.masked_fill(totals == 0, 1)[segments.index]
    is_present = totals > 0
    n_present = is_present.sum(dim=0).to(weights.dtype)
    n_pairs = n_present * (n_present - 1) / 2
    has_pair = n_pairs > 0
    pair_weights = has_pair.to(weights.dtype) / (n_pairs * has_pair.sum()).clamp(min=1)
    return shares, is_present, pair_weights


def fourier_features(
    z: Tensor,
    gamma: Tensor | float,
    n_frequencies: int,
    generator: torch.Generator,
    *,
    scale_free: bool,
) -> Tensor:
    """Return random Fourier features of `z`, as (rows, 2 * n_frequencies).

    The dot product of two rows' features has exp(-gamma |a - b|^2) as its mean. With
    `scale_free`, shrinking `z` has no gradient.
    """
    draws = torch.randn(
        z.shape[1], n_frequencies, generator=generator, dtype=torch.float32
    )
    frequencies = send(draws, z.device).to(z.dtype) * (2 * gamma) ** 0.5
    phases = z @ frequencies
    phases = phases - phases.mean(dim=0)  # changes no product, and keeps precision
    if scale_free:
        # The factor is 1, but its gradient cancels that of z's overall size.
        size = (z.var(dim=0).sum() + torch.finfo(z.dtype).tiny ** 0.5).sqrt()
        phases = phases * (size.detach() / size)
    return torch.cat([phases.cos(), phases.sin()], dim=1) * n_frequencies**-0.5


def mmd_of_features(features: Tensor, weights: Tensor, segments: Segments) -> Tensor:
    """Return each environment's share of the mean squared MMD, from Fourier features.

    The MMD is then the distance between two environments' mean features. It is a small
    difference of large means, which the noise of sampled rows would drown. Here every
    row enters the means.
    """
    shares, is_present, pair_weights = _normalise(weights, segments)
    means = segments.outer_sum(shares, features)  # (environments, strata, features)
    n_present = is_present.sum(dim=0)
    # The squared distances between all pairs of m points add up to m times their
    # squared distances from their centre.
    centre = means.sum(dim=0) / n_present.clamp(min=1)[:, None]
    distances = (means - centre).square().sum(dim=2).masked_fill(~is_present, 0)
    return distances @ (n_present * pair_weights)


def mmd_term(weights: Tensor, segments: Segments) -> Term:
    """Return the term for `kernel_sum` that adds up to the mean squared MMD.

    For m environments with the rows' shares a, the sum over pairs of environments is
    sum_ij K_ij a_i a_j c_ij. Here c_ij is m - 1 if the rows i and j are of the same
    environment, and -1 otherwise.
    """
    shares, is_present, pair_weights = _normalise(weights, segments)
    n_present = is_present.sum(dim=0).to(weights.dtype)
    environments = torch.arange(len(segments), device=weights.device)

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        # The tile is log K between all rows and the queries. Rounding may have moved it
        # above 0, or off 0 where a query meets itself.
        fill_own(tile, queries, 0)
        tile.clamp_(log_floor(tile.dtype), 0).exp_()
        is_same = environments[:, None, None] == segments.index[queries]
        c = torch.where(is_same, n_present[:, None] - 1, -1)
        factors = c * (shares[queries] * pair_weights).T
        segments.multiply_(tile, shares, factors)
        # The summands are their own derivatives with respect to log K.
        return tile.sum(dim=0), tile

    return term
