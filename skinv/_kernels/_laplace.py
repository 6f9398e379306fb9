"""A quadratic form in the one-dimensional Laplace kernel, in O(n log n) time.

The CLOvE penalty calls it to measure each environment's calibration error.
"""

import torch
from torch import Tensor


def laplace_quadratic_form(positions: Tensor, values: Tensor) -> Tensor:
    """Return sum_ij v_i v_j exp(-|x_i - x_j|), for the positions x and the values v.

    Both have the shape (..., n), and the result has the shape (...).

    Once x is sorted, exp(-|x_i - x_j|) = exp(x_j) / exp(x_i) for j <= i, so the
    inner sums are prefix sums.
    """
    x, order = positions.double().sort(dim=-1)
    v = values.double().gather(-1, order)

    def decayed_prefix_sums(log_terms: Tensor) -> Tensor:
        """Return, for each i, the sum over j <= i of term_j * exp(x_j - x_i)."""
        return ((log_terms + x).logcumsumexp(dim=-1) - x).exp()

    # The sums are taken on the log scale, which avoids overflow but needs positive
    # terms. So a constant is added to every value, and the constant's own prefix sums
    # are subtracted afterwards.
    shift = 2 * v.detach().abs().amax(dim=-1, keepdim=True) + torch.finfo().tiny
    prefix = decayed_prefix_sums((v + shift).log()) - decayed_prefix_sums(shift.log())
    # The kernel is symmetric: count the lower triangle twice, but its diagonal once.
    return (v * (2 * prefix - v)).sum(dim=-1).to(values.dtype)
