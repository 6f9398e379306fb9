"""Compare the models with each other and with a shuffled split, and recommend one."""

from itertools import product

import numpy as np

from .._core._text import format_number
from .._outcomes import Measures
from .._reporting._page import Table
from ..metrics._comparison import Gain, mean_gain
from ..metrics._names import everyday
from ._evidence import _Evidence

# Fewer environments than this say little about the next one.
FEW_ENVIRONMENTS = 5
# A difference below this share of the score is too small to speak of.
_NOTABLE_OPTIMISM = 0.02


def too_few(n_environments: int) -> str:
    """Say what so few environments can't tell; nothing if they are enough."""
    if n_environments < 3:
        return (
            f"Too few environments ({n_environments}) to say how much the next may "
            "differ: it could be far better or far worse. A range takes three."
        )
    if n_environments < FEW_ENVIRONMENTS:
        return (
            f"So few environments ({n_environments}) give only a rough range. Check "
            "the model on local data before you rely on it."
        )
    return ""


def choose_best(evidence: _Evidence) -> str:
    """Prefer a model that reliably beats the constant to one that does on average."""

    def rank(model: str) -> tuple[bool, float]:
        return _gain(evidence, model, evidence.constant).sign > 0, evidence.merit(model)

    return max(evidence.own, key=rank)


def compare_models(evidence: _Evidence) -> Table:
    """Set the models against both baselines, and the best against the user's others."""
    baselines = [name for name in (evidence.constant, evidence.linear) if name]
    pairs = [*product(evidence.own, baselines)]
    pairs += [(name, evidence.constant) for name in baselines[1:]]
    pairs += [(evidence.best, m) for m in evidence.own if m != evidence.best]
    gains = {pair: _gain(evidence, *pair) for pair in pairs}
    return [
        {
            "model": model,
            "against": other,
            "gain": gain.value,
            "low": gain.value - gain.reach,
            "high": gain.value + gain.reach,
            "p-value": gain.p_value,
            "environments won": gain.n_won,
            "verdict": gain.verdict,
        }
        for (model, other), gain in gains.items()
    ]


def _gain(evidence: _Evidence, model: str, other: str) -> Gain:
    # Any model might be the one that is reported, so each has its share of the 5%.
    metric, risk = evidence.criterion, 0.05 / (len(evidence.measures) - 1)
    ours, theirs = (evidence.measures[name][metric] for name in (model, other))
    return mean_gain(
        ours, theirs, evidence.about(metric).direction, evidence.sites, risk
    )


def recommend(evidence: _Evidence) -> str:
    constant, linear = evidence.constant, evidence.linear

    def beats(model: str | None, other: str | None) -> bool:
        return bool(model and other and _gain(evidence, model, other).sign > 0)

    chosen = evidence.best
    if not beats(chosen, constant) and not beats(linear, constant):
        advice = "so do not rely on one in a new environment"
        if _ranks_well(evidence):
            advice = (
                f"though {evidence.best} ranks rows better than chance, so recalibrate "
                "it with local labels before you trust its probabilities"
            )
        elif evidence.sites.counts.sum() < FEW_ENVIRONMENTS:
            advice = "so these few environments give no grounds to rely on one"
        return (
            "No model beats the constant by a clear margin (the constant gives every "
            f"row the training average), {advice}."
        )
    if not beats(chosen, constant):
        return (
            "Use a plain linear model: it beats the constant (the training average) "
            f"in the held-out environments, which {chosen} does not clearly do."
        )
    if beats(linear, chosen):
        return (
            f"Use a plain linear model: {chosen} beats the constant (the training "
            "average) in the held-out environments, but the linear model beats it."
        )
    rest = "."
    if linear:
        rest = (
            ", and a plain linear model too."
            if beats(chosen, linear)
            else ", though a plain linear model is not clearly worse."
        )
    return (
        f"Use {chosen}: in the held-out environments it beats the constant (the "
        f"training average){rest}"
    )


def _ranks_well(evidence: _Evidence) -> bool:
    auc = evidence.measures[evidence.best].get("roc_auc")
    if auc is None or evidence.criterion != "log_loss":
        return False
    return evidence.forecast(auc).estimate_low > 0.53


def measure_optimism(evidence: _Evidence, shuffled: dict[str, Measures]) -> Table:
    """Set each score over the shuffled folds against that over the environments."""
    table = []
    for model, promised in shuffled.items():
        for metric, folds in promised.items():
            sign = evidence.about(metric).direction
            held_out = evidence.measures[model][metric]
            # R2 within an environment is another quantity than R2 across them.
            if not sign or (metric == "r2" and metric != evidence.headline):
                continue
            power = 2 if metric == "root_mean_squared_error" else 1
            (before, _), (after, noise) = (
                _over_rows(each.values, each.high - each.low, each.sizes, power)
                for each in (folds, held_out)
            )
            excess = sign * (before - after)
            table.append(
                {
                    "model": model,
                    "metric": everyday(metric)[0],
                    "shuffled": before,
                    "held out": after,
                    "over-promise": excess,
                    "flatters": excess > max(noise, _NOTABLE_OPTIMISM * abs(after)),
                }
            )
    return table


def _over_rows(
    values: np.ndarray, widths: np.ndarray, sizes: np.ndarray, power: int
) -> tuple[float, float]:
    """Return the mean by size, and the half-width of its 95% interval."""
    if not (known := np.isfinite(values + widths)).any():
        return np.nan, np.nan
    shares = sizes[known] / sizes[known].sum()
    mean = (shares @ values[known] ** power) ** (1 / power)
    slopes = shares * (values[known] / (mean or 1)) ** (power - 1)
    return float(mean), float(np.linalg.norm(slopes * widths[known]) / 2)


def describe_optimism(evidence: _Evidence, optimism: Table) -> list[str]:
    """Speak of the best model, and name any other that a shuffled split flatters."""
    label, best = everyday(evidence.headline)[0], evidence.best
    rows = [
        r for r in optimism if r["metric"] == label and np.isfinite(r["over-promise"])
    ]
    flattered = sorted(
        (row for row in rows if row["flatters"]), key=lambda row: -row["over-promise"]
    )
    shown = [row for row in rows if row["model"] == best]
    shown += [row for row in flattered[:1] if row["model"] != best]
    sentences = []
    for row in shown:
        verb = "flatters" if row["flatters"] else "does not clearly overrate"
        sentences.append(
            f"An ordinary shuffled split {verb} {row['model']}: its {label} would be "
            f"{format_number(row['shuffled'])} there, against "
            f"{format_number(row['held out'])} over the rows of held-out environments."
        )
    return sentences
