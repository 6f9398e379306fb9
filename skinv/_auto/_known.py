"""A second blend, for rows from the environments that the model was trained on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._sites import Rows, Sites
from ..metrics import _Conformal, _Difficulty
from ._candidates import Candidates
from ._rows import TrainingRows

_Floats = NDArray[np.float64]

_MOST_INDICATORS, _LEAST_ROWS = 100, 5


@dataclass(eq=False)
class _SiteCodes(VersionedStateMixin):
    """Describes an environment by its `levels` of the target, and by an indicator.

    Only the largest are `marked` by one. The levels are partially pooled.
    """

    levels: _Floats
    marked: Rows

    @classmethod
    def fit(cls, rows: TrainingRows, folds: Rows) -> tuple[Self, TrainingRows]:
        """Also return the rows with their codes, to which no row's own target adds."""
        sites, columns = rows.sites, rows.outcome.contrasts(rows.target)[:, :10]
        columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)
        largest = np.argsort(-sites.sizes, kind="stable")[:_MOST_INDICATORS]
        marked = largest[sites.sizes[largest] >= _LEAST_ROWS]
        firsts = np.array([members[0] for members in sites.members])
        marked = marked[np.argsort(firsts[marked])]  # so that names change nothing
        codes = cls(_pooled_means(columns, sites, np.ones(len(folds))), marked)
        coded = codes.append(rows.encoded, sites.index)
        for fold in np.unique(folds):
            is_out, levels = folds == fold, _pooled_means(columns, sites, folds != fold)
            coded[is_out, -columns.shape[1] :] = levels[sites.index[is_out]]
        return codes, replace(rows, encoded=coded)

    def append(self, encoded: NDArray[Any], places: Rows) -> NDArray[np.float32]:
        parts = [encoded, places[:, None] == self.marked, self.levels[places]]
        return np.hstack(parts, dtype=np.float32)


@dataclass(eq=False)
class _KnownSites(VersionedStateMixin):
    """The blend of encoded rows with their `codes`, and its errors within sites."""

    codes: _SiteCodes
    estimators: Candidates
    weights: dict[str, float]
    errors: _Conformal
    difficulty: _Difficulty | None


def _pooled_means(columns: _Floats, sites: Sites, is_used: NDArray[Any]) -> _Floats:
    """Draw each mean towards 0, as far as a random intercept would."""
    within = np.mean(sites.centre(columns) ** 2, axis=0)
    noise = within * sites.inflation(columns[:, 0]).mean()
    between = (1 - within - noise * len(sites) / len(columns)).clip(0.01)
    counts = sites.sum(1.0 * is_used)[:, None]
    return sites.sum(columns * is_used[:, None]) / (counts + noise / between + 1e-9)
