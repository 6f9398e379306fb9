"""The skorch callbacks behind a fit."""

import math
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from skorch.callbacks import Callback
from tqdm.auto import tqdm

from ...exceptions import DivergenceError
from ._modules import encode


class CosineDecay(Callback):
    """Hold the learning rate during warm-up, then lower it along half a cosine."""

    def __init__(self, n_warmup_steps: int, n_steps: int):
        self.n_warmup_steps = n_warmup_steps
        self.n_steps = n_steps

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            n_decayed = max(0, net.n_steps_ - self.n_warmup_steps)
            progress = n_decayed / (self.n_steps - self.n_warmup_steps)
            share = net.plan.first_rate * (1 + math.cos(math.pi * progress)) / 2
            for group in net.optimizer_.param_groups:
                group["lr"] = net.lr * share


class RestartAfterWarmup(Callback):
    """Make Adam forget the warm-up when the penalty sets in.

    The loss changes its scale there, and stale moments would misjudge the step size
    for hundreds of steps.
    """

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if len(net.history) == net.plan.warmup_epochs + 1 and net.penalty_weight > 0:
            for weight in net.module_.parameters():
                net.optimizer_.state.pop(weight, None)


class AfterWarmup(Callback):
    """Call ``observe()`` at the end of the last epoch without the penalty."""

    def __init__(self, observe: Callable[[], None]):
        self.observe = observe

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if len(net.history) == net.plan.warmup_epochs:
            self.observe()

    def __getstate__(self) -> dict[str, Any]:
        # skorch's Checkpoint can pickle the whole net, and `observe` knows all rows.
        return {"observe": type(None)}


class FlushTinyWeights(Callback):
    """Zero the weights, and Adam's moments, that decay has all but removed.

    Left alone they become denormal numbers, on which many processors are slow.
    """

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training and net.n_steps_ % 50 == 0:
            for weight, state in net.optimizer_.state.items():
                is_tiny = weight.detach().abs() < 1e-12
                weight.detach().masked_fill_(is_tiny, 0)
                for moment in (state["exp_avg"], state["exp_avg_sq"]):
                    moment.masked_fill_(moment.abs() < 1e-30, 0)
                state["exp_avg"].masked_fill_(is_tiny, 0)


class StopOnDivergence(Callback):
    """Raise once the loss is not finite, or the risk has grown a millionfold."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = net.history[-1]
        first_risk = net.history[0]["batches"][0]["train_risk"]
        if not math.isfinite(epoch["train_loss"]):
            self._raise(net, f"the loss is {epoch['train_loss']}")
        if epoch["risk"] > 1e6 * max(1.0, first_risk):
            self._raise(net, f"the loss has grown to {epoch['risk']:.3g}")

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if not all(torch.isfinite(weight).all() for weight in net.module_.parameters()):
            self._raise(net, "the last step left weights that are not finite")

    @staticmethod
    def _raise(net: Any, symptom: str) -> None:
        raise DivergenceError(
            f"Training diverged in epoch {len(net.history)}: {symptom}. Lower "
            f"learning_rate (now {net.lr:g}) or penalty_weight, and scale the "
            "features, for example with StandardScaler."
        )


class WatchEncoder(Callback):
    """Call ``observe(epoch, representation of X)`` about 25 times in a fit."""

    def __init__(self, X: NDArray[Any], observe: Callable[[int, NDArray[Any]], None]):
        self.X = X
        self.observe = observe

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = len(net.history)
        if epoch == 1 or (net.max_epochs - epoch) % math.ceil(net.max_epochs / 24) == 0:
            module = net.module_.eval()
            self.observe(
                epoch, encode(module.encoder, self.X, module.head.weight.device)
            )


class EpochBar(Callback):
    """Advance a progress bar, with the risk and the penalty beside it."""

    def __init__(self, bar: tqdm):
        self.bar = bar

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        shown = {name: f"{net.history[-1][name]:.3g}" for name in ("risk", "penalty")}
        self.bar.set_postfix(shown, refresh=False)
        self.bar.update()

    def __getstate__(self) -> dict[str, Any]:
        # skorch's Checkpoint can pickle the whole net, and a bar holds a stream.
        return {"bar": tqdm(disable=True)}
