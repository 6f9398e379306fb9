"""A short fit that ignores the environments, and so can test them fairly."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._core._types import Indices
from ..penalties import ERM, Penalty, TrainingSetup
from ._training import EncoderWithHead, TrainingData, TrainingPlan, train
from ._training._forward import forward_pass
from ._training._sampling import BalancedSampler

_SHUFFLES, _LEAST_STEPS = 300, 60


class Pilot:
    """Trains a copy of the network on a part of the plan, when first asked."""

    def __init__(
        self,
        network: EncoderWithHead,
        data: TrainingData,
        rows: Indices,
        plan: TrainingPlan,
        setup: TrainingSetup,
    ):
        self._untrained, self._data, self._rows = network, data, rows
        self._plan = plan
        self._setup = replace(setup, generator=torch.Generator().manual_seed(plan.seed))

    @cached_property
    def network(self) -> EncoderWithHead:
        network, data = deepcopy(self._untrained), self._data.pooled()
        # Fewer steps would not find the columns that only matter together.
        enough = math.ceil(_LEAST_STEPS * self._plan.batch_size / len(self._rows))
        n_epochs = min(self._plan.n_epochs, max(enough, self._plan.n_epochs // 8))
        plan = replace(
            self._plan,
            penalty_weight=0.0,
            warmup_epochs=0,
            n_epochs=n_epochs,
            learning_rate_schedule="constant",
        )
        train(network, ERM().build(self._setup), data, self._rows, None, plan)
        return network.eval()

    def sees(self, penalty: Penalty) -> bool:
        """Tell whether the penalty tops all its values under shuffled environments."""
        network, data, plan = self.network, self._data, self._plan
        rng = np.random.default_rng(plan.seed)
        sampler = BalancedSampler(self._rows, data.environments, plan.batch_size, rng)
        inputs, targets = data.take(*sampler.draw())
        module = penalty.build(self._setup).to(data.device, data.dtype).eval()
        with torch.no_grad():
            forward = forward_pass(network, inputs, targets, self._setup.generator)
            batch = forward.for_comparing()

            def value(order: Tensor | slice) -> float:
                shuffled = replace(
                    batch,
                    representation=batch.representation[order],
                    output=batch.output[order],
                    targets=batch.targets[order],
                    weights=batch.weights[order],
                )
                return float(module(shuffled))

            observed = value(slice(None))
            orders = (rng.permutation(len(targets)) for _ in range(_SHUFFLES))
            return all(value(torch.from_numpy(order)) < observed for order in orders)

    def unused(self, columns: Indices) -> Indices:
        """Drop those that it leans on: a column may matter only beside another."""
        first = next(self.network.parameters()).detach().cpu()
        sizes = first.norm(dim=0).numpy()[columns]
        excess = sizes - np.median(sizes)
        return columns[excess <= 5 * np.median(np.abs(excess))]
