"""A skorch net that minimises the environments' mean risk plus a penalty."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from torch import Tensor, nn
from tqdm.auto import tqdm

from ...penalties import Batch
from ...penalties._batch import class_probabilities
from ._callbacks import (
    CosineDecay,
    EpochBar,
    FlushTinyWeights,
    RestartAfterWarmup,
    StopOnDivergence,
)
from ._data import Batches, Inputs, TrainingData
from ._history import EpochLog
from ._modules import EncoderWithHead
from ._sampling import Indices


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The settings of one fit, with every "auto" resolved."""

    n_epochs: int
    warmup_epochs: int
    batch_size: int
    penalty_weight: float
    l2_weight: float
    learning_rate: float
    learning_rate_schedule: str
    patience: int
    n_classes: int | None
    n_environments: int
    seed: int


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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.plan.n_classes else "regressor"
        return tags

    @property
    def classes_(self) -> NDArray[np.intp]:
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
            ("flush_tiny_weights", FlushTinyWeights()),
        ]

    def initialize_optimizer(self) -> "TrainingLoop":
        trainable = [p for p in self.module_.parameters() if p.requires_grad]
        self._weights = [p for p in trainable if p.ndim > 1]
        self._trainable = trainable
        self._adversary = [p for p in self.criterion_.parameters() if p.requires_grad]
        others = [p for p in trainable if p.ndim <= 1] + self._adversary
        groups = [{"params": self._weights}, {"params": others}]
        # A penalty's gradient falls by orders of magnitude once it is nearly met. With
        # Adam's usual memory of 1,000 steps, training would all but stop there.
        betas = (0.9, 0.98)
        self.optimizer_ = torch.optim.Adam(groups, self.lr, betas, fused=True)
        self.n_steps_ = 0
        self._generator = torch.Generator().manual_seed(self.plan.seed)
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Iterable[Any]:
        if isinstance(dataset, Batches):
            return dataset
        return super().get_iterator(dataset, training=training)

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
    ) -> Batch:
        inputs, targets = batch
        representation, output = self.module_.layers(inputs.X)
        return Batch(
            representation,
            output,
            targets,
            inputs.sizes,
            weights=inputs.weights,
            environments=inputs.environments,
            generator=generator,
            on_total=partial(self._log.add_shares, inputs.environments),
        )

    def _penalty(self, record: Batch, *, learning: bool) -> Tensor:
        self.criterion_.train(learning)
        with torch.set_grad_enabled(learning):
            value = self.criterion_(record)
        if not isinstance(value, Tensor) or value.ndim != 0:
            raise TypeError(
                "A penalty must return a scalar tensor, but this one returned "
                f"{value!r}. Reduce it with .mean() or batch.total(...)."
            )
        if learning and not value.requires_grad:
            raise ValueError(
                "The penalty has no gradient, so it could never act. Compute it from "
                "the batch with torch operations and without detaching; a penalty on "
                "the representation needs an encoder with trainable parameters."
            )
        return value

    def train_step_single(
        self, batch: tuple[Inputs, Tensor], **fit_params: Any
    ) -> dict[str, Any]:
        self.module_.train()
        record = self._forward(batch, self._generator)
        weight, divisor = self.penalty_weight, max(1.0, self.penalty_weight)
        risk = record.risks.mean()

        penalty = None
        if weight > 0 or self._adversary:
            penalty = self._penalty(record, learning=True)
        elif len(self.history[-1]["batches"]) == 1:
            # An idle penalty is only monitored, once an epoch.
            penalty = self._penalty(record, learning=False)
        loss = risk if penalty is None or weight == 0 else risk + weight * penalty

        if penalty is not None and self._adversary:
            penalty.backward(inputs=self._adversary, retain_graph=True)
        (loss / divisor).backward(inputs=self._trainable)
        # Adam adds the L2 term's gradient itself, which saves its share of the graph.
        decay = 2 * self.plan.l2_weight / divisor
        self.optimizer_.param_groups[0]["weight_decay"] = decay

        self._log.add(record, penalty)
        self.n_steps_ += 1
        with torch.no_grad():
            l2 = sum(w.flatten().dot(w.flatten()) for w in self._weights)
            loss = (loss + self.plan.l2_weight * l2) / divisor
        return {"loss": loss, "risk": risk.detach(), "y_pred": record.output.detach()}

    @torch.no_grad()
    def validation_step(
        self, batch: tuple[Inputs, Tensor], **fit_params: Any
    ) -> dict[str, Any]:
        self.module_.eval()
        record = self._forward(batch, torch.Generator().manual_seed(self.plan.seed))
        loss = risk = record.risks.mean()
        # The penalty counts: by risk alone, the least invariant epoch would win. An
        # adversary's loss is left out, since a lower one is not a better one.
        if (weight := self.penalty_weight) > 0 and not self._adversary:
            penalty = self._penalty(record, learning=False)
            loss = (risk + weight * penalty) / max(1.0, weight)
        return {"loss": loss, "risk": risk, "y_pred": record.output}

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
        records = []
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            self.history.record_batch(f"{prefix}_loss", step["loss"])
            self.history.record_batch(f"{prefix}_risk", step.pop("risk"))
            self.history.record_batch(f"{prefix}_batch_size", len(batch[1]))
            records.append(self.history[-1]["batches"][-1])
            self.notify("on_batch_end", batch=batch, training=training, **step)

        epoch = self.history[-1]
        for key in (f"{prefix}_loss", f"{prefix}_risk"):
            values = torch.stack([record[key] for record in records]).tolist()
            for record, value in zip(records, values, strict=True):
                record[key] = value
            epoch["risk" if key == "train_risk" else key] = sum(values) / len(values)
        epoch[f"{prefix}_batch_count"] = len(records)
        if training:
            epoch.update(
                self._log.summary(),
                penalty_weight=self.penalty_weight,
                learning_rate=self.optimizer_.param_groups[0]["lr"],
            )

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Like skorch's, but early stopping waits for the end of warm-up."""
        getattr(self, method_name)(self, **kwargs)
        converged = False
        for _, callback in self.callbacks_:
            if method_name != "on_epoch_end" or not isinstance(callback, EarlyStopping):
                getattr(callback, method_name)(self, **kwargs)
            elif not self.in_warmup:
                try:
                    callback.on_epoch_end(self, **kwargs)
                except KeyboardInterrupt:  # its way of saying stop
                    if callback.misses_ < callback.patience:
                        raise
                    converged = True
        if converged:
            raise _Converged

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> "TrainingLoop":
        """Like skorch's, but Ctrl-C is not mistaken for the end of training."""
        self.initialize()
        self.notify("on_train_begin", X=X[0], y=None)
        with suppress(_Converged):
            self.fit_loop(X)
        self.notify("on_train_end", X=X[0], y=None)
        return self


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
    callbacks: Sequence[Any],
    progress_label: str | None,
) -> list[dict[str, Any]]:
    """Train the network in place, and return one record per epoch."""
    _keep_freed_pages()
    batches = Batches(data, rows, plan.batch_size, plan.seed)
    held_out = None
    own_callbacks = []
    if plan.learning_rate_schedule == "cosine":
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
            callbacks=[*own_callbacks, *callbacks],
            predict_nonlinearity=class_probabilities if plan.n_classes else None,
            device=data.device,
            verbose=0,
        )
        # The caller may be inside torch.no_grad().
        with torch.enable_grad():
            net.fit((batches, held_out))
    network.zero_grad()
    return [
        {key: value for key, value in epoch.items() if key not in ("batches", "dur")}
        for epoch in net.history
    ]
