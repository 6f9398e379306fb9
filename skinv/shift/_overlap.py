"""How well the environments mix, and how easily they are told apart."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import f_classif
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from .._core._sites import Sites
from .._core._types import Indices

_FOREST_ROWS, _FOREST_COLUMNS, _FOREST_ENVIRONMENTS = 5000, 200, 50


def measure_overlap(features: NDArray[Any], index: Indices) -> float:
    """Average over environments how mixed their rows' neighbourhoods are: 0 to 1."""
    _, index, sizes = np.unique(index, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    k = int(np.clip(np.median(sizes) // 2, 1, 10))
    neighbours = NearestNeighbors(n_neighbors=k).fit(features).kneighbors()[1]
    foreign = np.bincount(index, (index[neighbours] != index[:, None]).mean(axis=1))
    by_chance = sizes * (len(index) - sizes) / (len(index) - 1)
    return float(np.mean(foreign / by_chance))


def predict_environment(
    Z: NDArray[Any], sites: Sites, rng: np.random.RandomState
) -> tuple[float, float]:
    """Return a forest's out-of-bag balanced accuracy, and that of guessing."""
    n_environments = np.clip(np.sum(sites.weights == 1), 2, _FOREST_ENVIRONMENTS)
    firsts = sites.first_of_subjects  # or the forest would know a subject again
    rows = firsts[sites.take(firsts).sample(_FOREST_ROWS, n_environments, rng)]
    Z, index = Z[rows], sites.index[rows]
    forest = RandomForestClassifier(
        50,
        oob_score=balanced_accuracy_score,
        class_weight="balanced",
        min_samples_leaf=2,
        random_state=rng,
    )
    with warnings.catch_warnings(action="ignore"):  # of constants and tiny environments
        if Z.shape[1] > _FOREST_COLUMNS:
            # Chosen on other rows than are scored, or noise would seem to tell.
            n = len(rows) // 3 + 1
            strength = np.nan_to_num(f_classif(Z[:n], index[:n])[0])
            Z, index = Z[n:, np.argsort(-strength)[:_FOREST_COLUMNS]], index[n:]
        forest.fit(Z, index)
    return float(forest.oob_score_), 1 / len(forest.classes_)
