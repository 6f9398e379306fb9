"""The record of one training batch, as a penalty sees it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from .._kernels import Segments


def class_probabilities(output: Tensor) -> Tensor:
    """Turn one logit, or one per class, into a probability per class."""
    if output.shape[1] == 1:
        return torch.cat([-output, output], dim=1).sigmoid()
    return output.softmax(dim=1)


class Batch:
    """What the network made of one batch, with the rows sorted by environment.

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
        Each one's index in the estimator's ``environments_``. A batch may hold only
        some of them, in any order. None means 0, 1, ...
    generator : torch.Generator, default=None
        The fit's own CPU generator, for a penalty that samples.

    Examples
    --------
    >>> import torch
    >>> from skinv.penalties import Batch
    >>> output = torch.tensor([[1.0], [3.0], [2.0]])
    >>> batch = Batch(output, output, targets=torch.zeros(3, 1), sizes=[2, 1])
    >>> batch.risks
    tensor([5., 4.])
    """

    def __init__(
        self,
        representation: Tensor,
        output: Tensor,
        targets: Tensor,
        sizes: Sequence[int],
        *,
        weights: Tensor | None = None,
        environments: Tensor | None = None,
        generator: torch.Generator | None = None,
    ):
        self.representation = representation
        self.output = output
        self.targets = targets
        self.sizes = tuple(sizes)
        self.weights = output.new_ones(len(output)) if weights is None else weights
        if environments is None:
            environments = torch.arange(len(sizes), device=output.device)
        self.environments = environments
        self.generator = torch.Generator() if generator is None else generator
        self._segments = Segments(self.sizes, output.device)
        self._penalty_shares: Tensor | None = None

    @property
    def slices(self) -> list[slice]:
        """The rows of each environment."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @property
    def n_classes(self) -> int | None:
        """The number of classes, or None in regression."""
        if self.targets.is_floating_point():
            return None
        return max(2, self.output.shape[1])

    @cached_property
    def losses(self) -> Tensor:
        """Each row's cross-entropy, or its squared error averaged over outputs."""
        if self.n_classes is None:
            return (self.output - self.targets).square().mean(dim=1)
        if self.output.shape[1] == 1:
            return functional.binary_cross_entropy_with_logits(
                self.output.squeeze(1), self.targets.to(self.output), reduction="none"
            )
        return functional.cross_entropy(self.output, self.targets, reduction="none")

    @cached_property
    def risks(self) -> Tensor:
        """Each environment's weighted mean loss."""
        return self.environment_means(self.losses)

    @cached_property
    def residuals(self) -> Tensor:
        """The derivative of each row's loss with respect to its output."""
        if self.n_classes is None:
            return 2 * (self.output - self.targets) / self.output.shape[1]
        if self.output.shape[1] == 1:
            return self.output.sigmoid() - self.targets[:, None]
        return self.output.softmax(dim=1) - self._one_hot

    def environment_means(self, values: Tensor) -> Tensor:
        """Average (rows, ...) to (environments, ...), with the rows' weights."""
        if values.ndim == 1:
            return self._segments.sum(values * self._row_shares)
        means = self._segments.outer_sum(self._row_shares[:, None], values.flatten(1))
        return means.view(-1, *values.shape[1:])

    def total(self, shares: Tensor) -> Tensor:
        """Add up each environment's share of a penalty, and log the shares."""
        self._penalty_shares = shares.detach()
        return shares.sum()

    def _outer_means(self, left: Tensor, right: Tensor) -> Tensor:
        """Average each row's outer product, without forming one per row."""
        return self._segments.outer_sum(left * self._row_shares[:, None], right)

    def _center(self, values: Tensor, means: Tensor) -> Tensor:
        """Subtract from each row the mean of its environment."""
        return values - means.index_select(0, self._segments.index)

    @cached_property
    def _row_shares(self) -> Tensor:
        return self.weights / self._segments.sum(self.weights)[self._segments.index]

    @cached_property
    def _one_hot(self) -> Tensor:
        empty = self.output.new_zeros(len(self.output), max(2, self.output.shape[1]))
        return empty.scatter_(1, self.targets[:, None], 1)
