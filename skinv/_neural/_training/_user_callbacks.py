"""Make the skorch callbacks that a user passes work in skinv's training loop.

The loop differs from skorch's in two ways. It has held-out rows only under early
stopping, so `check_callbacks` raises or warns if a callback needs such rows and there
are none. And it starts with a warm-up, some epochs without the penalty. The network
still uses its shortcuts then, and so scores better than it later will. No such epoch
may be kept as the best.

`net` is the running loop, a skorch net with one more attribute: `net.plan` holds the
settings of the fit, such as the number of warm-up epochs.
"""

import math
import warnings
from collections.abc import Sequence
from typing import TypeAlias

from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    PassthroughScoring,
    Unfreezer,
)

from ._plan import History

# skorch takes a callback alone, or as a pair with its name.
UserCallback: TypeAlias = Callback | tuple[str, Callback]

_SCORERS = (BatchScoring, EpochScoring, PassthroughScoring)
# The keys of the history that are computed on held-out rows.
_HELD_OUT_MONITORS = ("valid_loss", "valid_loss_best", "valid_risk")


def _without_name(entry: UserCallback) -> Callback:
    if isinstance(entry, tuple | list):
        _, callback = entry
        return callback
    return entry


def _has_instance(callbacks: Sequence[UserCallback], kind: type) -> bool:
    return any(isinstance(_without_name(entry), kind) for entry in callbacks)


def has_unfreezer(callbacks: Sequence[UserCallback]) -> bool:
    """Tell whether a callback will make frozen parameters trainable."""
    return _has_instance(callbacks, Unfreezer)


def has_scheduler(callbacks: Sequence[UserCallback]) -> bool:
    """Tell whether a callback sets the learning rate."""
    return _has_instance(callbacks, LRScheduler)


def check_warm_start_callbacks(callbacks: Sequence[UserCallback]) -> None:
    """Raise if a callback would undo a warm start."""
    if _has_instance(callbacks, LoadInitState):
        raise ValueError(
            "The callback LoadInitState would replace the weights that warm_start "
            "continues from. Use one of the two."
        )


def check_callbacks(callbacks: Sequence[UserCallback], *, has_held_out: bool) -> None:
    """Raise for a callback that can't work, and warn of one that would do nothing."""
    for entry in callbacks:
        callback = _without_name(entry)
        name = type(callback).__name__
        if isinstance(callback, InputShapeSetter):
            raise ValueError(
                f"The callback {name} is not supported, as the network is built before "
                "training. Remove it; in an encoder of your own, use "
                "torch.nn.LazyLinear."
            )
        if not has_held_out and _reads_held_out_rows(callback):
            message = (
                f"The callback {name} reads held-out rows, but there are none. Set "
                "early_stopping=True, with a large n_iter_no_change if it should not "
                "stop, or have the callback watch training (on_train=True, or monitor)."
            )
            # A scorer merely records nothing, but the others would fail in mid-fit.
            if not isinstance(callback, _SCORERS):
                raise ValueError(message)
            # The warning points past skinv's own frames, at the user's call of `fit`.
            warnings.warn(message, stacklevel=6)


def _reads_held_out_rows(callback: Callback) -> bool:
    """Return whether the callback monitors or scores the held-out rows."""
    if isinstance(callback, Checkpoint | EarlyStopping | LRScheduler):
        return callback.monitor in _HELD_OUT_MONITORS
    return isinstance(callback, _SCORERS) and not callback.on_train


def _saves_best_epoch(callback: Callback) -> bool:
    # Without a monitor, a checkpoint saves every epoch.
    return isinstance(callback, Checkpoint) and callback.monitor is not None


def selects_best_epoch(callback: Callback) -> bool:
    """Tell whether the callback compares epochs, and so must skip the warm-up."""
    return _saves_best_epoch(callback) or isinstance(callback, EarlyStopping)


def record_skipped_epoch(callback: Callback, net: NeuralNet) -> None:
    """Record that a checkpoint saved nothing in an epoch of the warm-up.

    The loop does not call the checkpoint then, so this writes the entry that the
    checkpoint would have written to the history.
    """
    if _saves_best_epoch(callback) and callback.event_name:
        net.history.record(callback.event_name, False)


class ForgetWarmupScores(Callback):
    """Reset each scoring callback's best score when the warm-up ends."""

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        # The history already has an entry for the epoch that is beginning, so its
        # length is that epoch's number, counted from 1.
        is_first_after_warmup = len(net.history) == net.plan.warmup_epochs + 1
        if not is_first_after_warmup:
            return
        for _, callback in net.callbacks_:
            if not isinstance(callback, _SCORERS):
                continue
            if callback.lower_is_better:
                callback.best_score_ = math.inf
            else:
                callback.best_score_ = -math.inf


def find_kept_epoch(
    callbacks: Sequence[Callback], history: History, restored_history: History
) -> int:
    """Return the epoch, counted from 1, whose weights the network holds after training.

    That is the last epoch, unless a callback has restored the weights of its best
    epoch. If several callbacks have, the last in the list prevails. `history` covers
    all epochs. A checkpoint also cuts the net's history back to its best epoch, and
    `restored_history` is what remains.
    """
    kept = len(history)
    for callback in callbacks:
        if not getattr(callback, "load_best", False):
            continue
        if isinstance(callback, EarlyStopping):
            if callback.best_epoch_ > 0:  # it is 0 if no epoch improved
                kept = callback.best_epoch_
        elif _saves_best_epoch(callback):
            saved = [each["epoch"] for each in history if each.get(callback.event_name)]
            # Without an event name, a checkpoint's saves leave no trace in the history.
            kept = saved[-1] if saved else len(restored_history)
    return kept
