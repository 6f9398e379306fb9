"""scikit-learn's extremely randomised trees, kept as plain arrays.

As arrays they open under any version of scikit-learn, take a third of the memory, and
predict one row without a call for each tree.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import RegressorMixin
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import check_random_state

from .._core._anchor import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel
from ..linear_model import AnchorClassifier, AnchorRegressor

_Floats = NDArray[np.float64]

_MOST_ROWS = 30_000  # that one tree draws


@dataclass(eq=False, repr=False, kw_only=True)
class _Forest(BaseAnchorModel):
    """With `after_linear`, the trees start from a linear model, which can extrapolate.

    In regression they learn its residuals, and for classes they can split on its
    logits.
    """

    n_estimators: int = 50
    max_features: float = 0.5
    after_linear: bool = False
    random_state: int | None = None

    def _minimise(self, X: NDArray[Any], loss: AnchorLoss) -> None:
        rng, n_rows = check_random_state(self.random_state), len(X)
        targets, weights = loss.targets, loss.weights[:, 0]
        if self.after_linear:
            linear = (
                AnchorClassifier(1, alpha=5)
                if loss.is_classes
                else AnchorRegressor(1, alpha=25)
            )
            linear._minimise(X, loss)
            self.coef_, self.intercept_ = (
                np.atleast_2d(linear.coef_).T,
                linear.intercept_,
            )
        self.scale_ = 1.0 if loss.is_classes else float(targets.std()) or 1.0
        self.center_ = 0.0 if loss.is_classes else float(loss.mean[0])

        trees: list[Any] = []
        for seed in rng.randint(2**31, size=self.n_estimators):
            if not trees or n_rows > _MOST_ROWS:
                rows = np.sort(rng.permutation(n_rows)[:_MOST_ROWS])
                features, start = self._start(X[rows])
                residuals = (targets[rows] - start) / self.scale_
            # On indicators of the classes, the squared error is the Gini impurity.
            tree = ExtraTreeRegressor(
                max_features=min(self.max_features, 8 / np.sqrt(X.shape[1])),
                min_samples_leaf=3 + len(rows) // 5000,
                random_state=seed,
            )
            trees.append(
                tree.fit(features, residuals, weights[rows], check_input=False).tree_
            )
        self._store(trees)

    def _start(self, X: NDArray[Any]) -> tuple[NDArray[np.float32], Any]:
        """Return what the trees split on, and what their mean is added to."""
        start = self.center_
        if self.after_linear:
            scores = X @ self.coef_ + self.intercept_
            X, start = (
                (np.hstack([X, scores, scores]), 0)
                if hasattr(self, "classes_")
                else (X, scores)
            )
        return np.ascontiguousarray(X, dtype=np.float32), start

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

    def _raw_scores(self, X: NDArray[Any]) -> _Floats:
        X, start = self._start(X)
        nodes = np.repeat(self.roots_, len(X))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.features_[nodes[moving]] >= 0]):
            at = nodes[moving]
            goes_right = X[moving % len(X), self.features_[at]] > self.thresholds_[at]
            nodes[moving] = self.children_[at, goes_right.view(np.int8)]
        total = np.zeros((len(X), self.values_.shape[1]))
        for leaves in nodes.reshape(-1, len(X)):
            total += self.values_[leaves]
        mean = total / len(self.roots_)
        if not hasattr(self, "classes_"):
            return start + self.scale_ * mean
        mean = mean.clip(1e-6, 1 - 1e-6)
        return logit(mean) if mean.shape[1] == 1 else np.log(mean)


class _ForestClassifier(AnchorClassifierMixin, _Forest):
    pass


class _ForestRegressor(RegressorMixin, _Forest):
    pass
