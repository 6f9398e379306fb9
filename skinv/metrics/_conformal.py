"""Split conformal prediction: intervals and sets from a model's held-out errors.

Each held-out row has a *nonconformity score*, such as its absolute error. The object
``nonconformity_of(outcome)`` defines that score for each kind of target. A quantile of
the scores is the threshold. A new row's interval, or its set of classes, holds every
target that would score within the threshold (Vovk, Gammerman and Shafer 2005). With a
separate threshold for each class, the method is called Mondrian conformal prediction.

A *level* here is a quantile's probability, such as 0.95. The automatic and adapted
models use this file for `predict_interval` and `predict_set`.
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

# A model keeps only the quantiles at these levels, so that its size doesn't grow with
# the number of rows. The levels are 0.002 apart below 0.99. From there to 1 they get
# ever closer, because the quantiles rise fastest in the tail.
QUANTILE_GRID = np.r_[np.arange(1, 495) / 500, 1 - np.geomspace(0.01, 1e-5, 60), 1]
# There may be many classes, so each class keeps fewer quantiles.
_CLASS_GRID = np.r_[np.arange(1, 100) / 100, 0.995, 0.999, 1]
# Classes with fewer held-out rows than this share one threshold (Ding et al. 2023),
# because a threshold for a coverage of 95% needs at least 19 rows.
_MIN_CLASS_ROWS = 20
# The key under which those rare classes are stored together in `by_class`.
_RARE = -1
# This is subtracted from a level before a search, so that the search still finds a
# level that is equal apart from rounding error.
_SLACK = 1e-12


@dataclass(eq=False)
class _Conformal(VersionedStateMixin):
    """The distribution of the held-out rows' nonconformity scores."""

    outcome: Outcome
    # The quantiles, in ascending order, and the share of the weight at or below each.
    scores: Floats
    levels: Floats
    # The number of exchangeable units behind the scores: rows, subjects or
    # environments.
    n_units: int
    # The least value that the target can take, where intervals are cut off.
    lowest: float
    # Whether the units are environments.
    is_by_site: bool = False
    # For a classifier, the distribution within each class, by the class's number.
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
        """Summarise the `scores` of held-out rows, which have those `weights`.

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
        error. Otherwise it is 1. With `by_class`, the coverage holds for the rows of
        each class separately.
        """
        thresholds = self._threshold_or_warn(coverage) * scales
        if by_class and self.by_class:
            by_key = {k: each._threshold(coverage) for k, each in self.by_class.items()}
            # A class without a threshold of its own takes that of the rare classes. If
            # there is none, the threshold is infinite, and every set holds that class.
            rare = by_key.get(_RARE, np.inf)
            n_classes = prediction.shape[1]
            thresholds = np.array([by_key.get(k, rare) for k in range(n_classes)])
        nonconformity = nonconformity_of(self.outcome)
        return nonconformity.region(prediction, thresholds, self.lowest)

    def _threshold(self, coverage: float) -> float:
        """Return the conformal quantile, or infinity if there are too few units."""
        # The finite-sample correction allows for a new unit that scores above all the
        # held-out units.
        level = coverage * (self.n_units + 1) / self.n_units - _SLACK
        if level > 1:
            return np.inf
        return float(self.scores[np.searchsorted(self.levels[:-1], level)])

    def _threshold_or_warn(self, coverage: float) -> float:
        """Return the threshold, and warn if there are too few units for the coverage.

        In that case, the result is the greatest score if the units are rows or
        subjects, and infinity if they are environments.
        """
        check_coverage(coverage)
        threshold = self._threshold(coverage)
        if threshold < np.inf:
            return threshold

        if self.is_by_site:
            # The user asked for a guarantee over environments, so give no weaker one.
            units = "environments"
            consequence = "is unbounded"
        else:
            units = "rows"
            consequence = "covers just those"
            threshold = float(self.scores[-1])
        # Subtract a little, or rounding error could push a whole number up to the next.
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
    """Group the rows by class, with all the rare classes in one group.

    The result is a `Sites` whose groups are classes instead of environments. It is None
    if no `target` is given, or if the target has no classes.
    """
    if target is None:
        return None
    classes = nonconformity_of(outcome).categories(target)
    if classes is None:
        return None
    is_common = np.bincount(classes, weights > 0) >= _MIN_CLASS_ROWS
    return Sites.of(np.where(is_common[classes], classes, _RARE))
