"""The tables of scores: by environment, pooled, and at thresholds."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs import Labels
from .._outcomes import Events, Measures, _Estimates
from .._reporting._page import Table
from ..metrics import HeldOutPredictions
from ..metrics._names import everyday
from ._evidence import HeldOutResults

_ROUND_RISKS = np.array([1, 2, 5, 10, 20, 50, 100, 200, 300, 500, 700, 800, 900]) / 1000


def count_rows_of(labels: Labels) -> Table:
    """Give each environment its size, any events, and the target's mean."""
    rows = labels.table(short=True)
    events = labels.outcome.events(labels.target)
    if events is None:
        return rows
    n_events = labels.sites.sum(events.is_case)
    return [row | {"events": int(n)} for row, n in zip(rows, n_events, strict=True)]


def score_rows(record: HeldOutPredictions, measures: Measures) -> Table:
    rows = count_rows_of(Labels(record.outcome, record.target, record.sites))
    for metric, found in measures.items():
        for row, cells in zip(rows, _cells(everyday(metric)[0], found), strict=True):
            row |= cells
    return rows


def _cells(label: str, found: _Estimates) -> Table:
    keys = [label + end for end in ("", " low", " high")]
    values = np.column_stack([found.values, found.low, found.high]).tolist()
    return [dict(zip(keys, each, strict=True)) for each in values]


def forecast_rows(evidence: HeldOutResults) -> Table:
    return [
        {"model": model, "metric": everyday(metric)[0], **forecast._asdict()}
        for model, measures in evidence.measures.items()
        for metric in measures
        if (forecast := evidence.forecast(model, metric)).n_environments
    ]


def check_thresholds(thresholds: ArrayLike | None, events: Events | None) -> Any:
    if thresholds is None:
        return None
    if events is None:
        raise ValueError("thresholds are risks, and take a target of two classes.")
    values = np.unique(np.asarray(thresholds, dtype=np.float64))
    if not (len(values) and np.all((values > 0) & (values < 1))):
        raise ValueError(
            f"thresholds must be risks between 0 and 1, such as 0.1 for 10%, but got "
            f"{thresholds!r}."
        )
    return values


@np.errstate(divide="ignore", invalid="ignore")
def threshold_rows(evidence: HeldOutResults, thresholds: NDArray[Any] | None) -> Table:
    """Say what follows from acting on the rows whose risk reaches each threshold."""
    events = evidence.record.events
    if events is None or not evidence.record.predicts(evidence.best):
        return []
    observed, risks = evidence.record.observed_expected(evidence.best)
    weights = events.weights
    is_event = events.is_case
    if thresholds is None:
        middle = np.abs(np.log(_ROUND_RISKS[1:-1] / observed.mean())).argmin() + 1
        thresholds = _ROUND_RISKS[middle - 1 : middle + 2]
    rows, whole = [], replace(evidence.sites.as_one(), sample_weight=weights)
    for threshold in thresholds:
        is_acted_on = risks >= threshold - 1e-12
        rows.append(
            {"threshold": float(threshold), "acted on": is_acted_on.mean().item()}
        )
        for label, among in {
            "sensitivity": is_event,
            "specificity": ~is_event,
            "positive predictive value": is_acted_on,
            "negative predictive value": ~is_acted_on,
        }.items():
            cells = dict.fromkeys([label, f"{label} low", f"{label} high"], np.nan)
            if np.any(among * weights):
                is_right = (is_event == is_acted_on)[among]
                (cells,) = _cells(
                    label, _Estimates.of_hits(is_right, whole.take(among))
                )
            rows[-1] |= cells
    return rows
