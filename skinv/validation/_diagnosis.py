"""Test whether a model does worse in some groups of rows than in the others.

The groups are environments, or the subgroups of a column such as sex. Each is tested
against the rest for two faults, with Bonferroni's correction for their number:

- its *score*, such as the AUC, is worse;
- its *level* is off: the mean prediction differs from the mean outcome, which is known
  as calibration in the large.

A fault must be both significant and large enough to matter. The results are a
validation's tables ``"diagnosis"`` and ``"subgroups"``.
"""

from enum import StrEnum

import numpy as np
from scipy import special, stats

from .._core._sites import Sites
from .._core._types import Floats, Mask
from .._outcomes import INVERSES, _Estimates, evaluator_of
from .._reporting._tables import Table
from ..metrics import HeldOutPredictions

# The chance of a false alarm from each of the two tests, over all groups. A report
# makes several tests, and `benchmarks.verdicts` counts how often any of them errs.
ALPHA = 0.015
# The least faults that are named. They are round numbers: with many rows, a difference
# that nobody would act on is significant.
NOTABLE_LEVEL = 0.2  # in log odds, or in RMSEs
_NOTABLE_DIFFERENCE = 0.05  # of a score between 0 and 1, such as the AUC
_NOTABLE_RATIO = 0.15  # of any other score, as a share of the other groups'

# The column "score" holds this, or is empty.
_WORSE = "worse"


class Level(StrEnum):
    """The values of the column "level": how a group's mean prediction is off."""

    TOO_LOW = "too low"
    TOO_HIGH = "too high"
    NO_FAULT = ""


def diagnose(
    record: HeldOutPredictions,
    model: str,
    scores: _Estimates,
    direction: int,
    alpha: float = ALPHA,
) -> Table:
    """Give each of ``record.sites`` a row, with the faults that the others lack.

    `scores` holds one metric of the model for each, and `direction` is 1 if greater is
    better. A model that only ranks or classifies the rows has no level to test.
    """
    is_worse, others_scores = _score_test(scores, direction, record.sites, alpha)
    is_error_of_values = record.outcome.family.has_dispersion and direction < 0
    if is_error_of_values:
        is_worse &= _errs_more_often(record, model, alpha)

    columns = {"environment": record.sites.keys}
    if record.predicts(model):
        columns |= _level_columns(record, model, alpha)
    columns["score"] = np.where(is_worse, _WORSE, "").tolist()
    columns["own score"] = scores.values.tolist()
    columns["others' score"] = others_scores.tolist()
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def with_level(diagnosis: Table, level: Level) -> list[int]:
    """Return the positions of the rows with that fault, furthest off first."""
    gaps = {
        i: abs(row["predicted"] - row["observed"])
        for i, row in enumerate(diagnosis)
        if row.get("level") == level
    }
    return sorted(gaps, key=gaps.__getitem__, reverse=True)


@np.errstate(divide="ignore", invalid="ignore")
def level_test(
    record: HeldOutPredictions, model: str, sites: Sites, alpha: float
) -> tuple[Floats, Mask]:
    """Return how far each group's level is too high, and whether that is a fault.

    It is a z-test of the mean of predicted minus observed. The distance is in log odds
    or in RMSEs, and is negative where the level is too low.
    """
    outcome = record.outcome
    distance, row_variance = evaluator_of(outcome).level_errors(
        record.target, record.prediction(model), sites
    )
    observed, expected = record.observed_expected(model)
    errors = expected - observed

    # The exposure is the number of rows, unless the target is a count over a time.
    own_exposure = sites.sum(outcome.exposures(record.target))
    others_exposure = np.where(len(sites) > 1, _sum_of_others(own_exposure), 1)
    error_sums = sites.sum(errors)
    own_error = error_sums / own_exposure
    others_error = _sum_of_others(error_sums) / others_exposure

    # The level that the model learnt from the other groups is noisy too.
    sum_variances = row_variance * sites.design_effect(errors) * sites.sizes
    standard_error = np.sqrt(
        sum_variances / own_exposure**2
        + _sum_of_others(sum_variances) / others_exposure**2
    )
    # A group's error must lie beyond the others' as well as beyond 0. Otherwise the
    # fault is the model's in general.
    beyond_others = np.sign(own_error) * (own_error - others_error)
    excess = np.minimum(np.abs(own_error), beyond_others)
    critical_value = stats.norm.isf(alpha / 2 / sites.is_counted.sum())
    is_significant = excess > critical_value * standard_error
    is_notable = np.abs(distance) > NOTABLE_LEVEL
    return distance, is_significant & is_notable & sites.is_counted


def _sum_of_others(values: Floats) -> Floats:
    return values.sum() - values


@np.errstate(divide="ignore", invalid="ignore")
def _level_columns(
    record: HeldOutPredictions, model: str, alpha: float
) -> dict[str, list[object]]:
    sites = record.sites
    distance, is_fault = level_test(record, model, sites, alpha)
    levels = np.where(distance > 0, Level.TOO_HIGH.value, Level.TOO_LOW.value)
    # A single group has no others to differ from.
    levels = np.where(is_fault & (len(sites) > 1), levels, Level.NO_FAULT.value)

    # The share of the loss that an intercept for each group would remove.
    recentred = evaluator_of(record.outcome).recentred(
        record.target, record.prediction(model), sites
    )
    remaining_loss = sites.mean(record.outcome.loss(record.target, recentred))
    removable = np.nan_to_num(1 - remaining_loss / record.loss(model)).clip(0, 1)

    observed, expected = record.levels(model, sites)
    return {
        "observed": observed.tolist(),
        "predicted": expected.tolist(),
        "level": levels.tolist(),
        "removable": removable.tolist(),
    }


@np.errstate(divide="ignore", invalid="ignore")
def _score_test(
    scores: _Estimates, direction: int, sites: Sites, alpha: float
) -> tuple[Mask, Floats]:
    """Mark the scores that are clearly worse than the others', and return the others'.

    It is a z-test of each score against the inverse-variance weighted mean of the rest,
    on the scale on which the metric is pooled.
    """
    is_significant = np.zeros(len(sites), bool)
    others_scores = np.full(len(sites), np.nan)
    known = scores.known(sites.is_counted)
    if known.sum() < 2:
        return is_significant, others_scores
    centres = scores.centres[known]
    variances = scores.variances[known]

    # A group that luck has spared a rare, large loss looks surer than it is. So none
    # gets less variance than it would have if it were like the others.
    if scores.scale == "logit":  # a share's variance follows from its true value
        own = special.expit(centres)
        typical = special.expit(np.average(centres, weights=1 / variances))
        null_variances = variances * own * (1 - own) / (typical * (1 - typical))
    else:
        sizes = scores.sizes[known]
        null_variances = np.mean(variances * sizes) / sizes
    weights = 1 / np.maximum(variances, null_variances)

    others_weights = _sum_of_others(weights)
    others_means = (weights @ centres - weights * centres) / others_weights
    standard_errors = np.sqrt(1 / weights + 1 / others_weights)
    critical_value = stats.norm.isf(alpha / len(centres))
    gaps = np.abs(centres - others_means)
    is_significant[known] = gaps > critical_value * standard_errors
    others_scores[known] = INVERSES[scores.scale](others_means)

    shortfall = direction * (others_scores - scores.values)
    if scores.scale == "logit":
        is_notable = shortfall > _NOTABLE_DIFFERENCE
    else:
        is_notable = shortfall > _NOTABLE_RATIO * abs(others_scores)
    return is_significant & is_notable, others_scores


@np.errstate(divide="ignore", invalid="ignore")
def _errs_more_often(record: HeldOutPredictions, model: str, alpha: float) -> Mask:
    """Make a rank-sum test of the losses, so that outliers can't condemn a group."""
    sites = record.sites
    losses = record.outcome.loss(record.target, record.responses[model]["predict"])
    ranks = stats.rankdata(losses)
    design_effect = sites.design_effect(ranks)
    standard_errors = ranks.std() * np.sqrt(
        design_effect * (1 / sites.sizes - 1 / len(ranks))
    )
    return sites.mean(ranks) - ranks.mean() > stats.norm.isf(alpha) * standard_errors
