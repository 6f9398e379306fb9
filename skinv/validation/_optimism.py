"""Measure how far an ordinary shuffled split would have overestimated the scores.

A shuffled split tests a model on rows from environments that it was trained on, so its
scores are optimistic for a new environment. `validate` runs both kinds of split, and
this module compares their scores in the table ``"optimism"``.

`evidence` holds the results of holding out whole environments. An `_Estimates` holds
one metric's value, 95% interval and number of rows for each environment or fold.
"""

import numpy as np

from .._core._text import format_number
from .._outcomes import Measures, _Estimates
from .._reporting._tables import Table
from ..metrics._names import metric_label
from ._evidence import HeldOutResults
from ._findings import Finding, Kind

# A difference below this share of the score is too small to report. It is a round
# number.
_NOTABLE_OPTIMISM = 0.02


def optimism_table(evidence: HeldOutResults, shuffled: dict[str, Measures]) -> Table:
    """Return a row for each model and metric, with its score in each kind of split.

    `shuffled` holds the estimates for the shuffled folds, by model and then by metric.
    A row's "over-promise" is how much better the shuffled score is. "flatters" is true
    if that exceeds both the held-out score's half-width and a minimum share of that
    score.
    """
    table = []
    for model, measures in shuffled.items():
        for metric, by_fold in measures.items():
            # `direction` is 1 if a greater value is better, and -1 if a smaller value
            # is.
            direction = evidence.about(metric).direction
            if direction == 0:  # a measure of calibration, where neither way is better
                continue
            # R2 is relative to the target's variance, which is greater in a fold that
            # mixes environments. So the two values are compared only if R2 is the
            # headline.
            if metric == "r2" and metric != evidence.headline:
                continue
            shuffled_score, _ = _mean_by_size(by_fold, metric)
            held_out_score, half_width = _mean_by_size(
                evidence.measures[model][metric], metric
            )
            excess = direction * (shuffled_score - held_out_score)
            least_excess = max(half_width, _NOTABLE_OPTIMISM * abs(held_out_score))
            table.append(
                {
                    "model": model,
                    "metric": metric_label(metric),
                    "shuffled": shuffled_score,
                    "held out": held_out_score,
                    "over-promise": excess,
                    "flatters": excess > least_excess,
                }
            )
    return table


def _mean_by_size(estimates: _Estimates, metric: str) -> tuple[float, float]:
    """Return the mean weighted by size, and the half-width of its 95% interval."""
    widths = estimates.high - estimates.low
    is_defined = np.isfinite(estimates.values + widths)
    if not is_defined.any():
        return np.nan, np.nan
    values = estimates.values[is_defined]
    shares = estimates.sizes[is_defined] / estimates.sizes[is_defined].sum()
    mean = shares @ values
    # The delta method needs the derivative of the mean with respect to each value.
    derivatives = shares
    if metric == "root_mean_squared_error" and mean > 0:
        # The RMSE of all rows is the root of the mean of the squares.
        mean = np.sqrt(shares @ values**2)
        derivatives = shares * (values / mean)
    # The values are independent, so their weighted widths add in quadrature.
    width = np.linalg.norm(derivatives * widths[is_defined])
    return float(mean), float(width / 2)


def describe_optimism(evidence: HeldOutResults, optimism: Table) -> list[Finding]:
    """Report if the shuffled split clearly overestimates a model's headline metric.

    The finding is about the best model if that one is affected, and otherwise about the
    model with the largest overestimate.
    """
    metric_name = metric_label(evidence.headline)
    rows = [row for row in optimism if row["metric"] == metric_name and row["flatters"]]
    if not rows:
        return []
    row = max(
        rows, key=lambda row: (row["model"] == evidence.best, row["over-promise"])
    )
    text = (
        f"An ordinary shuffled split flatters {row['model']}: its {metric_name} would "
        f"be {format_number(row['shuffled'])} there, against "
        f"{format_number(row['held out'])} in the held-out {evidence.noun.plural} "
        "(weighted by size)."
    )
    return [Finding(Kind.OPTIMISM, text)]
