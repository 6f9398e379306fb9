"""Sums over an epoch's batches, kept on the device until the epoch ends."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...penalties import Batch


class EpochLog:
    """Collects the risk and the penalty of each batch and environment."""

    def __init__(self, n_environments: int):
        self._n_environments = n_environments
        self._penalties: list[Tensor] = []
        self._risks: list[tuple[Tensor, Tensor]] = []
        self._shares: list[tuple[Tensor, Tensor]] = []

    def add(self, batch: Batch, penalty: Tensor | None) -> None:
        self._risks.append((batch.environments, batch.risks.detach()))
        if penalty is not None:
            self._penalties.append(penalty.detach())

    def add_shares(self, environments: Tensor, shares: Tensor) -> None:
        self._shares.append((environments, shares))

    def summary(self) -> dict[str, Any]:
        penalties = torch.stack(self._penalties).tolist()
        return {
            "penalty": sum(penalties) / len(penalties),
            "environment_risks": self._by_environment(self._risks),
            "environment_penalties": self._by_environment(self._shares),
        }

    def _by_environment(self, records: list[tuple[Tensor, Tensor]]) -> list[float]:
        """Average the values of each environment; NaN where it has none."""
        means = np.full(self._n_environments, np.nan)
        if len(records) == 1:
            means[records[0][0].tolist()] = records[0][1].tolist()
        elif records:
            index, values = (
                torch.cat(parts).cpu().numpy() for parts in zip(*records, strict=True)
            )
            counts = np.bincount(index, minlength=len(means))
            sums = np.bincount(index, values, minlength=len(means))
            np.divide(sums, counts, out=means, where=counts > 0)
        return means.tolist()
