"""Forecast a metric in a new environment, from its estimates in the known ones.

The forecast is the prediction interval of a random-effects meta-analysis, as is usual
for a clinical prediction model that was validated at several sites (Debray et al.
2017). `validate` reports it, and a fitted model's `check` compares new labels with it.

The input is an `_Estimates`. For each environment, it holds the metric's value with an
interval, the number of rows, and the variance on the *pooling scale*. That is a scale
on which the metric is nearly normal, such as the logit of an AUC.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core._types import Mask
from .._outcomes import _Estimates, from_scale
from ._bias_corrections import pool

# A model that is refitted on one more environment scores somewhat differently. These
# are the standard deviations of that change from one environment to two, in units of
# the prior spread between environments. The first is for a metric that is a share, such
# as the AUC, and the second for any other. Both were measured on the benchmark's
# tables.
_REFIT_CHANGE_OF_SHARES = 0.8
_REFIT_CHANGE = 1.5


# Released pickles name this class as skinv.metrics._estimates.Forecast, so neither the
# class nor this module can move. Other saved classes have a stable name that lets them
# move, but a named tuple can't inherit from the mixin that provides it.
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

    The interval is for a new environment's true value. Given `n_rows`, it is instead
    for the value that is measured on that many rows. `is_refitted` widens the interval
    for a model that is refitted on all environments, because that model differs a
    little from the cross-validated models that were scored.
    """
    is_pooled = estimates.known(is_counted)  # counted, and with an estimate
    # An estimate that is linear in the rows, such as a calibration slope, can fit two
    # rows exactly, which leaves no way to estimate its noise. So environments of up to
    # two rows are left out, if at least two others remain.
    has_freedom = is_pooled & (estimates.sizes > 2)
    if estimates.is_linear and has_freedom.sum() > 1:
        is_pooled = has_freedom
    n_pooled = int(is_pooled.sum())
    if n_pooled < 2:
        return _without_pooling(estimates, is_pooled)

    pooled = pool(estimates, is_pooled)  # the posterior of the meta-analysis
    noise = 0.0  # the variance to add to the prediction interval
    if n_rows:
        row_variances = estimates.variances * estimates.sizes
        noise = np.median(row_variances[is_pooled]) / n_rows
    if is_refitted:
        is_share = estimates.scale == "logit"
        change = _REFIT_CHANGE_OF_SHARES if is_share else _REFIT_CHANGE
        # The change shrinks with the number of environments that the scored models were
        # trained on. `pooled.scale` is the prior spread between environments.
        noise += (change * pooled.scale / (is_counted.sum() - 1)) ** 2

    # Convert the results from the pooling scale back to the metric's own.
    scale = estimates.scale
    mean = pooled.mean
    (estimate,) = from_scale(scale, mean)
    low, high = from_scale(scale, *pooled.new_interval(coverage, noise))
    spread = np.ptp(from_scale(scale, mean - pooled.tau, mean + pooled.tau)) / 2
    estimate_low, estimate_high = from_scale(scale, *pooled.mean_interval(0.95))
    numbers = [estimate, low, high, spread, estimate_low, estimate_high]
    capped = np.minimum(numbers, estimates.most)  # at the metric's greatest value
    return Forecast._make([*capped.tolist(), n_pooled])


def _without_pooling(estimates: _Estimates, is_usable: Mask) -> Forecast:
    """Return the value and confidence interval of the only usable environment.

    All other figures are NaN, and so are those two if no environment is usable.
    """
    nothing = Forecast(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, 0)
    if not is_usable.any():
        return nothing
    return nothing._replace(
        estimate=float(estimates.values[is_usable].item()),
        estimate_low=float(estimates.low[is_usable].item()),
        estimate_high=float(estimates.high[is_usable].item()),
        n_environments=1,
    )
