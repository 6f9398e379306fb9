"""Whether one model is better than another, from their scores by environment."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .._core._sites import Sites, shrink
from .._core._types import Floats
from .._outcomes import _Estimates

# With more environments than this, the worst of them is itself a matter of chance.
FEW_SITES = 10
_RESAMPLES = 1000
# A smaller share of the score is no gain to speak of.
_NOTABLE = 0.001


class Gain(NamedTuple):
    """How much better the first model is, give or take `reach`.

    `sign` is 1 if it is clearly better, -1 if clearly worse, and else 0. Unless that
    `is_general`, it is shown for these environments only.
    """

    value: float
    reach: float
    sign: int
    is_general: bool
    p_value: float = np.nan
    n_won: int = 0
    n_compared: int = 0

    @property
    def verdict(self) -> str:
        if not self.sign:
            return "no clear difference"
        word = "better" if self.sign > 0 else "worse"
        return word if self.is_general else f"{word} in each"


def mean_gain(
    ours: _Estimates,
    theirs: _Estimates,
    direction: int,
    sites: Sites,
    risk: float,
    variances: Floats | None = None,
) -> Gain:
    """Make a paired t-test over the environments.

    Weights by precision would mute just the environment where a model goes wild. The
    `variances` are those of each environment's gain, if the rows could be paired.
    """
    gains = direction * (ours.values - theirs.values)
    known, mean = np.isfinite(gains) & sites.is_counted, sites.average(gains)
    gains, weights = gains[known], sites.weights[known]
    reach, p = np.inf, np.nan
    if len(gains) > 1:
        n = weights.sum() ** 2 / (weights**2).sum()
        error = np.sqrt(np.cov(gains, aweights=weights) / n)
        reach = stats.t.isf(risk / 2, n - 1) * error
        p = 2 * stats.t.sf(abs(mean) / (error + 1e-300), n - 1)

    # Few environments can't prove a gain in new ones, but can in themselves.
    reaches = np.hypot(ours.high - ours.low, theirs.high - theirs.low) / 2
    if variances is not None:
        reaches = stats.norm.isf(risk / 2) * np.sqrt(variances)
    noise = np.linalg.norm(weights * reaches[known]) / max(weights.sum(), 1e-300)
    is_unanimous = len(gains) > 0 and np.all(gains * mean > 0) and abs(mean) > noise
    is_notable = abs(mean) > _NOTABLE * abs(sites.average(theirs.values))
    is_general = bool(abs(mean) > reach)
    if variances is not None and not is_general and (is_unanimous or len(gains) == 1):
        # The interval and the p-value must be those of the verdict.
        z = stats.norm.isf(risk / 2) * abs(mean) / (noise + 1e-300)
        reach, p, is_general = noise, 2 * stats.norm.sf(z), len(gains) == 1
    is_clear = is_notable and (abs(mean) > reach or is_unanimous)
    sign = int(np.sign(mean)) if is_clear else 0
    n_won = int(np.sum(gains > 0))
    return Gain(mean, float(reach), sign, is_general, float(p), n_won, len(gains))


def worst_score(found: _Estimates, direction: int, sites: Sites) -> float:
    """Return the worst environment's score, drawn towards the mean if that is small."""
    known = np.isfinite(found.values) & sites.is_counted
    merits = shrink(direction * found.values[known], sites.weights[known])
    return direction * float(merits.min())


def worst_gain(
    ours: _Estimates, theirs: _Estimates, direction: int, sites: Sites, risk: float
) -> Gain:
    """Compare each model's worst environment with the other's."""
    (known,) = np.nonzero(np.isfinite(ours.values + theirs.values) & sites.is_counted)
    draws = np.random.default_rng(0).choice(known, (_RESAMPLES, len(known)))
    draws = np.vstack([known, draws])
    first, second = (
        shrink(direction * each.values[draws], sites.weights[draws])
        for each in (ours, theirs)
    )
    gains = first.min(axis=1) - second.min(axis=1)
    is_general = len(known) > FEW_SITES
    if is_general or ours is theirs:
        error = gains[1:].std(ddof=1)
    else:
        widths = [
            (each.high - each.low)[known[merits[0].argmin()]]
            for each, merits in [(ours, first), (theirs, second)]
        ]
        error = np.hypot(*widths) / (2 * stats.norm.isf(0.025))
    reach = float(stats.norm.isf(risk / 2) * error)
    sign = int(np.sign(gains[0])) if abs(gains[0]) > reach else 0
    return Gain(float(gains[0]), reach, sign, is_general)
