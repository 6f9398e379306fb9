"""A small ordinary network that needs no torch.

scikit-learn's can't lower Adam's rate, nor expand its inputs one batch at a time.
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

# Each layer's weights, with its biases as the last row.
_Layers = list[Floats32]

_LEARNING_RATE = 0.008
_MOST_EXPANDED_CELLS = 10_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class _Network(BaseAnchorModel):
    """The mean of `n_networks` ReLU networks, which with `ramps` see those too."""

    hidden_layer_sizes: tuple[int, ...] = (64,)
    alpha: float = 12.0
    ramps: bool = False
    n_networks: int = 1
    random_state: int | None = None

    def _minimise(self, X: NDArray[Any], loss: AnchorLoss) -> None:
        rng = np.random.default_rng(self.random_state)
        self.baseline_, targets = loss.best_constant, loss.targets
        self.scale_ = loss.outcome.family.unit(targets)
        start = self.baseline_
        if (
            loss.outcome.family.constant_hessian
        ):  # then it can train without the target's unit
            start, targets = 0 * start, (targets - start) / self.scale_
        self.ramps_ = (
            _LinearSpline(n_columns=15).fit(X, targets) if self.ramps else None
        )
        self.networks_ = [
            self._train(
                X, targets.astype(np.float32), start.astype(np.float32), loss, rng
            )
            for _ in range(self.n_networks)
        ]

    def _train(
        self,
        X: NDArray[Any],
        targets: NDArray[Any],
        start: Floats32,
        loss: AnchorLoss,
        rng: np.random.Generator,
    ) -> _Layers:
        n_rows, width = len(X), self._expand(X[:1]).shape[1]
        batch_size = int(np.clip(n_rows // 30, 32, 256))
        n_steps = int(max(12 * np.sqrt(n_rows), 2 * n_rows / batch_size))
        expanded = self._expand(X) if n_rows * width <= _MOST_EXPANDED_CELLS else None
        weights = (loss.weights / loss.weights.mean() / batch_size).astype(np.float32)

        # The layers are views of one vector, which Adam updates at once.
        shapes = [
            (a + 1, b)
            for a, b in pairwise([width, *self.hidden_layer_sizes, len(start)])
        ]
        ends = np.cumsum([a * b for a, b in shapes])
        values, gradient, mean, square = np.zeros((4, ends[-1]), np.float32)
        layers, slopes = (
            [
                part.reshape(shape)
                for part, shape in zip(np.split(each, ends[:-1]), shapes, strict=True)
            ]
            for each in (values, gradient)
        )
        for layer in layers:
            layer[:] = rng.normal(0, np.sqrt(2 / sum(layer.shape)), layer.shape)

        order = np.empty(0, dtype=np.intp)
        for step in range(1, n_steps + 1):
            while len(order) < batch_size:
                order = np.concatenate([order, rng.permutation(n_rows)])
            rows, order = order[:batch_size], order[batch_size:]
            *inputs, output = _forward(
                layers, self._expand(X[rows]) if expanded is None else expanded[rows]
            )
            error, _ = loss.outcome.family.gradient_hessian(
                targets[rows], output + start
            )
            error *= weights[rows]
            for layer, slope, below in zip(
                layers[::-1], slopes[::-1], inputs[::-1], strict=True
            ):
                slope[:-1] = below.T @ error + self.alpha / n_rows * layer[:-1]
                slope[-1] = error.sum(axis=0)
                if layer is not layers[0]:
                    error = (error @ layer[:-1].T) * (below > 0)
            gradient += 1e-12  # keeps idle weights from slow, denormal numbers
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = _LEARNING_RATE * min(1, step / 20) * (1 - step / (n_steps + 1))
            values -= rate * (1 - 0.99**step) ** 0.5 * mean / (np.sqrt(square) + 1e-7)
        return [layer.copy() for layer in layers]

    def _expand(self, X: NDArray[Any]) -> Floats32:
        return X if self.ramps_ is None else self.ramps_.transform(X)

    def _raw_scores(self, X: NDArray[Any]) -> Floats:
        X = self._expand(X).astype(np.float64)
        outputs = [_forward(layers, X)[-1] for layers in self.networks_]
        return self.baseline_ + self.scale_ * np.mean(outputs, axis=0)


def _forward(layers: _Layers, X: NDArray[Any]) -> list[NDArray[Any]]:
    """Return each layer's input, and the output."""
    values = [X]
    for layer in layers:
        output = values[-1] @ layer[:-1] + layer[-1]
        values.append(output if layer is layers[-1] else np.maximum(output, 0))
    return values


class _NetworkClassifier(AnchorClassifierMixin, _Network):
    pass


class _NetworkRegressor(RegressorMixin, _Network):
    pass
