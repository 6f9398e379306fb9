"""Forecast a metric in a new environment, from its estimates in the known ones.

The forecast is the prediction interval of a random-effects meta-analysis, as is usual
for a clinical prediction model that was validated at several sites (Debray et al.
2017). `validate` reports it, and a fitted model's `check` compares new labels with it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core._types import Mask
from .._outcomes import _Estimates, from_scale
from ._bias_corrections import pool

# How far a score moves once a model learns from a second environment, in units of the
# prior spread between environments: for a share such as the AUC, and for all else. Both
# were measured on the benchmark's tables.
_REFIT_CHANGE_OF_SHARES = 0.8
_REFIT_CHANGE = 1.5


# Released pickles name this class as skinv.metrics._estimates.Forecast, so neither it
# nor this module can move. A named tuple can't take the stable name of other classes.
class Forecast(NamedTuple):
    """The value to expect of a metric in a new environment, with its interval.

    It is the named tuple that `Validation.forecast` returns.

    Attributes
    ----------
    estimate : float
        The pooled value, which half of all new environments should exceed.
    low, high : float
        The prediction interval for one new environment.
    spread : float
        The standard deviation between environments, less their sampling noise.
    estimate_low, estimate_high : float
        The 95% confidence interval of `estimate` itself.
    n_environments : int
        How many environments it rests on.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.
    """

    estimate: float
    low: float
    high: float
    spread: float
    estimate_low: float
    estimate_high: float
    n_environments: int


def forecast(
    estimates: _Estimates,
    is_counted: Mask,
    coverage: float,
    n_rows: int | None = None,
    *,
    is_refitted: bool = False,
) -> Forecast:
    """Forecast from the counted environments, with an interval of that `coverage`.

    The interval is for a new environment's true value, or given `n_rows`, for the value
    measured on that many of its rows. It is wider for a model that `is_refitted` on all
    environments, which is not quite one of those that were scored.
    """
    known = estimates.known(is_counted)
    # A line through two points can have any slope, and nothing tells how noisy it is.
    has_freedom = known & (estimates.sizes > 2)
    if estimates.is_linear and has_freedom.sum() > 1:
        known = has_freedom
    n_known = int(known.sum())
    if n_known < 2:
        return _without_pooling(estimates, known)

    pooled = pool(estimates, known)
    noise = 0.0
    if n_rows:
        row_variances = estimates.variances * estimates.sizes
        noise = np.median(row_variances[known]) / n_rows
    if is_refitted:
        is_share = estimates.scale == "logit"
        change = _REFIT_CHANGE_OF_SHARES if is_share else _REFIT_CHANGE
        # One more environment matters less, the more the scored models had seen.
        noise += (change * pooled.scale / (is_counted.sum() - 1)) ** 2

    # Go back from the scale of pooling to the metric.
    scale = estimates.scale
    mean = pooled.mean
    (estimate,) = from_scale(scale, mean)
    low, high = from_scale(scale, *pooled.new_interval(coverage, noise))
    spread = np.ptp(from_scale(scale, mean - pooled.tau, mean + pooled.tau)) / 2
    estimate_low, estimate_high = from_scale(scale, *pooled.mean_interval(0.95))
    numbers = [estimate, low, high, spread, estimate_low, estimate_high]
    return Forecast._make([*np.minimum(numbers, estimates.most).tolist(), n_known])


def _without_pooling(estimates: _Estimates, known: Mask) -> Forecast:
    """Give the only environment's value and confidence interval, if there is one."""
    nothing = Forecast(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, 0)
    if not known.any():
        return nothing
    return nothing._replace(
        estimate=float(estimates.values[known].item()),
        estimate_low=float(estimates.low[known].item()),
        estimate_high=float(estimates.high[known].item()),
        n_environments=1,
    )
