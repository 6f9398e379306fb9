"""Test whether a layer of a model means the same in every environment.

The statistic is EIRS (Eyre, Zemel and Creager 2022), which measures how much the
environments disagree on the label of rows with similar values in the layer. It is
compared with its distribution when the environments are shuffled, as in a permutation
test. `environment_report` tests a model's features and its outputs this way.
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
# missed faults. EIRS is a difference between probabilities, and so are the first two.
# An excess over the noise floor that is too small to matter, however many rows show it.
_TOLERANCE = 0.03
# If chance alone could give this much, passing the test shows nothing.
_MAX_LIMIT = 0.2
# By how many standard deviations EIRS must exceed the noise floor.
_STANDARD_DEVIATIONS = 3
# With less overlap, most rows have no neighbour from another environment to compare.
_MIN_OVERLAP = 0.25

# A limit of time, as the overlap needs each row's nearest neighbours.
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
    is_invariant: bool | None  # None if the rows can't tell

    def as_row(self, layer: str) -> dict[str, Any]:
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
    """What the tests of one model's layers share. All arrays have the same rows."""

    labels: Labels  # the kind of target, and each row's environment
    y: Target  # class numbers, or standardised columns of numbers
    outputs: Floats  # the model's, of shape (rows, k)
    # The ways to divide the rows, by name. The first has each environment by itself.
    groupings: dict[str, Indices]
    has_label_shift: bool
    rng: np.random.RandomState

    @property
    def _is_regression(self) -> bool:
        """Whether y is in the units of a linear fit, rather than a class number."""
        return self.labels.outcome.family.constant_hessian

    def run(self, layer: Floats) -> LayerResult:
        """Test a layer's values, of shape (rows, features)."""
        result = self._test(layer, self.y, self.groupings)
        if result.is_invariant is not False or not self.has_label_shift:
            return result

        # Label shift raises EIRS even for good features, so test again without it. This
        # can't be the first test: where a shifted cause is why the shares differ, the
        # environments agree as they are, and would disagree at equal shares.
        sites = self.labels.sites
        if self._is_regression:
            y = _without_intercepts(self.y, self.outputs, sites)
            again = self._test(layer, y, self.groupings)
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
        """Return the result of the first grouping that fails, or else of the first."""
        scale = 1.0
        if self._is_regression:
            # The thresholds are for a class's indicator, whose standard deviation is at
            # most a half.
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
    if n_rows < _ROWS_PER_COEFFICIENT * n_features:  # it would fit those too
        return y
    return y - LinearRegression().fit(layer, y).predict(layer)


def _without_intercepts(y: Floats, outputs: Floats, sites: Sites) -> Floats:
    """Subtract each environment's intercept in a regression of y on the outputs."""
    slopes, *_ = np.linalg.lstsq(sites.centre(outputs), sites.centre(y), rcond=None)
    intercepts = sites.mean(y - outputs @ slopes)
    return y - intercepts[sites.index]


def _rows_of_equal_shares(
    classes: Indices, sites: Sites, rng: np.random.RandomState
) -> Indices:
    """Draw rows in which every environment has the overall shares of the classes."""
    _, classes = np.unique(classes, return_inverse=True)
    shares = class_shares(classes, sites.index, np.ones(len(classes)))

    # Rejection sampling: keep all of the class that an environment is shortest of.
    ratios = np.bincount(classes) / shares
    acceptance = ratios / ratios.max(axis=1, keepdims=True)
    is_kept = rng.random_sample(len(classes)) < acceptance[sites.index, classes]

    # An environment that all but lacks a class is left with one class or a few rows.
    n_kept = np.zeros(shares.shape)
    np.add.at(n_kept, (sites.index, classes), is_kept)
    has_several_classes = np.count_nonzero(n_kept, axis=1) > 1
    rows = np.flatnonzero(is_kept & has_several_classes[sites.index])
    if len(rows) == 0:
        return rows
    kept = sites.take(rows)
    return rows[kept.is_counted[kept.index]]
