"""One metric in every environment, with its sampling error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import special, stats

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask

# From each scale on which a metric is near normal, back to the metric.
INVERSES: dict[str, Callable[[Any], Any]] = {
    "identity": np.asarray,
    "linearised": np.asarray,  # whose centres have no bias, however few their rows
    "log": lambda logs: np.exp(logs) * (logs > -690),  # the floor of a perfect score
    "log of a count": np.exp,
    "logit": special.expit,
    "log of the rest": lambda logs: 1 - np.exp(logs),
}
# With fewer degrees of freedom, an environment borrows part of its variance.
_ENOUGH_FREEDOM = 10
_Z = stats.norm.isf(0.025)


@dataclass(eq=False)
class _Estimates(VersionedStateMixin):
    """A metric's `values` with 95% intervals, and NaN where it is undefined.

    `centres` and `variances` are on the `scale` on which environments are pooled. No
    interval passes `most`. A linear statistic has no bias, however few its rows. A mean
    loss has the `power` to which it was taken.
    """

    values: Floats
    low: Floats
    high: Floats
    centres: Floats
    variances: Floats
    sizes: Indices
    scale: str
    most: float = np.inf
    is_linear: bool = False
    power: float | None = None

    @classmethod
    def of_shares(cls, values: Floats, trials: Any, sizes: Indices) -> Self:
        """Treat each value as the share of successes in that many trials."""
        middle = (values * trials + _Z**2 / 2) / (trials + _Z**2)  # Wilson's interval
        reach = _Z * np.sqrt(trials * values * (1 - values) + _Z**2 / 4)
        reach /= trials + _Z**2
        low = np.minimum(middle - reach, values).clip(0)
        high = np.maximum(middle + reach, values).clip(max=1)
        # Half a trial each way keeps the logit finite, and removes most of its bias.
        hits, misses = values * trials + 0.5, (1 - values) * trials + 0.5
        centres, variances = np.log(hits / misses), 1 / hits + 1 / misses
        return cls(values, low, high, centres, variances, sizes, "logit")

    @classmethod
    def of_hits(cls, is_hit: Mask, sites: Sites) -> Self:
        """Take each environment's share of those rows."""
        weights = (
            np.ones(len(is_hit)) if sites.sample_weight is None else sites.sample_weight
        )
        trials = sites.masses**2 / sites.sum(weights) / sites.inflation(is_hit)
        return cls.of_shares(sites.mean(is_hit).clip(0, 1), trials, sites.sizes)

    @classmethod
    def of_normals(
        cls,
        values: Floats,
        variances: Floats,
        sizes: Indices,
        scale: str = "identity",
        freedom: Any = None,
    ) -> Self:
        """Take the `variances` on that scale, each known with that much `freedom`."""
        freedom = sizes - 1 if freedom is None else freedom
        centres = values
        if scale != "identity":
            losses = values if scale == "log" else 1 - values
            least = 1e-12 * np.nan_to_num(losses).max()  # a perfect score has no log
            centres = np.log(losses.clip(least or 1e-300))
        variances = steadied(variances, sizes, freedom)
        reach = stats.t.isf(0.025, np.maximum(sizes - 1, _ENOUGH_FREEDOM))
        reach = reach * np.sqrt(variances)
        low, high = from_scale(scale, centres - reach, centres + reach)
        low, high = np.minimum(low, values), np.maximum(high, values)
        return cls(values, low, high, centres, variances, sizes, scale)

    @classmethod
    def of_losses(cls, losses: Floats, sites: Sites, power: float = 1) -> Self:
        """Take each environment's mean loss, to that power."""
        means = sites.mean(losses)
        variances = sites.variance_of_mean(np.nan_to_num(losses / means[sites.index]))
        found = cls.of_normals(means**power, variances * power**2, sites.sizes, "log")
        return replace(found, power=power)

    @classmethod
    def of_event_losses(cls, means: Floats, variances: Floats, sizes: Indices) -> Self:
        """Take mean losses that rare events may decide, with those means' variances.

        A small environment that had no event has a low loss, which hardly varies. Only
        all environments' rows together tell how noisy it is.
        """
        known = np.isfinite(variances) & (sizes > 1) & (means > 0)
        relative = variances / means**2
        if known.any():
            average = partial(np.average, weights=sizes[known] - 1)
            square = max(
                average((means**2 - variances)[known]), average(means[known]) ** 2
            )
            per_row = average((variances * sizes)[known]) / square
            # About `per_row` rows are needed to meet one of the large losses.
            own = np.minimum(1, (sizes - 1) / (_ENOUGH_FREEDOM * max(1, per_row))) ** 2
            relative = own * np.where(known, relative, 0) + (1 - own) * per_row / sizes
        return replace(cls.of_normals(means, relative, sizes, "log", np.inf), power=1)

    def among(self, is_present: Mask) -> Self:
        """Lay it out over more environments, with no value in the others."""
        filled: Any = {"sizes": np.zeros(len(is_present), dtype=np.intp)}
        for name in ("values", "low", "high", "centres", "variances"):
            filled[name] = np.full(len(is_present), np.nan)
        for name, values in filled.items():
            values[is_present] = getattr(self, name)
        return replace(self, **filled)

    def known(self, counts: Mask) -> Mask:
        return counts & np.isfinite(self.centres) & np.isfinite(self.variances)


Measures = dict[str, _Estimates]


def event_losses(losses: Floats, sites: Sites) -> _Estimates:
    variances = sites.variance_of_mean(losses)
    return _Estimates.of_event_losses(sites.mean(losses), variances, sites.sizes)


def steadied(variances: Floats, sizes: Indices, freedom: Any) -> Floats:
    """Mix variances that rest on very little with what the others suggest.

    Two rows that happen to agree would otherwise outweigh a whole hospital.
    """
    per_row = variances * sizes
    freedom = np.where(np.isfinite(per_row), freedom, 0)
    if not freedom.any():
        return np.full(len(sizes), np.nan)
    own = np.minimum(1, freedom / _ENOUGH_FREEDOM)
    per_row = np.where(freedom > 0, per_row, 0)
    return (own * per_row + (1 - own) * np.average(per_row, weights=own)) / sizes


def from_scale(scale: str, *points: Any) -> Floats:
    """Turn points on the scale into the metric, in ascending order."""
    with np.errstate(over="ignore"):
        return np.sort(INVERSES[scale](np.array(points)), axis=0)
