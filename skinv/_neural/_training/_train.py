"""Set up the loop and its callbacks for one fit, and run it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from skorch.callbacks import (
    EarlyStopping,
    LRScheduler,
)
from torch import nn
from tqdm.auto import tqdm

from ..._core._types import Indices
from ...penalties._batch import class_probabilities
from ._callbacks import (
    AfterWarmup,
    CosineDecay,
    EpochBar,
)
from ._compatibility import (
    check_callbacks,
)
from ._data import Batches, TrainingData
from ._loop import TrainingLoop
from ._modules import EncoderWithHead, MLPEncoder
from ._plan import TrainingPlan

_UNRECORDED = {"batches", "dur", "train_loss_best", "valid_loss_best"}


def _keep_freed_pages() -> None:
    """Keep glibc from returning a step's arrays to the system, to fault in anew.

    It holds on to twice the largest block it has freed, counting blocks under 32 MiB.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8)


def train(
    network: EncoderWithHead,
    penalty: nn.Module,
    data: TrainingData,
    rows: Indices,
    held_out_rows: Indices | None,
    plan: TrainingPlan,
    *,
    callbacks: Sequence[Any] = (),
    after_warmup: Callable[[], None] | None = None,
    progress_label: str | None = None,
) -> tuple[list[dict[str, Any]], int]:
    """Train the network in place. Return a record per epoch, and the epoch it keeps."""
    _keep_freed_pages()
    callbacks = check_callbacks(callbacks, has_held_out=held_out_rows is not None)
    may_repeat = isinstance(network.encoder, MLPEncoder)  # others may work in place
    batches = Batches(data, rows, plan.batch_size, plan.seed, may_repeat=may_repeat)
    held_out = None
    own_callbacks = [AfterWarmup(after_warmup)] if after_warmup else []
    is_scheduled = any(isinstance(each, LRScheduler) for _, each in callbacks)
    if plan.learning_rate_schedule == "cosine" and not is_scheduled:
        steps = batches.steps_per_epoch
        decay = CosineDecay(plan.warmup_epochs * steps, plan.n_epochs * steps)
        own_callbacks.append(decay)
    if held_out_rows is not None:
        held_out = Batches(data, held_out_rows, plan.batch_size, plan.seed, fixed=True)
        stopping = EarlyStopping(patience=plan.patience, threshold=0, load_best=True)
        own_callbacks.append(stopping)

    with tqdm(
        total=plan.n_epochs,
        desc=progress_label,
        unit="epoch",
        disable=progress_label is None,
    ) as bar:
        if progress_label is not None:
            own_callbacks.append(EpochBar(bar))
        net = TrainingLoop(
            network.to(data.dtype),
            penalty.to(data.dtype),
            plan=plan,
            lr=plan.learning_rate,
            max_epochs=plan.n_epochs,
            batch_size=plan.batch_size,
            callbacks=[*own_callbacks, *((n, c) if n else c for n, c in callbacks)],
            predict_nonlinearity=class_probabilities if plan.n_classes else None,
            device=data.device,
            verbose=0,
        )
        net.fit((batches, held_out))
    network.zero_grad()
    history = [
        {key: value for key, value in epoch.items() if key not in _UNRECORDED}
        for epoch in net.full_history_
    ]
    return history, net.kept_epoch_
