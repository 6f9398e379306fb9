"""Test whether a layer of a model means the same in every environment.

The statistic is EIRS (Eyre, Zemel and Creager 2022), which measures how much the
environments disagree on the label of rows with similar values in the layer. It is
compared with its distribution when the environments are shuffled, as in a permutation
test. `environment_report` tests two layers this way: a model's features and its
outputs.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from .._core._sites import Sites
from .._core._types import Floats, Indices, Target
from .._inputs import Labels
from ..metrics import eirs
from ..metrics._eirs import shuffled_eirs
from ..shift._label_shift import class_shares
from ..shift._overlap import measure_overlap

# The next four are round numbers, set by judgement. Each trades false alarms against
# missed faults. The first two are in the unit of EIRS, a difference of probabilities.

# An EIRS that exceeds the noise floor by less than this is too small to matter, even if
# there are enough rows to make the excess significant.
_TOLERANCE = 0.03
# If chance alone could give an EIRS this high, the test is too weak for a pass to
# count.
_MAX_LIMIT = 0.2
# A layer fails only if its EIRS is this many standard deviations above the noise floor.
_STANDARD_DEVIATIONS = 3
# The overlap is how often a row's nearest neighbours come from other environments,
# relative to chance. Below this value, most rows have no such neighbour to compare
# with.
_MIN_OVERLAP = 0.25

# The overlap is measured on this many rows, because the search for neighbours is slow.
_OVERLAP_ROWS = 3000
# The usual rule of thumb for a regression that is not to overfit.
_ROWS_PER_COEFFICIENT = 10


@dataclass(frozen=True)
class LayerResult:
    """The result of testing one layer."""

    compared: str  # which rows were compared, and how, in words for the table
    eirs: float
    noise_floor: float  # the mean EIRS under shuffled environments
    limit: float  # the greatest EIRS that counts as invariant
    overlap: float  # from 0, if the environments lie apart, to about 1
    is_invariant: bool | None  # None if the test is too weak, or the overlap too low

    def as_row(self, layer: str) -> dict[str, Any]:
        """Return the row of the report's table, for the layer of that name."""
        return {
            "layer": layer,
            "compared": self.compared,
            "EIRS": self.eirs,
            "noise floor": self.noise_floor,
            "limit": self.limit,
            "overlap": self.overlap,
            "invariant": self.is_invariant,
        }


@dataclass(frozen=True)
class InvarianceTest:
    """The test of one model's layers. All its arrays have the same rows."""

    labels: Labels  # the kind of target, and each row's environment
    y: Target  # class numbers, or standardised columns of numbers
    outputs: Floats  # the model's outputs, of shape (rows, outputs)
    # The ways to divide the rows into the groups that EIRS compares, by name. Each
    # array has every row's group. In the first grouping, each environment is a group.
    groupings: dict[str, Indices]
    has_label_shift: bool
    rng: np.random.RandomState

    @property
    def _is_regression(self) -> bool:
        """Whether y is a continuous target, whose family is least squares."""
        return self.labels.outcome.family.constant_hessian

    def run(self, layer: Floats) -> LayerResult:
        """Test a layer's values, of shape (rows, features)."""
        result = self._test(layer, self.y, self.groupings)
        if result.is_invariant is not False or not self.has_label_shift:
            return result

        # Label shift raises EIRS even for good features, so test again with the label
        # shift removed. That can't be the only test. Suppose that one hospital has more
        # disease because its patients are older. The hospitals then agree on the risk
        # at each age, and would disagree after resampling to equal class shares.
        sites = self.labels.sites
        if self._is_regression:
            y = _without_intercepts(self.y, self.outputs, sites)
            again = self._test(layer, y, self.groupings)
            # `compared` is text for the report's table, which says how the test was
            # run.
            return replace(again, compared=f"{again.compared}, at equal levels")
        rows = _rows_of_equal_shares(self.y, sites, self.rng)
        groupings = {
            name: groups[rows]
            for name, groups in self.groupings.items()
            if len(np.unique(groups[rows])) > 1
        }
        if not groupings:
            return replace(result, is_invariant=None)
        again = self._test(layer[rows], self.y[rows], groupings)
        return replace(again, compared=f"{again.compared}, at equal shares")

    def _test(
        self, layer: Floats, y: Target, groupings: dict[str, Indices]
    ) -> LayerResult:
        """Test each grouping. Return the first failure, or else the first result."""
        scale = 1.0
        if self._is_regression:
            # The thresholds were set for a 0/1 label, whose standard deviation is at
            # most 0.5. Scale them by the ratio of this target's deviation to 0.5.
            scale = 2 * y.std(axis=0).mean()
            y = _detrended(y, layer)
        results = [
            self._test_grouping(layer, y, name, groups, scale)
            for name, groups in groupings.items()
        ]
        for result in results:
            if result.is_invariant is False:
                return result
        return results[0]

    def _test_grouping(
        self, layer: Floats, y: Target, name: str, groups: Indices, scale: float
    ) -> LayerResult:
        """Compare the groups' EIRS with its values when the groups are shuffled.

        `scale` multiplies the thresholds that are in the unit of EIRS.
        """
        task = self.labels.outcome.task
        observed = eirs(layer, y, groups, task=task)
        shuffled = shuffled_eirs(layer, y, groups, task, self.rng)
        noise_floor = float(shuffled.mean())
        margin = max(_STANDARD_DEVIATIONS * shuffled.std(ddof=1), _TOLERANCE * scale)
        limit = float(noise_floor + margin)
        overlap = measure_overlap(layer[:_OVERLAP_ROWS], groups[:_OVERLAP_ROWS])

        passes = bool(observed <= limit)
        lacks_power = passes and limit >= _MAX_LIMIT * scale
        is_invariant = None if lacks_power or overlap < _MIN_OVERLAP else passes
        return LayerResult(name, observed, noise_floor, limit, overlap, is_invariant)


def _detrended(y: Floats, layer: Floats) -> Floats:
    """Return the residuals of one linear fit to all rows.

    EIRS compares local means of y. On a slope, a local mean is biased towards the side
    where its environment has more rows, so a mere shift of the features would look like
    a disagreement. A fit that all environments share leaves true disagreements alone.
    """
    n_rows, n_features = layer.shape
    if n_rows < _ROWS_PER_COEFFICIENT * n_features:
        # With so few rows, the regression would absorb true disagreements too.
        return y
    return y - LinearRegression().fit(layer, y).predict(layer)


def _without_intercepts(y: Floats, outputs: Floats, sites: Sites) -> Floats:
    """Subtract each environment's intercept in a regression of y on the outputs."""
    # `centre` subtracts each environment's mean, so the slopes are common to all.
    slopes, *_ = np.linalg.lstsq(sites.centre(outputs), sites.centre(y), rcond=None)
    intercepts = sites.mean(y - outputs @ slopes)
    return y - intercepts[sites.index]


def _rows_of_equal_shares(
    classes: Indices, sites: Sites, rng: np.random.RandomState
) -> Indices:
    """Draw rows so that every environment has the overall class shares."""
    _, classes = np.unique(classes, return_inverse=True)
    row_weights = np.ones(len(classes))
    # Of shape (environments, classes).
    shares = class_shares(classes, sites.index, row_weights)

    # Rejection sampling. Each environment keeps all rows of the class that is rarest
    # there, relative to its overall share, and a matching part of the other classes.
    ratios = np.bincount(classes) / shares
    acceptance = ratios / ratios.max(axis=1, keepdims=True)
    is_kept = rng.random_sample(len(classes)) < acceptance[sites.index, classes]

    # An environment that nearly lacks a class is now left with a single class, or with
    # very few rows. Drop every such environment.
    n_kept = np.zeros(shares.shape)
    np.add.at(n_kept, (sites.index, classes), is_kept)
    has_several_classes = np.count_nonzero(n_kept, axis=1) > 1
    rows = np.flatnonzero(is_kept & has_several_classes[sites.index])
    if len(rows) == 0:
        return rows
    kept = sites.take(rows)
    return rows[kept.is_counted[kept.index]]
