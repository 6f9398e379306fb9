"""`train`, this package's entry point: set up skorch's loop for one fit, and run it.

The estimators call it for the fit itself, and for the short pilot fit before it.

skorch is the library whose loop and callbacks run the training. The `TrainingPlan`
holds the settings of the fit, `TrainingData` holds all rows, and `Batches` draws an
epoch's batches from some of those rows.
"""

from collections.abc import Callable, Sequence

import torch
from skorch.callbacks import Callback, EarlyStopping
from torch import nn
from tqdm.auto import tqdm

from ..._core._types import Indices
from ...penalties._batch import class_probabilities
from ._callbacks import AfterWarmup, CosineDecay, EpochBar
from ._data import Batches, TrainingData
from ._loop import TrainingLoop
from ._modules import EncoderWithHead, MLPEncoder
from ._plan import History, TrainingPlan
from ._user_callbacks import UserCallback, check_callbacks, has_scheduler

# What skorch records for its own use, and an estimator's history leaves out.
_SKORCH_ONLY_KEYS = {"batches", "dur", "train_loss_best", "valid_loss_best"}


def train(
    network: EncoderWithHead,
    penalty: nn.Module,
    data: TrainingData,
    rows: Indices,
    held_out_rows: Indices | None,
    plan: TrainingPlan,
    *,
    callbacks: Sequence[UserCallback] = (),
    after_warmup: Callable[[], None] | None = None,
    progress_label: str | None = None,
) -> tuple[History, int]:
    """Train the network in place, on those `rows` of the data.

    `penalty` is the module that `Penalty.build` returns. `held_out_rows` turn early
    stopping on, and a `progress_label` the progress bar. `after_warmup` is called just
    before the penalty sets in.

    Returns a record for each epoch, and the epoch whose weights the network now holds.
    """
    _keep_freed_memory()
    check_callbacks(callbacks, has_held_out=held_out_rows is not None)
    # A batch can be reused in later epochs only if the encoder leaves it unchanged.
    # skinv's MLP does, but a user's encoder may change its input in place.
    may_reuse = isinstance(network.encoder, MLPEncoder)
    batches = Batches(data, rows, plan.batch_size, plan.seed, may_reuse=may_reuse)

    own_callbacks: list[Callback] = []
    if after_warmup is not None:
        own_callbacks.append(AfterWarmup(after_warmup))
    if plan.learning_rate_schedule == "cosine" and not has_scheduler(callbacks):
        n_warmup_steps = plan.warmup_epochs * batches.steps_per_epoch
        n_steps = plan.n_epochs * batches.steps_per_epoch
        own_callbacks.append(CosineDecay(n_warmup_steps, n_steps))
    held_out = None
    if held_out_rows is not None:
        # With `fixed`, every epoch has the same batches, so its loss is comparable.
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
        loop = TrainingLoop(
            network.to(data.dtype),
            penalty.to(data.dtype),
            plan=plan,
            lr=plan.learning_rate,
            max_epochs=plan.n_epochs,
            batch_size=plan.batch_size,
            callbacks=[*own_callbacks, *callbacks],
            predict_nonlinearity=class_probabilities if plan.n_classes else None,
            device=data.device,
            verbose=0,
        )
        loop.fit((batches, held_out))

    network.zero_grad()  # or a fitted encoder would carry its last gradients
    history = [
        {key: value for key, value in epoch.items() if key not in _SKORCH_ONLY_KEYS}
        for epoch in loop.full_history_
    ]
    return history, loop.kept_epoch_


def _keep_freed_memory() -> None:
    """Keep glibc from handing each step's arrays back to the operating system.

    The next step would have to fault those pages in anew. glibc holds on to twice the
    largest block that it has freed, counting blocks under 32 MiB. So this allocates a
    block just below that size, and frees it.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8)
