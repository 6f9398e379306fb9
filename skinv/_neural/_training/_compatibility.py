"""What skorch's own callbacks need, in a fit that has a warm-up."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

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

_SCORERS = BatchScoring | EpochScoring | PassthroughScoring


def _named(given: Sequence[Any]) -> list[Any]:
    return [each if isinstance(each, tuple | list) else (None, each) for each in given]


def thaws(given: Sequence[Any]) -> bool:
    return any(isinstance(callback, Unfreezer) for _, callback in _named(given))


def refuse_loading(given: Sequence[Any]) -> None:
    if any(isinstance(callback, LoadInitState) for _, callback in _named(given)):
        raise ValueError(
            "The callback LoadInitState would replace the weights that warm_start "
            "continues from. Use one of the two."
        )


def check_callbacks(given: Sequence[Any], *, has_held_out: bool) -> list[Any]:
    """Refuse those that can't work, and pair the rest with their names or None."""
    named = _named(given)
    for _, callback in named:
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
            if not isinstance(callback, _SCORERS):
                raise ValueError(message)
            warnings.warn(message, stacklevel=5)  # it only scores nothing
    return named


def _reads_held_out_rows(callback: Any) -> bool:
    if isinstance(callback, Checkpoint | EarlyStopping | LRScheduler):
        return callback.monitor in ("valid_loss", "valid_loss_best", "valid_risk")
    return isinstance(callback, _SCORERS) and not callback.on_train


def sits_out_warmup(callback: Any, net: Any) -> bool:
    """Tell whether to skip it at the end of an epoch of the warm-up.

    The shortcut is still in use there, so such an epoch would win by any score.
    """
    if isinstance(callback, Checkpoint) and callback.monitor is not None:
        if callback.event_name:
            net.history.record(callback.event_name, False)
        return True
    return isinstance(callback, EarlyStopping)


class ForgetWarmupScores(Callback):
    """Start the contest for the best score anew when the warm-up ends."""

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if len(net.history) == net.plan.warmup_epochs + 1:
            for _, callback in net.callbacks_:
                if isinstance(callback, _SCORERS):
                    callback.best_score_ = math.inf * (
                        1 if callback.lower_is_better else -1
                    )


def kept_epoch(callbacks: Sequence[Any], history: Any, restored: Any) -> int:
    """Return the epoch whose weights the last callback to restore any has left."""
    epoch = len(history)
    for callback in callbacks:
        if not getattr(callback, "load_best", False):
            continue
        if isinstance(callback, EarlyStopping):
            epoch = callback.best_epoch_ or epoch
        elif isinstance(callback, Checkpoint) and callback.monitor is not None:
            saved = [each["epoch"] for each in history if each.get(callback.event_name)]
            epoch = saved[-1] if saved else len(restored)
    return epoch
