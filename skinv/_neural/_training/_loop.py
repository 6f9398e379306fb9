"""A skorch net that minimises the environments' mean risk plus a penalty."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    EarlyStopping,
    EpochTimer,
    ParamMapper,
)
from skorch.utils import TeeGenerator
from torch import Tensor

from ..._core._types import Indices
from ._callbacks import (
    FlushTinyWeights,
    RestartAfterWarmup,
    StopOnDivergence,
)
from ._compatibility import (
    ForgetWarmupScores,
    kept_epoch,
    sits_out_warmup,
)
from ._data import Batches, Inputs
from ._forward import ForwardPass, forward_pass
from ._history import EpochLog
from ._plan import TrainingPlan


class _Converged(Exception):
    """Early stopping has ended the training."""


class TrainingLoop(NeuralNet):
    """Minimises (risk + l2_weight * sum(w^2) + weight * penalty) / max(1, weight).

    The module is an `EncoderWithHead`, and the criterion is what a penalty built.
    """

    def __init__(self, *args: Any, plan: TrainingPlan, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.plan = plan
        self._log = EpochLog(plan.n_environments)
        self._has_freezer = False
        self._listening: dict[str, list[Any]] = {}
        self._lowest: dict[str, float] = {}
        self._last_penalty: Tensor | float = 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.plan.n_classes else "regressor"
        return tags

    @property
    def classes_(self) -> Indices:
        return np.arange(self.plan.n_classes or 0)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict class indices or the standardised target, for scoring callbacks."""
        values = self.predict_proba(X)
        return values.argmax(axis=1) if self.plan.n_classes else values

    @property
    def in_warmup(self) -> bool:
        return len(self.history) <= self.plan.warmup_epochs

    @property
    def penalty_weight(self) -> float:
        return 0.0 if self.in_warmup else self.plan.penalty_weight

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [
            ("epoch_timer", EpochTimer()),
            ("stop_on_divergence", StopOnDivergence()),
            ("restart_after_warmup", RestartAfterWarmup()),
            ("forget_warmup_scores", ForgetWarmupScores()),
            ("flush_tiny_weights", FlushTinyWeights()),
        ]

    def initialize_optimizer(self) -> "TrainingLoop":
        # Frozen ones too, which have no gradient until a callback thaws them.
        parameters = list(self.module_.parameters())
        self._weights = [p for p in parameters if p.ndim > 1]
        self._adversary = [p for p in self.criterion_.parameters() if p.requires_grad]
        # A penalty's gradient falls by orders of magnitude once it is nearly met. With
        # Adam's usual memory of 1,000 steps, training would all but stop there.
        betas = (0.9, 0.98)
        self.optimizer_ = torch.optim.Adam(
            parameters + self._adversary, self.lr, betas, fused=True
        )
        self.n_steps_ = 0
        self._parameters = parameters
        self._generator = torch.Generator().manual_seed(self.plan.seed)
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Iterable[Any]:
        if isinstance(dataset, Batches):
            return dataset
        return super().get_iterator(dataset, training=training)

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Any:
        if isinstance(X, Inputs):
            return [self.evaluation_step((X, None)).to(device)]
        if not isinstance(X, Batches):
            return super().forward_iter(X, training=training, device=device)
        return (self.evaluation_step(batch).to(device) for batch in X.in_order())

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        if isinstance(x, Inputs):
            return self.module_(x.X)
        # Rows that a callback brings may have another precision.
        x = torch.as_tensor(x, device=self.device)
        return self.module_(
            x.to(self.module_.head.weight) if x.is_floating_point() else x
        )

    def _forward(
        self, batch: tuple[Inputs, Tensor], generator: torch.Generator
    ) -> ForwardPass:
        inputs, targets = batch
        on_total = partial(self._log.add_shares, inputs.environments)
        return forward_pass(self.module_, inputs, targets, generator, on_total)

    def _penalty(self, forward: ForwardPass, *, learning: bool) -> Tensor:
        if self.criterion_.training != learning:
            self.criterion_.train(learning)
        with torch.set_grad_enabled(learning):
            batch = forward.batch
            if self.plan.compares_environments:
                batch = forward.for_comparing()
            value = self.criterion_(batch)
        if not isinstance(value, Tensor) or value.ndim != 0:
            raise TypeError(
                "A penalty must return a scalar tensor, but this one returned "
                f"{value!r}. Reduce it with .mean() or batch.total(...)."
            )
        # A callback may freeze the encoder for a while.
        if learning and not value.requires_grad and not self._has_freezer:
            raise ValueError(
                "The penalty has no gradient, so it could never act. Compute it from "
                "the batch with torch operations and without detaching; a penalty on "
                "the representation needs an encoder with trainable parameters."
            )
        return value

    def _is_penalty_due(self) -> bool:
        n_warmup_steps = self.plan.warmup_epochs * self._steps_per_epoch
        return (self.n_steps_ - n_warmup_steps) % self._period == 0

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """Like skorch's, without the closure that only other optimisers need."""
        for parameter in self._parameters + self._adversary:
            parameter.grad = None
        step = self.train_step_single(batch)
        learnable = TeeGenerator(self.get_all_learnable_params())
        self.notify(
            "on_grad_computed", named_parameters=learnable, batch=batch, training=True
        )
        # The L2 term's gradient is added by hand, which saves its share of the graph.
        decay = 2 * self.plan.l2_weight / max(1.0, self.penalty_weight)
        for weight in self._weights:
            if weight.grad is not None:
                weight.grad.add_(weight.detach(), alpha=decay)
        self.optimizer_.step()
        if self.module_.intercepts is not None:
            self.module_.intercepts.clip_()
        return step

    def train_step_single(
        self, batch: tuple[Inputs, Tensor], **fit_params: Any
    ) -> dict[str, Any]:
        if not self.module_.training or self._has_freezer:
            self.module_.train()
        forward = self._forward(batch, self._generator)
        weight = self.penalty_weight
        divisor = max(1.0, weight)
        risk = forward.batch.risks.mean()

        penalty = None
        if self._adversary or (weight > 0 and self._is_penalty_due()):
            penalty = self._penalty(forward, learning=True)
        elif weight == 0 and len(self.history[-1]["batches"]) == 1:
            # An idle penalty is only monitored, once an epoch.
            penalty = self._penalty(forward, learning=False)
        loss = risk
        if penalty is not None and weight > 0:
            loss = risk.add(penalty, alpha=weight * self._period)
            self._last_penalty = penalty.detach()

        if penalty is not None and self._adversary:
            penalty.backward(inputs=self._adversary, retain_graph=True)
        if trainable := [p for p in self._parameters if p.requires_grad]:
            loss.backward(torch.full_like(loss, 1 / divisor), inputs=trainable)

        self._log.add(forward.batch, penalty)
        self.n_steps_ += 1
        with torch.no_grad():
            loss = risk.add(self._last_penalty, alpha=weight) / divisor
            share = self.plan.l2_weight / divisor
            for flat in (w.flatten() for w in self._weights if w.requires_grad):
                loss.add_(flat.dot(flat), alpha=share)
        return {"loss": loss, "risk": risk.detach(), "y_pred": forward.output.detach()}

    @torch.no_grad()
    def validation_step(
        self, batch: tuple[Inputs, Tensor], **fit_params: Any
    ) -> dict[str, Any]:
        self.module_.eval()
        forward = self._forward(batch, torch.Generator().manual_seed(self.plan.seed))
        loss = risk = forward.batch.risks.mean()
        # The penalty counts: by risk alone, the least invariant epoch would win. An
        # adversary's loss is left out, since a lower one is not a better one.
        if (weight := self.penalty_weight) > 0 and not self._adversary:
            penalty = self._penalty(forward, learning=False)
            loss = (risk + weight * penalty) / max(1.0, weight)
        return {"loss": loss, "risk": risk, "y_pred": forward.output}

    def run_single_epoch(
        self,
        iterator: Batches | None,
        training: bool,
        prefix: str,
        step_fn: Callable[..., dict[str, Any]],
        **fit_params: Any,
    ) -> None:
        """Like skorch's, but without waiting for the device after every step."""
        if iterator is None:
            return
        self._log = EpochLog(self.plan.n_environments)
        epoch, records = self.history[-1], []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            records.append(epoch["batches"][-1])
            records[-1][f"{prefix}_loss"] = step["loss"]
            records[-1][f"{prefix}_risk"] = step.pop("risk")
            records[-1][f"{prefix}_batch_size"] = len(batch[1])
            self.notify("on_batch_end", batch=batch, training=training, **step)

        for key in (f"{prefix}_loss", f"{prefix}_risk"):
            values = torch.stack([record[key] for record in records]).tolist()
            for record, value in zip(records, values, strict=True):
                record[key] = value
            epoch["risk" if key == "train_risk" else key] = sum(values) / len(values)
        epoch[f"{prefix}_batch_count"] = len(records)
        self._mark_best(f"{prefix}_loss")
        if training:
            epoch.update(
                self._log.summary(),
                penalty_weight=self.penalty_weight,
                learning_rate=self.optimizer_.param_groups[0]["lr"],
            )

    def _mark_best(self, key: str) -> None:
        """Tell checkpoints whether this loss is the lowest since the warm-up."""
        if key not in self._lowest:  # a resumed run has a history
            past = list(self.history)[self.plan.warmup_epochs : -1]
            self._lowest[key] = min(
                (each.get(key, np.inf) for each in past), default=np.inf
            )
        epoch = self.history[-1]
        epoch[f"{key}_best"] = not self.in_warmup and epoch[key] < self._lowest[key]
        if epoch[f"{key}_best"]:
            self._lowest[key] = epoch[key]

    def _listeners(self, method_name: str) -> list[Any]:
        """Return the callbacks that do anything then; on small data the rest add up."""
        if method_name not in self._listening:
            idle = getattr(Callback, method_name)
            self._listening[method_name] = [
                callback
                for _, callback in self.callbacks_
                if getattr(getattr(callback, method_name), "__func__", None) is not idle
            ]
        return self._listening[method_name]

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Like skorch's, but no epoch of the warm-up can be chosen as the best."""
        getattr(self, method_name)(self, **kwargs)
        converged, is_epoch_end = False, method_name == "on_epoch_end"
        for callback in self._listeners(method_name):
            if is_epoch_end and self.in_warmup and sits_out_warmup(callback, self):
                continue
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt:  # EarlyStopping's way of saying stop
                is_stopper = is_epoch_end and isinstance(callback, EarlyStopping)
                if not is_stopper or callback.misses_ < callback.patience:
                    raise
                converged = True
        if converged:
            raise _Converged

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> "TrainingLoop":
        """Like skorch's, but Ctrl-C is not mistaken for the end of training."""
        self.initialize()
        self.module_.train()
        callbacks = [callback for _, callback in self.callbacks_]
        self._has_freezer = any(isinstance(each, ParamMapper) for each in callbacks)
        self.notify("on_train_begin", X=X[0], y=None)
        # LoadInitState brings the history of a run, which then goes on to its end.
        self._steps_per_epoch = X[0].steps_per_epoch
        self.n_steps_ = len(self.history) * self._steps_per_epoch
        # Every epoch needs a value of the penalty for its history.
        self._period = min(getattr(self.criterion_, "period", 1), self._steps_per_epoch)
        with suppress(_Converged):
            self.fit_loop(X, epochs=self.max_epochs - len(self.history))
        self.full_history_ = self.history  # a checkpoint puts its own in place
        self.notify("on_train_end", X=X[0], y=None)
        self.kept_epoch_ = kept_epoch(callbacks, self.full_history_, self.history)
        return self
