"""The base class of penalties, and ERM, which stands for no penalty.

A penalty only holds settings. At the start of a fit, the networks' training loop calls
its `build` for a torch module. In each step the loop then calls that module on a
`Batch`, and adds the result, times the penalty's weight, to the loss.

A `Batch` holds the network's features and outputs for the rows of one step. Its `risks`
are the environments' mean losses. Its `total` takes one term for each environment, logs
the terms in the training history, and returns their sum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import loguniform
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from .._core._persistence import VersionedStateMixin
from ._batch import Batch

# A noisy penalty gets its full default weight if a batch has at least this many rows of
# each environment. With fewer rows, more of the penalty is sampling noise. The value is
# a round number just under the 5,000 rows of the CMNIST batches that the default
# weights were chosen on.
_ROWS_FOR_FULL_WEIGHT = 4000


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """The sizes of a fit, which `Penalty.build` receives before training starts.

    Attributes
    ----------
    n_environments : int
        The length of the estimator's ``environments_``.
    n_inputs : int
        The number of values in a row of X.
    n_features : int
        The width of the representation.
    n_classes : int or None
        None in regression.
    generator : torch.Generator
        The fit's own CPU generator, for initialising parameters.
    is_linear : bool
        Whether only the head is trained, so that the representation is fixed.
    """

    n_environments: int
    n_inputs: int
    n_features: int
    n_classes: int | None
    generator: torch.Generator
    is_linear: bool = False


class Penalty(VersionedStateMixin, BaseEstimator):
    """The base class of all penalties, which you subclass to write another.

    A penalty holds only settings, and ``fit`` never changes it. A subclass stores its
    constructor's arguments as scikit-learn estimators do, and implements `forward`. A
    penalty that keeps state between batches, or that has trainable parameters,
    implements `build` instead.

    Attributes
    ----------
    default_weight : float
        The weight that ``penalty_weight="auto"`` gives on large batches.
    default_warmup : float
        The share of the epochs that ``warmup_epochs="auto"`` trains without the
        penalty.
    max_weight : float
        The largest ``penalty_weight`` that makes sense.
    layer : {"output", "representation"}
        The layer that the penalty acts on. A linear model has no representation to
        penalise.
    supports_regression : bool
        Whether the penalty is defined for a continuous target.
    is_noisy : bool
        Whether sampling noise inflates the penalty on small batches. If so, the "auto"
        weight is lower for smaller batches, and is 0 if the environments differ only by
        noise.
    needs_overlap : bool
        Whether the penalty compares similar rows of different environments. If so, the
        "auto" weight is lowered on data with many columns, where few rows are similar.
    hides_environment : bool
        Whether, under ``label_shift="adjust"``, the directions in which the
        environments' mean features differ are projected out after training.
    reads_representation : bool
        Whether the penalty uses ``batch.representation``. If not, a linear model passes
        an empty representation, and so need not convert sparse input to a dense array.

    See Also
    --------
    Batch : What `forward` receives.
    TrainingSetup : What `build` receives.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import Penalty
    >>> class RiskRange(Penalty):
    ...     default_weight = 10.0
    ...
    ...     def forward(self, batch):
    ...         return batch.risks.max() - batch.risks.min()
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier(RiskRange(), max_epochs=5)
    >>> model.fit(X, y, groups=site).penalty_weight_
    10.0
    """

    default_weight: float = 1.0
    default_warmup: float = 0.3
    max_weight: float = float("inf")
    layer: str = "output"
    supports_regression: bool = True
    is_noisy: bool = False
    needs_overlap: bool = False
    hides_environment: bool = False
    reads_representation: bool = True
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {}

    def forward(self, batch: Batch) -> Tensor:
        """Return the penalty of one batch, as a differentiable scalar."""
        raise NotImplementedError(
            f"{type(self).__name__} must implement forward(batch), or build(setup) "
            "if it has state."
        )

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return a fresh module that maps a `Batch` to the penalty, for one fit.

        If the module has parameters, they are trained to minimise the module's value.
        That training uses the full learning rate whatever the penalty's weight is, and
        runs during the warm-up too. When the module is called only to monitor the
        penalty, it is in evaluation mode, and should not change its state.
        """
        return StatelessPenalty(self.forward)

    def auto_weight(self, rows_per_environment: float) -> float:
        """Return the "auto" weight, given a batch's number of rows per environment."""
        if not self.is_noisy:
            return self.default_weight
        share = min(1.0, rows_per_environment / _ROWS_FOR_FULL_WEIGHT)
        return self.default_weight * share

    def auto_warmup(self, *, is_linear_regression: bool) -> float:
        """Return the share of the epochs that passes before the penalty acts."""
        return self.default_warmup

    def search_space(self) -> dict[str, Any]:
        """Return distributions for ``penalty_weight`` and ``penalty__<parameter>``.

        A hyperparameter search draws its candidates from them. By default, the weight
        ranges from a hundredth of `default_weight` to ten times `default_weight`.
        """
        high = min(10 * self.default_weight, self.max_weight)
        return {"penalty_weight": loguniform(self.default_weight / 100, high)}

    def check_classes(
        self, classes: NDArray[np.integer], environments: NDArray[np.integer]
    ) -> None:
        """Raise a ValueError before a fit if the penalty could never act on its rows.

        The arguments hold each training row's class and environment, as indices.
        """


class StatelessPenalty(nn.Module):
    """The torch module of a penalty that is a plain function of the batch.

    To save time, training calls the module only once in every `period` steps. It
    multiplies the penalty's weight by `period` to make up for the skipped steps.
    """

    def __init__(self, function: Callable[[Batch], Tensor], period: int = 1):
        super().__init__()
        self.period = period
        self.function = function

    def forward(self, batch: Batch) -> Tensor:
        return self.function(batch)


class ERM(Penalty):
    """Empirical risk minimisation (ERM): ordinary training, without a penalty.

    It minimises the mean of the environments' risks, where a risk is a mean loss. It is
    the baseline for the other penalties.

    Unlike ``penalty=None`` it needs ``groups``, and every environment counts equally
    however many rows it has. ``penalty_weight`` has no effect on it.

    See Also
    --------
    IRM : A penalty against shortcuts.
    GroupDRO : Minimises the worst risk in place of the mean.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. ERM takes the shortcut, and so does worse than guessing at site 2, where the
    shortcut is reversed.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import ERM
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(ERM(), max_epochs=40, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) < 0.4
    True
    """

    reads_representation = False
    default_weight = 0.0
    default_warmup = 0.0

    def forward(self, batch: Batch) -> Tensor:
        """Return 0, and log a penalty of 0 for each environment."""
        return batch.total(torch.zeros_like(batch.risks))

    def search_space(self) -> dict[str, Any]:
        """Return no distributions, since ERM has no settings to search."""
        return {}
