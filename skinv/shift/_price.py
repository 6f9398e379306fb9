"""The price of removing a shortcut: how far the score falls in the known environments.

A shortcut does predict the target where it was learnt, so a model without it scores
less there. The eraser, the balanced classifier and the networks each compare held-out
predictions with and without it, keep the result as ``price_``, and warn of a high one.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words, printable
from .._inputs import Labels
from .._outcomes import evaluator_of, responder_of

# The first of these that suits the target is used. The values are their printed names.
_METRICS = {"roc_auc": "AUC", "r2": "R2"}


class Price(TypedDict):
    """The held-out score with and without a shortcut."""

    columns: list[str]  # those that signal was removed from
    metric: str  # "roc_auc" or "r2"
    before: float
    after: float
    loss: float  # the best estimate of how far the score fell
    n_rows: int  # of held-out rows


def score_within_environments(labels: Labels, prediction: NDArray[Any]) -> float:
    """Return the AUC or the R2 within each environment, averaged over those.

    A prediction is what ``predict_proba`` returns, or for a number ``predict``.
    """
    responses = dict(responder_of(labels.outcome).as_responses(prediction))
    if "predict_proba" in responses:
        # Passed as mere ranks, so that no time goes into measuring their calibration.
        responses["decision_function"] = responses.pop("predict_proba")
    evaluator = evaluator_of(labels.outcome)
    with np.errstate(all="ignore"):  # an environment may hold just one class
        measures = evaluator.measure(labels.target, responses, labels.sites)
    return labels.sites.average(measures[_metric_for(labels)].values)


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
    available = evaluator_of(labels.outcome).metrics
    return next(name for name in _METRICS if name in available)
