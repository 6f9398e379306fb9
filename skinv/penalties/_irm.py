"""Invariant risk minimisation and its information-bottleneck variant."""

from numbers import Real
from typing import Any

import torch
from scipy.stats import loguniform
from sklearn.base import clone
from torch import Tensor, nn

from .._core._sklearn import Interval, StrOptions
from ._base import Penalty, TrainingSetup
from ._batch import Batch


def _squared_gradients(batch: Batch, *, unbiased: bool) -> Tensor:
    # Each row's d loss(w * output) / dw at w = 1.
    gradients = (batch.output * batch.residuals).sum(dim=1)
    if not unbiased:
        return batch.environment_means(gradients).square()
    # Rows come shuffled, so alternate rows are two independent halves.
    parity = torch.arange(len(gradients), device=gradients.device) % 2
    halves = torch.stack([1 - parity, parity], dim=1).to(gradients)
    mass = batch.environment_means(halves)
    means = batch.environment_means(halves * gradients[:, None])
    means = means / mass.masked_fill(mass == 0, 1)
    return means[:, 0] * means[:, 1]


class IRM(Penalty):
    """Invariant risk minimisation (IRM): one output must suit every environment.

    A model that takes a shortcut is too bold in some environments and too timid in
    others, so each would gain by rescaling its output. The penalty, known as IRMv1,
    measures that. It is the mean over environments of g^2, where g = dR(w z)/dw at w =
    1 for the environment's mean loss R and the output z.

    Parameters
    ----------
    unbiased : bool, default=False
        Use the product of g on two halves of the rows. That is free of the sampling
        variance that g^2 includes, but noisier, and can be negative.
    normalize : bool or "auto", default="auto"
        Divide g^2 by a hundred times R and the mean of z^2, in each environment. A
        quiet environment's g is otherwise too small to count, though it shows an
        unstable feature best. "auto" does so in linear regression.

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
        # There are no features to learn, and the way back from least squares is long.
        return 0.0 if is_linear_regression and self.normalize else self.default_warmup

    def build(self, setup: TrainingSetup) -> nn.Module:
        if self.normalize == "auto" and setup.is_linear and not setup.n_classes:
            return clone(self).set_params(normalize=True).build(setup)
        return super().build(setup)

    def forward(self, batch: Batch) -> Tensor:
        squares = _squared_gradients(batch, unbiased=self.unbiased)
        if self.normalize and self.normalize != "auto":
            sizes = batch.environment_means(batch.output.square().mean(dim=1))
            # The factor lets the same weights suit both forms.
            squares = squares / (100 * (batch.risks + 1e-4) * (sizes + 1e-4))
        return batch.total(squares / len(squares))

    def search_space(self) -> dict[str, Any]:
        # Real tables want little, and a strong shortcut much.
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
