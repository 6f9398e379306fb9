"""Which model to use, and what to expect of it."""

from typing import Any

import numpy as np

from .._core._text import format_number, in_words
from .._outcomes import wording_of
from .._reporting._page import Table
from ..metrics._estimates import Forecast
from ..metrics._names import everyday
from ._compare import rivals
from ._evidence import HeldOutResults
from ._findings import Finding

# Fewer environments than this say little about the next one.
FEW_ENVIRONMENTS = 5
# A lead of less than this share of the score is a tie.
_TIE = 0.01
_LINEAR, _CONSTANT = "a plain linear model", "giving every row the average"


def too_few(n_environments: int) -> str:
    """Say what so few environments can't tell; nothing if they are enough."""
    if n_environments >= FEW_ENVIRONMENTS:
        return ""
    return (
        f"So few environments ({n_environments}) give only a rough range. Check the "
        "model on local data before you rely on it."
    )


def ranks_well(evidence: HeldOutResults) -> bool:
    """Tell whether a higher prediction goes with a higher target, at any level."""
    has_auc = "roc_auc" in evidence.measures[evidence.best]
    metric, least = ("roc_auc", 0.53) if has_auc else ("slope", 0.1)
    return evidence.forecast(evidence.best, metric).estimate_low > least


class Verdict:
    """Reads the `comparison` table, so that the page can't say otherwise."""

    def __init__(self, evidence: HeldOutResults, comparison: Table):
        self._evidence, self._best = evidence, evidence.best
        self._rows = {(row["model"], row["against"]): row for row in comparison}
        self.is_useful = self._sign(evidence.best, evidence.constant) > 0

    def _sign(self, model: Any, other: Any) -> int:
        word = self._rows.get((model, other), {}).get("verdict", "").partition(" ")[0]
        return {"better": 1, "worse": -1}.get(word, 0)

    def findings(self, is_miscalibrated: bool, has_odd_levels: bool) -> list[Finding]:
        text = self._advice(is_miscalibrated, has_odd_levels)
        against = map(self._against, rivals(self._evidence))
        return [Finding("verdict", text), *(Finding("comparator", t) for t in against)]

    def _advice(self, is_miscalibrated: bool, has_odd_levels: bool) -> str:
        evidence, best, linear = self._evidence, self._best, self._evidence.linear
        if backwards := self._backwards():
            return backwards
        if winners := [m for m in rivals(evidence) if self._sign(best, m) < 0]:
            winner = min(winners, key=lambda name: self._rows[best, name]["gain"])
            return f"Use {winner}: it does clearly better than {best}."
        beats, sign, lead = (
            f"beats the constant ({_CONSTANT})",
            self._sign(best, linear),
            0,
        )
        if linear:
            usual = abs(evidence.mean(linear, evidence.criterion_of(best, linear)))
            lead = self._rows[best, linear]["gain"] / (usual or 1)
        if self._sign(linear, evidence.constant) > 0:
            if not self.is_useful:
                return f"Use {_LINEAR}: it {beats}, which {best} does not clearly do."
            if sign < 0 and lead < -_TIE:
                return f"Use {_LINEAR}: {best} {beats}, but the linear model beats it."
        if not self.is_useful:
            return self._without_a_lead(is_miscalibrated, has_odd_levels)
        if is_miscalibrated:
            return f"Use {best}, but recalibrate it first: it {beats} all the same."
        if not linear:
            return f"Use {best}: it {beats}."
        if lead > _TIE and sign > 0:
            return f"Use {best}: it {beats}, and {_LINEAR} too."
        if lead > _TIE:
            return f"Use {best}: it {beats}, but its lead on {_LINEAR} may be chance."
        rest = f"gains under {_TIE:.0%} on" if sign > 0 else "not"
        return (
            f"Use {best} or {_LINEAR}, which will do as well: {best} {beats}, but "
            f"{rest} the linear model."
        )

    def _backwards(self) -> str:
        evidence, best = self._evidence, self._best
        text = wording_of(evidence.outcome).backwards
        if not text or evidence.fingerprints:
            return ""
        if not (auc := evidence.forecast(best, "roc_auc")).estimate_high < 0.47:
            return ""
        return text.format(model=best, auc=format_number(auc.estimate))

    def _without_a_lead(self, is_miscalibrated: bool, has_odd_levels: bool) -> str:
        evidence, best = self._evidence, self._best
        if ranks_well(evidence) and evidence.record.predicts(best):
            is_off = is_miscalibrated or has_odd_levels
            return (
                f"{'Recalibrate' if is_off else 'Check'} {best} with local labels "
                "before you use it: it ranks rows better than chance, but its "
                f"{wording_of(evidence.outcome).predictions} don't clearly beat "
                f"the constant ({_CONSTANT})."
            )
        advice = "so do not rely on one"
        if evidence.sites.is_counted.sum() < FEW_ENVIRONMENTS:
            advice = "so these data give no grounds to rely on one"
        return f"No model beats the constant ({_CONSTANT}) by a clear margin, {advice}."

    def _against(self, rival: str) -> str:
        evidence, best, row = self._evidence, self._best, self._rows[self._best, rival]
        if np.isnan(row["gain"]):
            return (
                f"{best} can't be compared with {rival}, for too few rows or classes."
            )
        verb = {1: "beats", 0: "does not clearly beat", -1: "is beaten by"}
        ends = row["low"], row["high"]
        size, low, high = (format_number(v, ends) for v in (row["gain"], *ends))
        is_local, known = row["verdict"].endswith("each"), evidence.record.known(rival)
        return (
            f"{best} {verb[self._sign(best, rival)]} {rival}"
            + (" in each of these environments" if is_local else "")
            + f": its gain in {row['metric']} is {size} "
            + f"({100 * row['coverage']:.3g}% interval {low} to {high})"
            + ("." if known.all() else f", on the {known.sum():,} rows that have both.")
        )


def describe_forecast(evidence: HeldOutResults, forecast: Forecast) -> list[Finding]:
    metric, found = evidence.find(None, None)
    label, n = everyday(metric)[0], forecast.n_environments
    estimate, low, high, _, start, end = map(format_number, forecast[:6])
    text = f"In a new environment, expect the {label} of {evidence.best} to be about "
    if n < 2:
        text = (
            f"The {label} of {evidence.best} is {estimate} (95% interval {start} to "
            f"{end}), but one environment allows no forecast for the next."
        )
    elif found.scale == "log" and 0 < 1000 * forecast.low < forecast.high:
        text += f"{estimate}, though they differ too much for a useful range."
    else:
        basis = f"{'just ' * bool(too_few(n))}{n:,} known ones and"
        text += (
            f"{estimate}, and between {low} and {high} nine times out of ten, going by "
            f"{basis} a prior for how much they differ."
        )
    return [Finding("forecast", text), *_describe_left_out(evidence)]


def _describe_left_out(evidence: HeldOutResults) -> list[Finding]:
    metric, found = evidence.find(None, None)
    counts = evidence.sites.is_counted
    reasons = {
        "for too few rows": ~counts,
        f"where too few rows or classes leave the {everyday(metric)[0]} undefined": (
            counts & ~found.known(counts)
        ),
    }
    return [
        Finding("note", f"The forecast leaves out {names}, {why}.")
        for why, mask in reasons.items()
        if (names := in_words(map(evidence.name, np.flatnonzero(mask))))
    ]
