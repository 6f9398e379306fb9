"""The report on a new batch: its columns, and if it has labels, its scores."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import indexable

from .._core._checks import MatrixLike, count_rows
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites, as_splits
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._outcomes import Measures, Outcome
from .._reporting._page import Ranged
from .._reporting._report import Report, Table
from ..adaptation import adapt
from ..metrics import HeldOutPredictions
from ..metrics._estimates import forecast
from ..metrics._names import everyday
from ..preprocessing import read_amounts

if TYPE_CHECKING:
    from ._base import _BaseAuto

_COVERAGE, _LEAST_LABELS, _NOTABLE_GAIN = 0.95, 20, 0.02


@dataclass(repr=False, eq=False, kw_only=True)
class Check(Report):
    """Whether a new batch is one that a fitted model can be trusted on.

    The ``check`` of an automatic or an adapted model returns it. Print it, or `save` it
    as a web page.

    Attributes
    ----------
    ok : bool
        False if a column is clearly unlike any environment's in training, or a score
        is worse than its forecast.
    findings : list of str
    tables : dict of list of dict
        - ``"columns"``: each one's ``problem``, and the ``share`` of rows that have it.
        - ``"rows"``: the position of each row with an unusual cell, and its columns.
        - ``"scores"``: with labels, each metric beside the range that should hold 95%
          of such batches.

    See Also
    --------
    skinv.AutoClassifier : Its ``check`` makes it.
    skinv.adapt : Corrects a model whose scores have fallen.

    Examples
    --------
    >>> from skinv import AutoRegressor
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(300, random_state=0)
    >>> model = AutoRegressor(effort="quick").fit(X, y, groups=site)
    >>> X[:, 0] *= 1000
    >>> report = model.check(X)
    >>> report.ok, report.to_frame().index.tolist()
    (False, ['x0'])
    """

    ok: bool

    def _title(self) -> str:
        return "A check of new rows"

    def _shown(self) -> dict[str, Table]:
        scores = [
            {
                "metric": row["metric"],
                "this batch (95% interval)": Ranged.of(
                    row["value"], row["low"], row["high"]
                ),
                "95% of such batches": Ranged.span(row["least"], row["most"]),
                "verdict": row["verdict"],
            }
            for row in self.tables["scores"]
        ]
        return {"scores": scores, "unusual rows": self.tables["rows"][:20]}


@dataclass(eq=False)
class _HeldOutScores(VersionedStateMixin):
    """The blend's `measures` in the held-out environments, and which of those count."""

    outcome: Outcome
    measures: Measures
    counts: NDArray[np.bool_]

    @classmethod
    def of(cls, record: HeldOutPredictions, model: str) -> Self:
        outcome, prediction = record.outcome.for_reports(record.prediction(model))
        record = replace(record, outcome=outcome, responses={}).with_prediction(
            model, prediction
        )
        if not (is_judged := outcome.judged(record.target)).any():
            return cls(outcome, {}, np.zeros(0, dtype=bool))
        record = record.take(is_judged)
        record.sites.sample_weight = None
        return cls(outcome, record.measure(model), record.sites.counts)


def check_batch(
    auto: _BaseAuto, model: Any, X: MatrixLike, y: Any, exposure: Any
) -> Check:
    """`model` is `auto`, or an adapted one whose original that is."""
    if auto._usual is None or auto._scores is None:
        raise ValueError(
            "This model was saved without the summaries that check needs. Fit it again."
        )
    columns, n_rows = auto._columns(X), count_rows(X)
    faults, odd = auto._usual.faults(columns), auto._usual.odd_cells(columns)
    odd, named = odd[odd.any(axis="columns")], {fault.column for fault in faults}
    faults += [each for each in auto._usual.stuck(columns) if each.column not in named]
    findings = [
        f"The column {column!r} {problem}"
        + f" in {share:.0%} of the rows" * (share < 1)
        + "."
        for column, problem, share in faults
    ] or [f"No column of these {n_rows:,} rows has clearly changed as a whole."]
    if len(odd):
        findings.append(
            f"In {len(odd):,} of the rows, a cell has a value unlike any in training, "
            "or a gap where training had next to none. Those predictions are less sure."
        )
    scores: Table = []
    if y is not None:
        with warnings.catch_warnings(
            action="ignore"
        ):  # the findings tell of the columns
            scores = _score(auto._scores, model, X, y, exposure, findings)
    tables = {
        "columns": [fault._asdict() for fault in faults],
        "rows": [{"row": row, "columns": names} for row, names in listed(odd).items()],
        "scores": scores,
    }
    is_ok = not faults and not any(row["verdict"] == "worse" for row in scores)
    verdict = (
        "passes the check."
        if is_ok
        else "needs a look before you rely on its predictions."
    )
    return Check([f"This batch {verdict}", *findings], tables, ok=is_ok)


def listed(odd: Any) -> Any:
    """Name each row's marked columns, in one text."""
    names = np.full(len(odd), "", dtype=object)
    for name in odd.columns[odd.any()]:
        names[odd[name]] += f", {name}"
    return pd.Series(names, odd.index).str.removeprefix(", ")


def _score(
    known: _HeldOutScores,
    model: Any,
    X: MatrixLike,
    y: Any,
    exposure: Any,
    findings: list[str],
) -> Table:
    outcome, n_rows = known.outcome, count_rows(X)
    rows, target = outcome.read_labelled(
        read_amounts(y, outcome.task), n_rows, exposure
    )
    if len(rows) < _LEAST_LABELS or not outcome.judged(target).all():
        need = (
            "follow-up to the horizon"
            if len(rows) >= _LEAST_LABELS
            else f"{_LEAST_LABELS} labels"
        )
        findings.append(f"There are no scores, as those take {need}.")
        return []
    X, site = take_rows(indexable(X)[0], rows), Sites.single(len(rows))
    prediction = outcome.exposed(outcome.response(model, X), target)
    found = outcome.measure(target, outcome.as_responses(prediction), site)
    table, judged = [], {outcome.headlines[0], outcome.criteria[0]}
    for metric, own in found.items():
        if np.isnan(value := own.values.item()):
            continue
        least, most, sign = np.nan, np.nan, outcome.metrics[metric].direction
        if metric in known.measures:
            _, least, most, *_ = forecast(
                known.measures[metric], known.counts, _COVERAGE, len(rows)
            )
        side = int(value > most) - int(value < least)
        verdict = "" if np.isnan(least) else "within" if not side else "outside"
        if side and metric in judged:
            verdict = "better" if side == sign else "worse"
        label = everyday(metric)[0]
        table.append(
            {
                "metric": label,
                "value": value,
                "low": own.low.item(),
                "high": own.high.item(),
                "least": least,
                "most": most,
                "verdict": verdict,
            }
        )
        if metric in judged and verdict:
            how = {"within": "within", "better": "better than", "worse": "worse than"}[
                verdict
            ]
            ends = " to ".join(map(format_number, (least, most)))
            findings.append(
                f"On {len(rows):,} labelled rows the {label} is "
                f"{format_number(value)}, which is {how} the forecast of {ends}."
            )
    gain = _gain_of_adapting(outcome, model, X, target, prediction)
    findings.append(
        f"Adapting on half of these labels cuts the {outcome.words.loss} on the other "
        f"half by {gain:.0%}."
        if gain > _NOTABLE_GAIN
        else "Adapting on these labels would gain little or nothing."
    )
    return table


def _gain_of_adapting(
    outcome: Outcome,
    model: Any,
    X: MatrixLike,
    target: NDArray[Any],
    before: NDArray[Any],
) -> float:
    after = before.copy()
    for train, test in as_splits(
        Sites.single(len(target)).deal(2, np.random.RandomState(0))
    ):
        own = target[train]
        local = adapt(
            model, take_rows(X, train), outcome.decode(own), **outcome.metadata(own)
        )
        after[test] = outcome.exposed(
            outcome.response(local, take_rows(X, test)), target[test]
        )
    return float(
        1 - outcome.loss(target, after).sum() / outcome.loss(target, before).sum()
    )
