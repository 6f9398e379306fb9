"""DANN, the penalty of domain-adversarial training (Ganin et al. 2016).

At the start of a fit, the training loop calls `DANN.build` to get the discriminator.
The argument `setup` holds the numbers of features, classes and environments, and the
fit's random generator. The loop then calls the discriminator on each batch, and adds
the weighted result to the loss.

A penalty's class attributes configure the training loop:

- `default_weight` is the penalty's weight in the loss, unless the user gives one.
- `layer` names the layer of the network that the penalty acts on.
- `is_noisy` means that sampling noise inflates the penalty, so that small batches get a
  lower default weight.
- `supports_regression` is false if the penalty needs classes.

The default weight is a round number from pilot runs, mostly on CMNIST (see
docs/reproduce.md).

A `Batch` holds the rows of one training step, sorted by environment. In a batch:

- `representation` holds the rows' features in the last hidden layer.
- `targets` holds the labels, and `one_hot` is their one-hot encoding.
- `sizes` holds each environment's number of rows.
- `environments` holds the index of each of the batch's environments among all training
  environments.
- `row_environments` holds the position of each row's environment within the batch.
- `row_shares` holds the rows' weights, scaled to sum to 1 in each environment.
- `environment_sums` sums the rows' values in each environment.
- `total` takes one term for each environment, logs the terms in the training history,
  and returns their sum.
"""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._core._sklearn import Interval
from .._kernels import seeded_linear
from ._base import Penalty, TrainingSetup
from ._batch import Batch


class DANN(Penalty):
    """Domain-adversarial neural network (DANN): make features hide the environment.

    The penalty is the cross-entropy of a small network, the discriminator, that
    predicts the environment from the representation, averaged over environments. The
    discriminator minimises that cross-entropy. The encoder receives the gradient with
    its sign reversed, and so maximises the cross-entropy.

    Parameters
    ----------
    conditional : bool, default=False
        Show the discriminator the class too, so that the environments have to match
        only within each class, and give all classes equal weight. This option is only
        for classification.
    hidden_size : int, default=64
        The width of the discriminator's hidden layer.

    See Also
    --------
    MMD : Matches the distributions without an adversary.
    CORAL : Matches only the means and covariances.

    References
    ----------
    Ganin et al., "Domain-adversarial training of neural networks", Journal of Machine
    Learning Research 17, 2016.

    Examples
    --------
    A `spurious_flips` of 0.5 makes the last column pure noise, and the example replaces
    that column by the site. The discriminator's loss still stays near 0.69, which is
    the loss of guessing the site.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import DANN
    >>> X, y, site = make_spurious_classification(
    ...     400, spurious_flips=(0.5, 0.5), random_state=0
    ... )
    >>> X[:, 2] = site
    >>> model = InvariantMLPClassifier(DANN(), hidden_layer_sizes=(8,), random_state=0)
    >>> model = model.set_params(learning_rate=0.05, max_epochs=50)
    >>> model.fit(X, y, groups=site).history_[-1]["penalty"] > 0.6
    True
    """

    default_weight = 10.0
    layer = "representation"
    is_noisy = True
    _parameter_constraints = {
        "conditional": ["boolean"],
        "hidden_size": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(self, conditional: bool = False, hidden_size: int = 64):
        self.conditional = conditional
        self.hidden_size = hidden_size

    @property
    def supports_regression(self) -> bool:  # type: ignore[override]
        return not self.conditional

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return a new discriminator, which is trained along with the network."""
        return _Discriminator(setup, self.hidden_size, conditional=self.conditional)


class _ReverseGradient(torch.autograd.Function):
    """The gradient reversal layer: the identity, whose gradient is negated."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Tensor:
        return -upstream[0]


class _Discriminator(nn.Module):
    """A network with one hidden layer, which maps a batch to its own loss.

    The network predicts each row's environment from the representation, and, if
    `conditional`, from the class too. `seeded_linear` makes a linear layer whose
    initial weights come from the fit's own random generator.
    """

    def __init__(self, setup: TrainingSetup, width: int, *, conditional: bool):
        super().__init__()
        self.features = seeded_linear(setup.n_features, width, setup.generator)
        self.classes = None
        if conditional and setup.n_classes is not None:
            self.classes = seeded_linear(setup.n_classes, width, setup.generator)
        self.head = seeded_linear(width, setup.n_environments, setup.generator)

    def forward(self, batch: Batch) -> Tensor:
        """Return the weighted mean cross-entropy of predicting the environments."""
        hidden = self.features(_ReverseGradient.apply(batch.representation))
        if self.classes is not None:
            hidden = hidden + self.classes(batch.one_hot)
        # A batch may lack some environments, so compute logits only for those present.
        logits = functional.linear(
            hidden.relu(),
            self.head.weight[batch.environments],
            self.head.bias[batch.environments],
        )
        losses = functional.cross_entropy(
            logits, batch.row_environments, reduction="none"
        )
        # Give every environment the same total weight.
        row_weights = batch.row_shares / len(batch.sizes)
        if self.classes is not None:
            # Rescale so that every class has the same total weight (Li et al. 2018).
            class_totals = row_weights @ batch.one_hot
            n_present = (class_totals > 0).sum()
            row_weights = row_weights / (class_totals[batch.targets] * n_present)
        return batch.total(batch.environment_sums(losses * row_weights))
