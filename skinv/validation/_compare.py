"""Compare the models in pairs, each pair by the best metric that both allow."""

from itertools import product

import numpy as np

from .._outcomes import evaluator_of
from .._reporting._page import Table
from ..metrics._comparison import Gain, mean_gain
from ..metrics._names import everyday
from ._evidence import HeldOutResults


def choose_best(evidence: HeldOutResults) -> str:
    """Prefer a model that reliably beats the constant to one that does on average."""

    def rank(model: str) -> tuple[int, bool, float]:
        form, value = evidence.merit(model)
        return form, paired_gain(evidence, model, evidence.constant).sign > 0, value

    return max(evidence.own, key=rank)


def rivals(evidence: HeldOutResults) -> list[str]:
    """Return the existing scores, and the models of a poorer form than the best."""
    form = evidence.merit(evidence.best)[0]
    return [
        *evidence.existing,
        *(m for m in evidence.own if evidence.merit(m)[0] < form),
    ]


def compare_models(evidence: HeldOutResults) -> Table:
    """Set the models against the baselines, and the best against the user's others."""
    constant, linear, best = evidence.constant, evidence.linear, evidence.best
    pairs = [*product(evidence.own, filter(None, [constant, linear]))]
    pairs += [(linear, constant)] if linear else []
    pairs += [(best, m) for m in (*evidence.own, *evidence.existing) if m != best]
    gains = {pair: paired_gain(evidence, *pair) for pair in pairs}
    return [
        {
            "model": model,
            "against": other,
            "metric": everyday(evidence.criterion_of(model, other))[0],
            "gain": found.value,
            "low": found.value - found.reach,
            "high": found.value + found.reach,
            "coverage": 1 - _risk(evidence, model),
            "p-value": found.p_value,
            "environments won": found.n_won,
            "environments": found.n_compared,
            "verdict": found.verdict,
        }
        for (model, other), found in gains.items()
    ]


def paired_gain(
    evidence: HeldOutResults, model: str, other: str, alpha: float | None = None
) -> Gain:
    """Test whether `model` beats `other`, at the significance level `alpha`."""
    pair = model, other
    record, metric = evidence.record, evidence.criterion_of(*pair)
    ours, theirs = (evidence.measures[name][metric] for name in pair)
    if not (known := record.known(*pair)).all():
        if not known.any():
            return Gain(np.nan, np.nan, 0, False)
        record = record.take(known)
        ours, theirs = (record.measure(name)[metric] for name in pair)
    variances = None
    if metric in evaluator_of(evidence.outcome).criteria:
        variances = record.gain_variances(metric, *pair)
    direction, risk = evidence.about(metric).direction, alpha or _risk(evidence, model)
    return mean_gain(ours, theirs, direction, record.sites, risk, variances)


def _risk(evidence: HeldOutResults, model: str) -> float:
    """Any model of this form might be the one that is reported, so they share 5%."""
    form = evidence.merit(model)[0]
    return 0.05 / max(1, sum(evidence.merit(m)[0] == form for m in evidence.own))
