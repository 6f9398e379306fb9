"""The test of whether a feature's link to the target changes between environments."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, stats
from sklearn.utils import gen_batches

from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._inputs import Labels
from ._curves import curve_changes

_CELLS_AT_ONCE, _MOST_CHANGED = 2**21, 1000
# A smaller change of correlation is not worth a report, however certain it is.
LEAST_SIZE = 0.03
# For the second look at a feature whose change has been found.
CONFIRMING_RISK = 0.01


class Change(NamedTuple):
    """By feature. `scores` has a row for each environment and contrast.

    `size` is how far the correlation with the target typically lies from its mean.
    """

    scores: Floats
    statistic: Floats
    p_value: Floats
    size: Floats


class Verdict(NamedTuple):
    """The features that `changed`, clearest first, and those that only seemed to.

    By feature, `p_value` allows for their number.
    """

    changed: Indices
    explained: Indices
    p_value: Floats
    size: Floats


class LinkTest:
    """A link is stable if it holds in either direction, and else it changes.

    An effect of the target is an environment's level plus one function of y. What is
    left of it is projected on each environment's own contrasts of y, which gives a
    chi-square score test (`change`). A cause fails that where environments see other
    parts of its range, but then one curve of y over it serves them all (`_curves`).
    """

    def __init__(self, labels: Labels):
        self.labels, self.outcome, self.sites = labels, labels.outcome, labels.sites
        self._columns = self.outcome.contrasts(labels.target)
        self.targets = self.sites.centre(self._columns)
        self._shared = _span(
            self.sites.centre(self.outcome.family.basis(self._columns))
        )
        members = self.sites.members
        blocks = sparse.block_diag([_span(self.targets[rows]).T for rows in members])
        in_row_order = sparse.csc_array(blocks)[:, np.argsort(np.hstack(members))]
        self._contrasts = sparse.csr_array(in_row_order)
        self.n_free = self._contrasts.shape[0] - _span(self.targets).shape[1]

    def verdict(
        self, Z: NDArray[Any], risk: float, most: int = _MOST_CHANGED
    ) -> Verdict:
        """Test all features at that `risk` together, and confirm the `most` clear."""
        _, statistic, p_value, size = self.change(Z)
        p_value = (p_value * Z.shape[1]).clip(0, 1)
        (found,) = np.nonzero((p_value < risk) & (size > LEAST_SIZE))
        found, others = np.split(found[np.argsort(-statistic[found])], [most])
        left, p_curve = curve_changes(
            Z[:, found], self._columns, self.outcome.family.marginal, self.sites
        )
        # Bins follow a curve only roughly, so a little of any change is always left.
        is_real = (p_curve < CONFIRMING_RISK) & (
            left > LEAST_SIZE / 2 + size[found] / 10
        )
        is_real &= np.any(is_real & (p_curve * len(found) < CONFIRMING_RISK))
        explained = found[~is_real]
        p_value[found] = np.maximum(p_value[found], p_curve)
        size[explained] = np.minimum(size[explained], left[~is_real])
        return Verdict(found[is_real], np.r_[explained, others], p_value, size)

    def correlations(self, scores: NDArray[Any]) -> Floats:
        """Correlate with the target, or with the mix of contrasts that `scores` follow.

        An environment has NaN where either is constant.
        """
        sites, scores, target = (
            self.sites,
            self.sites.centre(scores),
            self.targets[:, 0],
        )
        if self.targets.shape[1] > 1:
            by_contrast = sites.sum(self.targets * scores[:, None])
            target = (
                self.targets @ np.linalg.svd(by_contrast, full_matrices=False)[2][0]
            )
            target *= np.sign(target @ scores) or 1
        squares = np.array([sites.sum(scores**2), sites.sum(target**2)])
        squares[squares < 1e-9] = np.nan
        return sites.sum(scores * target) / np.sqrt(squares.prod(axis=0))

    def residuals(self, Z: NDArray[Any], given: Floats | None = None) -> Floats:
        """Remove what the environment, the target and any `given` columns explain."""
        basis = self._shared
        if given is not None:
            basis = _span(np.hstack([basis, self.sites.centre(given)]))
        centred = self.sites.centre(Z)
        return centred - basis @ (basis.T @ centred)

    def change(self, Z: NDArray[Any], given: Floats | None = None) -> Change:
        batches = gen_batches(Z.shape[1], 1 + _CELLS_AT_ONCE // len(Z))
        parts = (self._change(self._comparable(Z[:, b]), given) for b in batches)
        return Change(*map(np.hstack, zip(*parts, strict=True)))

    def _comparable(self, Z: NDArray[Any]) -> NDArray[Any]:
        """Where the target's spread differs, compare its slope on the feature.

        The slope of a true cause on the target would differ there too.
        """
        if not self._has_uneven_target:
            return Z
        centred = self.sites.centre(Z)
        ratios = self._spreads(self.targets) / self._spreads(centred)
        return centred * (ratios**2)[self.sites.index]

    @cached_property
    def _has_uneven_target(self) -> bool:
        if not self.outcome.family.has_dispersion or self.targets.shape[1] > 1:
            return False
        firsts = self.sites.first_of_subjects
        members = self.sites.take(firsts).members
        parts = [self.targets[firsts[rows], 0] for rows in members]
        with np.errstate(all="ignore"):
            return len(parts) > 1 and bool(stats.levene(*parts).pvalue < 0.01)

    def _spreads(self, centred: Floats) -> Floats:
        """Return each environment's spread over the common one, steadied by a row."""
        squares = self.sites.sum(centred**2)
        common = squares.sum(axis=0).clip(1e-30) / len(centred)
        return np.sqrt((squares / common + 1) / self.sites.sizes[:, None])

    def _robust_variances(self, residuals: Floats) -> Floats | None:
        """Sum each score's parts by subject before they are squared."""
        if (clusters := self.sites.clusters) is None:
            return None
        cells, n = self._contrasts.tocoo(), len(clusters)
        pairs = Sites.of(cells.row.astype(np.intp) * n + clusters.index[cells.col])
        shape = len(pairs), len(residuals)
        parts = sparse.csr_array((cells.data, (pairs.index, cells.col)), shape)
        return Sites.of(pairs.names // n).sum((parts @ residuals) ** 2)

    def _change(self, Z: NDArray[Any], given: Floats | None) -> Change:
        residuals = self.residuals(Z, given)
        scores = self._contrasts @ residuals
        robust = self._robust_variances(residuals)
        squares = np.square(residuals, out=residuals)
        n_left = max(1, len(Z) - len(self.sites) - self._shared.shape[1])
        common = squares.sum(axis=0) / n_left
        # An environment's own noise guards against wild values, and the common noise
        # against a few rows that happen to agree.
        variances = np.maximum(self._contrasts.power(2) @ squares, common)
        if robust is not None:
            common *= (robust.sum(axis=0) / variances.sum(axis=0).clip(1e-12)).clip(1)
            variances = np.maximum(robust, common)
        statistic = (scores**2 / variances.clip(1e-12)).sum(axis=0)
        excess = (scores**2).sum(axis=0) - self.n_free * common
        size = np.sqrt(excess.clip(0) / (len(Z) * Z.var(axis=0)).clip(1e-12))
        p_value = (
            stats.chi2.sf(statistic, self.n_free)
            if self.n_free > 0
            else np.ones(len(size))
        )
        return Change(scores, statistic, p_value, size)


def _span(columns: Floats) -> Floats:
    """Return an orthonormal basis, which is empty where all is rounding error."""
    left, values, _ = linalg.svd(columns, full_matrices=False)
    return left[:, values > 1e-6]
