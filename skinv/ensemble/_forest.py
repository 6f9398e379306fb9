"""scikit-learn's extremely randomised trees, kept as plain arrays.

As arrays they open under any version of scikit-learn, take a third of the memory, and
predict one row without a call for each tree.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import check_random_state

from .._core._types import Floats
from .._outcomes import FLOOR, outcome_of
from ..linear_model import AnchorClassifier, AnchorRegressor
from ..linear_model._base import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel

_MOST_ROWS = 30_000  # that one tree draws


@dataclass(eq=False, repr=False, kw_only=True)
class _Forest(BaseAnchorModel):
    """With `after_linear`, the trees start from a linear model, which can extrapolate.

    A subclass supplies that model as ``_linear()``, and ``_start(X)``: what the trees
    split on, and what their mean is added to.
    """

    n_estimators: int = 50
    max_features: float = 0.5
    after_linear: bool = False
    random_state: int | None = None

    _least_rows = 3

    def _minimise(self, X: NDArray[Any], loss: AnchorLoss) -> None:
        rng, n_rows = check_random_state(self.random_state), len(X)
        targets, weights = loss.targets, loss.weights[:, 0]
        if self.after_linear:
            linear = self._linear()
            linear._minimise(X, loss)
            self.coef_, self.intercept_ = (
                np.atleast_2d(linear.coef_).T,
                linear.intercept_,
            )
        self.scale_, self.center_ = (
            loss.outcome.family.unit(targets),
            float(loss.mean[0]),
        )

        trees: list[Any] = []
        for seed in rng.randint(2**31, size=self.n_estimators):
            if not trees or n_rows > _MOST_ROWS:
                rows = np.sort(rng.permutation(n_rows)[:_MOST_ROWS])
                features, start = self._start(X[rows])
                features = np.ascontiguousarray(features, dtype=np.float32)
                residuals = (targets[rows] - start) / self.scale_
            # On indicators of the classes, the squared error is the Gini impurity.
            tree = ExtraTreeRegressor(
                max_features=min(self.max_features, 8 / np.sqrt(X.shape[1])),
                min_samples_leaf=self._least_rows + len(rows) // 5000,
                random_state=seed,
            )
            trees.append(
                tree.fit(features, residuals, weights[rows], check_input=False).tree_
            )
        self._store(trees)

    def _store(self, trees: list[Any]) -> None:
        def joined(name: str, dtype: type) -> NDArray[Any]:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        counts = [tree.node_count for tree in trees]
        self.roots_ = np.cumsum([0, *counts[:-1]])
        sides = [joined(f"children_{side}", np.int32) for side in ("left", "right")]
        self.children_ = np.column_stack(sides) + np.repeat(self.roots_, counts)[
            :, None
        ].astype(np.int32)
        self.features_ = joined("feature", np.int32)  # negative at a leaf
        self.thresholds_ = joined("threshold", np.float32)
        self.values_ = joined("value", np.float32)[:, :, 0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "roots_" in state and not self._is_whole():
            raise ValueError(
                "The saved model's extra trees are damaged. Copy the file again, or "
                "fit the model again."
            )

    def _is_whole(self) -> bool:
        """Tell whether every path from a root stays within the arrays, and ends."""
        indices = self.roots_, self.children_, self.features_
        arrays = *indices, self.thresholds_, self.values_
        if not all(isinstance(each, np.ndarray) for each in arrays):
            return False
        n_nodes = self.features_.size
        if (
            any(each.dtype.kind != "i" for each in indices)
            or [each.ndim for each in arrays] != [1, 2, 1, 1, 2]
            or self.children_.shape != (n_nodes, 2)
            or {len(self.thresholds_), len(self.values_)} != {n_nodes}
        ):
            return False
        n_features = self._start(np.zeros((0, self.n_features_in_)))[0].shape[1]
        (splits,) = np.nonzero(self.features_ >= 0)
        children = self.children_[splits]
        return bool(
            len(self.roots_) > 0
            and np.all((self.roots_ >= 0) & (self.roots_ < n_nodes))
            and np.all((children > splits[:, None]) & (children < n_nodes))
            and np.all(self.features_ < n_features)
            and np.isfinite(self.values_).all()
        )

    def _raw_scores(self, X: NDArray[Any]) -> Floats:
        X, start = self._start(X)
        X, nodes = X.astype(np.float32), np.repeat(self.roots_, len(X))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.features_[nodes[moving]] >= 0]):
            at = nodes[moving]
            goes_right = X[moving % len(X), self.features_[at]] > self.thresholds_[at]
            nodes[moving] = self.children_[at, goes_right.view(np.int8)]
        total = np.zeros((len(X), self.values_.shape[1]))
        for leaves in nodes.reshape(-1, len(X)):
            total += self.values_[leaves]
        return outcome_of(self).family.intercept(
            self._bounded(start + self.scale_ * (total / len(self.roots_)))
        )

    def _bounded(self, means: Floats) -> Floats:
        return means


class _ForestClassifier(AnchorClassifierMixin, _Forest):
    """Its trees can split on the linear model's logits."""

    def _linear(self) -> AnchorClassifier:
        return AnchorClassifier(1, alpha=5)

    def _start(self, X: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        if not self.after_linear:
            return X, 0
        logits = X @ self.coef_ + self.intercept_
        return np.hstack([X, logits, logits]), 0

    def _bounded(self, means: Floats) -> Floats:
        return means.clip(FLOOR, 1 - FLOOR)


class _ForestRegressor(RegressorMixin, _Forest):
    """Its trees learn the linear model's residuals."""

    def _linear(self) -> AnchorRegressor:
        return AnchorRegressor(1, alpha=25)

    def _start(self, X: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        if not self.after_linear:
            return X, self.center_
        return X, X @ self.coef_ + self.intercept_
