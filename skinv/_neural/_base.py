"""What all estimators share: parameters, validation and the course of a fit."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
    is_regressor,
)
from sklearn.utils import Tags, check_random_state
from torch import nn

from .._core._checks import MatrixLike, check_sample_weight, require_target
from .._core._columns import raw_columns
from .._core._groups import check_groups, is_tiny, missing_groups_error
from .._core._nested import InvariantModel
from .._core._persistence import VersionedStateMixin, restored_on_failure
from .._core._sklearn import Interval, RealNotInt, StrOptions, check_params
from .._core._text import format_names
from .._kernels import seeded_linear
from ..exceptions import EnvironmentWarning
from ..penalties import ERM, Penalty, TrainingSetup
from ..penalties._registry import is_penalty, resolve_penalty
from ._planning import hold_out_rows, plan_training
from ._training import (
    EncoderWithHead,
    TrainingData,
    TrainingPlan,
    resolve_device,
    train,
)

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")


@dataclass(eq=False, repr=False, kw_only=True)
class BaseInvariantModel(
    VersionedStateMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    InvariantModel,
    metaclass=ABCMeta,
):
    """An encoder and a linear head, trained under a penalty.

    A subclass supplies the architecture, and a mixin from `_tasks` the targets. Each is
    a dataclass, so that a parameter is declared once for the four constructors.
    """

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "penalty": "no_validation",  # resolve_penalty has the better message
        "penalty_weight": [_AUTO, Interval(Real, 0, None, closed="left")],
        "warmup_epochs": [
            _AUTO,
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="left"),
        ],
        "l2_weight": [Interval(Real, 0, None, closed="left")],
        "learning_rate": [_AUTO, Interval(Real, 0, None, closed="neither")],
        "learning_rate_schedule": [StrOptions({"cosine", "constant"})],
        "max_epochs": [_AUTO, _COUNT],
        "batch_size": [_AUTO, _COUNT],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [_AUTO, _COUNT],
        "warm_start": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    penalty_weight: float | str = "auto"
    warmup_epochs: int | float | str = "auto"
    l2_weight: float = 1e-3
    learning_rate: float | str = "auto"
    learning_rate_schedule: str = "cosine"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | str = "auto"
    warm_start: bool = False
    callbacks: Sequence[Any] | None = None
    device: str | torch.device = "auto"
    verbose: bool | int = False
    random_state: int | np.random.RandomState | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, also the penalty's, even for a name."""
        params = super().get_params(deep=deep)
        if deep and is_penalty(self.penalty):
            nested = resolve_penalty(self.penalty).get_params()
            params.update({f"penalty__{key}": value for key, value in nested.items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters. ``penalty__<name>`` configures a copy of the penalty."""
        if nested := pop_nested(params, "penalty"):
            penalty = params.get("penalty", self.penalty)
            if penalty is None:
                raise ValueError(
                    f"Can't set penalty__{next(iter(nested))}, as penalty is None. "
                    "Choose a penalty that has this parameter."
                )
            params["penalty"] = clone(resolve_penalty(penalty)).set_params(**nested)
        return super().set_params(**params)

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
        with restored_on_failure(self):
            check_params(self)
            self._fit(X, y, groups, sample_weight)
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
        return self._compute(X, "representation")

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
        earlier: list[dict[str, Any]] = self.history_ if resume else []
        seed = int(check_random_state(self.random_state).randint(2**31))

        require_target(self, y)
        try:
            X = self._validate_features(X, reset=not resume)
        except (TypeError, ValueError) as error:
            if not _is_raw(X):
                raise
            raise ValueError(
                f"{error}\nA network takes only finite numbers. For a table with text, "
                "dates or gaps, put skinv.preprocessing.make_table_encoder() in front "
                "of it in a pipeline."
            ) from error
        weights = check_sample_weight(sample_weight, X.shape[0])
        targets, weights = self._encode_targets(y, weights, reset=not resume)
        environments = self._encode_environments(groups, weights)
        rows, held_out = np.flatnonzero(weights), None
        if self.early_stopping:
            fraction = self.validation_fraction
            rows, held_out = hold_out_rows(rows, environments, fraction, seed)
        if self._n_classes:
            penalty.check_classes(targets[rows], environments[rows])

        # A warm start holds out the same rows, but draws other batches.
        seed += len(earlier)
        generator = torch.Generator().manual_seed(seed)
        with self._seeded(seed, device):
            network = self._make_network(X, targets, penalty, generator, resume=resume)
            plan = plan_training(
                self.get_params(deep=False),
                penalty,
                network,
                np.bincount(environments[rows], minlength=len(self.environments_)),
                n_classes=self._n_classes,
                epochs_done=len(earlier),
                seed=seed,
            )
            setup = TrainingSetup(
                n_environments=plan.n_environments,
                n_inputs=math.prod(X.shape[1:]),
                n_features=network.head.in_features,
                n_classes=plan.n_classes,
                generator=generator,
            )
            X, dtype = self._prepare_features(X, network, plan, device)
            weights = weights / weights[rows].mean()
            data = TrainingData(X, targets, weights, environments, device, dtype)
            name = "no penalty" if self.penalty is None else type(penalty).__name__
            history = train(
                network,
                penalty.build(setup),
                data,
                rows,
                held_out,
                plan,
                callbacks=self.callbacks or [],
                progress_label=name if self.verbose else None,
            )
        self._store_network(network.cpu())
        self._store_history(earlier, history, plan)

    def _check_penalty(self) -> Penalty:
        penalty = ERM() if self.penalty is None else resolve_penalty(self.penalty)
        check_params(penalty)
        if is_regressor(self) and not penalty.supports_regression:
            raise ValueError(
                f"{penalty!r} needs class labels, and has no meaning for regression. "
                "Use another penalty, such as 'irm', 'vrex' or 'leir'."
            )
        return penalty

    def _encode_environments(
        self, groups: ArrayLike | None, weights: NDArray[np.float64]
    ) -> NDArray[np.intp]:
        if self.penalty is None:
            self.environments_ = np.array([None])
            return np.zeros(len(weights), dtype=np.intp)
        caller = f"penalty={self.penalty!r}"
        if groups is None:
            raise missing_groups_error(
                caller,
                "For an ordinary network, set penalty=None. To reuse a fitted encoder "
                "in a Pipeline without retraining it, wrap it in skinv.freeze(model).",
            )
        names, index = check_groups(groups, len(weights), caller)
        # Fixed-width text would take four bytes per letter of the longest name.
        self.environments_ = names.astype(object) if names.dtype.kind == "U" else names
        sizes = np.bincount(index[weights > 0], minlength=len(names))
        if np.count_nonzero(sizes) < 2:
            raise ValueError(
                f"{caller} compares environments, but only one environment has rows "
                "of non-zero weight. Give weight to at least two environments."
            )
        if (tiny := is_tiny(sizes)).any():
            warnings.warn(
                f"The environments {format_names(names[tiny])} have "
                f"{sizes[tiny].max()} rows or fewer, yet each counts as much as the "
                f"largest, with {sizes.max()}. Their noise enters the risk and the "
                "penalty, and lowers penalty_weight='auto' for all. Merge them with "
                "others, or drop them.",
                EnvironmentWarning,
                stacklevel=4,
            )
        return index

    def _make_network(
        self,
        X: MatrixLike,
        targets: NDArray[Any],
        penalty: Penalty,
        generator: torch.Generator,
        *,
        resume: bool,
    ) -> EncoderWithHead:
        encoder, width = self._make_encoder(X, generator, resume=resume)
        n_outputs = self._n_classes or targets.shape[1]
        if self._n_classes == 2:
            n_outputs = 1
        head = seeded_linear(width, n_outputs, generator)
        network = EncoderWithHead(encoder, head, center=(self._n_classes or 0) > 2)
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
        plan: TrainingPlan,
    ) -> None:
        for record in history:
            record["epoch"] += len(earlier)
        best = history[-1]
        if self.early_stopping:
            best = min(history[plan.warmup_epochs :], key=lambda r: r["valid_loss"])
        self.best_epoch_ = best["epoch"]
        self.penalty_weight_ = plan.penalty_weight
        self.warmup_epochs_ = plan.warmup_epochs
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

    @abstractmethod
    def _compute(self, X: MatrixLike, layer: str) -> NDArray[Any]:
        """Return the "representation", or the "output" in the target's own units."""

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


def pop_nested(params: dict[str, Any], owner: str) -> dict[str, Any]:
    """Remove the ``<owner>__<name>`` entries, and return them by name."""
    prefix = f"{owner}__"
    keys = [key for key in params if key.startswith(prefix)]
    return {key.removeprefix(prefix): params.pop(key) for key in keys}
