"""Compare models in pairs, by a paired t-test over the held-out environments.

Each pair is compared by the most preferred metric that both have: the log loss if both
give probabilities, for example, and else the AUC. This chooses a validation's best
model, and makes its table ``"comparison"``.
"""

from enum import StrEnum

import numpy as np

from .._outcomes import evaluator_of
from .._reporting._tables import Table
from ..metrics._comparison import Gain, mean_gain
from ..metrics._names import metric_label
from ._evidence import HeldOutResults

# By a model and the one that it is set against.
Gains = dict[tuple[str, str], Gain]

_ALPHA = 0.05  # the conventional level of significance


class Difference(StrEnum):
    """The values of the column "verdict".

    "In each" holds for the known environments, which are too few to show that it will
    hold in a new one.
    """

    BETTER = "better"
    BETTER_IN_EACH = "better in each"
    WORSE = "worse"
    WORSE_IN_EACH = "worse in each"
    UNCLEAR = "no clear difference"

    @classmethod
    def of(cls, gain: Gain) -> "Difference":
        if gain.sign > 0:
            return cls.BETTER if gain.is_general else cls.BETTER_IN_EACH
        if gain.sign < 0:
            return cls.WORSE if gain.is_general else cls.WORSE_IN_EACH
        return cls.UNCLEAR


IN_EACH = (Difference.BETTER_IN_EACH, Difference.WORSE_IN_EACH)


def paired_gain(
    evidence: HeldOutResults, model: str, other: str, alpha: float | None = None
) -> Gain:
    """Test whether `model` beats `other`, at the significance level `alpha`.

    None is 5%, with Bonferroni's correction for the number of the user's models.
    """
    if alpha is None:
        alpha = corrected_alpha(evidence, model)
    record = evidence.record
    metric = evidence.criterion_of(model, other)
    ours = evidence.measures[model][metric]
    theirs = evidence.measures[other][metric]

    # An existing score may have gaps. Then both are measured on the rows that have it.
    has_both = record.known(model, other)
    if not has_both.any():
        return Gain(np.nan, np.nan, 0, False)
    if not has_both.all():
        record = record.take(has_both)
        ours = record.measure(model)[metric]
        theirs = record.measure(other)[metric]

    # A standard metric can be paired row by row too, which a user's scorer can't.
    variances = None
    if metric in evaluator_of(evidence.outcome).criteria:
        variances = record.gain_variances(metric, model, other)
    direction = evidence.about(metric).direction
    return mean_gain(ours, theirs, direction, record.sites, alpha, variances)


def corrected_alpha(evidence: HeldOutResults, model: str) -> float:
    """Any of the model's competitors might be the one reported, so they share 5%."""
    return _ALPHA / max(1, evidence.count_competitors(model))


def choose_best(evidence: HeldOutResults) -> str:
    """Prefer a model that clearly beats the constant to one that does on average."""

    def rank(model: str) -> tuple[int, bool, float]:
        merit = evidence.merit(model)
        beats_constant = paired_gain(evidence, model, evidence.constant).sign > 0
        return merit.tier, beats_constant, merit.score

    return max(evidence.own, key=rank)


def compare_models(evidence: HeldOutResults) -> Gains:
    """Set each model against the baselines, and the best against the user's others."""
    pairs = []
    for model in evidence.own:
        pairs.append((model, evidence.constant))
        if evidence.linear is not None:
            pairs.append((model, evidence.linear))
    if evidence.linear is not None:
        pairs.append((evidence.linear, evidence.constant))
    for other in [*evidence.own, *evidence.existing]:
        if other != evidence.best:
            pairs.append((evidence.best, other))
    return {pair: paired_gain(evidence, *pair) for pair in pairs}


def comparison_table(evidence: HeldOutResults, gains: Gains) -> Table:
    return [
        {
            "model": model,
            "against": other,
            "metric": metric_label(evidence.criterion_of(model, other)),
            "gain": gain.value,
            "low": gain.value - gain.half_width,
            "high": gain.value + gain.half_width,
            "coverage": 1 - corrected_alpha(evidence, model),
            "p-value": gain.p_value,
            "environments won": gain.n_won,
            "environments": gain.n_compared,
            "verdict": Difference.of(gain).value,
        }
        for (model, other), gain in gains.items()
    ]
