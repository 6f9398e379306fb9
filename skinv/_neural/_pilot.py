"""A pilot fit: a copy of the network, trained briefly and without a penalty.

The checks before a fit use it to find what no test of single columns can, such as a
shortcut that is the product of two columns. The pilot never sees the rows'
environments, so a test that permutes the environments is valid even on the rows that
the pilot was trained on.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._core._types import Indices
from ..penalties import ERM, Batch, Penalty, TrainingSetup
from ._training import (
    BalancedSampler,
    EncoderWithHead,
    TrainingData,
    TrainingPlan,
    forward_pass,
    train,
)

# The test's significance level is 1 / 301.
_N_PERMUTATIONS = 300
# To save time, the pilot runs for an eighth of the fit's epochs. But it takes at
# least this many steps, or it would not find the columns that only matter together.
_EPOCH_DIVISOR = 8
_MIN_STEPS = 60
# An input counts as used if its weights' norm lies this many median absolute deviations
# above the median. For normal noise, that is 3.4 standard deviations.
_USED_MADS = 5


@dataclass(frozen=True)
class Pilot:
    """The briefly trained `network`, with the data and settings of the real fit."""

    network: EncoderWithHead
    data: TrainingData
    rows: Indices  # the training rows
    plan: TrainingPlan
    penalty_setup: TrainingSetup

    def passes_permutation_test(self, penalty: Penalty) -> bool:
        """Tell whether the penalty exceeds all its values under shuffled environments.

        If so, the environments differ in a way that the penalty can detect.
        """
        data = self.data
        setup = self.penalty_setup
        rng = np.random.default_rng(self.plan.seed)
        # One batch is enough. It holds equally many rows of each environment.
        sampler = BalancedSampler(
            self.rows, data.environments, self.plan.batch_size, rng
        )
        inputs, targets = data.take(sampler.draw())
        module = penalty.build(setup).to(data.device, data.dtype).eval()
        with torch.no_grad():
            forward = forward_pass(self.network, inputs, targets, setup.generator)
            # The batch is adjusted so that label shift alone can't raise the penalty.
            batch = forward.without_label_shift()
            observed = float(module(batch))
            for _ in range(_N_PERMUTATIONS):
                is_exceeded = float(module(_shuffled(batch, rng))) < observed
                if not is_exceeded:
                    return False
        return True

    def unused_columns(self, columns: Indices) -> Indices:
        """Return those of the `columns` whose weights in an MLP don't stand out.

        Most of the `columns` must be noise, since the median of their weights' norms is
        taken as the norm of an unused column.
        """
        first_weight = next(self.network.parameters()).detach().cpu()
        norms = first_weight.norm(dim=0).numpy()[columns]
        excess = norms - np.median(norms)
        return columns[excess <= _USED_MADS * np.median(np.abs(excess))]


def train_pilot(
    network: EncoderWithHead,
    data: TrainingData,
    rows: Indices,
    plan: TrainingPlan,
    penalty_setup: TrainingSetup,
) -> Pilot:
    """Train a copy of the network on the `rows`, pooled into one environment."""
    min_epochs = math.ceil(_MIN_STEPS * plan.batch_size / len(rows))
    n_epochs = max(min_epochs, plan.n_epochs // _EPOCH_DIVISOR)
    short_plan = replace(
        plan,
        penalty_weight=0.0,
        warmup_epochs=0,
        n_epochs=min(n_epochs, plan.n_epochs),
        learning_rate_schedule="constant",
    )
    # With its own generator, the pilot leaves the real fit's random draws as they are.
    setup = replace(penalty_setup, generator=torch.Generator().manual_seed(plan.seed))
    copied = deepcopy(network)
    train(copied, ERM().build(setup), data.pooled(), rows, None, short_plan)
    return Pilot(copied.eval(), data, rows, plan, setup)


def _shuffled(batch: Batch, rng: np.random.Generator) -> Batch:
    """Shuffle the environments, which are fixed blocks of a batch, by moving rows."""
    order = torch.from_numpy(rng.permutation(len(batch.targets)))
    return replace(
        batch,
        representation=batch.representation[order],
        output=batch.output[order],
        targets=batch.targets[order],
        weights=batch.weights[order],
    )
