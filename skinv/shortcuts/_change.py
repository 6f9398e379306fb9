"""A test of whether a feature's link to the target differs between environments."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, stats
from sklearn.utils import gen_batches

from .._core._columns import standardise
from .._core._groups import rows_by_code
from ..metrics._calibration import ByEnvironment

_Floats = NDArray[np.float64]

_MOST_CLASSES = 50
_CELLS_AT_ONCE = 2**21
# A smaller change of correlation is not worth a report, however certain it is.
LEAST_SIZE = 0.03


class Change(NamedTuple):
    """By feature. `scores` has a row for each environment and contrast of classes.

    `size` is how far the correlation with the target typically lies from its mean.
    """

    scores: _Floats
    statistic: _Floats
    p_value: _Floats
    size: _Floats


class LinkTest:
    """Tests whether a feature is an environment's level plus one function of y.

    Levels and class shares may differ freely. What is left of the feature is projected
    on each environment's own contrasts of y, which gives a chi-square score test.
    """

    def __init__(self, y: NDArray[Any], index: NDArray[np.intp], *, is_classes: bool):
        self.y, self.each, self.is_classes = y, ByEnvironment(index), is_classes
        if is_classes:
            commonest = np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
            self.targets = shared = 1.0 * (y[:, None] == commonest)
        else:
            self.targets = standardise(y)[:, None]
            knots = np.quantile(self.targets, [0, 0.1, 0.3, 0.5, 0.7, 0.9])
            shared = np.maximum(self.targets, knots)
        self.targets = self.each.centre(self.targets)
        self._shared = _span(self.each.centre(shared))
        members = rows_by_code(index)
        blocks = sparse.block_diag([_span(self.targets[rows]).T for rows in members])
        self._contrasts = sparse.csc_array(blocks)[:, np.argsort(np.hstack(members))]
        self._contrasts = sparse.csr_array(self._contrasts)
        self.n_free = self._contrasts.shape[0] - _span(self.targets).shape[1]

    def residuals(self, Z: NDArray[Any], given: _Floats | None = None) -> _Floats:
        """Remove what the environment, the target and any `given` columns explain."""
        basis = self._shared
        if given is not None:
            basis = _span(np.hstack([basis, self.each.centre(given)]))
        centred = self.each.centre(Z)
        return centred - basis @ (basis.T @ centred)

    def change(self, Z: NDArray[Any], given: _Floats | None = None) -> Change:
        batches = gen_batches(Z.shape[1], 1 + _CELLS_AT_ONCE // len(Z))
        parts = (self._change(self._comparable(Z[:, b]), given) for b in batches)
        return Change(*map(np.hstack, zip(*parts, strict=True)))

    def survives_rescaling(self, Z: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark the features whose change is not just one of spread.

        Where a true cause spreads more widely, its class means lie further apart, by
        between the first and the second power of the spread.
        """
        survives = np.ones(Z.shape[1], dtype=bool)
        for b in gen_batches(Z.shape[1], 1 + _CELLS_AT_ONCE // len(Z)):
            if not self.is_classes:
                break
            centred = self.each.centre(Z[:, b])
            links = self._contrasts.T @ (self._contrasts @ centred)
            spreads = self._spreads(centred - links)
            for power in (0.5, 1, 1.5, 2):
                scaled = centred * (spreads**-power)[self.each.index]
                survives[b] &= self._change(scaled, None).p_value < 0.01
        return survives

    def survives_in(self, Z: NDArray[Any], rows: NDArray[np.bool_]) -> NDArray[Any]:
        """Mark the features that change among these rows too, or are constant there."""
        index = np.unique(self.each.index[rows], return_inverse=True)[1]
        test = LinkTest(self.y[rows], index, is_classes=self.is_classes)
        return (test.change(Z[rows]).p_value < 0.01) | (np.ptp(Z[rows], axis=0) == 0)

    def _comparable(self, Z: NDArray[Any]) -> NDArray[Any]:
        """Where the target's spread differs, compare its slope on the feature.

        The slope of a true cause on the target would differ there too.
        """
        if self.is_classes or not self._has_uneven_target:
            return Z
        centred = self.each.centre(Z)
        ratios = self._spreads(self.targets) / self._spreads(centred)
        return centred * (ratios**2)[self.each.index]

    @cached_property
    def _has_uneven_target(self) -> bool:
        parts = [self.targets[rows, 0] for rows in rows_by_code(self.each.index)]
        with np.errstate(all="ignore"):
            return bool(stats.levene(*parts).pvalue < 0.01)

    def _spreads(self, centred: _Floats) -> _Floats:
        """Return each environment's spread over the common one, steadied by a row."""
        squares = self.each.sum(centred**2)
        common = squares.sum(axis=0).clip(1e-30) / len(centred)
        return np.sqrt((squares / common + 1) / self.each.sizes[:, None])

    def _change(self, Z: NDArray[Any], given: _Floats | None) -> Change:
        residuals = self.residuals(Z, given)
        scores = self._contrasts @ residuals
        squares = np.square(residuals, out=residuals)
        n_left = max(1, len(Z) - len(self.each.sizes) - self._shared.shape[1])
        common = squares.sum(axis=0) / n_left
        # An environment's own noise guards against wild values, and the common noise
        # against a few rows that happen to agree.
        variances = np.maximum(self._contrasts.power(2) @ squares, common)
        statistic = (scores**2 / variances.clip(1e-12)).sum(axis=0)
        excess = (scores**2).sum(axis=0) - self.n_free * common
        size = np.sqrt(excess.clip(0) / (len(Z) * Z.var(axis=0)).clip(1e-12))
        p_value = stats.chi2.sf(statistic * (self.n_free > 0), max(1, self.n_free))
        return Change(scores, statistic, p_value, size)


def _span(columns: _Floats) -> _Floats:
    """Return an orthonormal basis, which is empty where all is rounding error."""
    left, values, _ = linalg.svd(columns, full_matrices=False)
    return left[:, values > 1e-6]
