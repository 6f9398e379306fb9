"""The squared maximum mean discrepancy between environments (Gretton et al. 2012).

`penalties.MMD` computes the MMD in one of two forms: exactly (`mmd_term`), or through
random Fourier features (`mmd_of_features`; Rahimi and Recht 2007).

Both take `weights` of the shape (rows, strata), with each row's weight in each stratum.
There is one stratum, or one for each class. Within a stratum, the squared MMD is
averaged over the pairs of environments that both have rows there. The result is then
averaged over the strata that have such a pair.

The rows are sorted by environment, and `segments` records which rows belong to each
environment. Its `index` is each row's environment, its `sum` sums by environment, and
its `outer_sum(a, b)` returns each environment's ``a.T @ b``.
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
    # A pair's weight is 1 over its stratum's number of pairs, and over the number of
    # strata that have a pair. A stratum without a pair gets the weight 0.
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

    The dot product of two rows' features has the expected value exp(-gamma |a - b|^2).
    With `scale_free`, the gradient has no component that merely shrinks or stretches
    `z`, so that a network can't lower the MMD by shrinking its features.
    """
    draws = torch.randn(
        z.shape[1], n_frequencies, generator=generator, dtype=torch.float32
    )
    # The Gaussian kernel's frequencies are normal, with the variance 2 gamma. `send`
    # copies the draws to z's device.
    frequencies = send(draws, z.device).to(z.dtype) * (2 * gamma) ** 0.5
    phases = z @ frequencies
    # A shift of all rows' phases changes no dot product. Centred phases are smaller,
    # and so lose less precision in the sine and the cosine.
    phases = phases - phases.mean(dim=0)
    if scale_free:
        # The factor below has the value 1, but its gradient cancels the effect of a
        # change in z's overall size.
        size = (z.var(dim=0).sum() + torch.finfo(z.dtype).tiny ** 0.5).sqrt()
        phases = phases * (size.detach() / size)
    return torch.cat([phases.cos(), phases.sin()], dim=1) * n_frequencies**-0.5


def mmd_of_features(features: Tensor, weights: Tensor, segments: Segments) -> Tensor:
    """Return each environment's share of the mean squared MMD, from Fourier features.

    The MMD is then the distance between two environments' mean features. That distance
    is a small difference between large means, so an estimate from a sample of the rows
    would be mostly noise. Fourier features let every row enter the means at little
    cost.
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
    environment, and -1 otherwise. K is the Gaussian kernel matrix.

    `kernel_sum` computes K in *tiles*. A tile holds log K between all rows (axis 0) and
    a few chosen rows, the *queries* (axis 1). The returned function takes a tile and
    its queries' row numbers. It returns each query's part of the sum, and the
    derivative of the sum with respect to each entry of the tile.
    """
    shares, is_present, pair_weights = _normalise(weights, segments)
    n_present = is_present.sum(dim=0).to(weights.dtype)
    environments = torch.arange(len(segments), device=weights.device)

    def term(
        tile: Tensor, queries: Tensor, wants_gradient: bool
    ) -> tuple[Tensor, Tensor | None]:
        # log K is at most 0, and is exactly 0 where a query meets itself. Rounding may
        # have broken both rules, so `fill_own` and the clamp restore them. The clamp's
        # lower limit, `log_floor`, avoids slow denormal numbers.
        fill_own(tile, queries, 0)
        tile.clamp_(log_floor(tile.dtype), 0).exp_()
        # c and `factors` have the shape (environments, strata, queries).
        is_same = environments[:, None, None] == segments.index[queries]
        c = torch.where(is_same, n_present[:, None] - 1, -1)
        factors = c * (shares[queries] * pair_weights).T
        # Multiply each K_ij, in place, by a_i and by the factor of query j for row i's
        # environment, summed over the strata.
        segments.multiply_(tile, shares, factors)
        # The summands are their own derivatives with respect to log K.
        return tile.sum(dim=0), tile

    return term
