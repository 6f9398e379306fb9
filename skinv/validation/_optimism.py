"""How much an ordinary shuffled split would have over-promised.

A shuffled split tests a model on rows from environments that it was trained on, so its
scores are optimistic for a new one. `validate` runs both kinds of split, and this sets
their scores side by side in the table ``"optimism"``.
"""

import numpy as np

from .._core._text import format_number
from .._outcomes import Measures, _Estimates
from .._reporting._tables import Table
from ..metrics._names import metric_label
from ._evidence import HeldOutResults
from ._findings import Finding, Kind

# A difference below this share of the score is too small to speak of. A round number.
_NOTABLE_OPTIMISM = 0.02


def optimism_table(evidence: HeldOutResults, shuffled: dict[str, Measures]) -> Table:
    """Set each score over the `shuffled` folds against that over the environments."""
    table = []
    for model, measures in shuffled.items():
        for metric, by_fold in measures.items():
            direction = evidence.about(metric).direction
            if direction == 0:  # a measure of calibration, where neither way is better
                continue
            # R2 within an environment is another quantity than R2 across them.
            if metric == "r2" and metric != evidence.headline:
                continue
            promised, _ = _mean_by_size(by_fold, metric)
            held_out, half_width = _mean_by_size(
                evidence.measures[model][metric], metric
            )
            excess = direction * (promised - held_out)
            least = max(half_width, _NOTABLE_OPTIMISM * abs(held_out))
            table.append(
                {
                    "model": model,
                    "metric": metric_label(metric),
                    "shuffled": promised,
                    "held out": held_out,
                    "over-promise": excess,
                    "flatters": excess > least,
                }
            )
    return table


def _mean_by_size(estimates: _Estimates, metric: str) -> tuple[float, float]:
    """Return the mean weighted by size, and the half-width of its 95% interval."""
    widths = estimates.high - estimates.low
    known = np.isfinite(estimates.values + widths)
    if not known.any():
        return np.nan, np.nan
    values = estimates.values[known]
    shares = estimates.sizes[known] / estimates.sizes[known].sum()
    mean = shares @ values
    derivatives = shares  # of the mean by each value, for the delta method
    if metric == "root_mean_squared_error" and mean > 0:
        # The RMSE of all rows is the root of the mean of the squares.
        mean = np.sqrt(shares @ values**2)
        derivatives = shares * (values / mean)
    return float(mean), float(np.linalg.norm(derivatives * widths[known]) / 2)


def describe_optimism(evidence: HeldOutResults, optimism: Table) -> list[Finding]:
    """Speak of the best model, or else of the one that is flattered most."""
    label = metric_label(evidence.headline)
    rows = [row for row in optimism if row["metric"] == label and row["flatters"]]
    if not rows:
        return []
    row = max(
        rows, key=lambda row: (row["model"] == evidence.best, row["over-promise"])
    )
    text = (
        f"An ordinary shuffled split flatters {row['model']}: its {label} would be "
        f"{format_number(row['shuffled'])} there, against "
        f"{format_number(row['held out'])} in the held-out {evidence.noun.plural} "
        "(weighted by size)."
    )
    return [Finding(Kind.OPTIMISM, text)]
