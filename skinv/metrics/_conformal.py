"""Intervals and sets that are calibrated on held-out errors."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._checks import check_coverage
from .._core._persistence import VersionedStateMixin
from .._outcomes import Outcome
from ..exceptions import EnvironmentWarning

_Floats = NDArray[np.float64]

# Finer towards 1, where the quantiles rise fastest.
_GRID = np.r_[np.arange(1, 495) / 500, 1 - np.geomspace(0.01, 1e-5, 60), 1]


@dataclass(eq=False)
class _Conformal(VersionedStateMixin):
    """Quantiles of the outcome's nonconformity: `scores`, at the shares in `levels`.

    They come from `n_units` exchangeable rows, or environments if `is_by_site`.
    """

    outcome: Outcome
    scores: _Floats
    levels: _Floats
    n_units: int
    lowest: float
    is_by_site: bool = False

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        scores: _Floats,
        weights: _Floats,
        lowest: float,
        n_sites: int = 0,
        grid: _Floats | None = _GRID,
    ) -> Self:
        """Keep a `grid` of quantiles, or without one, every score."""
        order = np.argsort(scores)
        scores, levels = scores[order], weights[order].cumsum() / weights.sum()
        if grid is not None:
            scores, levels = scores[np.searchsorted(levels[:-1], grid - 1e-12)], grid
        n_units = n_sites or np.count_nonzero(weights)
        return cls(outcome, scores, levels, int(n_units), lowest, n_sites > 0)

    def region(self, prediction: _Floats, scales: Any, coverage: float) -> NDArray[Any]:
        """Return intervals or sets. `scales` is how hard each row looks."""
        limits = self._quantile(coverage) * scales
        return self.outcome.region(prediction, limits, self.lowest)

    def _quantile(self, coverage: float) -> float:
        """Leave a share for the next row or environment."""
        check_coverage(coverage)
        level = coverage * (self.n_units + 1) / self.n_units - 1e-12
        if level <= 1:
            return float(self.scores[np.searchsorted(self.levels[:-1], level)])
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
