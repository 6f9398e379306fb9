"""The metrics of a risk by a horizon, with inverse probability of censoring weights.

A target has each row's "time" and "event", its "weight" for censoring, and what is
"observed": a pseudo-observation, whose mean is the observed risk. A prediction's second
column is the risk, or a score that rises with it.
"""

from dataclasses import replace

import numpy as np

from ..._core._sites import Sites
from ..._core._types import Floats, Target
from .._censoring import Censoring
from .._responders import Responses
from .._survival import DiscreteTimeSurvival, Survival
from .._time_grid import as_hazards
from ._auc import auc_by_site, concordance
from ._base import Evaluator, Metric
from ._calibration import (
    logistic_slopes,
    match_prevalences,
    ratio_of_risks,
    risk_level_errors,
    safe_logit,
)
from ._classes import ClassesEvaluator
from ._estimates import Measures, _Estimates


class SurvivalEvaluator(Evaluator):
    outcome: Survival

    metrics = {
        "roc_auc": ClassesEvaluator.metrics["roc_auc"],
        "brier_score": Metric(-1, "squared error of the risks; less is better"),
        "concordance": Metric(1, "chance of ranking the earlier event first", 0.5),
        "observed_over_expected": ClassesEvaluator.metrics["observed_over_expected"],
        "calibration_slope": ClassesEvaluator.metrics["calibration_slope"],
    }
    headlines = ["roc_auc"]
    criteria = ["brier_score", "roc_auc"]
    calibration = ("observed_over_expected", "calibration_slope")
    scoring = None
    notable_shift = 0.05

    # An environment without events leaves some metrics undefined, as NaN.
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        scores = _scores(responses)
        auc, _ = self._auc(target, scores, sites)
        found = {
            "roc_auc": auc,
            "concordance": concordance(target, self.outcome.cause, scores, sites),
        }
        if "predict_proba" in responses:  # so the scores are risks
            means, influence = self._brier_score(target, responses, sites)
            variances = sites.sum(influence**2) * sites.design_effect(influence)
            brier = _Estimates.of_event_losses(means, variances, sites.sizes)
            found["brier_score"] = replace(brier, most=1)
            found["observed_over_expected"] = _ratio(target, scores, sites)
            found["calibration_slope"] = self._slope(target, scores, sites)
        return {name: found[name] for name in self.metrics if name in found}

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        if metric == "roc_auc":
            _, influence = self._auc(target, _scores(responses), sites)
        else:
            _, influence = self._brier_score(target, responses, sites)
        return influence

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return target["observed"], prediction[:, 1]

    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        return risk_level_errors(*self.observed_expected(target, prediction), sites)

    def recentred(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        risks = sites.mean(target["observed"])[sites.index]
        shares = self.outcome.family.from_risks(risks)
        return match_prevalences(prediction, shares, sites)

    @np.errstate(divide="ignore", invalid="ignore")
    def _auc(
        self, target: Target, scores: Floats, sites: Sites
    ) -> tuple[_Estimates, Floats]:
        """Return the time-dependent AUC at the horizon, and each row's influence."""
        events = self.outcome.events(target)
        censoring = Censoring(target, self.outcome.horizon, sites)
        return auc_by_site(
            events.is_case[:, None],
            scores[:, None],
            sites,
            events.weights,
            censoring.add_influence,
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def _brier_score(
        self, target: Target, responses: Responses, sites: Sites
    ) -> tuple[Floats, Floats]:
        """Return each environment's Brier score, and each row's influence on it."""
        weighted_losses = self.outcome.loss(target, responses["predict_proba"])
        total_weights = sites.sum(target["weight"])
        means = sites.sum(weighted_losses) / total_weights
        terms = np.nan_to_num(weighted_losses - target["weight"] * means[sites.index])
        terms = Censoring(target, self.outcome.horizon, sites).add_influence(terms)
        return means, terms / total_weights[sites.index]

    def _slope(self, target: Target, risks: Floats, sites: Sites) -> _Estimates:
        """Fit a logistic regression on the logits, weighted for censoring."""
        events = self.outcome.events(target)
        weighted = replace(sites, sample_weight=events.weights)
        slopes, variances = logistic_slopes(safe_logit(risks), events.is_case, weighted)
        # The weights add no rows, though the likelihood takes them to.
        variances = variances * weighted.mean(events.weights)
        variances = np.where(np.isnan(slopes), np.nan, variances)
        return _Estimates.of_normals(slopes, variances, sites.sizes, freedom=np.inf)


class CurvesEvaluator(SurvivalEvaluator):
    """It compares the totals of whole curves, and measures only risks by a horizon."""

    outcome: DiscreteTimeSurvival

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        """Return each row's events of any cause, and its cumulative hazard."""
        grid = self.outcome.grid
        expected = grid.cumulative_hazards(as_hazards(prediction), target)
        return grid.events(target).sum(axis=1), expected.sum(axis=1)


def _scores(responses: Responses) -> Floats:
    if "predict_proba" in responses:
        return responses["predict_proba"][:, 1]
    return responses["decision_function"][:, 1]


def _ratio(target: Target, risks: Floats, sites: Sites) -> _Estimates:
    """Return observed over expected. Censoring makes a row less than one trial."""
    observed = target["observed"]
    risk = sites.mean(observed)
    variance = sites.mean(sites.centre(observed) ** 2)
    efficiency = np.fmin(1, risk * (1 - risk) / variance)
    # With no events, or nothing else, only the rows that were followed can tell.
    has_both = np.abs(risk - 0.5) < 0.5 - 1e-9
    efficiency = np.where(has_both, efficiency, sites.mean(target["weight"] > 0))
    return ratio_of_risks(risks, observed, sites, efficiency)
