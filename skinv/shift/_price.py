"""What removing a feature costs in the environments that are known."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words, printable
from .._inputs import Labels
from .._outcomes import evaluator_of, responder_of

_METRICS = {"roc_auc": "AUC", "r2": "R2"}


class Price(TypedDict):
    """The score on `n_rows` held-out rows, `before` and `after` the `columns` went.

    `loss` is the best estimate of how far the score fell.
    """

    columns: list[str]
    metric: str
    before: float
    after: float
    loss: float
    n_rows: int


def measure_price(
    labels: Labels, before: NDArray[Any], after: NDArray[Any], columns: list[str]
) -> Price:
    """Score two held-out predictions within each environment, and average over those.

    A prediction is what ``predict_proba`` returns, or for a number ``predict``.
    """
    outcome, sites = labels.outcome, labels.sites
    metric = next(name for name in _METRICS if name in evaluator_of(outcome).metrics)

    def score(prediction: NDArray[Any]) -> float:
        responses = dict(responder_of(outcome).as_responses(prediction))
        if "predict_proba" in responses:  # as mere ranks, they are not calibrated too
            responses["decision_function"] = responses.pop("predict_proba")
        with np.errstate(all="ignore"):  # an environment may hold just one class
            measures = evaluator_of(outcome).measure(labels.target, responses, sites)
        return sites.average(measures[metric].values)

    score_before = score(before)
    score_after = score(after)
    return Price(
        columns=columns,
        metric=metric,
        before=score_before,
        after=score_after,
        loss=score_before - score_after,
        n_rows=len(labels.target),
    )


def describe_price(price: Price, remover: str) -> str:
    """Say in two sentences what the `remover` took, and what that cost."""
    columns = in_words(map(printable, price["columns"]))
    metric = _METRICS[price["metric"]]
    return (
        f"{remover} removed signal from {columns}. On {price['n_rows']:,} held-out "
        f"rows of the known environments, the {metric} is {price['before']:.3f} with "
        f"that signal and {price['after']:.3f} without it."
    )
