"""Quick models that show how well some features can predict the target."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import SplineTransformer, StandardScaler

from .._core._types import Floats, Indices
from .._inputs import Labels
from ._price import measure_price

_Probe = Callable[[Floats, Labels, Floats], Floats]

_FOLDS, _FEW_COLUMNS, _MOST_TREE_CLASSES = 4, 15, 10
_TREES = {
    "max_iter": 30,
    "learning_rate": 0.2,
    "max_leaf_nodes": 8,
    "early_stopping": False,
    "random_state": 0,
}


def best_held_out_prediction(
    X: NDArray[Any], labels: Labels, chief: Indices | tuple[()] = ()
) -> Floats:
    """Cross-fit a line, additive splines and boosted trees, and keep the best.

    The rows must be in random order. Of many columns, the splines and the trees get
    only the first of the `chief` ones, and the principal components.
    """
    X = StandardScaler().fit_transform(X.astype(np.float64))
    few = X
    if X.shape[1] > 3 * _FEW_COLUMNS:
        pca = PCA(min(_FEW_COLUMNS, len(X)), random_state=0)
        few = np.hstack([X[:, list(chief[:_FEW_COLUMNS])], pca.fit_transform(X)])
    predictions = [
        _cross_fit(_ridge, X, labels),
        _cross_fit(_ridge, SplineTransformer().fit_transform(few), labels),
    ]
    # Boosting grows trees for each class, which would take longer than the fit.
    if _count_classes(labels) <= _MOST_TREE_CLASSES:
        predictions.append(_cross_fit(_trees, few, labels))
    scores = [measure_price(labels, each, each, [])["after"] for each in predictions]
    return predictions[np.argmax(scores)]


def _cross_fit(probe: _Probe, X: Floats, labels: Labels) -> Floats:
    """Predict each fold from the others. Unshuffled folds keep the rows' order."""
    folds = KFold(_FOLDS).split(X)
    return np.concatenate([probe(X[a], labels.take(a), X[b]) for a, b in folds])


def _count_classes(labels: Labels) -> int:
    """Return how many columns a prediction has, or 0 where it is a number."""
    return len(getattr(labels.outcome, "classes", ()))


def _ridge(X: Floats, labels: Labels, new: Floats) -> Floats:
    ridge = RidgeCV(np.logspace(-1, 5, 7))
    if not _count_classes(labels):
        return ridge.fit(X, labels.target).predict(new)
    indicators = np.eye(_count_classes(labels))[labels.target]
    # Only the ranks count, so these need not be calibrated.
    return softmax(ridge.fit(X, indicators).predict(new), axis=1)


def _trees(X: Floats, labels: Labels, new: Floats) -> Floats:
    if not _count_classes(labels):
        regressor = HistGradientBoostingRegressor(**_TREES)
        return regressor.fit(X, labels.target).predict(new)
    classifier = HistGradientBoostingClassifier(**_TREES).fit(X, labels.target)
    known = classifier.classes_  # a fold may lack a class
    probabilities = np.zeros((len(new), _count_classes(labels)))
    probabilities[:, known] = classifier.predict_proba(new)[:, : len(known)]
    return probabilities
