"""Turn an estimator's parameters and the data's size into the settings of a fit."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from .._core._types import Floats, Indices, MatrixLike
from ..penalties import ERM, Penalty
from ._training import EncoderWithHead, TrainingPlan, rows_per_environment

# Counted in optimiser steps, so that small and large data both converge.
_AUTO_STEPS = 500
# A penalised linear model must follow a narrow valley, and its steps are cheap.
_AUTO_STEPS_LINEAR = 1000
_AUTO_PATIENCE_STEPS = 50
_AUTO_MIN_EPOCHS = 10
_AUTO_MIN_PATIENCE = 3
_AUTO_BATCH_SIZE = 10_000

# The paper's weight, which suits data with many rows for each column.
DEFAULT_L2_WEIGHT = 1e-3
# These were chosen on other draws of the sets of `benchmarks.sites` than it reports.
_L2_PER_NOISE = 0.07
_L2_PER_SHARE = 0.2
_MOST_L2_WEIGHT = 0.015
_VARIANCE_ROWS = 1000


def plan_training(
    params: dict[str, Any],
    penalty: Penalty,
    environment_sizes: Indices,
    *,
    network: EncoderWithHead,
    efficiency: Floats,
    auto_l2_weight: float,
    n_classes: int | None,
    earlier: list[dict[str, Any]],
    seed: int,
) -> TrainingPlan:
    """Resolve every "auto", and refuse settings under which the penalty can't act.

    `efficiency` is the share of each environment's rows that a penalty can use, and
    `earlier` is the history that a warm start continues.
    """

    def given_or(name: str, auto: Any) -> Any:
        return auto if isinstance(params[name], str) else params[name]

    sizes = environment_sizes[environment_sizes > 0]
    n_rows = int(sizes.sum())
    batch_size = int(min(n_rows, given_or("batch_size", _AUTO_BATCH_SIZE)))
    if len(sizes) > 1 and batch_size < min(4, n_rows):
        raise ValueError(
            f"batch_size={batch_size} can't hold two rows of two environments. Use 4 "
            "at the very least; penalties work best with thousands."
        )
    steps = math.ceil(n_rows / batch_size)

    n_compared = rows_per_environment(
        sizes, batch_size, efficiency[environment_sizes > 0]
    )
    auto_weight = penalty.auto_weight(n_compared)
    weight = 0 if type(penalty) is ERM else given_or("penalty_weight", auto_weight)
    if weight > penalty.max_weight:
        raise ValueError(
            f"penalty_weight={weight} is too large for {penalty!r}, whose weight lies "
            f"in [0, {penalty.max_weight:g}]. Lower it, or use 'auto'."
        )

    is_cramped = weight > 0 and not network.has_trainable_encoder
    auto_steps = _AUTO_STEPS_LINEAR if is_cramped else _AUTO_STEPS
    auto_epochs = max(_AUTO_MIN_EPOCHS, math.ceil(auto_steps / steps))
    n_epochs = int(given_or("max_epochs", auto_epochs))

    auto_warmup = penalty.auto_warmup(is_linear_regression=is_cramped and not n_classes)
    warmup = given_or("warmup_epochs", auto_warmup)
    if not isinstance(warmup, Integral):
        warmup = math.floor(warmup * n_epochs)
    warmup = max(0, int(warmup) - len(earlier))
    if any(epoch["penalty_weight"] for epoch in earlier):
        warmup = 0
    if warmup >= n_epochs and weight > 0:
        raise ValueError(
            f"The warm-up ({warmup} epochs) lasts as long as the training ({n_epochs} "
            "epochs), so the penalty would never act. Lower warmup_epochs or raise "
            "max_epochs."
        )

    auto_patience = max(_AUTO_MIN_PATIENCE, math.ceil(_AUTO_PATIENCE_STEPS / steps))
    return TrainingPlan(
        n_epochs=n_epochs,
        warmup_epochs=min(warmup, n_epochs - 1),
        batch_size=batch_size,
        penalty_weight=float(weight),
        compares_environments=_compares_environments(penalty),
        l2_weight=float(given_or("l2_weight", auto_l2_weight)),
        learning_rate=float(given_or("learning_rate", _auto_learning_rate(network))),
        learning_rate_schedule=params["learning_rate_schedule"],
        first_rate=_resumed_rate(len(earlier), n_epochs),
        patience=given_or("n_iter_no_change", auto_patience),
        n_classes=n_classes,
        n_environments=len(environment_sizes),
        seed=seed,
    )


def noise_matched_l2_weight(X: MatrixLike, rows: Indices, classes: Indices) -> float:
    """Return an L2 weight that keeps a ReLU network from learning its rows by heart.

    As a ridge regression's best penalty does, it rises with the sampling noise: the
    total variance of X over the rows. But a hidden unit grows only where the risk's
    gradient exceeds the weight, and a class's gradient is in proportion to its share.
    """
    sample = sparse.csr_array(X[rows[:: 1 + len(rows) // _VARIANCE_ROWS]], dtype=float)
    variances = (sample * sample).mean(axis=0) - sample.mean(axis=0) ** 2
    noise = variances.sum() / len(rows)
    rarest_share = np.unique(classes, return_counts=True)[1].min() / len(rows)
    weight = min(_L2_PER_NOISE * noise, _L2_PER_SHARE * rarest_share)
    return float(np.clip(weight, DEFAULT_L2_WEIGHT, _MOST_L2_WEIGHT))


def _compares_environments(penalty: Penalty) -> bool:
    # One that replaces the risk subtracts it, and so must see the very one that was
    # added. At other class shares, the difference could fall without bound.
    replaces_risk = penalty.max_weight == 1
    return type(penalty) is not ERM and not replaces_risk


def _resumed_rate(n_done: int, n_more: int) -> float:
    """Return where a cosine over both fits would stand, as a share of the full rate."""
    # The floor keeps many short fits in a row from coming to a halt.
    return max(0.25, (1 + math.cos(math.pi * n_done / (n_done + n_more))) / 2)


def _auto_learning_rate(network: EncoderWithHead) -> float:
    # Adam moves every weight by about this much per step, and a layer's weights are
    # of the order of 1 / sqrt(its inputs).
    fan_in = max(
        weight[0].numel() for weight in network.parameters() if weight.ndim > 1
    )
    return 0.05 / math.sqrt(fan_in)
