"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), stored as arrays.

scikit-learn grows the trees. As plain arrays they open under any version of it, take a
third of the memory, and predict one row without a call for each tree. The automatic
estimators try these forests as candidates, and `adapt` learns corrections with them.

The base class checks the input and builds an `AnchorLoss`, which here only supplies the
targets, as a matrix, and the weights. It calls `_minimise` to fit, and `_raw_scores` to
predict.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import check_random_state

from .._core._migration import State
from .._core._types import Floats, Indices
from .._outcomes import FLOOR, outcome_of
from ..linear_model import AnchorClassifier, AnchorRegressor
from ..linear_model._base import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel

# The next three constants keep a fit quick, and the stored trees small, on a large
# table. Each tree is grown on a random sample of at most this many rows.
_MOST_ROWS = 30_000
# A leaf's minimum size rises by one row for every this many training rows.
_ROWS_PER_EXTRA_LEAF_ROW = 5000
# A split tries at most this many times the square root of the number of columns.
_SPLIT_COLUMNS_FACTOR = 8


@dataclass(eq=False, repr=False, kw_only=True)
class _Forest(BaseAnchorModel):
    """A forest of regression trees, for the mean of each of the target's columns.

    For classes those columns are indicators, whose squared error is the Gini impurity.
    With `after_linear`, a linear model is fitted first, as trees can't extrapolate or
    follow a sum of many columns. A subclass says how the trees use the linear model.

    Attributes
    ----------
    roots_ : ndarray of shape (n_estimators,)
        Each tree's first node. The nodes of all trees are numbered together.
    children_ : ndarray of shape (n_nodes, 2)
        The left and the right child.
    features_, thresholds_ : ndarray of shape (n_nodes,)
        Each split's column and threshold. A row goes right if its value in that column
        exceeds the threshold. At a leaf, the column is negative.
    values_ : ndarray of shape (n_nodes, n_outputs)
        The mean residual of the node's rows, in units of ``scale_``.
    scale_ : float
        A continuous target's standard deviation, and otherwise 1.
    center_ : float
        The mean of the target's first column.
    coef_, intercept_ : ndarray
        The linear model, if there is one.
    """

    n_estimators: int = 50
    max_features: float = 0.5  # the share of the columns that a split tries
    after_linear: bool = False
    random_state: int | None = None

    _least_leaf_rows = 3

    def _linear_model(self) -> Any:
        """Return the unfitted model for `after_linear`."""
        raise NotImplementedError

    def _tree_inputs(self, X: NDArray[Any]) -> tuple[NDArray[Any], Floats | float]:
        """Return the columns to split on, and the offset of the trees' output."""
        raise NotImplementedError

    def _bounded(self, means: Floats) -> Floats:
        """Keep the predicted means where the link function is finite."""
        return means

    def _with_linear_scores(self, X: NDArray[Any]) -> NDArray[Any]:
        """Return X, with the linear model's scores appended if there is that model."""
        if not self.after_linear:
            return X
        scores = X @ self.coef_ + self.intercept_
        # Append the scores twice, so that a split's random choice of columns includes
        # them more often.
        return np.hstack([X, scores, scores])

    def _minimise(self, X: NDArray[Any], loss: AnchorLoss) -> None:
        """Fit any linear model, grow the trees on the residuals, and store them."""
        rng = check_random_state(self.random_state)
        n_rows, n_columns = X.shape
        if self.after_linear:
            linear = self._linear_model()
            linear._minimise(X, loss)
            self.coef_ = np.atleast_2d(linear.coef_).T
            self.intercept_ = linear.intercept_
        # `unit` is a continuous target's standard deviation, and otherwise 1.
        self.scale_ = loss.outcome.family.unit(loss.targets)
        self.center_ = float(loss.mean[0])
        greatest_share = _SPLIT_COLUMNS_FACTOR / np.sqrt(n_columns)
        max_features = min(self.max_features, greatest_share)

        trees: list[Any] = []
        for seed in rng.randint(2**31, size=self.n_estimators):
            # If every tree gets all rows, the inputs need preparing only once.
            if not trees or n_rows > _MOST_ROWS:
                rows = np.sort(rng.permutation(n_rows)[:_MOST_ROWS])
                features, offset = self._tree_inputs(X[rows])
                features = np.ascontiguousarray(features, dtype=np.float32)
                residuals = (loss.targets[rows] - offset) / self.scale_
            leaf_rows = self._least_leaf_rows + len(rows) // _ROWS_PER_EXTRA_LEAF_ROW
            tree = ExtraTreeRegressor(
                max_features=max_features, min_samples_leaf=leaf_rows, random_state=seed
            )
            tree.fit(features, residuals, loss.weights[rows, 0], check_input=False)
            trees.append(tree.tree_)
        self._store(trees)

    def _store(self, trees: list[Any]) -> None:
        """Join the arrays of scikit-learn's trees, and renumber their nodes."""

        def joined(name: str, dtype: type) -> NDArray[Any]:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        n_nodes = [tree.node_count for tree in trees]
        self.roots_ = np.cumsum([0, *n_nodes[:-1]])
        root_of_node = np.repeat(self.roots_, n_nodes).astype(np.int32)
        left = joined("children_left", np.int32) + root_of_node
        right = joined("children_right", np.int32) + root_of_node
        self.children_ = np.column_stack([left, right])
        self.features_ = joined("feature", np.int32)
        self.thresholds_ = joined("threshold", np.float32)
        self.values_ = joined("value", np.float32)[:, :, 0]

    def _raw_scores(self, X: NDArray[Any]) -> Floats:
        """Return the means on the link's scale, of shape (n_samples, n_outputs)."""
        features, offset = self._tree_inputs(X)
        total = np.zeros((len(X), self.values_.shape[1]))
        for leaves in self._leaves(features.astype(np.float32)):
            total += self.values_[leaves]
        means = offset + self.scale_ * (total / len(self.roots_))
        # `family.intercept` applies the link function, which the base class will undo.
        return outcome_of(self).family.intercept(self._bounded(means))

    def _leaves(self, X: NDArray[Any]) -> Indices:
        """Return each row's leaf in each tree, of shape (n_estimators, n_samples)."""
        # There is a path for each pair of a tree and a row, and all paths descend one
        # step at a time. Path p belongs to the row p % n_samples, and is at nodes[p].
        nodes = np.repeat(self.roots_, len(X))
        paths = np.flatnonzero(self.features_[nodes] >= 0)  # not yet at a leaf
        while len(paths):
            current = nodes[paths]
            values = X[paths % len(X), self.features_[current]]
            goes_right = values > self.thresholds_[current]
            # As an integer, `goes_right` is the child's column: 0 or 1.
            nodes[paths] = self.children_[current, goes_right.view(np.int8)]
            paths = paths[self.features_[nodes[paths]] >= 0]
        return nodes.reshape(-1, len(X))

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        # A damaged file must not make a prediction loop for ever. Only a fitted forest
        # has "roots_", and so anything to check.
        if "roots_" in state and not (self._has_valid_shapes() and self._is_forest()):
            raise ValueError(
                "The saved model's extra trees are damaged. Copy the file again, or "
                "fit the model again."
            )

    def _has_valid_shapes(self) -> bool:
        """Return whether the loaded arrays have the documented types and shapes."""
        indices = [self.roots_, self.children_, self.features_]
        arrays = [*indices, self.thresholds_, self.values_]
        if not all(isinstance(each, np.ndarray) for each in arrays):
            return False
        n_nodes = self.features_.size
        return (
            all(each.dtype.kind == "i" for each in indices)
            and [each.ndim for each in arrays] == [1, 2, 1, 1, 2]
            and self.children_.shape == (n_nodes, 2)
            and len(self.thresholds_) == len(self.values_) == n_nodes
        )

    def _is_forest(self) -> bool:
        """Return whether every path from a root stays within the arrays, and ends."""
        n_nodes = len(self.features_)
        features, _ = self._tree_inputs(np.zeros((0, self.n_features_in_)))
        splits = np.flatnonzero(self.features_ >= 0)
        children = self.children_[splits]
        return bool(
            len(self.roots_) > 0
            and np.all((self.roots_ >= 0) & (self.roots_ < n_nodes))
            # A child comes after its parent, so no path can return to a node.
            and np.all((children > splits[:, None]) & (children < n_nodes))
            and np.all(self.features_ < features.shape[1])
            and np.isfinite(self.values_).all()
        )


class _ForestClassifier(AnchorClassifierMixin, _Forest):
    """With `after_linear`, the trees can also split on a linear model's logits."""

    def _linear_model(self) -> AnchorClassifier:
        # A gamma of 1 is plain logistic regression. The penalty is a round number.
        return AnchorClassifier(gamma=1, alpha=5)

    def _tree_inputs(self, X: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """Return X with any linear scores appended, and an offset of 0."""
        return self._with_linear_scores(X), 0

    def _bounded(self, means: Floats) -> Floats:
        """Keep the probabilities just inside 0 and 1, so that logits are finite."""
        return means.clip(FLOOR, 1 - FLOOR)


class _ForestRegressor(RegressorMixin, _Forest):
    """With `after_linear`, the trees learn a linear model's residuals."""

    def _linear_model(self) -> AnchorRegressor:
        # A gamma of 1 is plain ridge regression. The penalty is five times that for
        # classes, as the squared error has about five times the log loss's curvature.
        return AnchorRegressor(gamma=1, alpha=25)

    def _tree_inputs(self, X: NDArray[Any]) -> tuple[NDArray[Any], Floats | float]:
        """Return X, and as the offset the mean or the linear model's predictions."""
        if not self.after_linear:
            return X, self.center_
        return X, X @ self.coef_ + self.intercept_
