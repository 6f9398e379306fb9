"""Allow for a site whose level drifts over time.

Errors that are correlated in time make shuffled cross-validation too optimistic, so the
local labels are then cross-validated in blocks of time. Exponential smoothing follows
the site's level, which is the intercept that the model needs in each period. Last,
noise is added to the held-out raw scores, which widens the conformal intervals for the
period to come. ``_labelled.py`` calls these functions in that order.

*Raw* scores are predictions on the scale of the link, of shape (rows, k).

`periods` is a `Sites` that has a period, such as a month, in the place of each
environment. A `Prior` is the normal prior of a recalibration, and its `update` fits the
intercept and the slope to some labels.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from .._core._sites import Sites
from .._core._types import Floats, Indices, Target
from ._recalibration import DEFAULT_INTERCEPT_VARIANCE, Prior

# Fewer subjects than this, a round number, give too noisy an autocorrelation.
_MIN_SERIES_LENGTH = 30
# An autocorrelation is taken as real only if it exceeds both this size and this many
# standard errors. Both are set high by judgement, because a false alarm widens the
# intervals.
_MIN_AUTOCORRELATION = 0.2
_MIN_Z = 4
# The usual number of folds. If each fold consists of whole periods, there may be up to
# twice as many folds.
_N_BLOCKS = 5
# The weight of the latest period in the smoothed level. It is set by judgement: a
# larger weight follows a jump sooner, and a smaller weight averages out more noise.
_SMOOTHING = 0.5
# The mean squared jump of the level is multiplied by this factor in the variance of the
# next level. It is set by judgement, to be cautious where there are few periods.
_JUMP_WEIGHT = 3


def has_serial_correlation(errors: Floats, site: Sites) -> bool:
    """Test the errors, in the rows' order, for a rank autocorrelation at lag 1."""
    # One row for each subject, since a subject's rows are alike even without a drift.
    ranks = stats.rankdata(errors[site.first_of_subjects])
    if len(ranks) < _MIN_SERIES_LENGTH or np.ptp(ranks) == 0:
        return False
    autocorrelation = np.corrcoef(ranks[1:], ranks[:-1])[0, 1]
    return bool(autocorrelation > max(_MIN_AUTOCORRELATION, _MIN_Z / len(ranks) ** 0.5))


def time_blocks(periods: Sites | None, n_rows: int) -> Indices:
    """Give each row a fold, so that each fold is one stretch of time."""
    if periods is None:
        order = np.arange(n_rows)
    elif len(periods) <= 2:  # too few periods to be folds, so they are subdivided
        order = np.argsort(periods.index, kind="stable")
    else:
        n_folds = min(len(periods), 2 * _N_BLOCKS)
        return periods.index * n_folds // len(periods)
    ranks_in_time = np.argsort(order)
    return ranks_in_time * _N_BLOCKS // n_rows


def smoothed_levels(prior: Prior, raw: Floats, y: Target, periods: Sites) -> Floats:
    """Forecast each period's intercept from the periods before it.

    The result has the shape (periods + 1, k). Its last row is for the period to come.
    """
    # Periods may differ though the environments did not, so the prior's standard
    # deviation is at least twice the default.
    variance = max(prior.intercept_variance, 4 * DEFAULT_INTERCEPT_VARIANCE)
    prior = replace(prior, intercept_variance=variance)

    levels = [np.zeros(raw.shape[1])]
    for rows in periods.members:
        forecast_error = prior.update(raw[rows] + levels[-1], y[rows]).intercept
        levels.append(levels[-1] + _SMOOTHING * forecast_error)
    return np.array(levels)


def drift_noise(
    prior: Prior, raw: Floats, adapted: Floats, y: Target, levels: Floats
) -> Floats:
    """Draw noise, in the shape of `raw`, for how far off the next period may be.

    `raw` and `adapted` are the labelled rows' scores before and after the update.
    `levels` comes from `smoothed_levels`. The terms of the variance are rules of thumb.
    """
    # The next period's level may differ as much as that of another environment. The
    # prior's variance is capped at 1, so that a very wide prior can't dominate.
    variance = min(prior.intercept_variance, 1) + DEFAULT_INTERCEPT_VARIANCE
    family = prior.outcome.family
    if family.constant_hessian:
        # Under least squares, the variance above is a multiple of the noise's variance,
        # the dispersion. Half a dispersion is added, since the noise may grow too.
        columns = family.working_response(
            prior.outcome.columns(y), adapted, prior.dispersion
        )
        dispersion = family.dispersion(columns, adapted, centred=False)
        if prior.dispersion is not None:
            dispersion = max(dispersion, prior.dispersion)
        variance = (variance + 0.5) * dispersion
    # What the update has learnt here may not last.
    variance += np.var(adapted - raw, axis=0).mean()
    # The level may jump as it has before. The whole variance is divided by the number
    # of periods, because the held-out errors of many periods already include most of
    # the drift.
    jumps = np.diff(levels, axis=0) / _SMOOTHING
    variance = (variance + _JUMP_WEIGHT * np.mean(jumps**2)) / len(jumps)
    return np.random.default_rng(0).normal(0, np.sqrt(variance), raw.shape)
