"""Test whether a model does worse, or is off in level, in some sets of rows.

The sets are the `sites` of a record: environments, or the subgroups of a column.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from .._core._sites import Sites
from .._outcomes import _Estimates
from .._outcomes._estimates import INVERSES
from .._reporting._page import Table
from ..metrics import HeldOutPredictions

_Floats = NDArray[np.float64]

# The chance of a false alarm from each of the two tests, over all sets of rows.
RISK = 0.015
# Less than this is not named: in log odds or RMSEs, in a share, and of any other score.
NOTABLE_LEVEL, _NOTABLE_SHARE, _NOTABLE_RATIO = 0.2, 0.05, 0.15


def contrast(
    record: HeldOutPredictions,
    model: str,
    found: _Estimates,
    direction: int,
    *,
    is_off: bool,
    risk: float = RISK,
) -> Table:
    """Give each set a row. If the whole `is_off` in level, a set must be more so."""
    is_worse, others = _worse(found, direction, record.sites, risk)
    columns = {"environment": record.sites.keys}
    if record.predicts(model):
        columns |= _levels(record, model, is_off, risk)
    columns["score"] = np.where(is_worse, "worse", "").tolist()
    columns["own score"], columns["others' score"] = (
        found.values.tolist(),
        others.tolist(),
    )
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


@np.errstate(divide="ignore", invalid="ignore")
def level_test(
    record: HeldOutPredictions, prediction: _Floats, sites: Sites, risk: float
) -> tuple[_Floats, NDArray[np.bool_]]:
    """Return how far each level is too high, and whether that is clear and notable."""
    outcome, target = record.outcome, record.target
    observed, expected = map(sites.mean, outcome.observed_expected(target, prediction))
    size, variance = outcome.level_errors(target, prediction, sites)
    # The level that the model learnt from the other environments is noisy too.
    totals, n_others = variance * sites.sizes, (len(target) - sites.sizes).clip(1)
    noise = np.sqrt(variance / sites.sizes + (totals.sum() - totals) / n_others**2)
    limit = stats.norm.isf(risk / 2 / sites.counts.sum())
    is_real = np.abs(expected - observed) > limit * noise
    return size, is_real & (np.abs(size) > NOTABLE_LEVEL) & sites.counts


@np.errstate(divide="ignore", invalid="ignore")
def _levels(
    record: HeldOutPredictions, model: str, is_off: bool, risk: float
) -> dict[str, list[object]]:
    outcome, target, sites = record.outcome, record.target, record.sites
    prediction = record.prediction(model)
    size, is_named = level_test(record, prediction, sites, risk)
    if is_off:
        shifted = outcome.releveled(target, prediction, sites.as_one())
        beyond, is_beyond = level_test(record, shifted, sites, risk)
        is_named &= is_beyond & (size * beyond > 0)
    observed, expected = map(sites.mean, record.observed_expected(model))
    left = outcome.loss(target, outcome.releveled(target, prediction, sites))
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
) -> tuple[NDArray[np.bool_], _Floats]:
    """Mark the scores that are clearly worse than the others', and return those."""
    is_worse, others = np.zeros(len(sites), bool), np.full(len(sites), np.nan)
    if (known := found.known(sites.counts)).sum() < 2:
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
