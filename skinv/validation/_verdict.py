"""The two main findings of a validation: which model to use, and what to expect of it.

The verdict is drawn from the same paired gains as the table ``"comparison"``, so the
two can't disagree. The forecast is the prediction interval of a random-effects
meta-analysis. `summarise` calls both.
"""

from dataclasses import dataclass

import numpy as np

from .._core._text import format_number, in_words
from .._outcomes import wording_of
from ..metrics._names import metric_label
from ._compare import IN_EACH, Difference, Gains, corrected_alpha
from ._evidence import COVERAGE, HeldOutResults
from ._findings import Finding, Kind

# The values below are round numbers, chosen by judgement.
# Fewer environments say so little about their spread that the prior decides the range.
FEW_ENVIRONMENTS = 5
# A lead of less than this share of the score is a tie, however sure it is.
_TIE = 0.01
# A model ranks better than chance if its AUC is surely this far above 0.5, or its
# calibration slope this far above 0. With many rows, a useless margin is significant.
_AUC_MARGIN = 0.03
_SLOPE_MARGIN = 0.1
# A prediction interval whose ends differ by more than this factor tells nothing.
_WIDEST_USEFUL_RATIO = 1000

_THE_CONSTANT = "the constant (giving every row the average)"


def ranks_well(evidence: HeldOutResults) -> bool:
    """Tell whether the best model's predictions clearly rise with the target."""
    best = evidence.best
    if "roc_auc" in evidence.measures[best]:
        return evidence.forecast(best, "roc_auc").estimate_low > 0.5 + _AUC_MARGIN
    return evidence.forecast(best, "slope").estimate_low > _SLOPE_MARGIN


@dataclass(frozen=True)
class Verdict:
    """Puts into words what the paired `gains` say of the best model."""

    evidence: HeldOutResults
    gains: Gains
    is_linear: bool  # whether the best model is itself a linear model
    is_miscalibrated: bool  # whether its predictions are off in general
    has_wrong_levels: bool  # whether their mean is off in some environments

    def findings(self) -> list[Finding]:
        """Return the advice, and a sentence for each rival."""
        findings = [Finding(Kind.VERDICT, self._advice())]
        for rival in self._rivals():
            findings.append(Finding(Kind.COMPARATOR, self._describe_rival(rival)))
        return findings

    def _rivals(self) -> list[str]:
        """Name the existing scores, and the models that lack the best's criterion."""
        evidence = self.evidence
        tier = evidence.merit(evidence.best).tier
        lower = [model for model in evidence.own if evidence.merit(model).tier < tier]
        return [*evidence.existing, *lower]

    def _advice(self) -> str:
        """Go through the reasons not to use the best model, from the gravest."""
        evidence = self.evidence
        best = evidence.best
        backwards = self._check_direction()
        if backwards:
            return backwards

        winners = [name for name in self._rivals() if self.gains[best, name].sign < 0]
        if winners:
            winner = min(winners, key=lambda name: self.gains[best, name].value)
            return f"Use {winner}: it does clearly better than {best}."

        is_useful = self.gains[best, evidence.constant].sign > 0
        linear = evidence.linear
        if linear is not None and self.gains[linear, evidence.constant].sign > 0:
            if not is_useful:
                return self._use_linear(
                    f"it beats {_THE_CONSTANT}, which {best} does not clearly do"
                )
            if self.gains[best, linear].sign < 0 and self._lead_on(linear) < -_TIE:
                return self._use_linear(
                    f"{best} beats {_THE_CONSTANT}, but the linear baseline beats it"
                )

        if not is_useful:
            return self._advise_against()
        if self.is_miscalibrated:
            return (
                f"Use {best}, but recalibrate it first: it beats {_THE_CONSTANT} all "
                "the same."
            )
        # To say that one linear model does as well as another would be no news.
        if linear is None or self.is_linear:
            return f"Use {best}: it beats {_THE_CONSTANT}."
        return self._weigh_against(linear)

    def _use_linear(self, reason: str) -> str:
        if self.is_linear:
            return (
                "Use the linear baseline, which has other settings or another "
                f"encoding of the columns than {self.evidence.best}: {reason}."
            )
        return f"Use the linear baseline: {reason}."

    def _lead_on(self, other: str) -> float:
        """Return the best model's gain, as a share of the other's score."""
        evidence = self.evidence
        gain = self.gains[evidence.best, other].value
        score = abs(evidence.mean(other, evidence.criterion_of(evidence.best, other)))
        return gain if score == 0 else gain / score

    def _weigh_against(self, linear: str) -> str:
        """Say whether a useful model is worth having beside the linear baseline."""
        best = self.evidence.best
        is_clear = self.gains[best, linear].sign > 0
        use = f"Use {best}: it beats {_THE_CONSTANT}"
        if self._lead_on(linear) > _TIE:
            if is_clear:
                return f"{use}, and the linear baseline too."
            return f"{use}, but its lead on the linear baseline may be chance."
        margin = f"gains under {_TIE:.0%} on" if is_clear else "not"
        return (
            f"Use {best}, though a linear model will do as well: it beats "
            f"{_THE_CONSTANT}, but {margin} the linear baseline."
        )

    def _check_direction(self) -> str | None:
        """Warn if predictions from elsewhere seem to be those of the other class."""
        evidence = self.evidence
        template = wording_of(evidence.outcome).backwards
        were_made_here = bool(evidence.fingerprints)
        if not template or were_made_here:
            return None
        auc = evidence.forecast(evidence.best, "roc_auc")
        if auc.estimate_high < 0.5 - _AUC_MARGIN:
            return template.format(model=evidence.best, auc=format_number(auc.estimate))
        return None

    def _advise_against(self) -> str:
        """Advise on a model that does not clearly beat the constant."""
        evidence = self.evidence
        best = evidence.best
        if ranks_well(evidence) and evidence.record.predicts(best):
            is_off = self.is_miscalibrated or self.has_wrong_levels
            verb = "Recalibrate" if is_off else "Check"
            return (
                f"{verb} {best} with local labels before you use it: it ranks rows "
                "better than chance, but its "
                f"{wording_of(evidence.outcome).predictions} don't clearly beat "
                f"{_THE_CONSTANT}."
            )
        advice = "so do not rely on one"
        if evidence.sites.is_counted.sum() < FEW_ENVIRONMENTS:
            advice = "so these data give no grounds to rely on one"
        return f"No model beats {_THE_CONSTANT} by a clear margin, {advice}."

    def _describe_rival(self, rival: str) -> str:
        evidence = self.evidence
        best = evidence.best
        gain = self.gains[best, rival]
        if np.isnan(gain.value):
            return (
                f"{best} can't be compared with {rival}, for too few rows or classes."
            )
        verb = {1: "beats", 0: "does not clearly beat", -1: "is beaten by"}[gain.sign]
        text = f"{best} {verb} {rival}"
        if Difference.of(gain) in IN_EACH:
            text += f" in each of these {evidence.noun.plural}"

        label = metric_label(evidence.criterion_of(best, rival))
        ends = (gain.value - gain.half_width, gain.value + gain.half_width)
        size, low, high = (format_number(value, ends) for value in (gain.value, *ends))
        percent = 100 * (1 - corrected_alpha(evidence, best))
        text += (
            f": its gain in {label} is {size} ({percent:.3g}% interval {low} to {high})"
        )
        has_value = evidence.record.known(rival)
        if not has_value.all():
            text += f", on the {has_value.sum():,} rows that have both"
        return f"{text}."


def describe_forecast(evidence: HeldOutResults) -> list[Finding]:
    """Say what score to expect in a new environment, and which ones were left out."""
    return [Finding(Kind.FORECAST, _forecast_text(evidence)), *_left_out(evidence)]


def _forecast_text(evidence: HeldOutResults) -> str:
    best = evidence.best
    noun = evidence.noun
    metric, estimates = evidence.find()
    label = metric_label(metric)
    forecast = evidence.forecast(best, metric)
    estimate = format_number(forecast.estimate)
    if forecast.n_environments < 2:
        return (
            f"The {label} of {best} is {estimate} (95% interval "
            f"{format_number(forecast.estimate_low)} to "
            f"{format_number(forecast.estimate_high)}), but one {noun} allows no "
            "forecast for the next."
        )

    text = f"In a new {noun}, expect the {label} of {best} to be about {estimate}"
    is_ratio = estimates.scale == "log"
    if is_ratio and 0 < _WIDEST_USEFUL_RATIO * forecast.low < forecast.high:
        return f"{text}, though the {noun.plural} differ too much for a useful range."
    basis = noun.count(forecast.n_environments)
    if forecast.n_environments < FEW_ENVIRONMENTS:
        basis = f"just {basis}"
    return (
        f"{text}. The {COVERAGE:.0%} prediction interval is "
        f"{format_number(forecast.low)} to {format_number(forecast.high)}, from a "
        f"Bayesian random-effects meta-analysis of {basis}."
    )


def _left_out(evidence: HeldOutResults) -> list[Finding]:
    metric, estimates = evidence.find()
    is_counted = evidence.sites.is_counted
    is_undefined = is_counted & ~estimates.known(is_counted)
    label = metric_label(metric)
    findings = []
    for is_left_out, reason in [
        (~is_counted, "for too few rows"),
        (is_undefined, f"where too few rows or classes leave the {label} undefined"),
    ]:
        if is_left_out.any():
            keys = (evidence.sites.keys[i] for i in np.flatnonzero(is_left_out))
            names = in_words(map(evidence.in_a_sentence, keys))
            text = f"The forecast leaves out {names}, {reason}."
            findings.append(Finding(Kind.NOTE, text))
    return findings
