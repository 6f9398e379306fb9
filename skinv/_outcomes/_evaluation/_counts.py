"""The metrics of counts, with intervals that allow for overdispersion.

A target has the fields "count" and "exposure", and a prediction is an expected count.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from ..._core._sites import Sites
from ..._core._types import Floats, Target
from .._families import LEAST_MEAN
from .._responders import Responses
from ._base import Evaluator, Metric, influence_on_mean
from ._estimates import Measures, _Estimates, event_losses, moderate_variances

# Newton's steps are at most 0.5 long, so this many reach any slope that means anything.
_NEWTON_STEPS = 30


class CountsEvaluator(Evaluator):
    metrics = {
        "mean_poisson_deviance": Metric(-1, "error of the counts; less is better"),
        "observed_over_expected": Metric(0, "above 1, predictions run too low", 1),
        "slope": Metric(0, "below 1, predictions are too extreme", 1),
    }
    headlines = ["mean_poisson_deviance"]
    criteria = headlines
    calibration = ("observed_over_expected", "slope")
    scoring = "neg_mean_poisson_deviance"
    notable_shift = 0.2

    # An environment without events leaves some metrics undefined, as NaN.
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        expected = responses["predict"].astype(np.float64).clip(LEAST_MEAN)
        losses = self.outcome.loss(target, expected).clip(0)
        return {
            "mean_poisson_deviance": event_losses(losses, sites),
            "observed_over_expected": _ratio(target["count"], expected, sites),
            "slope": _calibration_slope(target, expected, sites),
        }

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        return influence_on_mean(self.outcome.loss(target, responses["predict"]), sites)

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return target["count"], prediction

    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        """Give the logarithm of expected over observed, with half an event for none."""
        counts = target["count"]
        ratios = sites.sum(prediction) / sites.sum(counts).clip(0.5)
        means = np.maximum(sites.mean(prediction), sites.mean(counts))
        return np.log(ratios), means * _dispersion(counts, prediction, sites)

    def recentred(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        return _recentred(target["count"], prediction, sites)


def _recentred(counts: Floats, expected: Floats, sites: Sites) -> Floats:
    """Scale the expected counts to each environment's observed total."""
    return expected * (sites.sum(counts) / sites.sum(expected))[sites.index]


def _dispersion(
    counts: Floats, expected: Floats, sites: Sites, design_effect: Floats | float = 1
) -> Floats:
    """Return each environment's variance of its total over its mean, at least 1."""
    sizes = sites.sizes
    observed = sites.sum(counts)
    squares = sites.sum((counts - _recentred(counts, expected, sites)) ** 2)
    per_row = squares * design_effect / observed / (sizes - 1)
    freedom = np.minimum(sizes - 1, observed)  # few events tell as little as few rows
    return np.fmax(1, moderate_variances(per_row, sizes, freedom) * sizes)


def _ratio(counts: Floats, expected: Floats, sites: Sites) -> _Estimates:
    """Return observed over expected, with a quasi-Poisson interval."""
    observed = sites.sum(counts)
    total = sites.sum(expected)
    design_effect = sites.design_effect(counts - _recentred(counts, expected, sites))
    dispersion = _dispersion(counts, expected, sites, design_effect)
    # Garwood's exact interval, for the number of independent events that these are
    # worth.
    effective = observed / dispersion
    low = np.nan_to_num(stats.gamma.ppf(0.025, effective))
    high = np.nan_to_num(stats.gamma.ppf(0.975, effective + 1))
    return _Estimates(
        values=observed / total,
        low=low * dispersion / total,
        high=high * dispersion / total,
        centres=np.log((observed + 0.5) / total),
        variances=dispersion / (observed + 0.5),
        sizes=sites.sizes,
        scale="log of a count",
    )


def _calibration_slope(target: Target, expected: Floats, sites: Sites) -> _Estimates:
    """Fit a Poisson regression on the predicted log rate, in each environment."""
    index = sites.index
    sizes = sites.sizes
    counts = target["count"]
    observed = sites.sum(counts)
    x = sites.centre(np.log(expected / target["exposure"]))

    # Newton's method, on the slope alone. The intercept makes the totals match.
    slope = np.ones(len(sites))
    for _ in range(_NEWTON_STEPS):
        means = _recentred(counts, target["exposure"] * np.exp(slope[index] * x), sites)
        deviations = x - (sites.sum(means * x) / observed)[index]
        information = sites.sum(means * deviations**2)
        scores = (counts - means) * deviations
        step = np.nan_to_num(sites.sum(scores) / information)
        slope += step.clip(-0.5, 0.5)
    is_defined = (np.abs(step) < 1e-6) & (information > 1e-12 * observed)

    # The robust variance, unless Poisson's own is larger.
    robust = sites.sum(scores**2) * sites.design_effect(scores) / information**2
    variances = np.maximum(robust * sizes / (sizes - 2), 1 / information)
    found = _Estimates.of_normals(
        np.where(is_defined, slope, np.nan),
        np.where(is_defined, variances, np.nan),
        sizes,
        freedom=(sizes - 2).clip(0),
    )
    return replace(found, is_linear=True)
