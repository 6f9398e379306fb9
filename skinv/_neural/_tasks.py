"""The two mixins that make a network a classifier or a regressor.

Each encodes y for training, sizes the network's head, copies that head between torch
and the fitted attributes ``coefs_`` and ``intercepts_``, and has the predict methods.
They are mixed into `BaseInvariantModel`, whose ``_compute(X, "output")`` checks new
rows and returns the head's output. `snapshot` gives a predict method one consistent
state of the estimator, in case another thread refits it meanwhile.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from torch import nn

from .._core._checks import as_keys, check_classes, native_labels
from .._core._persistence import snapshot
from .._core._text import format_names
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import outcome_of, read_target
from ..penalties import Penalty
from ._training import effective_weight

# A linear layer's weights, of shape (inputs, outputs), and its bias.
_Layer = tuple[NDArray[Any], NDArray[Any]]


def export_layer(layer: nn.Linear) -> _Layer:
    """Return float32 weights of shape (inputs, outputs), and the bias."""
    weight = effective_weight(layer).detach().numpy().T.astype(np.float32, order="C")
    if layer.bias is None:
        return weight, np.zeros(weight.shape[1], dtype=np.float32)
    return weight, layer.bias.detach().numpy().astype(np.float32)


def import_layer(layer: nn.Linear, weight: NDArray[Any], bias: NDArray[Any]) -> None:
    """Copy weights in the form that `export_layer` returns into the layer."""
    layer.weight.detach().copy_(torch.tensor(weight.T))
    if layer.bias is not None:
        layer.bias.detach().copy_(torch.tensor(bias))


@dataclass(eq=False, repr=False, kw_only=True)
class ClassificationTask(ClassifierMixin):
    """Cross-entropy on one logit for two classes, and on centred logits for more."""

    class_weight: dict[Any, float] | str | None = None

    def decision_function(self, X: MatrixLike) -> Floats:
        """Return the logits.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, ...)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log-odds of ``classes_[1]``, or for more classes, logits that sum to 0.
        """
        logits = snapshot(self)._compute(X, "output").astype(np.float64)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Return each row's most probable class."""
        model = snapshot(self)
        best = model._class_logits(X).argmax(axis=1)
        return model.classes_[best]

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return softmax(self._class_logits(X), axis=1)

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Return the log-probabilities, one column for each of ``classes_``."""
        return log_softmax(self._class_logits(X), axis=1)

    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy over all rows, whatever their environment."""
        return super().score(X, native_labels(y), sample_weight)

    def _class_logits(self, X: MatrixLike) -> Floats:
        """Return a logit for each class, also where there are only two."""
        logits = self.decision_function(X)
        if logits.ndim == 1:
            return np.column_stack([np.zeros_like(logits), logits])
        return logits

    @property
    def _n_classes(self) -> int:
        return len(self.classes_)

    @property
    def _head_shape(self) -> tuple[int, bool]:
        """The number of outputs, and whether they are centred."""
        if self._n_classes == 2:
            return 1, False
        return self._n_classes, True

    def _check_targets(
        self, penalty: Penalty, targets: Indices, environments: Indices
    ) -> None:
        """Raise if the penalty needs classes that the environments don't share."""
        penalty.check_classes(targets, environments)

    def _encode_targets(
        self, y: ArrayLike, weights: Floats, *, reset: bool
    ) -> tuple[Indices, Floats]:
        """Return class indices, and the row weights times the class weights."""
        classes, index = check_classes(y, len(weights))
        if reset:
            self.classes_: NDArray[Any] = classes
        unseen = np.setdiff1d(classes, self.classes_)
        if len(unseen) > 0:
            raise ValueError(
                f"y has classes that the first fit did not: {format_names(unseen)}. "
                "warm_start can't add classes; set warm_start=False to start anew."
            )
        # A warm start may lack some of the first fit's classes.
        targets = np.searchsorted(self.classes_, classes)[index]
        weights = weights * self._class_weights(targets, weights)[targets]
        # This raises unless the rows that count have at least two classes.
        outcome_of(self).check_learnable(targets[weights > 0])
        return targets, weights

    def _class_weights(self, targets: Indices, weights: Floats) -> Floats:
        """Return the weight of each of ``classes_``."""
        if self.class_weight is None:
            return np.ones(self._n_classes)
        if isinstance(self.class_weight, str):  # "balanced"
            totals = np.bincount(targets, weights, minlength=self._n_classes)
            return 1 / np.where(totals > 0, totals, 1)
        given = self.class_weight
        classes = as_keys(self.classes_)
        if self.classes_.dtype.kind == "M":  # dates match only as NumPy's own type
            dates = np.array(native_labels(list(given)), self.classes_.dtype)
            given = dict(zip(dates, given.values(), strict=True))
        # As in scikit-learn, a key may name a class that this fold lacks. But if some
        # class also has no weight, the key is probably misspelt, which is an error.
        unknown_keys = set(given) - set(classes)
        unweighted_classes = set(classes) - set(given)
        if unknown_keys and unweighted_classes:
            raise ValueError(
                f"class_weight names {format_names(given)}, but the classes in y are "
                f"{format_names(classes)}. Use those as its keys."
            )
        values = np.array([given.get(name, 1) for name in classes], dtype=np.float64)
        if not np.all(np.isfinite(values) & (values >= 0)):
            raise ValueError(f"class_weight must be finite and >= 0, got {given}.")
        return values

    def _export_head(self, head: nn.Linear) -> _Layer:
        """Return the head's weights and bias as NumPy arrays."""
        weight, bias = export_layer(head)
        if self._n_classes > 2:
            # Training centres the logits. Centred weights have the same effect.
            return weight - weight.mean(axis=1, keepdims=True), bias - bias.mean()
        return weight, bias

    def _import_head(self, head: nn.Linear) -> None:
        """Load the fitted head's weights into `head`, for a warm start."""
        import_layer(head, self.coefs_[-1], self.intercepts_[-1])


class RegressionTask(RegressorMixin):
    """Squared error on a standardised target, so that its units don't matter."""

    _n_classes = None

    @property
    def _head_shape(self) -> tuple[int, bool]:
        """The number of outputs, and whether they are centred."""
        return self.n_outputs_, False

    def _check_targets(
        self, penalty: Penalty, targets: Floats, environments: Indices
    ) -> None:
        """Do nothing, since no penalty has requirements for a numeric target."""

    def predict(self, X: MatrixLike) -> Floats:
        """Return the predictions, in the units and the shape of the training target."""
        model = snapshot(self)
        values = model._compute(X, "output")
        return values[:, 0] if model._target_ndim == 1 else values

    def _encode_targets(
        self, y: ArrayLike, weights: Floats, *, reset: bool
    ) -> tuple[Floats, Floats]:
        """Return the standardised target, and the row weights unchanged."""
        outcome, target = read_target(y, len(weights), "regression", several=True)
        values = outcome.columns(target)  # of shape (n_rows, n_outputs)
        if reset:
            self.n_outputs_ = values.shape[1]
            self._target_ndim = np.asarray(y).ndim
            mean = np.average(values, axis=0, weights=weights)
            scale = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
            # A constant output's standard deviation is only rounding error, so make it
            # 0.
            self._target_scale = np.where(scale > 1e-14 * np.abs(mean), scale, 0)
            self._target_mean = mean
        elif values.shape[1] != self.n_outputs_:
            raise ValueError(
                f"y has {values.shape[1]} outputs, but had {self.n_outputs_} in the "
                "first fit. Set warm_start=False to start anew."
            )
        return self._standardize(values - self._target_mean), weights

    def _standardize(self, values: Floats) -> Floats:
        """Divide by the target's standard deviation. A constant output becomes 0."""
        return values / np.where(self._target_scale > 0, self._target_scale, np.inf)

    def _export_head(self, head: nn.Linear) -> _Layer:
        """Return a head that predicts in the target's own units."""
        weight, bias = export_layer(head)
        scale = self._target_scale
        return weight * scale, bias * scale + self._target_mean

    def _import_head(self, head: nn.Linear) -> None:
        """Undo `_export_head`, for a warm start."""
        bias = self._standardize(self.intercepts_[-1] - self._target_mean)
        import_layer(head, self._standardize(self.coefs_[-1]), bias)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
