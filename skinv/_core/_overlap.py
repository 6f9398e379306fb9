"""How well environments mix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors


def measure_overlap(features: NDArray[Any], index: NDArray[np.intp]) -> float:
    """Average over environments how mixed their rows' neighbourhoods are: 0 to 1."""
    _, index, sizes = np.unique(index, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    k = int(np.clip(np.median(sizes) // 2, 1, 10))
    neighbours = NearestNeighbors(n_neighbors=k).fit(features).kneighbors()[1]
    foreign = np.bincount(index, (index[neighbours] != index[:, None]).mean(axis=1))
    by_chance = sizes * (len(index) - sizes) / (len(index) - 1)
    return float(np.mean(foreign / by_chance))
