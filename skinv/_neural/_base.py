"""The course of a fit, which all the networks share."""

from __future__ import annotations

import math
import warnings
from abc import ABCMeta, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._core._checks import check_sample_weight, require_target
from .._core._columns import raw_columns
from .._core._persistence import VersionedStateMixin, fitted_aside, snapshot
from .._core._sites import Sites
from .._core._sklearn import check_params
from .._core._types import Floats, Indices, MatrixLike
from .._kernels import seeded_linear
from .._outcomes import outcome_of
from ..penalties import Penalty, TrainingSetup
from ..shift._labels import Labels
from ..shift._price import Price
from ._audit import PenaltyAudit, warn_of_price
from ._environments import (
    encode_environments,
    hold_out_rows,
    warn_of_tiny,
)
from ._guard import Draft, warn_if_ruined
from ._label_shift import measure_label_shift
from ._parameters import SharedParameters
from ._planning import DEFAULT_L2_WEIGHT, plan_training
from ._signature import signature_directions
from ._training import (
    EncoderWithHead,
    EnvironmentIntercepts,
    TrainingData,
    TrainingPlan,
    plain_torch,
    refuse_loading,
    resolve_device,
    thaws,
    train,
)

# The most rows, values and environments that the signature is estimated from.
_SIGNATURE_ROWS = 4000
_SIGNATURE_CELLS = 40_000_000
_SIGNATURE_SITES = 300


class BaseInvariantModel(
    VersionedStateMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    SharedParameters,
    metaclass=ABCMeta,
):
    """An encoder and a linear head, trained under a penalty.

    A subclass supplies the architecture, and a mixin from `_tasks` the targets.
    """

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the encoder and the head.

        If it fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, ...)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets. Only a regressor takes several outputs.
        groups : array-like of shape (n_samples,), default=None
            Each row's environment. Required, unless ``penalty=None`` ignores it.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight within its environment, in the risk and in the penalty.
            Rows of weight 0 are left out.

        Returns
        -------
        self

        Raises
        ------
        skinv.exceptions.DivergenceError
            If the loss blows up.
        """
        with fitted_aside(self) as model, plain_torch():
            check_params(model)
            model._fit(X, y, groups, sample_weight)
        return self

    def transform(self, X: MatrixLike) -> NDArray[np.floating]:
        """Return the representation of each row.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, ...)
            The features.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        model = snapshot(self)
        features = model._compute(X, "representation")
        directions = model.signature_directions_.astype(features.dtype)
        if len(directions):
            features -= features @ directions.T @ directions
        return features

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> None:
        penalty = self._check_penalty()
        device = resolve_device(self.device)
        resume = bool(self.warm_start) and self.__sklearn_is_fitted__()
        if resume:
            refuse_loading(self.callbacks or [])
        earlier: list[dict[str, Any]] = self.history_ if resume else []
        seed = int(check_random_state(self.random_state).randint(2**31))

        require_target(self, y)
        X = self._read_features(X, reset=not resume)
        weights = check_sample_weight(sample_weight, X.shape[0])
        targets, weights = self._encode_targets(y, weights, reset=not resume)
        self.environments_, index = encode_environments(groups, weights, self.penalty)
        rows, held_out = self._split(
            np.flatnonzero(weights), index, seed, resume=resume
        )
        self._check_targets(penalty, targets[rows], index[rows])

        seed += len(earlier)  # so that a warm start draws other batches
        generator = torch.Generator().manual_seed(seed)
        with self._seeded(seed, device):
            network = self._make_network(X, penalty, generator, resume=resume)
            efficiency = self._adjust_for_label_shift(
                network, targets[rows], index[rows], weights[rows]
            )
            make_plan = partial(
                plan_training,
                self.get_params(deep=False),
                network=network,
                efficiency=efficiency,
                auto_l2_weight=self._auto_l2_weight(X, rows, targets),
                n_classes=self._n_classes,
                earlier=earlier,
                seed=seed,
            )
            sizes = np.bincount(index[rows], minlength=len(self.environments_))
            plan = make_plan(penalty, sizes)
            setup = TrainingSetup(
                n_environments=plan.n_environments,
                n_inputs=math.prod(X.shape[1:]),
                n_features=network.head.in_features,
                n_classes=plan.n_classes,
                generator=generator,
                is_linear=not network.has_trainable_encoder,
            )
            inputs, dtype = self._prepare_features(X, network, penalty, plan, device)
            weights = weights / weights[rows].mean()
            draft = Draft(
                penalty=penalty,
                plan=plan,
                setup=setup,
                network=network,
                data=TrainingData(inputs, targets, weights, index, device, dtype),
                rows=rows,
                make_plan=make_plan,
                X=X,
                labels=self._labels(targets, index),
                adjusts_label_shift=bool(self.label_shift),
            )
            self.price_: Price | None = None
            with self._seeded(seed, device):  # a pilot must leave no trace on the fit
                self._safeguard(draft, earlier)
            warn_of_tiny(draft.data.environments[rows], self.environments_)
            history, kept_epoch = self._train(draft, held_out)
        self._store_network(network.cpu())
        self._store_history(earlier, history, kept_epoch, draft.plan)
        self.signature_directions_ = np.empty((0, self._n_features_out))
        if self.label_shift and penalty.hides_environment and self.penalty_weight != 0:
            self.signature_directions_ = self._find_signature(draft)

    def _adjust_for_label_shift(
        self,
        network: EncoderWithHead,
        targets: NDArray[Any],
        index: Indices,
        weights: Floats,
    ) -> Floats:
        """Give the network any intercepts, and return each environment's efficiency."""
        n_environments = len(self.environments_)
        if self.label_shift is None:
            return np.ones(n_environments)
        shift = measure_label_shift(
            targets, index, weights, n_environments, self._n_classes
        )
        if shift.levels.any():
            network.intercepts = EnvironmentIntercepts(shift.levels)
        return shift.efficiency

    def _labels(self, targets: NDArray[Any], index: Indices) -> Labels:
        if targets.shape[1:] == (1,):
            targets = targets[:, 0]
        return Labels(outcome_of(self), targets, Sites(self.environments_, index))

    def _train(
        self, draft: Draft, held_out: Indices | None
    ) -> tuple[list[dict[str, Any]], int]:
        """Train the draft's network, and say what an automatic penalty has cost."""
        audit = self._plan_audit(draft, held_out)
        name = "no penalty" if self.penalty is None else type(draft.penalty).__name__
        history, kept_epoch = train(
            draft.network,
            draft.penalty.build(draft.setup),
            draft.data,
            draft.rows,
            held_out,
            draft.plan,
            callbacks=self.callbacks or [],
            after_warmup=audit.record_before if audit else None,
            progress_label=name if self.verbose else None,
        )
        if self.penalty_weight == "auto":
            warn_if_ruined(history[-1]["risk"], draft.plan)
        if audit:
            self.price_ = audit.price(self._name_column)
            warn_of_price(self.price_, draft.penalty)
        return history, kept_epoch

    def _plan_audit(
        self, draft: Draft, held_out: Indices | None
    ) -> PenaltyAudit | None:
        """The network at the end of the warm-up shows what there was to lose."""
        is_guarded = self.penalty_weight == "auto" and draft.penalty.is_noisy
        is_measurable = draft.plan.warmup_epochs > 0 and draft.labels.target.ndim == 1
        if self.price_ or not (is_guarded and is_measurable):
            return None
        if held_out is None:
            held_out = draft.hold_out_for_price()
        return None if held_out is None else PenaltyAudit(draft, held_out)

    def _find_signature(self, draft: Draft) -> Floats:
        rng = np.random.RandomState(draft.plan.seed)
        sites = draft.labels.sites.take(draft.rows)
        n_rows = min(_SIGNATURE_ROWS, _SIGNATURE_CELLS // self._n_features_out)
        rows = draft.rows[sites.sample(n_rows, _SIGNATURE_SITES, rng)]
        features = self._apply_layers(draft.X[rows], "representation")
        output = features.astype(np.float64) @ self.coefs_[-1]
        return signature_directions(features, output, draft.labels.sites.take(rows))

    def _auto_l2_weight(self, X: MatrixLike, rows: Indices, targets: Any) -> float:
        return DEFAULT_L2_WEIGHT

    def _safeguard(self, draft: Draft, earlier: list[dict[str, Any]]) -> None:
        """Keep ``penalty_weight="auto"`` from doing harm, and choose the inputs."""
        is_auto = self.penalty_weight == "auto"
        # Once a penalty has acted, a warm start keeps to that verdict.
        has_acted = bool(earlier and earlier[-1]["penalty_weight"])
        if is_auto and not has_acted:
            if draft.penalty.needs_overlap:
                draft.drop_blind_penalty()
            if draft.penalty.is_noisy:
                draft.drop_idle_penalty()
        is_guarded = is_auto and draft.penalty.is_noisy
        if is_guarded:
            draft.absorb_strays(self.environments_)
        self._choose_inputs(draft, is_guarded=is_guarded)

    def _read_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        try:
            return self._validate_features(X, reset=reset)
        except (TypeError, ValueError) as error:
            if not _is_raw(X):
                raise
            raise ValueError(
                f"{error}\nA network takes only finite numbers. For a table with text, "
                "dates or gaps, put skinv.preprocessing.make_table_encoder() in front "
                "of it in a pipeline."
            ) from error

    def _split(
        self, rows: Indices, index: Indices, seed: int, *, resume: bool
    ) -> tuple[Indices, Indices | None]:
        """Hold out rows for early stopping; in a warm start, the same as before."""
        fraction = self.validation_fraction if self.early_stopping else 0
        seed, untouched = self._held_out if resume else (seed, fraction)
        self._held_out: tuple[int, float] = seed, min(untouched, fraction)
        if fraction > untouched:
            warnings.warn(
                "Early stopping now judges by rows that an earlier fit trained on, and "
                "so stops too late. Keep early_stopping and validation_fraction alike "
                "in all fits, or set warm_start=False.",
                stacklevel=4,
            )
        return hold_out_rows(rows, index, fraction, seed) if fraction else (rows, None)

    def _choose_inputs(self, draft: Draft, *, is_guarded: bool) -> None:
        """Have the draft drop idle columns and shortcuts, if the architecture can."""

    def _make_network(
        self,
        X: MatrixLike,
        penalty: Penalty,
        generator: torch.Generator,
        *,
        resume: bool,
    ) -> EncoderWithHead:
        encoder, width = self._make_encoder(X, generator, resume=resume)
        n_outputs, center = self._head_shape
        head = seeded_linear(width, n_outputs, generator)
        network = EncoderWithHead(
            encoder,
            head,
            center=center,
            thaws=thaws(self.callbacks or []),
        )
        if not network.has_trainable_encoder:
            nn.init.zeros_(head.weight)  # there is no symmetry to break
            if penalty.layer == "representation":
                raise ValueError(
                    f"{penalty!r} acts on the representation, but that of a linear "
                    "model (hidden_layer_sizes=(), or an encoder with nothing to "
                    "train) is fixed, so the penalty could never act. Add a hidden "
                    "layer, or use a penalty on the output, such as 'irm' or 'vrex'."
                )
        if resume:
            self._restore_network(network)
        return network

    def _store_history(
        self,
        earlier: list[dict[str, Any]],
        history: list[dict[str, Any]],
        kept_epoch: int,
        plan: TrainingPlan,
    ) -> None:
        for record in history:
            record["epoch"] += len(earlier)
        self.best_epoch_ = len(earlier) + kept_epoch
        self.penalty_weight_ = plan.penalty_weight
        self.warmup_epochs_ = plan.warmup_epochs
        self.l2_weight_ = plan.l2_weight
        self.learning_rate_ = plan.learning_rate
        self.batch_size_ = plan.batch_size
        self.n_epochs_ = len(history)
        self.history_: list[dict[str, Any]] = earlier + history

    def _seeded(self, seed: int, device: torch.device) -> AbstractContextManager[None]:
        """Return a context in which layers that use global random state reproduce."""
        return nullcontext()

    @abstractmethod
    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Return X as the array or CSR matrix to train on."""

    @abstractmethod
    def _make_encoder(
        self, X: MatrixLike, generator: torch.Generator, *, resume: bool
    ) -> tuple[nn.Module, int]:
        """Return an encoder that this fit may change, and the width of its output."""

    @abstractmethod
    def _prepare_features(
        self,
        X: MatrixLike,
        network: EncoderWithHead,
        penalty: Penalty,
        plan: TrainingPlan,
        device: torch.device,
    ) -> tuple[MatrixLike, torch.dtype]:
        """Return X in the form that batches are taken from, and the precision."""

    @abstractmethod
    def _store_network(self, network: EncoderWithHead) -> None:
        """Set the fitted attributes that hold the weights."""

    @abstractmethod
    def _restore_network(self, network: EncoderWithHead) -> None:
        """Load those attributes into the network, for a warm start."""

    def _compute(self, X: MatrixLike, layer: str) -> NDArray[Any]:
        check_is_fitted(self)
        return self._apply_layers(self._read_new_rows(X), layer)

    @abstractmethod
    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        """Check X against what `fit` saw, and return it as an array or CSR matrix."""

    @abstractmethod
    def _apply_layers(self, X: MatrixLike, layer: str) -> NDArray[Any]:
        """Return the "representation", or the "output" in the target's own units."""

    def _name_column(self, place: int) -> str:
        names = getattr(self, "feature_names_in_", None)
        return f"x{place}" if names is None else str(names[place])

    @property
    def _n_features_out(self) -> int:
        return len(self.coefs_[-1])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_raw(X: MatrixLike) -> bool:
    return hasattr(X, "columns") and any(
        values.dtype.kind not in "biuf" or not np.isfinite(values).all()
        for _, values in raw_columns(X)
    )
