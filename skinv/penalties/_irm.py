"""Invariant risk minimisation (IRM), and its variant with an information bottleneck.

At the start of a fit, the training loop calls a penalty's `build` to get a torch
module. The loop calls that module on each batch, and adds the weighted result to the
loss. The inherited `build` returns a module that simply calls the penalty's `forward`.

A penalty's class attributes configure the training loop:

- `default_weight` is the penalty's weight in the loss, unless the user gives one.
- `default_warmup` is the share of the epochs that is trained without the penalty.
- `layer` names the layer of the network that the penalty acts on.
- `is_noisy` means that sampling noise inflates the penalty, so that small batches get a
  lower default weight.
- `reads_representation` is false if the penalty needs only the network's output.

`search_space` gives the distributions from which a hyperparameter search draws the
penalty's settings. The defaults and those distributions are round numbers from pilot
runs, mostly on CMNIST (see docs/reproduce.md).

A `Batch` holds the rows of one training step, sorted by environment. In a batch:

- `representation` holds the rows' features in the last hidden layer.
- `output` holds the rows' logits or predicted values.
- `residuals` holds the derivative of each row's loss with respect to its output.
- `risks` holds each environment's mean loss.
- `environment_means` takes the weighted mean of the rows' values in each environment.
- `center` subtracts from each row the mean of its environment.
- `total` takes one term for each environment, logs the terms in the training history,
  and returns their sum.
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

# The normalised penalty is divided by this constant, so that the same values of
# `penalty_weight` suit both the normalised and the plain penalty.
_NORMALIZED_DIVISOR = 100
# This is added to the normalised penalty's divisors, so that a risk or an output of 0
# causes no division by 0. It is small beside the standardised target's variance of 1.
_EPSILON = 1e-4


def _squared_gradients(batch: Batch, *, unbiased: bool) -> Tensor:
    """Return, for each environment, the square of d risk(w * output) / dw at w = 1.

    With `unbiased`, the square is replaced by the product of the derivatives on two
    halves of the environment's rows.
    """
    # By the chain rule, a row's derivative is its output times d loss / d output.
    gradients = (batch.output * batch.residuals).sum(dim=1)
    if not unbiased:
        return batch.environment_means(gradients).square()
    # The product of two independent means estimates the square without bias. Rows come
    # shuffled, so the even and the odd rows are independent.
    parity = torch.arange(len(gradients), device=gradients.device) % 2
    is_in_half = torch.stack([parity == 0, parity == 1], dim=1).to(gradients)
    # Both have the shape (environments, 2). A half's weighted sum of gradients, divided
    # by that half's share of the weight, is the half's mean gradient.
    half_shares = batch.environment_means(is_in_half)
    half_sums = batch.environment_means(is_in_half * gradients[:, None])
    # An environment with one row has an empty half, whose mean is taken as 0.
    half_means = half_sums / half_shares.masked_fill(half_shares == 0, 1)
    return half_means[:, 0] * half_means[:, 1]


class IRM(Penalty):
    """Invariant risk minimisation (IRM): one output must suit every environment.

    A model that takes a shortcut is overconfident in some environments and
    underconfident in others, so each environment could lower its loss by rescaling the
    output. The penalty, which is called IRMv1, measures by how much. It is the mean
    over environments of g^2. Here g is dR(w z)/dw at w = 1, for the environment's mean
    loss R and the output z.

    Parameters
    ----------
    unbiased : bool, default=False
        Use the product of g on two halves of the rows. Sampling variance inflates g^2,
        and does not inflate this product. But the product is noisier, and can be
        negative.
    normalize : bool or "auto", default="auto"
        Divide each environment's g^2 by 100 * R * mean(z^2). Without this, an
        environment with little noise has a small g and hardly affects the penalty,
        although it gives the clearest evidence that a feature is unstable. "auto" is
        True in linear regression, and False elsewhere.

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
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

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
        """Return the share of the epochs that is trained without the penalty."""
        if is_linear_regression and self.normalize:
            # A linear model has no features to learn first. A warm-up would only lead
            # to the least-squares fit, and many steps would be needed to leave that
            # fit.
            return 0.0
        return self.default_warmup

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return the penalty's module, after deciding what normalize="auto" means."""
        is_linear_regression = setup.is_linear and not setup.n_classes
        if self.normalize == "auto" and is_linear_regression:
            return clone(self).set_params(normalize=True).build(setup)
        return super().build(setup)

    def forward(self, batch: Batch) -> Tensor:
        """Return the mean over environments of g^2, which may be normalised."""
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
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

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
        """Return IRM's penalty plus the weighted variance of the representation."""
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
