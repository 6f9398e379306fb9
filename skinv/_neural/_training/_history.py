"""Average an epoch's risks and penalties, for the estimator's ``history_``.

Reading a number back from a GPU waits for all its queued work. So the training loop
adds each batch's values here as tensors, and they are read once, when the epoch ends.

A `Batch` holds one step's rows. Its `environments` are the indices of the environments
that it covers, and its `risks` are their mean losses.
"""

import numpy as np
import torch
from torch import Tensor

from ...penalties import Batch

# The indices of a batch's environments, and a value for each of them.
_Record = tuple[Tensor, Tensor]


class EpochLog:
    """Collects the risk and the penalty of each batch and environment."""

    def __init__(self, n_environments: int):
        self._n_environments = n_environments
        self._penalties: list[Tensor] = []
        self._risks: list[_Record] = []
        self._penalty_terms: list[_Record] = []

    def add(self, batch: Batch, penalty: Tensor | None) -> None:
        """Record one step's risks, and its `penalty` unless that is None."""
        self._risks.append((batch.environments, batch.risks.detach()))
        if penalty is not None:
            self._penalties.append(penalty.detach())

    def add_penalty_terms(self, environments: Tensor, terms: Tensor) -> None:
        """Record what each environment of a batch contributed to the penalty."""
        self._penalty_terms.append((environments, terms))

    def summary(self) -> dict[str, float | list[float]]:
        """Return the epoch's means, under their keys in ``history_``."""
        penalties = torch.stack(self._penalties).tolist()
        return {
            "penalty": sum(penalties) / len(penalties),
            "environment_risks": self._mean_by_environment(self._risks),
            "environment_penalties": self._mean_by_environment(self._penalty_terms),
        }

    def _mean_by_environment(self, records: list[_Record]) -> list[float]:
        """Average the values of each environment; NaN where it has none."""
        means = np.full(self._n_environments, np.nan)
        if len(records) == 1:
            # Small data has hundreds of one-step epochs, so this case is kept quick.
            batch_environments, batch_values = records[0]
            means[batch_environments.tolist()] = batch_values.tolist()
        elif records:
            environments = torch.cat([each for each, _ in records]).cpu().numpy()
            values = torch.cat([each for _, each in records]).cpu().numpy()
            counts = np.bincount(environments, minlength=len(means))
            sums = np.bincount(environments, values, minlength=len(means))
            np.divide(sums, counts, out=means, where=counts > 0)
        return means.tolist()
