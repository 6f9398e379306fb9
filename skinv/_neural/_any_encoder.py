"""Estimators around any torch encoder."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.validation import validate_data
from torch import nn

from .._core._types import MatrixLike
from ..penalties import Penalty
from ._base import BaseInvariantModel
from ._parameters import pop_nested
from ._scales import warn_about_feature_scales
from ._tasks import ClassificationTask, RegressionTask
from ._training import EncoderWithHead, TrainingPlan, resolve_device
from ._training._modules import as_input, encode, precision

_CHUNK_ROWS = 1024
# Dropout and torch's initialisers take no generator, so fits share the global one.
_GLOBAL_RNG_LOCK = threading.RLock()


@dataclass(eq=False, repr=False)
class _BaseNet(BaseInvariantModel):
    """Keeps the trained encoder as a module on the CPU, and the head in NumPy."""

    _parameter_constraints = {
        **BaseInvariantModel._parameter_constraints,
        "encoder": [nn.Module, callable],
        "encoder_params": [dict, None],
    }

    encoder: nn.Module | Callable[..., nn.Module]
    penalty: str | Penalty | None = "leir"
    _: KW_ONLY
    encoder_params: dict[str, Any] | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, also the penalty's and the encoder's."""
        params = super().get_params(deep=deep)
        if deep:
            arguments = self._encoder_arguments().items()
            params.update({f"encoder__{name}": value for name, value in arguments})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters. ``encoder__<name>`` goes to ``encoder_params``."""
        if nested := pop_nested(params, "encoder"):
            given = params.get("encoder_params", self.encoder_params) or {}
            params["encoder_params"] = {**given, **nested}
        return super().set_params(**params)

    def _encoder_arguments(self) -> dict[str, Any]:
        defaults = {}
        if not isinstance(self.encoder, nn.Module):
            with suppress(TypeError, ValueError):  # fit reports a bad encoder
                parameters = inspect.signature(self.encoder).parameters.values()
                defaults = {
                    p.name: p.default for p in parameters if p.default is not p.empty
                }
        given = self.encoder_params if isinstance(self.encoder_params, dict) else {}
        return {**defaults, **given}

    @contextmanager
    def _seeded(self, seed: int, device: torch.device) -> Iterator[None]:
        gpus = [device] if device.type == "cuda" else []
        with _GLOBAL_RNG_LOCK, torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield

    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        X = validate_data(self, X, accept_sparse="csr", allow_nd=True, reset=reset)
        if reset:
            self.input_shape_ = X.shape[1:]
        elif X.shape[1:] != self.input_shape_:
            raise ValueError(
                f"Each row of X has shape {X.shape[1:]}, but had {self.input_shape_} "
                "in fit. Reshape X alike."
            )
        return X

    def _make_encoder(
        self, X: MatrixLike, generator: torch.Generator, *, resume: bool
    ) -> tuple[nn.Module, int]:
        encoder = deepcopy(self.encoder_) if resume else self._new_encoder()
        # In evaluation mode, this trial run leaves batch norm's statistics alone.
        encoder.cpu().eval()
        for layer in encoder.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # Adam takes no sparse gradients
        try:
            trial = encode(encoder, X[:2], torch.device("cpu"))
        except RuntimeError as error:
            raise ValueError(
                f"The encoder failed on rows of shape {X.shape[1:]}: {error} Reshape X "
                "to what it takes, or start it with torch.nn.Unflatten."
            ) from error
        return encoder, trial.shape[1]

    def _new_encoder(self) -> nn.Module:
        if isinstance(self.encoder, nn.Module):
            if self.encoder_params:
                raise ValueError(
                    f"The encoder is already built, so {list(self.encoder_params)} "
                    "can't be set. Pass its class as the encoder instead."
                )
            return deepcopy(self.encoder)
        # Copied, since an argument may be a pretrained module.
        encoder = self.encoder(**deepcopy(self.encoder_params or {}))
        if not isinstance(encoder, nn.Module):
            raise TypeError(
                f"Calling the encoder gave a {type(encoder).__name__}. Pass a "
                "torch.nn.Module, or a class or function that builds one."
            )
        return deepcopy(encoder)  # a function may return a module that it keeps

    def _prepare_features(
        self,
        X: MatrixLike,
        network: EncoderWithHead,
        penalty: Penalty,
        plan: TrainingPlan,
        device: torch.device,
    ) -> tuple[MatrixLike, torch.dtype]:
        X = as_input(X, network.encoder)
        if X.ndim == 2 and X.dtype.kind == "f":  # a table, not images or token ids
            warn_about_feature_scales(X, getattr(self, "feature_names_in_", None))
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        return X, precision(network.encoder)

    def _store_network(self, network: EncoderWithHead) -> None:
        self.encoder_: nn.Module = network.encoder.eval()
        weight, bias = self._export_head(network.head)
        self.coefs_, self.intercepts_ = [weight], [bias]

    def _restore_network(self, network: EncoderWithHead) -> None:
        self._import_head(network.head)

    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        return self._validate_features(X, reset=False)

    def _apply_layers(self, X: MatrixLike, layer: str) -> NDArray[Any]:
        try:
            device = resolve_device(self.device)
        except ValueError:  # it has to predict on machines that lack its own GPU
            device = resolve_device("auto")
        encoder = self.encoder_
        if device.type != "cpu":
            encoder = deepcopy(encoder).to(device)
        chunks = []
        for rows in gen_batches(X.shape[0], _CHUNK_ROWS):
            values = encode(encoder, X[rows], device)
            if X.dtype != np.float32:
                values = values.astype(np.float64)
            if layer == "output":
                values = values @ self.coefs_[0] + self.intercepts_[0]
            chunks.append(values)
        result = np.concatenate(chunks)
        keeps_dtype = layer == "representation" and X.dtype == np.float32
        return result.astype(np.float32, copy=False) if keeps_dtype else result

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self.encoder, nn.Module):
            tensors = chain(self.encoder.parameters(), self.encoder.buffers())
            if any(tensor.is_cuda for tensor in tensors):
                state["encoder"] = deepcopy(self.encoder).cpu()
        return state


@dataclass(eq=False, repr=False)
class InvariantNetClassifier(ClassificationTask, _BaseNet):
    """A classifier around any torch encoder, trained to work alike in all environments.

    A linear head is sized from the encoder's output, which is flattened to one vector
    per row. X may have any shape that the encoder takes. It arrives as floats, except
    that integers stay integers for an encoder with an embedding layer.

    The other parameters and attributes are those of `InvariantMLPClassifier`, without
    ``hidden_layer_sizes``, ``encoder_bias``, ``screening`` and ``erasing``. Lower
    ``batch_size`` where a large encoder's activations for 10,000 rows don't fit in
    memory.

    Parameters
    ----------
    encoder : torch.nn.Module, or a class or function that builds one
        An instance is copied, so ``fit`` never changes it, and its parameters with
        ``requires_grad=False`` stay fixed. A class is built anew under `random_state`.
    encoder_params : dict, default=None
        Arguments for the class. ``set_params(encoder__width=8)`` sets one of them, so
        a search can sweep it.

    Attributes
    ----------
    encoder_ : torch.nn.Module
        The trained encoder, on the CPU and in evaluation mode.
    coefs_, intercepts_ : list of one ndarray
        The head.
    input_shape_ : tuple of int
        The shape of one row of X.

    See Also
    --------
    InvariantMLPClassifier : Builds its own encoder, and describes every parameter.
    InvariantNetRegressor : The same for a continuous target.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from torch import nn
    >>> from skinv import InvariantNetClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, groups = make_spurious_classification(300, random_state=0)
    >>> encoder = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Dropout(0.1))
    >>> model = InvariantNetClassifier(encoder, "vrex", max_epochs=5)
    >>> model.fit(X, y, groups=groups).transform(X).shape
    (300, 16)
    """


@dataclass(eq=False, repr=False)
class InvariantNetRegressor(RegressionTask, _BaseNet):
    """A regressor around any torch encoder, trained to work alike in all environments.

    It takes its encoder as `InvariantNetClassifier` does, and its target as
    `InvariantMLPRegressor` does.

    See Also
    --------
    InvariantNetClassifier : The same for classes.
    InvariantMLPRegressor : Builds its own encoder.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from torch import nn
    >>> from skinv import InvariantNetRegressor
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(300, random_state=0)
    >>> encoder = nn.Sequential(nn.Linear(2, 16), nn.Tanh())
    >>> model = InvariantNetRegressor(encoder, "irm", max_epochs=5)
    >>> model.fit(X, y, groups=site).transform(X).shape, model.predict(X).shape
    ((300, 16), (300,))
    """
