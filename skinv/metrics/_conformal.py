"""Intervals and sets that are calibrated on held-out errors."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._checks import check_coverage
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._outcomes import Outcome, nonconformity_of
from ..exceptions import EnvironmentWarning

# Finer towards 1, where the quantiles rise fastest.
_GRID = np.r_[np.arange(1, 495) / 500, 1 - np.geomspace(0.01, 1e-5, 60), 1]
_CLASS_GRID = np.r_[np.arange(1, 100) / 100, 0.995, 0.999, 1]
# Classes of fewer held-out rows share their quantiles (Ding et al. 2023).
_LEAST_CLASS_ROWS = 20


@dataclass(eq=False)
class _Conformal(VersionedStateMixin):
    """Quantiles of the outcome's nonconformity: `scores`, at the shares in `levels`.

    They come from `n_units` exchangeable rows, or environments if `is_by_site`.
    `by_class` has the same for the rows of each class alone, and for -1, the rare ones.
    """

    outcome: Outcome
    scores: Floats
    levels: Floats
    n_units: int
    lowest: float
    is_by_site: bool = False
    by_class: "dict[int, _Conformal] | None" = None

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        scores: Floats,
        weights: Floats,
        lowest: float,
        sites: Sites | None = None,
        target: NDArray[Any] | None = None,
        grid: Floats | None = _GRID,
        subjects: Indices | None = None,
    ) -> Self:
        """Keep a `grid` of quantiles, or without one, every score.

        Given `sites`, they are the units, and each has an equal share. Otherwise the
        `subjects` are, or the rows.
        """
        units = np.arange(len(scores)) if subjects is None else subjects
        by_class: Any = None
        strata = None
        if target is not None:
            strata = nonconformity_of(outcome).categories(target)
        if strata is not None:
            by_class = {}
            is_common = np.bincount(strata, weights > 0) >= _LEAST_CLASS_ROWS
            kinds = Sites.of(np.where(is_common[strata], strata, -1))
            for key, rows in zip(kinds.keys, kinds.members, strict=True):
                if weights[rows].any():
                    own = sites and sites.take(rows)
                    rest = lowest, own, None, _CLASS_GRID, units[rows]
                    by_class[key] = cls.of(outcome, scores[rows], weights[rows], *rest)
        if sites:
            weights = sites.row_weights(np.ones(len(sites)))
        order = np.argsort(scores)
        scores, levels = scores[order], weights[order].cumsum() / weights.sum()
        if grid is not None:
            scores, levels = scores[np.searchsorted(levels[:-1], grid - 1e-12)], grid
        n_units = len(sites) if sites else len(np.unique(units[weights > 0]))
        return cls(outcome, scores, levels, n_units, lowest, bool(sites), by_class)

    def region(
        self, prediction: Floats, scales: Any, coverage: float, by_class: bool = True
    ) -> NDArray[Any]:
        """Return intervals or sets. `scales` is how hard each row looks."""
        limits = self._quantile(coverage) * scales
        if by_class and self.by_class:
            # What has too few rows to tell is never ruled out.
            own = {k: each._limit(coverage) for k, each in self.by_class.items()}
            rare = own.get(-1, np.inf)
            limits = np.array([own.get(k, rare) for k in range(prediction.shape[1])])
        return nonconformity_of(self.outcome).region(prediction, limits, self.lowest)

    def _limit(self, coverage: float) -> float:
        """Leave a share for the next row or environment."""
        level = coverage * (self.n_units + 1) / self.n_units - 1e-12
        place = np.searchsorted(self.levels[:-1], level)
        return float(self.scores[place]) if level <= 1 else np.inf

    def _quantile(self, coverage: float) -> float:
        check_coverage(coverage)
        if (limit := self._limit(coverage)) < np.inf:
            return limit
        units = "environments" if self.is_by_site else "rows"
        result = "is unbounded" if self.is_by_site else "covers just those"
        warnings.warn(
            f"A coverage of {coverage:g} takes "
            f"{np.ceil(coverage / (1 - coverage) - 1e-9):.0f} held-out {units}, but "
            f"there are {self.n_units}, so the result {result}. Lower it, or add "
            f"{units}.",
            EnvironmentWarning,
            stacklevel=4,
        )
        return np.inf if self.is_by_site else float(self.scores[-1])
