"""Invariant risk minimisation (IRM), and its variant with an information bottleneck.

The training loop calls a penalty's `forward` on each batch, and adds it to the loss.

The default weights and the search ranges are round numbers from pilot runs, mostly on
CMNIST (see docs/reproduce.md).
"""

from numbers import Real
from typing import Any

import torch
from scipy.stats import loguniform
from sklearn.base import clone
from torch import Tensor, nn

from .._core._sklearn import Interval, StrOptions
from ._base import Penalty, TrainingSetup
from ._batch import Batch

# The normalised penalty is divided by this, so that the same weights suit both forms.
_NORMALIZED_DIVISOR = 100
# It keeps that penalty finite at a zero risk or output. The target has variance 1.
_EPSILON = 1e-4


def _squared_gradients(batch: Batch, *, unbiased: bool) -> Tensor:
    """Return, for each environment, the square of d risk(w * output) / dw at w = 1."""
    # By the chain rule, a row's derivative is its output times d loss / d output.
    gradients = (batch.output * batch.residuals).sum(dim=1)
    if not unbiased:
        return batch.environment_means(gradients).square()
    # The product of two independent means estimates the square without bias. Rows come
    # shuffled, so the even and the odd rows are independent.
    parity = torch.arange(len(gradients), device=gradients.device) % 2
    is_in_half = torch.stack([parity == 0, parity == 1], dim=1).to(gradients)
    half_shares = batch.environment_means(is_in_half)
    half_sums = batch.environment_means(is_in_half * gradients[:, None])
    # An environment with one row has an empty half, whose mean is taken as 0.
    half_means = half_sums / half_shares.masked_fill(half_shares == 0, 1)
    return half_means[:, 0] * half_means[:, 1]


class IRM(Penalty):
    """Invariant risk minimisation (IRM): one output must suit every environment.

    A model that takes a shortcut is overconfident in some environments and
    underconfident in others, so each would gain by rescaling the output. The penalty,
    known as IRMv1, measures that. It is the mean over environments of g^2. Here g is
    dR(w z)/dw at w = 1, for the environment's mean loss R and the output z.

    Parameters
    ----------
    unbiased : bool, default=False
        Use the product of g on two halves of the rows. That is free of the sampling
        variance that g^2 includes, but noisier, and can be negative.
    normalize : bool or "auto", default="auto"
        Divide each environment's g^2 by 100 * R * mean(z^2). Otherwise an environment
        with little noise has too small a g to count, although it shows an unstable
        feature best. "auto" is True in linear regression, and False elsewhere.

    See Also
    --------
    LEIR : Makes the features invariant too.
    VREx : Compares the environments' losses.
    IBIRM : Adds an information bottleneck.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, "Invariant risk minimization",
    arXiv:1907.02893, 2019.

    Examples
    --------
    The shortcut is reversed at site 2, where `ERM` gets about 30% of the rows right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import IRM
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(IRM(), max_epochs=40, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """

    reads_representation = False
    default_weight = 1e4
    is_noisy = True
    _parameter_constraints = {
        "unbiased": ["boolean"],
        "normalize": ["boolean", StrOptions({"auto"})],
    }

    def __init__(self, unbiased: bool = False, normalize: bool | str = "auto"):
        self.unbiased = unbiased
        self.normalize = normalize

    def auto_warmup(self, *, is_linear_regression: bool) -> float:
        if is_linear_regression and self.normalize:
            # There are no features to learn first. A warm-up would only lead to the
            # least-squares fit, from which the way back is long.
            return 0.0
        return self.default_warmup

    def build(self, setup: TrainingSetup) -> nn.Module:
        is_linear_regression = setup.is_linear and not setup.n_classes
        if self.normalize == "auto" and is_linear_regression:
            return clone(self).set_params(normalize=True).build(setup)
        return super().build(setup)

    def forward(self, batch: Batch) -> Tensor:
        squares = _squared_gradients(batch, unbiased=self.unbiased)
        # `build` has replaced "auto" wherever it means True.
        if self.normalize and self.normalize != "auto":
            output_squares = batch.environment_means(batch.output.square().mean(dim=1))
            risks = batch.risks + _EPSILON
            divisors = _NORMALIZED_DIVISOR * risks * (output_squares + _EPSILON)
            squares = squares / divisors
        return batch.total(squares / len(squares))

    def search_space(self) -> dict[str, Any]:
        # Real tables need a small weight, and a strong shortcut needs a large one.
        return {"penalty_weight": loguniform(0.1, 1e6)}


class IBIRM(Penalty):
    """Invariant risk minimisation with an information bottleneck (IB-IRM).

    The bottleneck keeps the features from holding more than the task needs.

    The penalty is IRM's plus `bottleneck_weight` times the variance of the
    representation within an environment, averaged over features and environments.

    Parameters
    ----------
    bottleneck_weight : float, default=1e-4
        The weight of the variance, relative to IRM's term.

    See Also
    --------
    IRM : The same without the bottleneck.

    References
    ----------
    Ahuja et al., "Invariance principle meets information bottleneck for
    out-of-distribution generalization", NeurIPS 2021.

    Examples
    --------
    The shortcut is reversed at site 2, where `ERM` gets about 30% of the rows right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import IBIRM
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(IBIRM(), max_epochs=40, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """

    default_weight = 1e4
    layer = "representation"
    is_noisy = True
    _parameter_constraints = {
        "bottleneck_weight": [Interval(Real, 0, None, closed="left")]
    }

    def __init__(self, bottleneck_weight: float = 1e-4):
        self.bottleneck_weight = bottleneck_weight

    def forward(self, batch: Batch) -> Tensor:
        features = batch.representation
        deviations = batch.center(features, batch.environment_means(features))
        variances = batch.environment_means(deviations.square().mean(dim=1))
        squares = _squared_gradients(batch, unbiased=False)
        shares = squares + self.bottleneck_weight * variances
        return batch.total(shares / len(shares))

    def search_space(self) -> dict[str, Any]:
        return {
            **IRM().search_space(),
            "penalty__bottleneck_weight": loguniform(1e-5, 1e-2),
        }
