"""Which links of a user's table change, as far as a sample of it shows."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.utils import indexable

from .._core._checks import count_columns
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._inputs import Labels
from ..exceptions import ColumnWarning
from ..preprocessing import _FeatureEncoder
from ._columns import known_rows
from ._links import CONFIRMING_RISK, LinkTest

_MOST_ROWS, _MOST_CELLS, _MOST_ENVIRONMENTS = 60_000, 40_000_000, 300
# The chance of a false report, from the columns and from the principal components.
COLUMN_RISK, _COMPONENT_RISK = 0.02, 0.01
TESTED_COMPONENTS, _MOST_COMPONENTS = 20, 200


class Components(NamedTuple):
    """The principal components of some columns: ``values = Z[:, columns] @ axes``."""

    columns: Indices
    axes: Floats
    values: Floats

    @classmethod
    def of(cls, Z: NDArray[Any], columns: Indices) -> Self:
        part = Z.take(columns, axis=1)
        most = np.clip(len(part) // 10, TESTED_COMPONENTS, _MOST_COMPONENTS)
        pca = PCA(min(most, *part.shape), random_state=0).fit(part)
        is_real = pca.explained_variance_ > 1e-5 * pca.explained_variance_[0]
        axes = pca.components_[is_real].T
        return cls(columns, axes, (part @ axes).astype(np.float64))


def surveyed_rows(
    n_columns: int,
    sites: Sites,
    rng: np.random.RandomState,
    most_cells: int = _MOST_CELLS,
) -> Indices:
    n_rows = np.clip(most_cells // max(1, n_columns), 2000, _MOST_ROWS)
    return sites.sample(n_rows, _MOST_ENVIRONMENTS, rng)


class Survey:
    """The features `Z` of some `rows` in random order, and the verdict on their links.

    `changed` lists the features that change, clearest first. Of many features, `wide`
    has the components, and `spread_p` the p-value of any change among those.
    """

    def __init__(
        self,
        X: MatrixLike,
        labels: Labels,
        rng: np.random.RandomState,
        most_cells: int = _MOST_CELLS,
    ):
        self.X, self.labels = indexable(X)[0], labels
        self.rows = surveyed_rows(count_columns(X), labels.sites, rng, most_cells)
        sample = take_rows(self.X, self.rows)
        self.features = _FeatureEncoder().fit(
            sample, sites=labels.sites.take(self.rows)
        )
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            self.Z = self.features.transform(sample)  # callers tell of doubts, once
        self.test = LinkTest(labels.take(self.rows))
        self.verdict = self.test.verdict(self.Z, COLUMN_RISK)
        self.changed = self._beyond_gaps(sample)

        # A change that a curve or the gaps explain would pass for a real one in a mix.
        is_mixed = np.any(self.Z, axis=0)
        is_mixed[np.r_[self.verdict.explained, self.verdict.changed]] = False
        is_mixed[self.changed] = True
        self.wide = self.spread_p = None
        if is_mixed.sum() > TESTED_COMPONENTS:
            self.wide = Components.of(self.Z, np.flatnonzero(is_mixed))
            first = self.wide.values[:, :TESTED_COMPONENTS]
            spread = self.test.verdict(first, _COMPONENT_RISK)
            self.spread_p = min(spread.p_value[spread.changed], default=None)

    @property
    def has_change(self) -> bool:
        return len(self.changed) > 0 or self.spread_p is not None

    @property
    def extent(self) -> str:
        """Say how many rows were looked at."""
        text = f"{len(self.rows):,} rows of {len(self.test.sites):,} environments"
        return (
            text if len(self.rows) == len(self.labels.target) else f"a sample of {text}"
        )

    def _beyond_gaps(self, sample: MatrixLike) -> Indices:
        """Drop the features whose link is only weaker where they are often missing."""
        changed, sources = self.verdict.changed, self.features.sources_
        if self.features.encoder_ is None or not len(changed):
            return changed
        is_kept = np.ones(len(changed), dtype=bool)
        for source, known in known_rows(sample, set(sources[changed])):
            (own,) = np.nonzero(sources[changed] == source)
            Z = self.Z[np.ix_(known, changed[own])]
            test = LinkTest(self.test.labels.take(known))
            # A feature that is constant there marks the gaps themselves.
            is_kept[own] = np.ptp(Z, axis=0) == 0
            is_kept[own[test.verdict(Z, CONFIRMING_RISK * len(own)).changed]] = True
        return changed[is_kept]
