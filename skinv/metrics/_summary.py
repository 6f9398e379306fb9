"""Summarise a model's held-out errors, so that it needs to keep none of its rows.

A fitted model has two uses for its held-out errors. Their quantiles calibrate its
conformal intervals and sets. And `adapt`, which recalibrates a model for a new
environment, must know how far the model is usually off there. To find out, `adapt`
simulates rows from a table of the model's calibration in the held-out environments.
Both summaries have a bounded size, whatever the number of rows.

A row's *scale* is the expected size of its error, or 1 if that is not modelled.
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
# The most predicted values in the whole table. A classifier's bin has one per class.
_MAX_TABLE_CELLS = 200_000
# A bin averages at least this many rows, unless its environment has fewer.
_MIN_BIN_ROWS = 10
# The shape of the errors' distribution is kept as 200 evenly spaced quantiles, at these
# probabilities.
_SHAPE_PROBABILITIES = (np.arange(200) + 0.5) / 200
# The prior variance of log(observed / expected) between environments. It was chosen by
# judgement: at two standard deviations, a rate is off by a factor of 2.
LEVEL_VARIANCE = 0.125

# The calibration table: its columns by name, each with an entry for every bin.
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

    # The conformal quantiles for a new row, from the rows of all environments together.
    # This field and the next are None for times to an event, which have no intervals.
    usual: _Conformal
    # The conformal quantiles that count each environment as one observation. They are
    # for a guarantee over new environments, and usually give wider intervals.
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
        """Summarise the errors of the record's model of that name.

        Each row's nonconformity score is divided by its entry in `scales`. `grid` has
        the probabilities of the quantiles to keep, and None keeps every score. `lowest`
        overrules the target's lower bound. `by_class` gives each class its own
        quantiles too.
        """
        target = record.target
        sites = record.sites
        row_scales = np.broadcast_to(scales, len(target))
        summarise_calibration = _CALIBRATION_BY_TASK[record.outcome.task]
        calibration = summarise_calibration(record, model, row_scales)
        if not has_regions(record.outcome):  # it has neither intervals nor sets
            return cls(None, None, *calibration)  # type: ignore[arg-type]

        prediction = record.prediction(model)
        # Some scores have a parameter to estimate first, such as a count's
        # overdispersion. The returned outcome holds that estimate.
        outcome = nonconformity_of(record.outcome).fitted_outcome(target, prediction)
        scores = nonconformity_of(outcome).scores(target, prediction) / scales
        if lowest is None:
            lowest = outcome.family.lower_bound(target)

        def quantiles(weights: Floats, units: Sites | None) -> _Conformal:
            classes = target if by_class else None
            return _Conformal.of(
                outcome,
                scores,
                weights,
                lowest,
                sites=units,
                target=classes,
                grid=grid,
                subjects=sites.subjects,
            )

        # Each environment gets the same total weight, except that small ones get less.
        usual = quantiles(sites.row_weights(sites.weights), units=None)
        conservative = quantiles(np.ones(len(scores)), units=sites)
        return cls(usual, conservative, *calibration)

    @property
    def outcome(self) -> Outcome:
        return self.usual.outcome

    def _errors_of(self, model: object) -> Self:
        """Return this summary, whichever model is asked about.

        An adapted model asks its `Validation` for a summary through this method. It may
        hold just the summary in place of that `Validation`, so both have the method.
        """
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
            # Shuffle, so that a caller who takes the first rows gets a random sample.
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
    if not bin_rows:  # no environment has enough rows
        return _Calibration({}, np.zeros(1), None)
    rows = np.concatenate(bin_rows)
    sizes = [len(members) for members in bin_rows]
    # `Sites` groups the rows by bin here, to give each bin's means.
    bins = Sites.of(np.repeat(np.arange(len(bin_rows)), sizes))

    outcome = record.outcome
    prediction = record.prediction(model)[rows]
    # One outlier would otherwise set its bin's mean and spread.
    target = outcome.family.winsorise(record.target[rows], prediction)
    observed, expected = evaluator_of(outcome).observed_expected(target, prediction)
    errors = bins.centre(observed - expected)  # less the mean error of their bin
    spreads = np.sqrt(bins.mean(errors**2))
    first_rows = [members[0] for members in bin_rows]
    table = {
        "site": Sites.of(record.sites.index[first_rows]).index,  # renumbered from 0
        "size": bins.sizes,
        "prediction": bins.mean(prediction),
        "observed": bins.mean(outcome.columns(target)),
        "scale": bins.mean(scales[rows]),
        "spread": spreads,
    }
    # The clipping avoids 0 / 0 in a bin whose errors are all equal.
    standardised = errors / spreads[bins.index].clip(1e-300)
    shape = np.quantile(standardised, _SHAPE_PROBABILITIES)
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
    # Only environments with enough rows for a calibration curve of their own take part.
    eligible = np.flatnonzero(can_show_a_curve(sites.sizes))
    chosen = rng.permutation(eligible)[:_MAX_SITES]
    bins = []
    for site in chosen:
        rows = rng.permutation(sites.members[site])[: round(sample_sizes[site])]
        affordable = _MAX_TABLE_CELLS // (len(chosen) * prediction[0].size)
        n_bins = max(1, min(len(rows) // _MIN_BIN_ROWS, _MAX_SITE_BINS, affordable))
        # Sort by the predicted class, if there are classes, and then by the prediction.
        order = np.lexsort((expected[rows], predicted_classes[rows]))
        bins += np.array_split(rows[order], n_bins)
    return bins


@np.errstate(divide="ignore", invalid="ignore")
def _rate_calibration(
    record: HeldOutPredictions, model: str, scales: Floats
) -> _Calibration:
    """Estimate how log(observed / expected) varies between environments.

    The variance is found by the method of moments. `scales` is unused, and is there to
    match the signature of `_calibration_table`.
    """
    sites = record.sites
    observed, expected = record.observed_expected(model)
    # Half an event keeps each logarithm finite.
    total_observed = sites.sum(observed).clip(0) + 0.5
    total_expected = sites.sum(expected).clip(0) + 0.5
    log_ratios = np.log(total_observed / total_expected)

    # Estimate each logarithm's sampling variance by the delta method. It is raised to
    # at least the variance that a Poisson count would give.
    total_variances = sites.variance_of_mean(observed - expected) * sites.sizes**2
    noise = total_variances / (total_observed * total_expected)
    noise = np.fmax(noise, 1 / total_expected)

    # Each squared log ratio, less its noise, estimates the variance. Average those
    # estimates, weighted by their precision. The prior enters the average with the
    # weight of one environment without noise.
    precisions = (LEVEL_VARIANCE / (LEVEL_VARIANCE + noise)) ** 2
    weights = precisions * sites.is_counted.astype(float)
    excess = max(0, weights @ (log_ratios**2 - noise))
    variance = float((excess + LEVEL_VARIANCE) / (weights.sum() + 1))
    return _Calibration({}, np.zeros(1), variance)


# For counts and times to an event, `adapt` corrects the rate or the hazard by a single
# factor. It then needs only that factor's variance, and no table.
_CALIBRATION_BY_TASK = {
    "classification": _calibration_table,
    "regression": _calibration_table,
    "counts": _rate_calibration,
    "survival": _rate_calibration,
}
