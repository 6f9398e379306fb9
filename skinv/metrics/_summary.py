"""Summarise a model's held-out errors, so that it needs to keep none of its rows.

A fitted model uses its held-out errors twice. Their quantiles calibrate its conformal
intervals and sets. And `adapt` must know how far the model is usually off in a new
environment, for which it simulates rows from a calibration table. Both summaries have a
bounded size, whatever the number of rows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._core._groups import rows_by_code
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._small_environments import MIN_CURVE_ROWS, can_show_a_curve
from .._core._types import Floats, Indices, Target
from .._outcomes import (
    Outcome,
    evaluator_of,
    has_regions,
    nonconformity_of,
    responder_of,
)
from ._conformal import QUANTILE_GRID, _Conformal
from ._record import HeldOutPredictions

# These round numbers bound the size of a saved model, and the time of `adapt`.
_MAX_SITES = 100
_MAX_SITE_ROWS = 1000
_MAX_SITE_BINS = 30
# The table's predictions in all, of which a bin has one for each class.
_MAX_TABLE_CELLS = 200_000
# A bin averages at least this many rows, unless its environment has fewer.
_MIN_BIN_ROWS = 10
# The levels of the quantiles that describe the shape of the errors' distribution.
_SHAPE_LEVELS = (np.arange(200) + 0.5) / 200
# The prior variance of log(observed / expected) between environments. It was chosen by
# judgement: at two standard deviations, a rate is off by a factor of 2.
LEVEL_VARIANCE = 0.125

# Columns by name, each with an entry for every bin.
Table = dict[str, NDArray[Any]]


class SimulatedRows(NamedTuple):
    """Made-up rows on which a model errs as it did in one held-out environment."""

    prediction: Floats
    target: Target
    # Each row's expected size of error.
    scales: Floats


class _Calibration(NamedTuple):
    """The last three fields of an `_ErrorSummary`, which `adapt` uses."""

    bins: Table
    shape: Floats
    level_variance: float | None


@dataclass(eq=False)
class _ErrorSummary(VersionedStateMixin):
    """Quantiles of a model's held-out errors, and its calibration by environment."""

    # The conformal quantiles for a new row, with the environments mixed. Both this and
    # the next are None for times to an event, which have no intervals.
    usual: _Conformal
    # Those for a whole new environment, with the environments as the units.
    conservative: _Conformal
    # The calibration table. Each bin holds rows of one environment with similar
    # predictions. It has their "site" and "size", their means of "prediction",
    # "observed" and "scale", and the standard deviation of their errors as "spread".
    bins: Table
    # Quantiles of the errors, in units of their bin's spread.
    shape: Floats
    # For counts and times, which have no table: the variance of log(observed /
    # expected) between environments.
    level_variance: float | None = None

    @classmethod
    def of(
        cls,
        record: HeldOutPredictions,
        model: str,
        scales: Floats | float = 1.0,
        *,
        grid: Floats | None = QUANTILE_GRID,
        lowest: float | None = None,
        by_class: bool = True,
    ) -> Self:
        """Summarise the errors of that model of the record.

        `scales` has each row's expected size of error, which normalises its score.
        `grid` has the levels of the quantiles to keep, `lowest` overrules the target's
        lower bound, and `by_class` gives each class its own quantiles too.
        """
        target = record.target
        sites = record.sites
        row_scales = np.broadcast_to(scales, len(target))
        summarise_calibration = _CALIBRATION_BY_TASK[record.outcome.task]
        calibration = summarise_calibration(record, model, row_scales)
        if not has_regions(record.outcome):
            return cls(None, None, *calibration)  # type: ignore[arg-type]

        prediction = record.prediction(model)
        outcome = nonconformity_of(record.outcome).fitted_outcome(target, prediction)
        scores = nonconformity_of(outcome).scores(target, prediction) / scales
        if lowest is None:
            lowest = outcome.family.lower_bound(target)

        def quantiles(weights: Floats, units: Sites | None) -> _Conformal:
            classes = target if by_class else None
            return _Conformal.of(
                outcome, scores, weights, lowest, units, classes, grid, sites.subjects
            )

        # Each environment has an equal share, however many rows it has.
        usual = quantiles(sites.row_weights(sites.weights), units=None)
        conservative = quantiles(np.ones(len(scores)), units=sites)
        return cls(usual, conservative, *calibration)

    @property
    def outcome(self) -> Outcome:
        return self.usual.outcome

    def _errors_of(self, model: object) -> Self:
        """Answer as a `Validation` does, whose place it takes in an adapted model."""
        return self

    def simulate_rows(self) -> list[SimulatedRows]:
        """Make up rows for each environment of the calibration table."""
        if not self.bins:
            return []
        rng = np.random.default_rng(0)
        simulated = []
        for site_bins in rows_by_code(self.bins["site"]):
            target = np.concatenate([self._simulate_bin(i, rng) for i in site_bins])
            row_bins = np.repeat(site_bins, self.bins["size"][site_bins])
            # Shuffled, so that any first rows are a random sample.
            order = rng.permutation(len(target))
            prediction = self.bins["prediction"][row_bins[order]]
            scales = self.bins["scale"][row_bins[order]]
            simulated.append(SimulatedRows(prediction, target[order], scales))
        return simulated

    def _simulate_bin(self, i: int, rng: np.random.Generator) -> Target:
        """Make up targets that have the mean and the spread of that bin."""
        draws = rng.choice(self.shape, self.bins["size"][i])
        deviations = self.bins["spread"][i] * draws
        if draws.std() != 0:
            deviations = deviations / draws.std()
        mean = self.bins["observed"][i]
        return self.outcome.family.simulate(mean, deviations, self.usual.lowest)


def _calibration_table(
    record: HeldOutPredictions, model: str, scales: Floats
) -> _Calibration:
    """Summarise calibration in bins of similar predictions, within each environment."""
    bin_rows = _bin_rows(record, model)
    if not bin_rows:
        return _Calibration({}, np.zeros(1), None)
    rows = np.concatenate(bin_rows)
    sizes = [len(members) for members in bin_rows]
    bins = Sites.of(np.repeat(np.arange(len(bin_rows)), sizes))

    outcome = record.outcome
    prediction = record.prediction(model)[rows]
    # One outlier would otherwise set its bin's mean and spread.
    target = outcome.family.winsorise(record.target[rows], prediction)
    observed, expected = evaluator_of(outcome).observed_expected(target, prediction)
    errors = bins.centre(observed - expected)
    spreads = np.sqrt(bins.mean(errors**2))
    first_rows = [members[0] for members in bin_rows]
    table = {
        "site": Sites.of(record.sites.index[first_rows]).index,
        "size": bins.sizes,
        "prediction": bins.mean(prediction),
        "observed": bins.mean(outcome.columns(target)),
        "scale": bins.mean(scales[rows]),
        "spread": spreads,
    }
    shape = np.quantile(errors / spreads[bins.index].clip(1e-300), _SHAPE_LEVELS)
    return _Calibration(table, shape, None)


def _bin_rows(record: HeldOutPredictions, model: str) -> list[Indices]:
    """Return the rows of each bin, from a sample of the environments and their rows."""
    outcome = record.outcome
    sites = record.sites
    prediction = record.prediction(model)
    observed, expected = record.observed_expected(model)
    predicted_classes = outcome.strata(responder_of(outcome).decide(prediction))
    # Simulated rows are independent, so there must be no more of them than the
    # environment's effective sample size.
    effective_sizes = sites.sizes / sites.design_effect(observed - expected)
    sample_sizes = effective_sizes.clip(MIN_CURVE_ROWS, _MAX_SITE_ROWS)

    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.flatnonzero(can_show_a_curve(sites.sizes)))[:_MAX_SITES]
    bins = []
    for site in chosen:
        rows = rng.permutation(sites.members[site])[: round(sample_sizes[site])]
        affordable = _MAX_TABLE_CELLS // (len(chosen) * prediction[0].size)
        n_bins = max(1, min(len(rows) // _MIN_BIN_ROWS, _MAX_SITE_BINS, affordable))
        # By the predicted class, if there are classes, and then by the prediction.
        order = np.lexsort((expected[rows], predicted_classes[rows]))
        bins += np.array_split(rows[order], n_bins)
    return bins


@np.errstate(divide="ignore", invalid="ignore")
def _rate_calibration(
    record: HeldOutPredictions, model: str, scales: Floats
) -> _Calibration:
    """Estimate the variance of log(observed / expected), by the method of moments."""
    sites = record.sites
    observed, expected = record.observed_expected(model)
    # Half an event keeps each logarithm finite.
    total_observed = sites.sum(observed).clip(0) + 0.5
    total_expected = sites.sum(expected).clip(0) + 0.5
    log_ratios = np.log(total_observed / total_expected)

    # Each logarithm's sampling variance, by the delta method, and at least Poisson's.
    total_variances = sites.variance_of_mean(observed - expected) * sites.sizes**2
    noise = total_variances / (total_observed * total_expected)
    noise = np.fmax(noise, 1 / total_expected)

    # Weigh each square by its precision. The prior counts as one noiseless environment.
    precisions = (LEVEL_VARIANCE / (LEVEL_VARIANCE + noise)) ** 2
    weights = precisions * sites.is_counted.astype(float)
    excess = max(0, weights @ (log_ratios**2 - noise))
    variance = float((excess + LEVEL_VARIANCE) / (weights.sum() + 1))
    return _Calibration({}, np.zeros(1), variance)


# `adapt` corrects a rate or a hazard by one factor, and so needs no table for those.
_CALIBRATION_BY_TASK = {
    "classification": _calibration_table,
    "regression": _calibration_table,
    "counts": _rate_calibration,
    "survival": _rate_calibration,
}
