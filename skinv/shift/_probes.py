"""Quick models, or probes, that show how well some features can predict the target.

The eraser and the balanced classifier probe the features with and without a shortcut,
to measure what removing it costs. Three probes are cross-fitted, which means that each
fold is predicted from the others: a ridge regression, an additive model of splines,
and gradient-boosted trees. The target is a class or a number.

`Labels` holds each row's target and environment. Classes are numbered from 0.
"""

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
from ._price import score_within_environments

# A probe takes the training rows, their labels and the test rows. It returns its
# predictions for the test rows.
_Probe = Callable[[Floats, Labels, Floats], Floats]

# The following limits keep the probes quicker than the fit that they check.
_N_FOLDS = 4
# For the splines and the trees, a wide table is reduced to at most this many of its own
# columns, plus this many principal components.
_N_REDUCED_COLUMNS = 15
_MAX_UNREDUCED_COLUMNS = 3 * _N_REDUCED_COLUMNS
# Boosting grows trees for each class, so it is skipped for more classes than this.
_MAX_BOOSTED_CLASSES = 10
_BOOSTING_PARAMETERS = {
    "max_iter": 30,
    "learning_rate": 0.2,
    "max_leaf_nodes": 8,
    "early_stopping": False,
    "random_state": 0,
}
# The ridge penalties run from next to none to far more than the number of rows.
_ALPHAS = np.logspace(-1, 5, 7)


def best_held_out_prediction(
    X: NDArray[Any], labels: Labels, main_columns: Indices | tuple[()] = ()
) -> Floats:
    """Return the best probe's predictions: class probabilities, or numbers.

    The best probe has the highest AUC or R2 within the environments. The rows must be
    in random order. `main_columns` lists the columns that matter most, in order. If X
    has to be reduced, the leading ones are kept beside the principal components.
    """
    X = StandardScaler().fit_transform(X.astype(np.float64))
    reduced = X
    if X.shape[1] > _MAX_UNREDUCED_COLUMNS:
        kept = X[:, list(main_columns[:_N_REDUCED_COLUMNS])]
        pca = PCA(min(_N_REDUCED_COLUMNS, len(X)), random_state=0)
        reduced = np.hstack([kept, pca.fit_transform(X)])
    predictions = [
        _cross_fit(_ridge, X, labels),
        _cross_fit(_ridge, SplineTransformer().fit_transform(reduced), labels),
    ]
    if _count_classes(labels) <= _MAX_BOOSTED_CLASSES:
        predictions.append(_cross_fit(_boosted_trees, reduced, labels))
    scores = [score_within_environments(labels, each) for each in predictions]
    return predictions[np.argmax(scores)]


def _cross_fit(probe: _Probe, X: Floats, labels: Labels) -> Floats:
    """Predict each fold from the others. Unshuffled folds keep the rows' order."""
    predictions = [
        probe(X[train], labels.take(train), X[test])
        for train, test in KFold(_N_FOLDS).split(X)
    ]
    return np.concatenate(predictions)


def _count_classes(labels: Labels) -> int:
    """Return the number of classes, which is 0 for a numeric target."""
    return len(getattr(labels.outcome, "classes", ()))


def _ridge(X_train: Floats, labels: Labels, X_test: Floats) -> Floats:
    """Predict the test rows by a ridge regression on the target or its indicators."""
    ridge = RidgeCV(_ALPHAS)
    n_classes = _count_classes(labels)
    if n_classes == 0:
        return ridge.fit(X_train, labels.target).predict(X_test)
    indicators = np.eye(n_classes)[labels.target]
    # Only the ranks count, so these probabilities need not be calibrated.
    return softmax(ridge.fit(X_train, indicators).predict(X_test), axis=1)


def _boosted_trees(X_train: Floats, labels: Labels, X_test: Floats) -> Floats:
    """Predict the test rows by a small model of gradient-boosted trees."""
    n_classes = _count_classes(labels)
    if n_classes == 0:
        regressor = HistGradientBoostingRegressor(**_BOOSTING_PARAMETERS)
        return regressor.fit(X_train, labels.target).predict(X_test)
    classifier = HistGradientBoostingClassifier(**_BOOSTING_PARAMETERS)
    classifier.fit(X_train, labels.target)
    # A fold may lack classes. If it has just one, the model still returns two columns.
    seen = classifier.classes_
    probabilities = np.zeros((len(X_test), n_classes))
    probabilities[:, seen] = classifier.predict_proba(X_test)[:, : len(seen)]
    return probabilities
