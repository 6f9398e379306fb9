"""The training loop: a skorch net that minimises the risk plus a penalty, with Adam.

The risk is the mean of the environments' mean losses. The first epochs are a warm-up,
in which the penalty's weight is 0. Building on skorch's `NeuralNet` lets users pass
skorch's callbacks, and most methods here override one of its hooks. Only `train`, in
`_train.py`, creates the loop.

`plan` holds the settings of the fit. `Batches` yields the batches of one epoch, each a
pair of `Inputs` and targets. `EpochLog` averages an epoch's risks and penalties for the
history. The network's `intercepts`, if it has any, adjust for label shift.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, ParamMapper
from skorch.utils import TeeGenerator
from torch import Tensor

from ..._core._types import Indices, MatrixLike
from ._callbacks import FlushTinyWeights, RestartAfterWarmup, StopOnDivergence
from ._data import Batches, Inputs
from ._forward import ForwardPass, forward_pass
from ._history import EpochLog
from ._plan import TrainingPlan
from ._user_callbacks import (
    ForgetWarmupScores,
    find_kept_epoch,
    record_skipped_epoch,
    selects_best_epoch,
)

# A penalty's gradient falls by orders of magnitude once it is nearly met. By default,
# Adam averages the squared gradients over about 1,000 steps (0.999), so its steps would
# then become tiny. The value 0.98 averages over 50 steps.
_ADAM_BETAS = (0.9, 0.98)

_Batch = tuple[Inputs, Tensor]
_Datasets = tuple[Batches, Batches | None]  # the training rows, and any held-out rows
_Step = dict[str, Tensor]  # a step's "loss", "risk" and "y_pred"


class _StoppedEarly(Exception):
    """Early stopping has ended the training."""


class TrainingLoop(NeuralNet):
    """Minimises (risk + l2_weight * sum(w^2) + weight * penalty) / max(1, weight).

    The division keeps the loss of about unit size under a large penalty weight.
    skorch's `module_` is an `EncoderWithHead`, and its `criterion_` is the penalty's
    module. A penalty with parameters of its own, such as DANN's discriminator, is an
    adversary: they are trained on the penalty alone, also during the warm-up.
    """

    def __init__(self, *args: Any, plan: TrainingPlan, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.plan = plan
        self._log = EpochLog(plan.n_environments)
        self._may_freeze = False  # whether a callback may freeze layers in mid-fit
        self._listeners: dict[str, list[Callback]] = {}  # by the name of the hook
        self._lowest_losses: dict[str, float] = {}  # by their key in the history
        self._last_penalty: Tensor | float = 0.0

    # Setting up and running a fit

    def fit(self, X: _Datasets, y: None = None, **fit_params: object) -> Self:
        """Like skorch's, but Ctrl-C is not mistaken for the end of training."""
        training_batches, _ = X
        self.initialize()
        self.module_.train()
        callbacks = [callback for _, callback in self.callbacks_]
        self._may_freeze = any(isinstance(each, ParamMapper) for each in callbacks)
        self.notify("on_train_begin", X=training_batches, y=None)

        # LoadInitState may just have loaded a run's history. Only that run's remaining
        # epochs are then trained.
        n_epochs_done = len(self.history)
        self._steps_per_epoch = training_batches.steps_per_epoch
        self.n_steps_ = n_epochs_done * self._steps_per_epoch
        # A costly penalty may ask to act only on every few steps. But every epoch needs
        # one value of the penalty, for the history.
        requested_period = getattr(self.criterion_, "period", 1)
        self._penalty_period = min(requested_period, self._steps_per_epoch)
        with suppress(_StoppedEarly):
            self.fit_loop(X, epochs=self.max_epochs - n_epochs_done)

        # A checkpoint that restores its best epoch replaces `history` by a shorter one.
        self.full_history_ = self.history
        self.notify("on_train_end", X=training_batches, y=None)
        self.kept_epoch_ = find_kept_epoch(callbacks, self.full_history_, self.history)
        return self

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        """Return the callbacks of every fit. Unlike skorch's, none prints."""
        return [
            ("epoch_timer", EpochTimer()),
            ("stop_on_divergence", StopOnDivergence()),
            ("restart_after_warmup", RestartAfterWarmup()),
            ("forget_warmup_scores", ForgetWarmupScores()),
            ("flush_tiny_weights", FlushTinyWeights()),
        ]

    def initialize_optimizer(self) -> Self:
        """Create one Adam optimiser for the network and any adversary."""
        # Frozen parameters are included, since a callback may unfreeze them.
        self._parameters = list(self.module_.parameters())
        # The L2 term leaves out the biases, which have one dimension.
        self._l2_parameters = [p for p in self._parameters if p.ndim > 1]
        self._adversary = [p for p in self.criterion_.parameters() if p.requires_grad]
        self.optimizer_ = torch.optim.Adam(
            self._parameters + self._adversary, self.lr, _ADAM_BETAS, fused=True
        )
        self.n_steps_ = 0
        self._generator = torch.Generator().manual_seed(self.plan.seed)
        return self

    def get_split_datasets(
        self, X: _Datasets, y: None = None, **fit_params: object
    ) -> _Datasets:
        return X  # it is split already

    def get_iterator(self, dataset: object, training: bool = False) -> Iterable[Any]:
        if isinstance(dataset, Batches):
            return dataset
        return super().get_iterator(dataset, training=training)

    @property
    def in_warmup(self) -> bool:
        """Whether the current epoch is in the warm-up. The history includes it."""
        return len(self.history) <= self.plan.warmup_epochs

    @property
    def penalty_weight(self) -> float:
        """The weight in force in the current epoch."""
        return 0.0 if self.in_warmup else self.plan.penalty_weight

    # One epoch

    def run_single_epoch(
        self,
        iterator: Batches | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[_Batch], _Step],
        **fit_params: object,
    ) -> None:
        """Like skorch's, but without waiting for the device after every step.

        `prefix` is "train" or "valid", and starts the keys in the history.
        """
        if iterator is None:
            return
        self._log = EpochLog(self.plan.n_environments)
        epoch = self.history[-1]
        loss_key = f"{prefix}_loss"
        risk_key = f"{prefix}_risk"
        records = []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            _, targets = batch
            record = epoch["batches"][-1]
            record[loss_key] = step["loss"]
            record[risk_key] = step.pop("risk")
            record[f"{prefix}_batch_size"] = len(targets)
            records.append(record)
            self.notify("on_batch_end", batch=batch, training=training, **step)

        epoch[loss_key] = _read_back(records, loss_key)
        # An estimator's history calls the training risk just "risk".
        epoch["risk" if training else risk_key] = _read_back(records, risk_key)
        epoch[f"{prefix}_batch_count"] = len(records)
        self._record_whether_best(loss_key)
        if training:
            epoch.update(
                self._log.summary(),
                penalty_weight=self.penalty_weight,
                learning_rate=self.optimizer_.param_groups[0]["lr"],
            )

    def _record_whether_best(self, key: str) -> None:
        """Tell checkpoints whether this epoch's loss is the lowest since warm-up."""
        if key not in self._lowest_losses:
            # A run that was loaded from a checkpoint has earlier epochs to beat.
            earlier = list(self.history)[self.plan.warmup_epochs : -1]
            losses = [epoch.get(key, np.inf) for epoch in earlier]
            self._lowest_losses[key] = min(losses, default=np.inf)
        epoch = self.history[-1]
        is_best = not self.in_warmup and epoch[key] < self._lowest_losses[key]
        epoch[f"{key}_best"] = is_best
        if is_best:
            self._lowest_losses[key] = epoch[key]

    # One step

    def train_step(self, batch: _Batch, **fit_params: object) -> _Step:
        """Like skorch's, without the closure that only other optimisers need."""
        for parameter in self._parameters + self._adversary:
            parameter.grad = None
        step = self.train_step_single(batch)
        learnable = TeeGenerator(self.get_all_learnable_params())
        self.notify(
            "on_grad_computed", named_parameters=learnable, batch=batch, training=True
        )
        # The L2 term's gradient is added by hand, which is quicker than autograd.
        decay = 2 * self.plan.l2_weight / max(1.0, self.penalty_weight)
        for weight in self._l2_parameters:
            if weight.grad is not None:
                weight.grad.add_(weight.detach(), alpha=decay)
        self.optimizer_.step()
        if self.module_.intercepts is not None:
            self.module_.intercepts.clip_()
        return step

    def train_step_single(self, batch: _Batch, **fit_params: object) -> _Step:
        """Compute the gradients of the risk and the penalty on one batch."""
        # Setting the mode visits every layer, so do it only if it may have changed.
        if not self.module_.training or self._may_freeze:
            self.module_.train()
        forward = self._forward(batch, self._generator)
        risk = forward.batch.risks.mean()
        penalty = self._penalty_of_step(forward)

        weight = self.penalty_weight
        loss = risk
        if penalty is not None and weight > 0:
            # A penalty that acts on every k-th step acts k times as strongly.
            loss = risk.add(penalty, alpha=weight * self._penalty_period)
            self._last_penalty = penalty.detach()

        if penalty is not None and self._adversary:
            penalty.backward(inputs=self._adversary, retain_graph=True)
        trainable = [p for p in self._parameters if p.requires_grad]
        if trainable:
            # Starting from this gradient divides the loss by max(1, weight).
            scale = torch.full_like(loss, 1 / max(1.0, weight))
            loss.backward(scale, inputs=trainable)

        self._log.add(forward.batch, penalty)
        self.n_steps_ += 1
        return {
            "loss": self._reported_loss(risk),
            "risk": risk.detach(),
            "y_pred": forward.output.detach(),
        }

    def _penalty_of_step(self, forward: ForwardPass) -> Tensor | None:
        """Return the penalty on a training batch, or None if this step needs none."""
        n_warmup_steps = self.plan.warmup_epochs * self._steps_per_epoch
        is_due = (self.n_steps_ - n_warmup_steps) % self._penalty_period == 0
        if self._adversary or (self.penalty_weight > 0 and is_due):
            return self._penalty(forward, learning=True)
        # While the penalty is off, it is only measured for the history, once an epoch.
        is_first_step = len(self.history[-1]["batches"]) == 1
        if self.penalty_weight == 0 and is_first_step:
            return self._penalty(forward, learning=False)
        return None

    @torch.no_grad()
    def _reported_loss(self, risk: Tensor) -> Tensor:
        """Return the whole loss, with the L2 term and the last penalty computed."""
        divisor = max(1.0, self.penalty_weight)
        loss = risk.add(self._last_penalty, alpha=self.penalty_weight) / divisor
        for weight in self._l2_parameters:
            if weight.requires_grad:
                flat = weight.flatten()
                loss.add_(flat.dot(flat), alpha=self.plan.l2_weight / divisor)
        return loss

    @torch.no_grad()
    def validation_step(self, batch: _Batch, **fit_params: object) -> _Step:
        """Return the loss, the risk and the output for one batch of held-out rows."""
        self.module_.eval()
        # A fresh generator makes a penalty sample alike in every epoch.
        forward = self._forward(batch, torch.Generator().manual_seed(self.plan.seed))
        risk = forward.batch.risks.mean()
        # The penalty counts: by risk alone, the least invariant epoch would win. An
        # adversary's loss is left out, since a lower value of it does not mean a better
        # network.
        weight = self.penalty_weight
        loss = risk
        if weight > 0 and not self._adversary:
            penalty = self._penalty(forward, learning=False)
            loss = (risk + weight * penalty) / max(1.0, weight)
        return {"loss": loss, "risk": risk, "y_pred": forward.output}

    def _forward(self, batch: _Batch, generator: torch.Generator) -> ForwardPass:
        """Run a batch through the network, and have the penalty's terms logged."""
        inputs, targets = batch
        log_terms = partial(self._log.add_penalty_terms, inputs.environments)
        return forward_pass(self.module_, inputs, targets, generator, log_terms)

    def _penalty(self, forward: ForwardPass, *, learning: bool) -> Tensor:
        """Compute the penalty, with a gradient if `learning`, and check the result."""
        if self.criterion_.training != learning:
            self.criterion_.train(learning)
        with torch.set_grad_enabled(learning):
            if self.plan.penalty_ignores_label_shift:
                value = self.criterion_(forward.without_label_shift())
            else:
                value = self.criterion_(forward.batch)
        if not isinstance(value, Tensor) or value.ndim != 0:
            raise TypeError(
                "A penalty must return a scalar tensor, but this one returned "
                f"{value!r}. Reduce it with .mean() or batch.total(...)."
            )
        # There is rightly no gradient while a callback keeps the encoder frozen.
        if learning and not value.requires_grad and not self._may_freeze:
            raise ValueError(
                "The penalty has no gradient, so it could never act. Compute it from "
                "the batch with torch operations and without detaching; a penalty on "
                "the representation needs an encoder with trainable parameters."
            )
        return value

    # Calling the callbacks

    def notify(self, method_name: str, **kwargs: object) -> None:
        """Like skorch's, but no epoch of the warm-up can be chosen as the best."""
        getattr(self, method_name)(self, **kwargs)
        is_epoch_end = method_name == "on_epoch_end"
        should_stop = False
        for callback in self._callbacks_with_hook(method_name):
            if is_epoch_end and self.in_warmup and selects_best_epoch(callback):
                record_skipped_epoch(callback, self)
                continue
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt:
                # skorch's EarlyStopping raises this to end the training. Any other
                # KeyboardInterrupt is the user's Ctrl-C.
                if not (is_epoch_end and _has_lost_patience(callback)):
                    raise
                should_stop = True  # once the other callbacks have seen this epoch
        if should_stop:
            raise _StoppedEarly

    def _callbacks_with_hook(self, method_name: str) -> list[Callback]:
        """Return the callbacks that override a hook. Calling the others wastes time."""
        if method_name not in self._listeners:
            default_hook = getattr(Callback, method_name)
            listeners = []
            for _, callback in self.callbacks_:
                hook = getattr(callback, method_name)
                if getattr(hook, "__func__", None) is not default_hook:
                    listeners.append(callback)
            self._listeners[method_name] = listeners
        return self._listeners[method_name]

    # What skorch's scoring callbacks need, as they treat the loop as an estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.plan.n_classes else "regressor"
        return tags

    @property
    def classes_(self) -> Indices:
        if self.plan.n_classes is None:
            return np.arange(0)
        return np.arange(self.plan.n_classes)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict class indices, or the standardised target."""
        values = self.predict_proba(X)
        if self.plan.n_classes is None:
            return values
        return values.argmax(axis=1)

    def forward_iter(
        self, X: MatrixLike, training: bool = False, device: str | torch.device = "cpu"
    ) -> Iterable[Tensor]:
        """Yield the outputs for one batch, for `Batches`, or for a callback's rows."""
        if isinstance(X, Inputs):
            return [self.evaluation_step((X, None)).to(device)]
        if isinstance(X, Batches):
            return (self.evaluation_step(batch).to(device) for batch in X.in_order())
        return super().forward_iter(X, training=training, device=device)

    def infer(self, x: MatrixLike, **fit_params: object) -> Tensor:
        """Return the network's output for a batch's `Inputs`, or for plain rows."""
        if isinstance(x, Inputs):
            return self.module_(x.X)
        # Rows that a callback brings may have another precision.
        rows = torch.as_tensor(x, device=self.device)
        if rows.is_floating_point():
            rows = rows.to(self.module_.head.weight)
        return self.module_(rows)


def _read_back(records: list[dict[str, Any]], key: str) -> float:
    """Replace each record's tensor under `key` by a float, and return their mean."""
    values = torch.stack([record[key] for record in records]).tolist()
    for record, value in zip(records, values, strict=True):
        record[key] = value
    return sum(values) / len(values)


def _has_lost_patience(callback: Callback) -> bool:
    """Return whether this is an EarlyStopping that has waited long enough to stop."""
    return isinstance(callback, EarlyStopping) and callback.misses_ >= callback.patience
