"""Test whether a model does worse, or is off in level, in some sets of rows.

The sets are the `sites` of a record: environments, or the subgroups of a column.
"""

import numpy as np
from scipy import special, stats

from .._core._sites import Sites
from .._core._types import Floats, Mask
from .._outcomes import INVERSES, _Estimates, evaluator_of
from .._reporting._page import Table
from ..metrics import HeldOutPredictions

# The chance of a false alarm from each of the two tests, over all sets of rows.
RISK = 0.015
# Less than this is not named: in log odds or RMSEs, in a share, and of any other score.
NOTABLE_LEVEL, _NOTABLE_SHARE, _NOTABLE_RATIO = 0.2, 0.05, 0.15


def contrast(
    record: HeldOutPredictions,
    model: str,
    found: _Estimates,
    direction: int,
    risk: float = RISK,
) -> Table:
    """Give each set a row, with the faults that the others don't share."""
    is_worse, others = _worse(found, direction, record.sites, risk)
    if record.outcome.family.has_dispersion and direction < 0:
        is_worse &= _errs_more_often(record, model, risk)
    columns = {"environment": record.sites.keys}
    if record.predicts(model):
        columns |= _levels(record, model, risk)
    columns["score"] = np.where(is_worse, "worse", "").tolist()
    columns["own score"], columns["others' score"] = (
        found.values.tolist(),
        others.tolist(),
    )
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


@np.errstate(divide="ignore", invalid="ignore")
def level_test(
    record: HeldOutPredictions, model: str, sites: Sites, risk: float
) -> tuple[Floats, Mask]:
    """Return how far each level is too high, and whether that is clear and notable."""
    outcome = record.outcome
    size, variance = evaluator_of(outcome).level_errors(
        record.target, record.prediction(model), sites
    )
    observed, expected = record.observed_expected(model)
    variance = variance * sites.design_effect(expected - observed)
    # The level that the model learnt from the other environments is noisy too.
    exposures = sites.sum(outcome.exposures(record.target))
    rest = np.where(len(sites) > 1, exposures.sum() - exposures, 1)
    totals = variance * sites.sizes
    noise = np.sqrt(totals / exposures**2 + (totals.sum() - totals) / rest**2)
    # A set's own error must pass that of the others, as well as 0.
    sums = sites.sum(expected - observed)
    own = sums / exposures
    others = (sums.sum() - sums) / rest
    beyond = np.minimum(np.abs(own), np.sign(own) * (own - others))
    is_real = beyond > stats.norm.isf(risk / 2 / sites.is_counted.sum()) * noise
    return size, is_real & (np.abs(size) > NOTABLE_LEVEL) & sites.is_counted


@np.errstate(divide="ignore", invalid="ignore")
def _errs_more_often(record: HeldOutPredictions, model: str, risk: float) -> Mask:
    """Test the ranks of the losses, so that a few wild rows can't condemn their set."""
    losses = record.outcome.loss(record.target, record.responses[model]["predict"])
    ranks, sizes = stats.rankdata(losses), record.sites.sizes
    inflation = record.sites.design_effect(ranks)
    noise = ranks.std() * np.sqrt(inflation * (1 / sizes - 1 / len(ranks)))
    return record.sites.mean(ranks) - ranks.mean() > stats.norm.isf(risk) * noise


@np.errstate(divide="ignore", invalid="ignore")
def _levels(
    record: HeldOutPredictions, model: str, risk: float
) -> dict[str, list[object]]:
    outcome, target, sites = record.outcome, record.target, record.sites
    prediction = record.prediction(model)
    size, is_named = level_test(record, model, sites, risk)
    is_named &= len(sites) > 1
    observed, expected = record.levels(model, sites)
    left = outcome.loss(
        target, evaluator_of(outcome).recentred(target, prediction, sites)
    )
    removable = np.nan_to_num(1 - sites.mean(left) / record.loss(model)).clip(0, 1)
    level = np.where(is_named, np.where(size > 0, "too high", "too low"), "")
    return {
        "observed": observed.tolist(),
        "predicted": expected.tolist(),
        "level": level.tolist(),
        "removable": removable.tolist(),
    }


@np.errstate(divide="ignore", invalid="ignore")
def _worse(
    found: _Estimates, direction: int, sites: Sites, risk: float
) -> tuple[Mask, Floats]:
    """Mark the scores that are clearly worse than the others', and return those."""
    is_worse, others = np.zeros(len(sites), bool), np.full(len(sites), np.nan)
    if (known := found.known(sites.is_counted)).sum() < 2:
        return is_worse, others
    centres = found.centres[known]
    variances, sizes = found.variances[known], found.sizes[known]
    # A set that luck has spared a rare, large loss looks surer than it is.
    usual = np.mean(variances * sizes) / sizes
    if found.scale == "logit":  # a share's noise follows from its true value
        ours, typical = (
            special.expit(centres),
            special.expit(np.average(centres, weights=1 / variances)),
        )
        usual = variances * ours * (1 - ours) / (typical * (1 - typical))
    weights = 1 / np.maximum(variances, usual)
    rest = weights.sum() - weights
    means = (weights @ centres - weights * centres) / rest
    errors = np.sqrt(1 / weights + 1 / rest)
    others[known] = INVERSES[found.scale](means)
    is_real = np.abs(centres - means) > stats.norm.isf(risk / len(centres)) * errors
    least = _NOTABLE_SHARE if found.scale == "logit" else _NOTABLE_RATIO * abs(others)
    is_worse[known] = is_real
    return is_worse & (direction * (others - found.values) > least), others
