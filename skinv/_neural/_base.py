"""`BaseInvariantModel`: the steps of a fit, which the four neural estimators share.

A network is an encoder, which makes each row's representation, and a linear head. It is
trained on the mean of the environments' losses, plus a penalty on their differences.
`_fit` reads from top to bottom as that procedure, and leaves two things to subclasses:
the architecture (an MLP, or the user's encoder), and the task (classes, or numbers).

Before training, the network, the data and the settings are gathered in a `FitState`,
which some checks may amend. Its `plan` holds the settings with every "auto" resolved.
`Labels` holds each row's target and environment, and `Sites` groups rows by
environment.
"""

from __future__ import annotations

import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._core._checks import check_sample_weight, require_target
from .._core._columns import raw_columns
from .._core._persistence import VersionedStateMixin, fitted_aside, snapshot
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._sklearn import check_params
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from .._kernels import seeded_linear
from .._outcomes import outcome_of
from ..penalties import Penalty, TrainingSetup
from ..shift._price import Price
from ._audit import start_audit, warn_of_price
from ._environments import encode_environments, hold_out_rows, warn_of_tiny_environments
from ._fit_state import FitState
from ._guard import (
    drop_penalty_without_overlap,
    drop_penalty_without_signal,
    merge_small_environments,
    warn_if_worse_than_constant,
)
from ._label_shift import measure_label_shift
from ._parameters import SharedParameters
from ._planning import DEFAULT_L2_WEIGHT, Planner
from ._signature import signature_directions
from ._training import (
    EncoderWithHead,
    EnvironmentIntercepts,
    History,
    TrainingData,
    TrainingPlan,
    UserCallback,
    check_warm_start_callbacks,
    has_unfreezer,
    plain_torch,
    resolve_device,
    train,
)

# The environments' signature, their batch effect on the representation, is estimated
# from a sample. These limits keep that quick, and the sample small in memory.
_SIGNATURE_ROWS = 4000
_SIGNATURE_CELLS = 40_000_000
_SIGNATURE_ENVIRONMENTS = 300

Layer = Literal["representation", "output"]


class BaseInvariantModel(
    VersionedStateMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    SharedParameters,
    metaclass=ABCMeta,
):
    """An encoder and a linear head, trained under a penalty.

    A subclass supplies the architecture, through the abstract methods below. A mixin
    from `_tasks` supplies what depends on the target: `_encode_targets`,
    `_check_targets`, `_head_shape`, and `_n_classes`, which is None for regression.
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
        # `fitted_aside` fits a copy, whose attributes are taken over only on success.
        # `plain_torch` suspends any no_grad or autocast that the caller has entered.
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
        model = snapshot(self)  # in case another thread refits it meanwhile
        features = model._compute(X, "representation")
        directions = model.signature_directions_.astype(features.dtype)
        if len(directions) > 0:
            features -= features @ directions.T @ directions
        return features

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> None:
        """Read the data, build the network, train it, and store the result."""
        penalty = self._check_penalty()
        device = resolve_device(self.device)
        resume = bool(self.warm_start) and self.__sklearn_is_fitted__()
        earlier_epochs: History = []
        if resume:
            check_warm_start_callbacks(self._callbacks)
            earlier_epochs = self.history_
        seed = int(check_random_state(self.random_state).randint(2**31))

        # Read the data. All arrays keep every row, and `rows` picks those that train.
        require_target(self, y)
        X = self._read_features(X, reset=not resume)
        weights = check_sample_weight(sample_weight, X.shape[0])
        targets, weights = self._encode_targets(y, weights, reset=not resume)
        self.environments_, environments = encode_environments(
            groups, weights, self.penalty
        )
        rows, held_out = self._split_for_early_stopping(
            np.flatnonzero(weights), environments, seed, resume=resume
        )
        self._check_targets(penalty, targets[rows], environments[rows])

        seed += len(earlier_epochs)  # so that a warm start draws other batches
        generator = torch.Generator().manual_seed(seed)
        with self._seeded(seed, device):
            network = self._make_network(X, penalty, generator, resume=resume)
            efficiency = self._adjust_for_label_shift(
                network, targets[rows], environments[rows], weights[rows]
            )

            # Give every "auto" a number.
            planner = Planner(
                params=self,
                network=network,
                efficiency=efficiency,
                auto_l2_weight=self._auto_l2_weight(X, rows, targets),
                n_classes=self._n_classes,
                earlier_epochs=earlier_epochs,
                seed=seed,
            )
            sizes = np.bincount(environments[rows], minlength=len(self.environments_))
            plan = planner.plan(penalty, sizes)

            inputs, dtype = self._prepare_features(X, network, penalty, plan, device)
            weights = weights / weights[rows].mean()  # so that their unit can't matter
            state = FitState(
                X=X,
                labels=self._labels(targets, environments),
                data=TrainingData(
                    inputs, targets, weights, environments, device, dtype
                ),
                rows=rows,
                network=network,
                penalty=penalty,
                penalty_setup=TrainingSetup(
                    n_environments=plan.n_environments,
                    n_inputs=math.prod(X.shape[1:]),
                    n_features=network.head.in_features,
                    n_classes=plan.n_classes,
                    generator=generator,
                    is_linear=not network.has_trainable_encoder,
                ),
                plan=plan,
                planner=planner,
                adjusts_label_shift=self.label_shift is not None,
            )

            # The checks may train a pilot network. They get their own seeded context,
            # so that the pilot's dropout does not change the random draws of the real
            # fit.
            self.price_: Price | None = None
            with self._seeded(seed, device):
                self._check_before_training(state, earlier_epochs)
            warn_of_tiny_environments(state.environment_sizes(), self.environments_)
            history, kept_epoch = self._train(state, held_out)

        self._store_network(network.cpu())
        self._store_history(earlier_epochs, history, kept_epoch, state.plan)
        # Whether `transform` removes the signature depends on the penalty that the user
        # chose, even if a check switched it off.
        asks_to_hide_environment = (
            penalty.hides_environment and self.penalty_weight != 0
        )
        if asks_to_hide_environment and state.adjusts_label_shift:
            self.signature_directions_ = self._find_signature(state)
        else:
            self.signature_directions_ = np.empty((0, self._n_features_out))

    @property
    def _callbacks(self) -> Sequence[UserCallback]:
        return [] if self.callbacks is None else self.callbacks

    def _adjust_for_label_shift(
        self,
        network: EncoderWithHead,
        targets: NDArray[Any],
        environments: Indices,
        weights: Floats,
    ) -> Floats:
        """Give the network an intercept for each environment, if their labels differ.

        Returns each environment's efficiency: its effective sample size divided by its
        number of rows, once its classes are weighted to the common shares.
        """
        n_environments = len(self.environments_)
        if self.label_shift is None:
            return np.ones(n_environments)
        shift = measure_label_shift(
            targets, environments, weights, n_environments, self._n_classes
        )
        if shift.offsets.any():
            network.intercepts = EnvironmentIntercepts(shift.offsets)
        return shift.efficiency

    def _labels(self, targets: NDArray[Any], environments: Indices) -> Labels:
        """Return the targets and environments in the form that the tests take."""
        if targets.shape[1:] == (1,):
            targets = targets[:, 0]
        sites = Sites(self.environments_, environments)
        return Labels(outcome_of(self), targets, sites)

    def _is_guarded(self, penalty: Penalty) -> bool:
        """Return whether the checks against fitting noise apply to a penalty.

        They apply if its weight is "auto" and it `is_noisy`, which means that sampling
        noise alone gives it something to reduce.
        """
        return self.penalty_weight == "auto" and penalty.is_noisy

    def _check_before_training(self, state: FitState, earlier_epochs: History) -> None:
        """Keep ``penalty_weight="auto"`` from doing harm, and choose the inputs.

        Each step may replace ``state.penalty`` by ERM, which is no penalty. The later
        checks of the penalty are then skipped, but the inputs are still chosen.
        """
        # Once a penalty has acted, a warm start keeps it on.
        has_acted = len(earlier_epochs) > 0 and earlier_epochs[-1]["penalty_weight"] > 0
        if self.penalty_weight == "auto" and not has_acted:
            if state.penalty.needs_overlap:  # it compares similar rows across sites
                drop_penalty_without_overlap(state)
            if state.penalty.is_noisy:
                drop_penalty_without_signal(state)
        if self._is_guarded(state.penalty):
            merge_small_environments(state, self.environments_)
        self._choose_inputs(state)

    def _train(self, state: FitState, held_out: Indices | None) -> tuple[History, int]:
        """Train the state's network, and say what an automatic penalty has cost.

        Returns a record for each epoch, and the epoch whose weights were kept.
        """
        audit = None
        after_warmup = None
        # The audit measures the price, by scoring held-out rows before and after the
        # penalty acts. If erasing has already set a price, that price is reported
        # instead.
        if self._is_guarded(state.penalty) and self.price_ is None:
            audit = start_audit(state, held_out)
        if audit is not None:
            after_warmup = audit.record_before

        history, kept_epoch = train(
            state.network,
            state.penalty.build(state.penalty_setup),
            state.data,
            state.rows,
            held_out,
            state.plan,
            callbacks=self._callbacks,
            after_warmup=after_warmup,
            progress_label=self._progress_label(state.penalty),
        )

        if self.penalty_weight == "auto":
            warn_if_worse_than_constant(history[-1]["risk"], state.plan)
        if audit is not None:
            self.price_ = audit.price(self._column_name)
            warn_of_price(self.price_, state.penalty)
        return history, kept_epoch

    def _progress_label(self, penalty: Penalty) -> str | None:
        """Return the progress bar's title, or None if there is to be no bar."""
        if not self.verbose:
            return None
        if self.penalty is None:
            return "no penalty"
        return type(penalty).__name__

    def _find_signature(self, state: FitState) -> Floats:
        """Return the directions of the representation that reveal the environment."""
        rng = np.random.RandomState(state.plan.seed)
        sites = state.labels.sites
        n_rows = min(_SIGNATURE_ROWS, _SIGNATURE_CELLS // self._n_features_out)
        chosen = balanced_sample(
            sites.take(state.rows), n_rows, _SIGNATURE_ENVIRONMENTS, rng
        )
        rows = state.rows[chosen]
        features = self._apply_layers(state.X[rows], "representation")
        output = features.astype(np.float64) @ self.coefs_[-1]
        return signature_directions(features, output, sites.take(rows))

    def _read_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Validate X, and point to the table encoder if that would mend it."""
        try:
            return self._validate_features(X, reset=reset)
        except (TypeError, ValueError) as error:
            if not _needs_table_encoder(X):
                raise
            raise ValueError(
                f"{error}\nA network takes only finite numbers. For a table with text, "
                "dates or gaps, put skinv.preprocessing.make_table_encoder() in front "
                "of it in a pipeline."
            ) from error

    def _split_for_early_stopping(
        self, rows: Indices, environments: Indices, seed: int, *, resume: bool
    ) -> tuple[Indices, Indices | None]:
        """Return the training rows, and any held-out ones.

        `_held_out` stores the split's seed, and the fraction of the rows that no fit
        has trained on, so that a warm start can hold out the same rows.
        """
        fraction = self.validation_fraction if self.early_stopping else 0
        unseen_fraction = fraction
        if resume:
            seed, unseen_fraction = self._held_out
        self._held_out: tuple[int, float] = (seed, min(unseen_fraction, fraction))
        if fraction > unseen_fraction:
            warnings.warn(
                "Early stopping now judges by rows that an earlier fit trained on, and "
                "so stops too late. Keep early_stopping and validation_fraction alike "
                "in all fits, or set warm_start=False.",
                stacklevel=4,
            )
        if not self.early_stopping:
            return rows, None
        return hold_out_rows(rows, environments, fraction, seed)

    def _make_network(
        self,
        X: MatrixLike,
        penalty: Penalty,
        generator: torch.Generator,
        *,
        resume: bool,
    ) -> EncoderWithHead:
        """Return a new network, or in a warm start one with the fitted weights."""
        encoder, width = self._make_encoder(X, generator, resume=resume)
        n_outputs, center = self._head_shape
        head = seeded_linear(width, n_outputs, generator)
        network = EncoderWithHead(
            encoder,
            head,
            center=center,
            will_unfreeze=has_unfreezer(self._callbacks),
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
        earlier_epochs: History,
        new_epochs: History,
        kept_epoch: int,
        plan: TrainingPlan,
    ) -> None:
        """Set the attributes that describe the training. A warm start appends."""
        for record in new_epochs:
            record["epoch"] += len(earlier_epochs)
        self.best_epoch_ = len(earlier_epochs) + kept_epoch
        self.penalty_weight_ = plan.penalty_weight
        self.warmup_epochs_ = plan.warmup_epochs
        self.l2_weight_ = plan.l2_weight
        self.learning_rate_ = plan.learning_rate
        self.batch_size_ = plan.batch_size
        self.n_epochs_ = len(new_epochs)
        self.history_: History = earlier_epochs + new_epochs

    # An architecture may override the next three methods, and must supply the abstract
    # ones that follow.

    def _auto_l2_weight(
        self, X: MatrixLike, rows: Indices, targets: NDArray[Any]
    ) -> float:
        """Return the value of ``l2_weight="auto"``, for training on those `rows`."""
        return DEFAULT_L2_WEIGHT

    def _choose_inputs(self, state: FitState) -> None:
        """Hide columns of noise and shortcuts from the network. Only an MLP does."""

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

    def _compute(self, X: MatrixLike, layer: Layer) -> NDArray[Any]:
        """Check new rows, and return that layer's values for them."""
        check_is_fitted(self)
        return self._apply_layers(self._read_new_rows(X), layer)

    @abstractmethod
    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        """Check X against what `fit` saw, and return it as an array or CSR matrix."""

    @abstractmethod
    def _apply_layers(self, X: MatrixLike, layer: Layer) -> NDArray[Any]:
        """Return the "representation", or the "output" in the target's own units."""

    def _column_name(self, column: int) -> str:
        if hasattr(self, "feature_names_in_"):
            return str(self.feature_names_in_[column])
        return f"x{column}"

    @property
    def _n_features_out(self) -> int:
        """The width of the representation, which is what the head takes in."""
        return len(self.coefs_[-1])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _needs_table_encoder(X: MatrixLike) -> bool:
    """Tell whether X is a data frame that holds text, dates or missing values."""
    if not hasattr(X, "columns"):
        return False
    return any(
        values.dtype.kind not in "biuf" or not np.isfinite(values).all()
        for _, values in raw_columns(X)
    )
