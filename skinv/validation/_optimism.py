"""What an ordinary shuffled split would have promised."""

import numpy as np

from .._core._text import format_number
from .._outcomes import Measures
from .._reporting._page import Table
from ..metrics._names import everyday
from ._evidence import HeldOutResults
from ._findings import Finding

# A difference below this share of the score is too small to speak of.
_NOTABLE_OPTIMISM = 0.02


def measure_optimism(evidence: HeldOutResults, shuffled: dict[str, Measures]) -> Table:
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


def describe_optimism(evidence: HeldOutResults, optimism: Table) -> list[Finding]:
    """Speak of the best model, or else of the one that is flattered most."""
    label = everyday(evidence.headline)[0]
    rows = [row for row in optimism if row["metric"] == label and row["flatters"]]
    rows.sort(key=lambda row: (row["model"] != evidence.best, -row["over-promise"]))
    return [
        Finding(
            "optimism",
            f"An ordinary shuffled split flatters {row['model']}: its {label} would be "
            f"{format_number(row['shuffled'])} there, against "
            f"{format_number(row['held out'])} in the held-out environments "
            "(weighted by size).",
        )
        for row in rows[:1]
    ]
