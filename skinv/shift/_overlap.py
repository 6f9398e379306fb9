"""Two measures of how far sets of rows overlap in the space of their features.

`measure_overlap` counts how many nearest neighbours come from another set. The eraser
and `environment_report` use it. `predict_environment` is a classifier two-sample test
for `describe_shift`, in which a random forest tries to tell the environments apart.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import f_classif
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._types import Indices

# This is a round number. Fewer neighbours make the measure noisier, and more neighbours
# make it less local.
_MAX_NEIGHBOURS = 10
# These limits keep the forest quick. With 50 trees, a row is out of the bag for about
# 18 of them.
_N_TREES = 50
_MAX_ROWS = 5000
_MAX_COLUMNS = 200
_MAX_ENVIRONMENTS = 50


def measure_overlap(features: NDArray[Any], sets: Indices) -> float:
    """Return 0 if the sets of rows lie apart, and about 1 if they are fully mixed.

    It is the share of a row's neighbours that belong to other sets, divided by the
    share that chance would give. `sets` numbers each row's set, and all sets count
    alike.
    """
    _, sets, sizes = np.unique(sets, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    # A set that is smaller than a neighbourhood would always seem mixed.
    n_neighbours = int(np.clip(np.median(sizes) // 2, 1, _MAX_NEIGHBOURS))
    search = NearestNeighbors(n_neighbors=n_neighbours).fit(features)
    _, neighbours = search.kneighbors()
    foreign_shares = (sets[neighbours] != sets[:, None]).mean(axis=1)
    observed = np.bincount(sets, foreign_shares)
    by_chance = sizes * (len(sets) - sizes) / (len(sets) - 1)
    return float(np.mean(observed / by_chance))


def predict_environment(
    Z: NDArray[Any], sites: Sites, rng: np.random.RandomState
) -> tuple[float, float]:
    """Return a forest's out-of-bag balanced accuracy, and the accuracy of guessing.

    The forest predicts each row's environment, which `sites` holds, from the features
    Z.
    """
    # Only the larger environments take part. A small one has a weight below 1.
    n_environments = np.clip(np.sum(sites.weights == 1), 2, _MAX_ENVIRONMENTS)
    # Take one row of each subject, or the forest would recognise the subjects.
    firsts = sites.first_of_subjects
    rows = firsts[balanced_sample(sites.take(firsts), _MAX_ROWS, n_environments, rng)]
    Z = Z[rows]
    environments = sites.index[rows]
    forest = RandomForestClassifier(
        _N_TREES,
        oob_score=balanced_accuracy_score,
        class_weight="balanced",
        min_samples_leaf=2,
        random_state=rng,
    )
    # scikit-learn would warn of constant columns, and of tiny environments.
    with warnings.catch_warnings(action="ignore"):
        if Z.shape[1] > _MAX_COLUMNS:
            # A third of the rows select the columns, and are then left out. Otherwise
            # noise would seem to predict.
            n_selecting = len(rows) // 3 + 1
            f_values, _ = f_classif(Z[:n_selecting], environments[:n_selecting])
            columns = np.argsort(-np.nan_to_num(f_values))[:_MAX_COLUMNS]
            Z = Z[n_selecting:, columns]
            environments = environments[n_selecting:]
        forest.fit(Z, environments)
    return float(forest.oob_score_), 1 / len(forest.classes_)
