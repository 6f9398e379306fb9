"""A small multilayer perceptron in NumPy, trained by Adam (Kingma and Ba 2015).

The automatic estimators try it as a candidate. torch would take seconds to load, and
scikit-learn's perceptron can neither lower Adam's learning rate nor expand its inputs
one batch at a time.

The base class checks the input and builds an `AnchorLoss`, which here only supplies the
targets, the weights and the family. It calls `_minimise` to fit, and `_raw_scores` to
predict.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._core._types import Floats, Floats32
from ..linear_model._base import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel
from ..preprocessing import _LinearSpline

# Each layer's weights, of shape (n_inputs + 1, n_outputs). The last row is the biases.
_Layers = list[Floats32]

# The learning rate rises to this peak over the first steps, and then falls linearly to
# 0. Both numbers are set by judgement. A high peak makes a few hundred steps enough,
# and the gradual rise keeps the first steps stable.
_LEARNING_RATE = 0.008
_WARM_UP_STEPS = 20
# Only this many columns, those most associated with the target, get a spline basis.
# More columns would make training slow.
_N_SPLINE_COLUMNS = 15
# The inputs with their spline basis are computed in advance if they have at most this
# many cells, which take 40 MB. Otherwise they are computed for each batch.
_MOST_EXPANDED_CELLS = 10_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class _Network(BaseAnchorModel):
    """The mean of `n_networks` ReLU networks, which differ in their random start.

    Attributes
    ----------
    networks_ : list
        Each network's layers.
    baseline_, scale_
        A raw score is ``baseline_ + scale_ * output``.
    spline_ : transformer or None
        Appends the basis of a linear spline to the inputs.
    """

    hidden_layer_sizes: tuple[int, ...] = (64,)
    alpha: float = 12.0  # the L2 penalty, on the scale of the rows' total loss
    splines: bool = False  # whether the inputs include a linear spline basis
    n_networks: int = 1
    random_state: int | None = None

    def _minimise(self, X: NDArray[Any], loss: AnchorLoss) -> None:
        """Fit any spline basis, and train each of the networks."""
        rng = np.random.default_rng(self.random_state)
        family = loss.outcome.family
        self.baseline_ = loss.best_constant
        self.scale_ = family.unit(loss.targets)
        targets = loss.targets
        offset = self.baseline_
        if family.constant_hessian:
            # The loss is the squared error. The target can then be standardised, so
            # that one learning rate suits a target in any unit.
            targets = (targets - offset) / self.scale_
            offset = np.zeros_like(offset)

        self.spline_ = None
        if self.splines:
            self.spline_ = _LinearSpline(n_columns=_N_SPLINE_COLUMNS).fit(X, targets)
        self.networks_ = [
            self._train(
                X, targets.astype(np.float32), offset.astype(np.float32), loss, rng
            )
            for _ in range(self.n_networks)
        ]

    def _train(
        self,
        X: NDArray[Any],
        targets: NDArray[Any],
        offset: Floats32,
        loss: AnchorLoss,
        rng: np.random.Generator,
    ) -> _Layers:
        """Train one network, whose output plus `offset` is the raw score."""
        n_rows = len(X)
        n_inputs = self._expand(X[:1]).shape[1]
        # An epoch has about 30 batches, each of 32 to 256 rows.
        batch_size = int(np.clip(n_rows // 30, 32, 256))
        # The number of steps grows as the square root of the number of rows. A small
        # table thus gets many epochs, and even the largest gets two.
        n_steps = int(max(12 * np.sqrt(n_rows), 2 * n_rows / batch_size))
        # With these weights, a sum over a batch is a weighted mean.
        weights = (loss.weights / loss.weights.mean() / batch_size).astype(np.float32)
        expanded = None
        if n_rows * n_inputs <= _MOST_EXPANDED_CELLS:
            expanded = self._expand(X)

        # The layers are views of one vector, which Adam updates at once.
        widths = [n_inputs, *self.hidden_layer_sizes, len(offset)]
        shapes = [(n_in + 1, n_out) for n_in, n_out in pairwise(widths)]
        n_parameters = sum(n_in * n_out for n_in, n_out in shapes)
        parameters = np.zeros(n_parameters, np.float32)
        gradient = np.zeros_like(parameters)
        first_moment = np.zeros_like(parameters)
        second_moment = np.zeros_like(parameters)
        layers = _as_layers(parameters, shapes)
        layer_gradients = _as_layers(gradient, shapes)
        for layer in layers:  # Glorot's initialisation
            layer[:] = rng.normal(0, np.sqrt(2 / sum(layer.shape)), layer.shape)

        queue = np.empty(0, dtype=np.intp)  # the rows to come, shuffled by epoch
        for step in range(1, n_steps + 1):
            while len(queue) < batch_size:
                queue = np.concatenate([queue, rng.permutation(n_rows)])
            rows = queue[:batch_size]
            queue = queue[batch_size:]
            batch = self._expand(X[rows]) if expanded is None else expanded[rows]

            *inputs, output = _forward(layers, batch)
            error, _ = loss.outcome.family.gradient_hessian(
                targets[rows], output + offset
            )
            error *= weights[rows]
            _backward(layers, inputs, error, self.alpha / n_rows, layer_gradients)
            # Without this, the moments of unused weights decay to denormal numbers, on
            # which arithmetic is slow.
            gradient += 1e-12

            # Adam, with decay rates of 0.9 and 0.99.
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient**2 - second_moment)
            warm_up = min(1, step / _WARM_UP_STEPS)
            rate = _LEARNING_RATE * warm_up * (1 - step / (n_steps + 1))
            rate *= (1 - 0.99**step) ** 0.5  # corrects the second moment's bias
            parameters -= rate * first_moment / (np.sqrt(second_moment) + 1e-7)
        return [layer.copy() for layer in layers]

    def _expand(self, X: NDArray[Any]) -> Floats32:
        """Return the network's inputs: X, with any spline basis appended."""
        if self.spline_ is None:
            return X
        return self.spline_.transform(X)

    def _raw_scores(self, X: NDArray[Any]) -> Floats:
        """Return the networks' mean raw score, of shape (n_samples, n_outputs)."""
        X = self._expand(X).astype(np.float64)
        outputs = [_forward(layers, X)[-1] for layers in self.networks_]
        return self.baseline_ + self.scale_ * np.mean(outputs, axis=0)


def _as_layers(vector: Floats32, shapes: list[tuple[int, int]]) -> _Layers:
    """Cut a vector into matrices that share its memory."""
    ends = np.cumsum([n_in * n_out for n_in, n_out in shapes])
    pieces = np.split(vector, ends[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _forward(layers: _Layers, X: NDArray[Any]) -> list[NDArray[Any]]:
    """Return each layer's input, and then the network's output."""
    values = [X]
    for layer in layers:
        output = values[-1] @ layer[:-1] + layer[-1]
        if layer is not layers[-1]:
            output = np.maximum(output, 0)
        values.append(output)
    return values


def _backward(
    layers: _Layers,
    inputs: list[NDArray[Any]],
    error: NDArray[Any],
    weight_decay: float,
    gradients: _Layers,
) -> None:
    """Backpropagate `error`, the loss's gradient by the output, into `gradients`."""
    for i in reversed(range(len(layers))):
        coef = layers[i][:-1]
        gradients[i][:-1] = inputs[i].T @ error + weight_decay * coef
        gradients[i][-1] = error.sum(axis=0)
        if i > 0:
            # A ReLU passes the gradient on only where its output was positive.
            error = (error @ coef.T) * (inputs[i] > 0)


class _NetworkClassifier(AnchorClassifierMixin, _Network):
    """A network for classes, whose raw scores are logits."""


class _NetworkRegressor(RegressorMixin, _Network):
    """A network for a continuous target, whose raw score is the prediction."""
