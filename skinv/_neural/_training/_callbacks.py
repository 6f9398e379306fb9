"""The skorch callbacks that skinv itself adds to a fit.

Each hook receives the running `TrainingLoop`, a skorch net, as `net`. Besides skorch's
attributes it has `plan`, the settings of the fit, and `n_steps_`, the optimiser steps
so far. While an epoch runs, ``len(net.history)`` is its number, counted from 1.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from skorch import NeuralNet
from skorch.callbacks import Callback
from tqdm.auto import tqdm

from ...exceptions import DivergenceError
from ._modules import encode

# float32 turns subnormal below 1e-38. These limits leave room for products of tiny
# numbers, and for the decay between two runs of `FlushTinyWeights`.
_TINY_WEIGHT = 1e-12
_TINY_MOMENT = 1e-30
_STEPS_BETWEEN_FLUSHES = 50
# A fit has diverged if its risk grows by this factor. It is a round number, far above
# the brief spikes of a fit that recovers.
_DIVERGED_RISK_RATIO = 1e6
# `WatchEncoder` looks often enough for a smooth plot. Each look costs a pass through
# the encoder.
_WATCHED_INTERVALS = 24


class CosineDecay(Callback):
    """Hold the learning rate during warm-up, then lower it along half a cosine."""

    def __init__(self, n_warmup_steps: int, n_steps: int):
        self.n_warmup_steps = n_warmup_steps
        self.n_steps = n_steps

    def on_batch_begin(
        self, net: NeuralNet, training: bool = False, **kwargs: object
    ) -> None:
        if not training:
            return
        steps_since_warmup = max(0, net.n_steps_ - self.n_warmup_steps)
        progress = steps_since_warmup / (self.n_steps - self.n_warmup_steps)
        factor = net.plan.initial_rate_factor * (1 + math.cos(math.pi * progress)) / 2
        for group in net.optimizer_.param_groups:
            group["lr"] = net.lr * factor


class RestartAfterWarmup(Callback):
    """Reset Adam's moment estimates when the penalty sets in.

    The loss changes its scale there, and stale moments would misjudge the step size
    for hundreds of steps.
    """

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        is_first_after_warmup = len(net.history) == net.plan.warmup_epochs + 1
        if is_first_after_warmup and net.penalty_weight > 0:
            for weight in net.module_.parameters():
                net.optimizer_.state.pop(weight, None)


class AfterWarmup(Callback):
    """Call ``observe()`` at the end of the last epoch without the penalty."""

    def __init__(self, observe: Callable[[], None]):
        self.observe = observe

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        if len(net.history) == net.plan.warmup_epochs:
            self.observe()

    def __getstate__(self) -> dict[str, object]:
        # skorch's Checkpoint can pickle the whole net, and `observe` refers to all the
        # training rows. NoneType stands in, since calling it does nothing.
        return {"observe": type(None)}


class FlushTinyWeights(Callback):
    """Zero the weights, and Adam's moments, that weight decay has all but removed.

    Left alone they become subnormal floats, on which many processors are slow.
    """

    def on_batch_end(
        self, net: NeuralNet, training: bool = False, **kwargs: object
    ) -> None:
        if not training or net.n_steps_ % _STEPS_BETWEEN_FLUSHES != 0:
            return
        for weight, state in net.optimizer_.state.items():
            is_tiny = weight.detach().abs() < _TINY_WEIGHT
            weight.detach().masked_fill_(is_tiny, 0)
            for moment in (state["exp_avg"], state["exp_avg_sq"]):
                moment.masked_fill_(moment.abs() < _TINY_MOMENT, 0)
            # Clear a flushed weight's momentum too, or it would move off zero again.
            state["exp_avg"].masked_fill_(is_tiny, 0)


class StopOnDivergence(Callback):
    """Raise once the loss is not finite, or the risk has grown a millionfold."""

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        epoch = net.history[-1]
        first_risk = net.history[0]["batches"][0]["train_risk"]
        if not math.isfinite(epoch["train_loss"]):
            self._raise(net, f"the loss is {epoch['train_loss']}")
        if epoch["risk"] > _DIVERGED_RISK_RATIO * max(1.0, first_risk):
            self._raise(net, f"the loss has grown to {epoch['risk']:.3g}")

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        # A loss is measured before its step, so no loss shows what the last step did.
        if not all(torch.isfinite(weight).all() for weight in net.module_.parameters()):
            self._raise(net, "the last step left weights that are not finite")

    @staticmethod
    def _raise(net: NeuralNet, symptom: str) -> NoReturn:
        raise DivergenceError(
            f"Training diverged in epoch {len(net.history)}: {symptom}. Lower "
            f"learning_rate (now {net.lr:g}) or penalty_weight, and scale the "
            "features, for example with StandardScaler."
        )


class WatchEncoder(Callback):
    """Call ``observe(epoch, representation of X)`` about 25 times in a fit.

    The plots of training in `skinv.inspection` use it.
    """

    def __init__(self, X: NDArray[Any], observe: Callable[[int, NDArray[Any]], None]):
        self.X = X
        self.observe = observe

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        epoch = len(net.history)
        interval = math.ceil(net.max_epochs / _WATCHED_INTERVALS)
        # Counted back from the end, so that the last epoch is among them.
        is_due = (net.max_epochs - epoch) % interval == 0
        if epoch == 1 or is_due:
            network = net.module_.eval()
            device = network.head.weight.device
            self.observe(epoch, encode(network.encoder, self.X, device))


class EpochBar(Callback):
    """Advance a progress bar, with the risk and the penalty beside it."""

    def __init__(self, bar: tqdm):
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        epoch = net.history[-1]
        shown = {name: f"{epoch[name]:.3g}" for name in ("risk", "penalty")}
        self.bar.set_postfix(shown, refresh=False)
        self.bar.update()

    def __getstate__(self) -> dict[str, object]:
        # skorch's Checkpoint can pickle the whole net, and a bar holds a stream.
        return {"bar": tqdm(disable=True)}
