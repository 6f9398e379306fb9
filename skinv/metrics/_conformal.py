"""Split conformal prediction: intervals and sets from a model's held-out errors.

Each held-out row has a *nonconformity score*, such as its absolute error, which the
outcome defines. A quantile of those scores is a threshold. A new row's interval, or its
set of classes, holds every target that would score within the threshold (Vovk,
Gammerman and Shafer 2005). With a threshold for each class, the method is called
Mondrian.

This is behind `predict_interval` and `predict_set` of the automatic and adapted models.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._checks import check_coverage
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, Target
from .._outcomes import Outcome, nonconformity_of
from ..exceptions import EnvironmentWarning

# A model keeps the quantiles at these levels, so that it doesn't grow with its rows.
# They are finer towards 1, where the quantiles rise fastest.
QUANTILE_GRID = np.r_[np.arange(1, 495) / 500, 1 - np.geomspace(0.01, 1e-5, 60), 1]
# There may be many classes, so each keeps fewer.
_CLASS_GRID = np.r_[np.arange(1, 100) / 100, 0.995, 0.999, 1]
# Classes with fewer held-out rows share one threshold (Ding et al. 2023). A coverage of
# 95% takes 19 rows.
_MIN_CLASS_ROWS = 20
# The key of those classes in `by_class`.
_RARE = -1
# Keeps rounding error from moving a level past an equal one.
_SLACK = 1e-12


@dataclass(eq=False)
class _Conformal(VersionedStateMixin):
    """The distribution of the held-out rows' nonconformity scores."""

    outcome: Outcome
    # The quantiles, in ascending order, and the share of the weight at or below each.
    scores: Floats
    levels: Floats
    # How many exchangeable units they come from: rows, subjects or environments.
    n_units: int
    # The least value that the target can take, where intervals are cut off.
    lowest: float
    # Whether the units are environments.
    is_by_site: bool = False
    # For a classifier, the same for the rows of each class alone.
    by_class: "dict[int, _Conformal] | None" = None

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        scores: Floats,
        weights: Floats,
        lowest: float,
        sites: Sites | None = None,
        target: Target | None = None,
        grid: Floats | None = QUANTILE_GRID,
        subjects: Indices | None = None,
    ) -> Self:
        """Summarise the `scores` of held-out rows, which count by their `weights`.

        Given `sites`, the environments are the units, and each has an equal weight.
        Otherwise the units are the `subjects`, or else the rows. Given a `target` of
        classes, each class gets its own quantiles too. `grid` has the levels of the
        quantiles to keep, and None keeps every score.
        """
        units = np.arange(len(scores)) if subjects is None else subjects

        by_class: dict[int, _Conformal] | None = None
        categories = _mondrian_categories(outcome, target, weights)
        if categories is not None:
            by_class = {}
            for key, rows in zip(categories.keys, categories.members, strict=True):
                if weights[rows].any():
                    by_class[key] = cls.of(
                        outcome,
                        scores[rows],
                        weights[rows],
                        lowest,
                        sites=None if sites is None else sites.take(rows),
                        grid=_CLASS_GRID,
                        subjects=units[rows],
                    )

        if sites is None:
            n_units = len(np.unique(units[weights > 0]))
        else:
            n_units = len(sites)
            weights = sites.row_weights(np.ones(len(sites)))

        order = np.argsort(scores)
        quantiles = scores[order]
        levels = weights[order].cumsum() / weights.sum()
        if grid is not None:
            quantiles = quantiles[np.searchsorted(levels[:-1], grid - _SLACK)]
            levels = grid
        is_by_site = sites is not None
        return cls(outcome, quantiles, levels, n_units, lowest, is_by_site, by_class)

    def region(
        self,
        prediction: Floats,
        scales: Floats | float,
        coverage: float,
        by_class: bool = True,
    ) -> NDArray[Any]:
        """Return intervals of shape (rows, 2), or a mask of shape (rows, classes).

        If the scores were normalised, `scales` has each new row's expected size of
        error, and is otherwise 1. With `by_class`, each class has that coverage.
        """
        thresholds = self._threshold_or_warn(coverage) * scales
        if by_class and self.by_class:
            known = {k: each._threshold(coverage) for k, each in self.by_class.items()}
            # A class with too few rows to tell is never ruled out.
            rare = known.get(_RARE, np.inf)
            n_classes = prediction.shape[1]
            thresholds = np.array([known.get(k, rare) for k in range(n_classes)])
        nonconformity = nonconformity_of(self.outcome)
        return nonconformity.region(prediction, thresholds, self.lowest)

    def _threshold(self, coverage: float) -> float:
        """Return the conformal quantile, or infinity if there are too few units."""
        # The finite-sample correction: the new unit may score above all the known ones.
        level = coverage * (self.n_units + 1) / self.n_units - _SLACK
        if level > 1:
            return np.inf
        return float(self.scores[np.searchsorted(self.levels[:-1], level)])

    def _threshold_or_warn(self, coverage: float) -> float:
        check_coverage(coverage)
        threshold = self._threshold(coverage)
        if threshold < np.inf:
            return threshold

        if self.is_by_site:
            # Whoever asks for a guarantee over environments gets no weaker one.
            units = "environments"
            consequence = "is unbounded"
        else:
            units = "rows"
            consequence = "covers just those"
            threshold = float(self.scores[-1])
        n_needed = np.ceil(coverage / (1 - coverage) - 1e-9)
        warnings.warn(
            f"A coverage of {coverage:g} takes {n_needed:.0f} held-out {units}, but "
            f"there are {self.n_units}, so the result {consequence}. Lower it, or add "
            f"{units}.",
            EnvironmentWarning,
            stacklevel=4,
        )
        return threshold


def _mondrian_categories(
    outcome: Outcome, target: Target | None, weights: Floats
) -> Sites | None:
    """Group the rows by class, with the rare ones together. None without classes."""
    if target is None:
        return None
    classes = nonconformity_of(outcome).categories(target)
    if classes is None:
        return None
    is_common = np.bincount(classes, weights > 0) >= _MIN_CLASS_ROWS
    return Sites.of(np.where(is_common[classes], classes, _RARE))
