"""One training batch, as a penalty sees it.

In each step, the training loop wraps the network's outputs in a `Batch`. The loop
computes the loss from the batch's `risks`, and then passes the batch to the penalty.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from .._kernels import Segments


def class_probabilities(output: Tensor) -> Tensor:
    """Turn logits of shape (rows, 1 or classes) into (rows, classes) probabilities."""
    if output.shape[1] == 1:  # two classes share one logit
        return torch.cat([-output, output], dim=1).sigmoid()
    return output.softmax(dim=1)


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """One training batch as a penalty sees it, with the rows sorted by environment.

    It holds the network's features and outputs, and computes statistics of them by
    environment.

    Parameters
    ----------
    representation : Tensor of shape (rows, features)
        The encoder's output.
    output : Tensor of shape (rows, outputs)
        One logit for two classes, centred logits for more, or the prediction of the
        standardised target.
    targets : Tensor
        Integer class indices of shape (rows,), or the standardised target of shape
        (rows, outputs).
    sizes : sequence of int
        The number of rows of each environment in the batch.
    weights : Tensor of shape (rows,), default=None
        Positive row weights: sample weight times class weight. None means ones.
    environments : Tensor of shape (environments,), default=None
        Each environment's index in the estimator's ``environments_``. A batch may hold
        only some of the environments, in any order. None means 0, 1, ...
    generator : torch.Generator, default=None
        The fit's own CPU generator, for a penalty that samples.
    on_total : callable, default=None
        `total` calls this function with each environment's share of the penalty. The
        training loop passes a function that records the shares in ``history_``.

    Attributes
    ----------
    losses : Tensor of shape (rows,)
        The cross-entropy, or the squared error averaged over outputs.
    risks : Tensor of shape (environments,)
        Each environment's weighted mean loss.
    row_shares : Tensor of shape (rows,)
        The weights, scaled to sum to 1 in each environment.
    row_environments : Tensor of shape (rows,)
        The position in `sizes` of each row's environment.

    Examples
    --------
    >>> import torch
    >>> from skinv.penalties import Batch
    >>> output = torch.tensor([[1.0], [3.0], [2.0]])
    >>> batch = Batch(output, output, targets=torch.zeros(3, 1), sizes=[2, 1])
    >>> batch.risks
    tensor([5., 4.])
    """

    representation: Tensor
    output: Tensor
    targets: Tensor
    sizes: Sequence[int]
    _: KW_ONLY
    # These three are never None once the batch is made, as `__post_init__` fills them.
    weights: Tensor = None  # type: ignore[assignment]
    environments: Tensor = None  # type: ignore[assignment]
    generator: torch.Generator = None  # type: ignore[assignment]
    on_total: Callable[[Tensor], object] | None = None
    losses: Tensor = field(init=False)
    risks: Tensor = field(init=False)
    row_shares: Tensor = field(init=False)
    row_environments: Tensor = field(init=False)
    # `Segments` records which rows belong to each environment, and sums over those
    # rows. Its `index` is the position of each row's environment.
    _segments: Segments = field(init=False)

    def __post_init__(self) -> None:
        """Fill in the defaults, and the statistics that every training step needs.

        The statistics are computed here rather than on first use. Otherwise a penalty
        might be the first to read `risks`, under ``torch.no_grad``, and the training
        loss would then have no gradient.
        """
        device = self.output.device
        if self.weights is None:
            self._set("weights", self.output.new_ones(len(self.output)))
        if self.environments is None:
            self._set("environments", torch.arange(len(self.sizes), device=device))
        if self.generator is None:
            self._set("generator", torch.Generator())

        segments = Segments(self.sizes, device)
        self._set("_segments", segments)
        self._set("sizes", segments.sizes)
        self._set("row_environments", segments.index)
        environment_weights = segments.sum(self.weights)
        self._set("row_shares", self.weights / environment_weights[segments.index])
        self._set("losses", self._losses())
        self._set("risks", self.environment_means(self.losses))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)  # a frozen dataclass refuses assignment

    @property
    def slices(self) -> list[slice]:
        """For each environment, the slice that selects its rows."""
        bounds = accumulate(self.sizes, initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    @property
    def n_classes(self) -> int | None:
        """The number of classes, or None in regression."""
        if self.targets.is_floating_point():
            return None
        return max(2, self.output.shape[1])  # two classes share one logit

    def _losses(self) -> Tensor:
        """Return each row's squared error or cross-entropy."""
        if self.n_classes is None:
            return (self.output - self.targets).square().mean(dim=1)
        if self.output.shape[1] == 1:
            return functional.binary_cross_entropy_with_logits(
                self.output.squeeze(1), self.targets.to(self.output), reduction="none"
            )
        return functional.cross_entropy(self.output, self.targets, reduction="none")

    @property
    def probabilities(self) -> Tensor:
        """The predicted probabilities, of shape (rows, classes)."""
        return class_probabilities(self.output)

    @property
    def one_hot(self) -> Tensor:
        """The one-hot encoded targets, of shape (rows, classes)."""
        n_columns = max(2, self.output.shape[1])
        zeros = self.output.new_zeros(len(self.output), n_columns)
        return zeros.scatter_(1, self.targets[:, None], 1)

    @property
    def residuals(self) -> Tensor:
        """The derivative of each row's loss with respect to its output."""
        if self.n_classes is None:
            return 2 * (self.output - self.targets) / self.output.shape[1]
        if self.output.shape[1] == 1:
            return self.output.sigmoid() - self.targets[:, None]
        return self.output.softmax(dim=1) - self.one_hot

    def environment_sums(self, values: Tensor) -> Tensor:
        """Sum (rows, ...) to (environments, ...), without weights."""
        return self._segments.sum(values)

    def environment_means(self, values: Tensor) -> Tensor:
        """Average (rows, ...) to (environments, ...), with the rows' weights."""
        if values.ndim == 1:
            return self.environment_sums(values * self.row_shares)
        # A weighted mean is the sum of the outer products of the weights and the
        # values. That form uses one matrix product, and makes no weighted copy of the
        # values.
        means = self._segments.outer_sum(self.row_shares[:, None], values.flatten(1))
        return means.view(-1, *values.shape[1:])

    def outer_means(self, left: Tensor, right: Tensor) -> Tensor:
        """Average the rows' outer products by environment, with the rows' weights.

        The shapes (rows, a) and (rows, b) give (environments, a, b).
        """
        return self._segments.outer_sum(left * self.row_shares[:, None], right)

    def center(self, values: Tensor, means: Tensor) -> Tensor:
        """Subtract from each row the entry of `means` for its environment."""
        return values - means.index_select(0, self.row_environments)

    def total(self, shares: Tensor) -> Tensor:
        """Sum the environments' shares of a penalty, and log them in ``history_``."""
        if self.on_total is not None:
            self.on_total(shares.detach())
        return shares.sum()
