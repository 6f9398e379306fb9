"""One metric in every environment, with its sampling error.

These are the inputs of the meta-analysis that forecasts the next environment. That
takes each estimate on a *scale* on which it is nearly normal, such as the logit of an
AUC.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy import special, stats

from ..._core._persistence import VersionedStateMixin
from ..._core._sites import Sites
from ..._core._types import Floats, Indices, Mask

# Saved files hold these tags. "log of the rest" is log(1 - value), as for R2. On the
# scale "linearised", the centres are one-step estimates that stay finite without
# events.
Scale = Literal[
    "identity", "linearised", "log", "log of a count", "log of the rest", "logit"
]
# A variance with fewer degrees of freedom is partly borrowed from other environments.
# At 10, its own relative error is still 45%.
_ENOUGH_FREEDOM = 10
_Z = stats.norm.isf(0.025)
# What stands in for a loss of 0 in every environment, which has no logarithm.
_PERFECT = 1e-300


def _exp_of_loss(logs: Floats) -> Floats:
    return np.exp(logs) * (logs > -690)  # log(_PERFECT) is just below that


def _one_minus_exp(logs: Floats) -> Floats:
    return 1 - np.exp(logs)


# From each scale back to the metric.
INVERSES: dict[Scale, Callable[[Any], Any]] = {
    "identity": np.asarray,
    "linearised": np.asarray,
    "log": _exp_of_loss,
    "log of a count": np.exp,
    "log of the rest": _one_minus_exp,
    "logit": special.expit,
}


@dataclass(eq=False)
class _Estimates(VersionedStateMixin):
    """Each array has an entry for each environment, and NaN where that is undefined."""

    # The metric, with its 95% interval.
    values: Floats
    low: Floats
    high: Floats
    # The estimates and their variances on the `scale` on which they are pooled.
    centres: Floats
    variances: Floats
    # The environments' numbers of rows.
    sizes: Indices
    scale: Scale
    # The greatest value that the metric can take.
    most: float = np.inf
    # Whether it is linear in the rows, and so has no bias however few they are.
    is_linear: bool = False
    # For a mean loss, the power to which the mean was taken: 0.5 for an RMSE.
    power: float | None = None

    @classmethod
    def of_shares(cls, values: Floats, trials: Floats, sizes: Indices) -> Self:
        """Treat each value as the share of successes in that many trials."""
        # Wilson's interval.
        middle = (values * trials + _Z**2 / 2) / (trials + _Z**2)
        half_width = _Z * np.sqrt(trials * values * (1 - values) + _Z**2 / 4)
        half_width /= trials + _Z**2
        low = np.minimum(middle - half_width, values).clip(0)
        high = np.maximum(middle + half_width, values).clip(max=1)
        # Half a trial each way keeps the logit finite, and removes most of its bias.
        hits = values * trials + 0.5
        misses = (1 - values) * trials + 0.5
        centres = np.log(hits / misses)
        return cls(values, low, high, centres, 1 / hits + 1 / misses, sizes, "logit")

    @classmethod
    def of_hits(cls, is_hit: Mask, sites: Sites) -> Self:
        """Take each environment's share of those rows."""
        weights = sites.sample_weight
        if weights is None:
            weights = np.ones(len(is_hit))
        # Kish's effective sample size. `sum` weighs the weights, and so squares them.
        trials = (
            sites.total_weights**2 / sites.sum(weights) / sites.design_effect(is_hit)
        )
        return cls.of_shares(sites.mean(is_hit).clip(0, 1), trials, sites.sizes)

    @classmethod
    def of_normals(
        cls,
        values: Floats,
        variances: Floats,
        sizes: Indices,
        scale: Scale = "identity",
        freedom: Floats | Indices | float | None = None,
    ) -> Self:
        """Take `variances` on that scale, with those degrees of freedom.

        By default those are the rows less one. Infinity borrows from no environment.
        """
        if freedom is None:
            freedom = sizes - 1
        centres = values
        if scale == "log":
            centres = _log_of_losses(values)
        elif scale == "log of the rest":
            centres = _log_of_losses(1 - values)
        variances = moderate_variances(variances, sizes, freedom)
        quantile = stats.t.isf(0.025, np.maximum(sizes - 1, _ENOUGH_FREEDOM))
        half_width = quantile * np.sqrt(variances)
        low, high = from_scale(scale, centres - half_width, centres + half_width)
        low = np.minimum(low, values)
        high = np.maximum(high, values)
        return cls(values, low, high, centres, variances, sizes, scale)

    @classmethod
    def of_losses(cls, losses: Floats, sites: Sites, power: float = 1) -> Self:
        """Take each environment's mean loss, to that power."""
        means = sites.mean(losses)
        # By the delta method, a logarithm's variance is the relative variance.
        variances = sites.variance_of_mean(np.nan_to_num(losses / means[sites.index]))
        found = cls.of_normals(means**power, variances * power**2, sites.sizes, "log")
        return replace(found, power=power)

    @classmethod
    def of_event_losses(cls, means: Floats, variances: Floats, sizes: Indices) -> Self:
        """Take mean losses that rare events may decide, with those means' variances.

        A small environment that had no event has a low loss, which hardly varies. Only
        all environments' rows together tell how noisy it is.
        """
        relative = variances / means**2
        known = np.isfinite(variances) & (sizes > 1) & (means > 0)
        if known.any():

            def average(values: Floats) -> float:
                return np.average(values[known], weights=sizes[known] - 1)

            # One row's relative variance, over all environments.
            mean_square = max(average(means**2 - variances), average(means) ** 2)
            per_row = average(variances * sizes) / mean_square
            # It takes about `per_row` rows to meet one of the large losses, so that
            # many count as one degree of freedom.
            enough_rows = _ENOUGH_FREEDOM * max(1, per_row)
            own = np.minimum(1, (sizes - 1) / enough_rows) ** 2
            relative = own * np.where(known, relative, 0) + (1 - own) * per_row / sizes
        return replace(cls.of_normals(means, relative, sizes, "log", np.inf), power=1)

    def among(self, is_present: Mask) -> Self:
        """Lay it out over more environments, with no value in the others."""

        def spread(values: Floats) -> Floats:
            whole = np.full(len(is_present), np.nan)
            whole[is_present] = values
            return whole

        sizes = np.zeros(len(is_present), dtype=np.intp)
        sizes[is_present] = self.sizes
        return replace(
            self,
            values=spread(self.values),
            low=spread(self.low),
            high=spread(self.high),
            centres=spread(self.centres),
            variances=spread(self.variances),
            sizes=sizes,
        )

    def known(self, among: Mask) -> Mask:
        """Mark those of some environments that have an estimate to pool."""
        return among & np.isfinite(self.centres) & np.isfinite(self.variances)


# A model's estimates, by the name of the metric.
Measures = dict[str, _Estimates]


def event_losses(losses: Floats, sites: Sites) -> _Estimates:
    """Take each environment's mean loss, which rare events may decide."""
    variances = sites.variance_of_mean(losses)
    return _Estimates.of_event_losses(sites.mean(losses), variances, sites.sizes)


def moderate_variances(
    variances: Floats, sizes: Indices, freedom: Floats | Indices | float
) -> Floats:
    """Shrink the variances that have few degrees of freedom towards the others'.

    Two rows that happen to agree would otherwise outweigh a whole hospital.
    """
    per_row = variances * sizes
    usable_freedom = np.where(np.isfinite(per_row), freedom, 0)
    if not usable_freedom.any():
        return np.full(len(sizes), np.nan)
    own = np.minimum(1, usable_freedom / _ENOUGH_FREEDOM)
    per_row = np.where(usable_freedom > 0, per_row, 0)
    return (own * per_row + (1 - own) * np.average(per_row, weights=own)) / sizes


def from_scale(scale: Scale, *points: Floats | float) -> Floats:
    """Turn points on the scale into the metric, in ascending order."""
    with np.errstate(over="ignore"):
        return np.sort(INVERSES[scale](np.array(points)), axis=0)


def _log_of_losses(losses: Floats) -> Floats:
    """A perfect score has no logarithm, and is put far below the others."""
    least = 1e-12 * np.nan_to_num(losses).max()
    if least == 0:
        least = _PERFECT
    return np.log(losses.clip(least))
