"""The two estimators that train a user's own torch encoder under a penalty.

`BaseInvariantModel` runs the fit, and calls the methods of `_BaseNet` for whatever
depends on the architecture. A linear head is put on top of the encoder. After the fit,
the encoder stays a torch module, on the CPU, and the head is kept as NumPy arrays.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from ._base import BaseInvariantModel, Layer
from ._inputs import warn_about_feature_scales
from ._parameters import pop_nested
from ._tasks import ClassificationTask, RegressionTask
from ._training import (
    EncoderWithHead,
    TrainingPlan,
    cast_for_encoder,
    encode,
    encoder_dtype,
    resolve_device,
)

# Rows are predicted this many at a time, so that the activations fit in memory.
_CHUNK_ROWS = 1024
# Dropout and torch's initialisers take no generator, so they use torch's global
# generator. This lock keeps fits in different threads from using it at the same time.
_GLOBAL_RNG_LOCK = threading.RLock()


def _default_arguments(function: Callable[..., nn.Module]) -> dict[str, Any]:
    """Return the default values of a class's or function's parameters, by name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # fit reports a bad encoder
        return {}
    return {p.name: p.default for p in parameters if p.default is not p.empty}


@dataclass(eq=False, repr=False)
class _BaseNet(BaseInvariantModel):
    """The architecture that the classifier and the regressor share."""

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
        nested = pop_nested(params, "encoder")  # takes the "encoder__" keys out
        if nested:
            given = params.get("encoder_params", self.encoder_params)
            if given is None:
                given = {}
            params["encoder_params"] = {**given, **nested}
        return super().set_params(**params)

    def _encoder_arguments(self) -> dict[str, Any]:
        """Return the defaults of the encoder's class, updated by `encoder_params`."""
        arguments = {}
        if not isinstance(self.encoder, nn.Module):
            arguments = _default_arguments(self.encoder)
        if isinstance(self.encoder_params, dict):
            arguments.update(self.encoder_params)
        return arguments

    @contextmanager
    def _seeded(self, seed: int, device: torch.device) -> Iterator[None]:
        """Seed torch's global generators, and restore their state afterwards."""
        gpus = [device] if device.type == "cuda" else []
        with _GLOBAL_RNG_LOCK, torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield

    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Return X as an array or CSR matrix, whose rows may have any fixed shape."""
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
        """Return a copy of the encoder to train, and the width of its output.

        `resume` means a warm start, which continues from the fitted encoder.
        """
        encoder = deepcopy(self.encoder_) if resume else self._new_encoder()
        for layer in encoder.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # Adam takes no sparse gradients
        # A trial run on two rows gives the output's width, and gives lazy layers their
        # shapes. In evaluation mode, it leaves batch norm's statistics alone.
        encoder.cpu().eval()
        try:
            trial = encode(encoder, X[:2], torch.device("cpu"))
        except RuntimeError as error:
            raise ValueError(
                f"The encoder failed on rows of shape {X.shape[1:]}: {error} Reshape X "
                "to what it takes, or start it with torch.nn.Unflatten."
            ) from error
        return encoder, trial.shape[1]

    def _new_encoder(self) -> nn.Module:
        """Return an encoder that shares no weights with anything of the user's."""
        if isinstance(self.encoder, nn.Module):
            if self.encoder_params:
                raise ValueError(
                    f"The encoder is already built, so {list(self.encoder_params)} "
                    "can't be set. Pass its class as the encoder instead."
                )
            return deepcopy(self.encoder)
        # Copied, since an argument may be a pretrained module.
        arguments = {} if self.encoder_params is None else deepcopy(self.encoder_params)
        encoder = self.encoder(**arguments)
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
        """Return X in the encoder's own precision, and that precision."""
        X = cast_for_encoder(X, network.encoder)
        if X.ndim == 2 and X.dtype.kind == "f":  # a table, not images or token ids
            names = getattr(self, "feature_names_in_", None)
            warn_about_feature_scales(X, names, stacklevel=5)
        if not sparse.issparse(X):
            X = np.ascontiguousarray(X)  # batches are gathered row by row
        return X, encoder_dtype(network.encoder)

    def _store_network(self, network: EncoderWithHead) -> None:
        """Keep the trained encoder as a module, and the head as NumPy arrays."""
        self.encoder_: nn.Module = network.encoder.eval()
        weight, bias = self._export_head(network.head)
        self.coefs_ = [weight]
        self.intercepts_ = [bias]

    def _restore_network(self, network: EncoderWithHead) -> None:
        """Load the fitted head into the network, for a warm start."""
        # The encoder is already a copy of the fitted one.
        self._import_head(network.head)

    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        return self._validate_features(X, reset=False)

    def _apply_layers(self, X: MatrixLike, layer: Layer) -> NDArray[Any]:
        """Return the rows' "representation", or the head's "output" for them."""
        try:
            device = resolve_device(self.device)
        except ValueError:  # this machine lacks the GPU that it was trained on
            device = resolve_device("auto")
        encoder = self.encoder_
        if device.type != "cpu":
            encoder = deepcopy(encoder).to(device)  # the fitted one stays on the CPU
        chunks = []
        for rows in gen_batches(X.shape[0], _CHUNK_ROWS):
            values = encode(encoder, X[rows], device)
            if X.dtype != np.float32:
                values = values.astype(np.float64)
            if layer == "output":
                values = values @ self.coefs_[0] + self.intercepts_[0]
            chunks.append(values)
        result = np.concatenate(chunks)
        if layer == "representation" and X.dtype == np.float32:
            return result.astype(np.float32, copy=False)  # even from a float64 encoder
        return result

    def __getstate__(self) -> dict[str, Any]:
        """Save the user's encoder on the CPU, so that the file opens without a GPU."""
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
