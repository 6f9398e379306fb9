"""Turn a network's parameters and the data's size into the settings of one fit.

This is where every "auto" gets its number. ``fit`` makes a `Planner`, and asks it for a
new plan whenever a check before training has changed the penalty or the rows.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

import numpy as np
from scipy import sparse

from .._core._types import Floats, Indices, MatrixLike
from ..penalties import ERM, Penalty
from ._parameters import SharedParameters
from ._training import EncoderWithHead, History, TrainingPlan, rows_per_environment

# The automatic length of a fit, and of early stopping's wait. These are round numbers
# that trade a fit's time against its convergence. They count optimiser steps, so that
# small and large data both converge.
_AUTO_STEPS = 500
_AUTO_PATIENCE_STEPS = 50
# A penalised linear model converges slowly, as its loss is badly conditioned. Its steps
# are cheap, so it gets more of them.
_AUTO_STEPS_LINEAR = 1000
# Large data still gets enough epochs to hold a warm-up and a schedule.
_AUTO_MIN_EPOCHS = 10
_AUTO_MIN_PATIENCE = 3
# Large batches lower a penalty's sampling noise. Still larger batches would take too
# much time and memory.
_AUTO_BATCH_SIZE = 10_000
# A penalty needs two rows of each of two environments.
_MIN_BATCH_SIZE = 4
# A layer's weights are of the order of 1 / sqrt(its inputs), and Adam moves each by
# about the learning rate. A step is to change them by this share, a round number.
_AUTO_RELATIVE_STEP = 0.05
# A warm start begins with at least this share of the learning rate, a round number.
# Otherwise the rate would fall to 0 over many short warm starts in a row.
_MIN_RESUMED_RATE_FACTOR = 0.25

# The L2 weight of the paper that introduced LEIR, which suits data with many rows for
# each column.
DEFAULT_L2_WEIGHT = 1e-3
# The factors and the cap of `noise_matched_l2_weight`. They were tuned on the data
# generators of `benchmarks.sites`, with other random draws than the benchmark reports.
_L2_PER_NOISE = 0.07
_L2_PER_CLASS_SHARE = 0.2
_MAX_L2_WEIGHT = 0.015
# Enough rows to estimate a total variance.
_VARIANCE_ROWS = 1000

_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True, kw_only=True)
class Planner:
    """What the settings of a fit depend on, apart from its penalty and its rows."""

    params: SharedParameters  # the estimator
    network: EncoderWithHead
    efficiency: Floats  # each environment's effective sample size, per row
    auto_l2_weight: float
    n_classes: int | None  # None for regression
    earlier_epochs: History  # the epochs of the fits that a warm start continues
    seed: int

    def plan(self, penalty: Penalty, environment_sizes: Indices) -> TrainingPlan:
        """Resolve every "auto", and refuse settings under which the penalty can't act.

        `environment_sizes` counts each environment's training rows, and may hold zeros.
        """
        params = self.params
        has_rows = environment_sizes > 0
        sizes = environment_sizes[has_rows]
        batch_size = self._batch_size(sizes)
        steps_per_epoch = math.ceil(sizes.sum() / batch_size)

        # A penalty that compares fewer rows is noisier, and so gets a lower weight.
        n_compared = rows_per_environment(sizes, batch_size, self.efficiency[has_rows])
        weight = self._penalty_weight(penalty, n_compared)

        is_penalised_linear = weight > 0 and not self.network.has_trainable_encoder
        auto_steps = _AUTO_STEPS_LINEAR if is_penalised_linear else _AUTO_STEPS
        auto_epochs = max(_AUTO_MIN_EPOCHS, math.ceil(auto_steps / steps_per_epoch))
        n_epochs = int(_resolve(params.max_epochs, auto_epochs))

        warmup_epochs = self._warmup_epochs(penalty, n_epochs, is_penalised_linear)
        if warmup_epochs >= n_epochs and weight > 0:
            raise ValueError(
                f"The warm-up ({warmup_epochs} epochs) lasts as long as the training "
                f"({n_epochs} epochs), so the penalty would never act. Lower "
                "warmup_epochs or raise max_epochs."
            )

        patience_epochs = math.ceil(_AUTO_PATIENCE_STEPS / steps_per_epoch)
        auto_patience = max(_AUTO_MIN_PATIENCE, patience_epochs)
        auto_learning_rate = _auto_learning_rate(self.network)
        return TrainingPlan(
            n_epochs=n_epochs,
            warmup_epochs=min(warmup_epochs, n_epochs - 1),
            batch_size=batch_size,
            penalty_weight=float(weight),
            penalty_ignores_label_shift=_ignores_label_shift(penalty),
            l2_weight=float(_resolve(params.l2_weight, self.auto_l2_weight)),
            learning_rate=float(_resolve(params.learning_rate, auto_learning_rate)),
            learning_rate_schedule=params.learning_rate_schedule,
            initial_rate_factor=_resumed_factor(len(self.earlier_epochs), n_epochs),
            patience=_resolve(params.n_iter_no_change, auto_patience),
            n_classes=self.n_classes,
            n_environments=len(environment_sizes),
            seed=self.seed,
        )

    def _batch_size(self, sizes: Indices) -> int:
        """Return the batch size for environments of these `sizes`, or raise."""
        n_rows = int(sizes.sum())
        requested = _resolve(self.params.batch_size, _AUTO_BATCH_SIZE)
        batch_size = int(min(n_rows, requested))
        if len(sizes) > 1 and batch_size < min(_MIN_BATCH_SIZE, n_rows):
            raise ValueError(
                f"batch_size={batch_size} can't hold two rows of two environments. Use "
                f"{_MIN_BATCH_SIZE} at the very least; penalties work best with "
                "thousands."
            )
        return batch_size

    def _penalty_weight(self, penalty: Penalty, n_compared: float) -> float:
        """Return the penalty's weight, or raise if the given weight is too large.

        `n_compared` is the typical number of an environment's rows in one batch.
        """
        if type(penalty) is ERM:
            return 0.0
        weight = _resolve(self.params.penalty_weight, penalty.auto_weight(n_compared))
        if weight > penalty.max_weight:
            raise ValueError(
                f"penalty_weight={weight} is too large for {penalty!r}, whose weight "
                f"lies in [0, {penalty.max_weight:g}]. Lower it, or use 'auto'."
            )
        return weight

    def _warmup_epochs(
        self, penalty: Penalty, n_epochs: int, is_penalised_linear: bool
    ) -> int:
        """Return how many of this fit's `n_epochs` run without the penalty."""
        # A warm start never repeats the warm-up, and only finishes what is left of it.
        if any(epoch["penalty_weight"] > 0 for epoch in self.earlier_epochs):
            return 0
        is_linear_regression = is_penalised_linear and self.n_classes is None
        auto_share = penalty.auto_warmup(is_linear_regression=is_linear_regression)
        warmup = _resolve(self.params.warmup_epochs, auto_share)
        if not isinstance(warmup, Integral):  # a share of the epochs
            warmup = math.floor(warmup * n_epochs)
        return max(0, int(warmup) - len(self.earlier_epochs))


def noise_matched_l2_weight(X: MatrixLike, rows: Indices, classes: Indices) -> float:
    """Return an L2 weight that keeps a ReLU network from memorising those `rows` of X.

    `classes` has the class of each of the rows.
    """
    # Like the best penalty of a ridge regression, the weight rises with the sampling
    # noise, which is sum(the columns' variances) / rows. Each variance is computed as
    # E[x^2] - E[x]^2, from evenly spaced rows, so that sparse data stays sparse.
    step = 1 + len(rows) // _VARIANCE_ROWS
    sample = sparse.csr_array(X[rows[::step]], dtype=float)
    variances = (sample * sample).mean(axis=0) - sample.mean(axis=0) ** 2
    noise = variances.sum() / len(rows)
    # L2 decay shrinks a hidden unit to 0 unless the risk's gradient outweighs it. The
    # gradient from one class is in proportion to the class's share of the rows. So the
    # weight is capped by the rarest share, or the network would never learn that class.
    _, class_counts = np.unique(classes, return_counts=True)
    rarest_share = class_counts.min() / len(rows)
    weight = min(_L2_PER_NOISE * noise, _L2_PER_CLASS_SHARE * rarest_share)
    return float(np.clip(weight, DEFAULT_L2_WEIGHT, _MAX_L2_WEIGHT))


def _resolve(given: _Number | str, auto: _Number) -> _Number:
    """Return the parameter's value, or `auto` if it is "auto"."""
    return auto if isinstance(given, str) else given


def _ignores_label_shift(penalty: Penalty) -> bool:
    """Tell whether the penalty is to see its batches with the label shift removed."""
    # For a penalty whose largest weight is 1, such as GroupDRO, training minimises
    #     risk + weight * (the penalty's own loss - risk).
    # At a weight of 1 the two risks must cancel, so both must come from the same batch.
    # If the penalty's batch were adjusted for label shift, they would not cancel, and
    # the total could fall without bound. ERM has no penalty, so needs no adjustment.
    replaces_risk = penalty.max_weight == 1
    return type(penalty) is not ERM and not replaces_risk


def _resumed_factor(n_done: int, n_more: int) -> float:
    """Return the share of the full learning rate at which a warm start begins.

    One cosine schedule over both fits would have that value after `n_done` epochs, with
    `n_more` epochs to go.
    """
    factor = (1 + math.cos(math.pi * n_done / (n_done + n_more))) / 2
    return max(_MIN_RESUMED_RATE_FACTOR, factor)


def _auto_learning_rate(network: EncoderWithHead) -> float:
    """Return a learning rate in proportion to the smallest initial weights.

    A layer's initial weights have a size of about 1 / sqrt(fan-in), where the fan-in is
    the number of inputs to one unit. So the layer with the most inputs decides.
    """
    weights = [each for each in network.parameters() if each.ndim > 1]
    fan_in = max(weight[0].numel() for weight in weights)
    return _AUTO_RELATIVE_STEP / math.sqrt(fan_in)
