"""The price of removing a shortcut: how far the score falls in the known environments.

A shortcut does predict the target where it was learnt, so a model without it scores
less there. The eraser, the balanced classifier and the networks each compare held-out
predictions with and without it, keep the result as ``price_``, and warn of a high
price.

`Labels` holds the rows' targets and environments, and `labels.outcome` is the kind of
target. That kind's *responder* names a prediction after the method that would return
it, and its *evaluator* computes the metrics that suit it.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words, printable
from .._inputs import Labels
from .._outcomes import evaluator_of, responder_of

# The price uses the first of these metrics that suits the target. The values are the
# metrics' printed names.
_METRICS = {"roc_auc": "AUC", "r2": "R2"}


class Price(TypedDict):
    """The held-out score with and without a shortcut.

    ``loss`` is the score that was lost, not a training loss. `measure_price` sets it to
    ``before - after``. A network may replace it by an estimate from more rows.
    """

    columns: list[str]  # the names of the columns that signal was removed from
    metric: str  # "roc_auc" or "r2"
    before: float  # the score with the shortcut
    after: float  # the score without the shortcut
    loss: float  # the best estimate of how far the score fell
    n_rows: int  # the number of held-out rows


def score_within_environments(labels: Labels, prediction: NDArray[Any]) -> float:
    """Compute the AUC or the R2 within each environment, and return the average.

    `prediction` holds class probabilities, or for a numeric target predicted values.
    """
    # This maps a method's name, such as "predict_proba", to that method's output.
    responses = dict(responder_of(labels.outcome).as_responses(prediction))
    if "predict_proba" in responses:
        # Given probabilities, the evaluator would also spend time on their calibration.
        # The AUC needs only a ranking, so they are passed as decision scores instead.
        responses["decision_function"] = responses.pop("predict_proba")
    evaluator = evaluator_of(labels.outcome)
    with np.errstate(all="ignore"):  # an environment may hold just one class
        measures = evaluator.measure(labels.target, responses, labels.sites)
    score_by_environment = measures[_metric_for(labels)].values
    return labels.sites.average(score_by_environment)


def measure_price(
    labels: Labels, before: NDArray[Any], after: NDArray[Any], columns: list[str]
) -> Price:
    """Compare held-out predictions from `before` and `after` a shortcut's removal."""
    score_before = score_within_environments(labels, before)
    score_after = score_within_environments(labels, after)
    return Price(
        columns=columns,
        metric=_metric_for(labels),
        before=score_before,
        after=score_after,
        loss=score_before - score_after,
        n_rows=len(labels.target),
    )


def describe_price(price: Price, remover: str) -> str:
    """Say what the estimator named `remover` took out, and at what cost."""
    columns = in_words(map(printable, price["columns"]))
    metric = _METRICS[price["metric"]]
    return (
        f"{remover} removed signal from {columns}. On {price['n_rows']:,} held-out "
        f"rows of the known environments, the {metric} is {price['before']:.3f} with "
        f"that signal and {price['after']:.3f} without it."
    )


def _metric_for(labels: Labels) -> str:
    """Return "roc_auc" for classes, and "r2" for a numeric target."""
    available = evaluator_of(labels.outcome).metrics
    return next(name for name in _METRICS if name in available)
