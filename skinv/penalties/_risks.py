"""Penalties on the environments' risks, or mean losses: V-REx, GroupDRO and EQRM.

At the start of a fit, the training loop calls a penalty's `build` to get a torch
module. The loop calls that module on each batch, and adds the weighted result to the
loss. The inherited `build` returns a module that simply calls the penalty's `forward`.
GroupDRO overrides `build` because its weights must be kept between batches.

The loss is the mean of the risks. GroupDRO and EQRM are meant to replace that mean by
an objective of their own, so their penalty is that objective minus the mean risk.

A penalty's class attributes configure the training loop:

- `default_weight` is the penalty's weight in the loss, unless the user gives one.
- `max_weight` is the largest weight that a user may give.
- `is_noisy` means that sampling noise inflates the penalty, so that small batches get a
  lower default weight.
- `reads_representation` is false if the penalty needs only the network's output.

`search_space` gives the distributions from which a hyperparameter search draws the
penalty's settings. The defaults and those distributions are round numbers from pilot
runs, mostly on CMNIST (see docs/reproduce.md).

A `Batch` holds the rows of one training step, sorted by environment. In a batch:

- `risks` holds each environment's mean loss.
- `environments` holds the index of each of the batch's environments among all training
  environments.
- `total` takes one term for each environment, logs the terms in the training history,
  and returns their sum.
"""

import math
from numbers import Real
from typing import Any

import torch
from scipy.special import ndtri_exp
from scipy.stats import loguniform, uniform
from torch import Tensor, nn

from .._core._sklearn import Interval
from ._base import Penalty, TrainingSetup
from ._batch import Batch

# Bisection narrows EQRM's quantile to 2^-24 of the risks' range. The Newton step that
# follows about doubles the number of correct digits, which reaches double precision.
_N_BISECTIONS = 24


class VREx(Penalty):
    """Variance risk extrapolation (V-REx): make the loss alike in all environments.

    The penalty is the variance of the environments' risks, which are their mean losses.
    It assumes that the label is equally noisy in every environment.

    See Also
    --------
    EQRM : Minimises a high quantile of the risks.
    GroupDRO : Minimises the worst risk.

    References
    ----------
    Krueger et al., "Out-of-distribution generalization via risk extrapolation (REx)",
    ICML 2021.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import VREx
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(VREx(), max_epochs=40, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """

    reads_representation = False
    default_weight = 1e4
    is_noisy = True

    def forward(self, batch: Batch) -> Tensor:
        """Return the population variance of the environments' risks."""
        risks = batch.risks
        return batch.total((risks - risks.mean()).square() / len(risks))

    def search_space(self) -> dict[str, Any]:
        return {"penalty_weight": loguniform(0.1, 1e6)}


class GroupDRO(Penalty):
    """Group distributionally robust optimisation: minimise the worst loss.

    An environment's risk is its mean loss. Each step multiplies the environment's
    weight q by exp(step_size * risk) and normalises. The penalty is sum(q * risks) -
    mean(risks), so a ``penalty_weight`` of 1 is the method itself, and smaller ones
    blend it with `ERM`.

    Parameters
    ----------
    step_size : float, default=0.1
        How fast the weights follow the risks. 0 is ERM.

    See Also
    --------
    ERM : Minimises the mean risk.
    EQRM : Allows for risks higher than any in training.

    References
    ----------
    Sagawa, Koh, Hashimoto and Liang, "Distributionally robust neural networks for group
    shifts", ICLR 2020.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site, so the shortcut is useless at the third site. Under `ERM`, the loss there is
    about 0.8, and the loss at the other sites is about 0.2.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import GroupDRO
    >>> X, y, site = make_spurious_classification(
    ...     600, spurious_flips=(0, 0, 0.5), random_state=0
    ... )
    >>> model = InvariantMLPClassifier(GroupDRO(step_size=1), hidden_layer_sizes=())
    >>> model = model.set_params(learning_rate=0.1, max_epochs=40, random_state=0)
    >>> max(model.fit(X, y, groups=site).history_[-1]["environment_risks"]) < 0.65
    True
    """

    reads_representation = False
    max_weight = 1.0
    _parameter_constraints = {"step_size": [Interval(Real, 0, None, closed="left")]}

    def __init__(self, step_size: float = 0.1):
        self.step_size = step_size

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return a module that keeps the environments' weights between batches."""
        return _ReweightedRisk(setup.n_environments, self.step_size)

    def search_space(self) -> dict[str, Any]:
        return {
            "penalty_weight": uniform(loc=0.5, scale=0.5),  # from 0.5 to 1
            "penalty__step_size": loguniform(1e-3, 1),
        }


class _ReweightedRisk(nn.Module):
    """GroupDRO's module. It keeps the environments' log weights, to avoid overflow."""

    log_weights: Tensor

    def __init__(self, n_environments: int, step_size: float):
        super().__init__()
        self.step_size = step_size
        self.register_buffer("log_weights", torch.zeros(n_environments))

    def forward(self, batch: Batch) -> Tensor:
        """Update the weights, and return the weighted risk minus the mean risk."""
        risks = batch.risks
        if self.training:  # a call that only monitors the penalty changes no state
            # A batch may lack some environments. The mean risk is subtracted, because
            # otherwise every environment in the batch would gain weight over the absent
            # environments.
            step = self.step_size * (risks - risks.mean()).detach()
            self.log_weights.index_add_(0, batch.environments, step)
            self.log_weights -= self.log_weights.logsumexp(dim=0)
        weights = self.log_weights[batch.environments].softmax(dim=0)
        return batch.total((weights - 1 / len(risks)) * risks)


class EQRM(Penalty):
    """Empirical quantile risk minimisation (EQRM): keep the loss low almost everywhere.

    It minimises a high quantile of the environments' risks, which are their mean
    losses. Their distribution is a Gaussian kernel density estimate with the bandwidth
    1.06 * std * m^(-1/5), for m environments and their sample standard deviation. The
    penalty is its quantile minus the mean risk, so a ``penalty_weight`` of 1 is the
    method itself, and smaller ones blend it with `ERM`.

    Parameters
    ----------
    quantile : float in (0, 1), default=1 - 1e-12
        The share of new environments whose risk should stay below the objective.
        Only values very near 1 allow for risks that are higher than any in training.
    log_tail : float below 0, default=None
        The value of log(1 - quantile). If given, it overrides `quantile`. Eastwood et
        al. use values such as -1000, for which the quantile would round to 1.

    See Also
    --------
    VREx : Minimises the variance of the risks.
    GroupDRO : Minimises the worst risk in training.

    References
    ----------
    Eastwood et al., "Probable domain generalization via quantile risk minimization",
    NeurIPS 2022.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import EQRM
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(EQRM(), max_epochs=30, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """

    reads_representation = False
    max_weight = 1.0
    is_noisy = True
    _parameter_constraints = {
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "log_tail": [Interval(Real, None, 0, closed="neither"), None],
    }

    def __init__(self, quantile: float = 1 - 1e-12, log_tail: float | None = None):
        self.quantile = quantile
        self.log_tail = log_tail

    def forward(self, batch: Batch) -> Tensor:
        """Return the quantile of the smoothed distribution of risks, minus its mean."""
        deviations = batch.risks.double() - batch.risks.double().mean()
        n_environments = len(deviations)
        # The tiny term keeps the gradient finite where all risks are equal.
        std = (deviations.var() + 1e-24).sqrt()
        bandwidth = 1.06 * n_environments**-0.2 * std  # Silverman's rule of thumb
        log_tail = self.log_tail
        if log_tail is None:
            log_tail = math.log1p(-self.quantile)
        value = bandwidth * _mixture_quantile(deviations / bandwidth, log_tail)
        # A quantile belongs to no one environment, so all get an equal share of it.
        shares = value.to(batch.risks).expand(n_environments) / n_environments
        return batch.total(shares)

    def auto_weight(self, rows_per_environment: float) -> float:
        """Keep the full weight on small batches, as a lower weight blends in ERM."""
        return self.default_weight

    def search_space(self) -> dict[str, Any]:
        return {
            "penalty_weight": uniform(loc=0.5, scale=0.5),  # from 0.5 to 1
            "penalty__log_tail": [-1.0, -10.0, -100.0, -300.0, -1000.0, -3000.0],
        }


def _mixture_quantile(centers: Tensor, log_tail: float) -> Tensor:
    """Return the point above which a mixture of normals has the mass exp(log_tail).

    The normals have equal weights, variance 1 and the means `centers`. The result is
    differentiable in `centers`.
    """
    # The search works with the log of the mass above a point, which stays accurate for
    # quantiles near 1. `target` is the wanted log of the sum of the normals' masses,
    # which is the mixture's mass times the number of normals.
    target = log_tail + math.log(len(centers))

    def excess(point: Tensor) -> Tensor:
        """Return the log of the mass above `point`, minus its target."""
        return torch.special.log_ndtr(centers - point).logsumexp(dim=0) - target

    with torch.no_grad():
        # The root lies between the quantiles of the lowest and the highest normal.
        low = centers.min() - ndtri_exp(log_tail)
        width = centers.max() - centers.min()
        # The number of bisections is fixed, because a test of convergence would have to
        # wait for a result from the GPU in every iteration.
        for _ in range(_N_BISECTIONS):
            width = width / 2
            low = torch.where(excess(low + width) > 0, low + width, low)
        # The derivative of `excess` is minus the hazard rate, which is the density at
        # the point divided by the mass above the point.
        log_density = (-((centers - low) ** 2) / 2).logsumexp(dim=0)
        hazard = (log_density - excess(low) - target).exp() / math.sqrt(2 * math.pi)
    # One Newton step refines the root. The step is taken outside `no_grad`, so it also
    # gives the root the gradient that the implicit function theorem prescribes.
    return low + excess(low) / hazard
