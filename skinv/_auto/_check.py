"""The report on a new batch: its columns, and if it has labels, its scores."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import indexable

from .._core._checks import count_rows
from .._core._groups import row_environments
from .._core._nested import serve
from .._core._persistence import VersionedStateMixin
from .._core._quiet import quietly
from .._core._sites import Sites, as_splits
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._core._types import Indices, Mask, MatrixLike
from .._outcomes import (
    Measures,
    Outcome,
    describe_sentinels,
    evaluator_of,
    find_sentinels,
    outcome_of,
    responder_of,
)
from .._reporting._page import Ranged
from .._reporting._report import Report, Table
from ..adaptation import adapt
from ..metrics import HeldOutPredictions
from ..metrics._estimates import forecast
from ..metrics._names import everyday
from ..preprocessing import read_amounts
from ._levels import (
    COVERAGE,
    compare_levels,
    describe_levels,
    without_small_cells,
    would_show_halving,
)

_LEAST_LABELS = 20
_NOTABLE_GAIN = 0.02
_HEADLINES = {
    "passed": "This batch passes the check.",
    "failed": "This batch needs a look before you rely on its predictions.",
    "not checked": "This batch is not checked: its columns pass, but its labels can't "
    "be judged.",
}
_COMPARISONS = {"within": "within", "better": "better than", "worse": "worse than"}


@dataclass(repr=False, eq=False, kw_only=True)
class Check(Report):
    """Whether a new batch is one that a fitted model can be trusted on.

    The ``check`` of an automatic or an adapted model returns it. Print it, or `save` it
    as a web page.

    Attributes
    ----------
    verdict : {"passed", "failed", "not checked"}
        It fails if a column is clearly unlike any environment's in training, if a score
        is worse than its forecast, if the labels' level is far from the predicted one,
        or if an adapted model got another site's rows. It is not checked if there were
        labels, but too few to judge.
    ok : bool
        Whether it passed.
    findings : list of str
    tables : dict of list of dict
        - ``"columns"``: each one's ``problem``, and the ``share`` of rows that have it.
        - ``"rows"``: the position of each row with an unusual cell, and its columns.
        - ``"scores"``: with labels, each metric beside the range that should hold 95%
          of such batches.
        - ``"levels"``: with labels, what was ``observed`` and ``expected`` of each
          class or cause, of the count or of the mean, and the range that passes.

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
    verdict: str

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
        levels = [
            {
                "of": row["of"],
                "observed": row["observed"],
                "expected": row["expected"],
                "passes": Ranged.span(row["least"], row["most"]),
                "verdict": row["verdict"],
            }
            for row in self._public["levels"]
        ]
        rows = self.tables["rows"][:20]
        return {"scores": scores, "levels": levels, "unusual rows": rows}


@dataclass(eq=False)
class _HeldOutScores(VersionedStateMixin):
    """The blend's `measures` in the held-out environments, and which of those count.

    Of competing causes, they are the first one's, and `other_causes` has the rest.
    """

    outcome: Outcome
    measures: Measures
    counts: Mask
    other_causes: list[_HeldOutScores] = field(default_factory=list)

    @classmethod
    def of(cls, record: HeldOutPredictions, model: str) -> Self:
        first, *others = (
            cls._of_cause(record, model, each) for each in _by_cause(record.outcome)
        )
        first.other_causes = [*others]
        return first

    @classmethod
    def _of_cause(cls, record: HeldOutPredictions, model: str, cause: Outcome) -> Self:
        outcome, prediction = cause.for_reports(record.prediction(model))
        target = outcome.in_sites(record.target, record.sites)
        record = replace(record, outcome=outcome, target=target, responses={})
        record = record.with_prediction(model, prediction)
        if not (is_judged := outcome.judged(target)).any():
            return cls(outcome, {}, np.zeros(0, dtype=bool))
        record = record.take(is_judged)
        record.sites.sample_weight = None
        return cls(outcome, record.measure(model), record.sites.is_counted)

    def range(
        self, metric: str, n_rows: int, coverage: float, cause: int = 0
    ) -> tuple[float, float]:
        """Forecast a batch's score, for the cause at that place. NaN if unknown."""
        causes = [self, *self.other_causes]
        if cause >= len(causes) or metric not in causes[cause].measures:
            return np.nan, np.nan
        own = causes[cause]
        found = forecast(own.measures[metric], own.counts, coverage, n_rows)
        return found.low, found.high


def _by_cause(outcome: Outcome) -> list[Any]:
    causes = getattr(outcome, "causes", [None])
    if len(causes) == 1:
        return [outcome]
    return [outcome.with_event(cause) for cause in causes]


def check_batch(model: Any, X: MatrixLike, y: Any, groups: Any, exposure: Any) -> Check:
    """`model` is an automatic estimator, which may be adapted or wrapped."""
    served, inputs = serve(model, X, groups)
    batch = served._batch
    if batch.model._usual is None or batch.model._scores is None:
        raise ValueError(
            "This model was saved without the summaries that check needs. Fit it again."
        )
    findings, tables = _check_columns(batch)
    tables |= {"scores": [], "levels": []}
    suppressed: dict[str, Table] = {}
    verdict = "passed"
    if y is not None:
        labels = _Labels(served, inputs, y, exposure)
        if len(labels.codes):
            findings.append(describe_sentinels(labels.codes))
        if len(labels.rows):
            tables["scores"] = labels.scores(findings)
            tables["levels"] = labels.levels()
            shown = without_small_cells(tables["levels"], len(labels.rows))
            if shown is not tables["levels"]:
                suppressed["levels"] = shown
            findings += describe_levels(shown)
            if any(row["verdict"] != "within" for row in shown):
                findings.append(_advise_on_level(served))
            verdict = labels.verdict(tables, findings)
        if len(labels.rows) >= _LEAST_LABELS:
            findings.append(labels.describe_gain(model, X, groups))
    if mismatch := getattr(served, "_mismatch", ""):
        findings.insert(0, mismatch)
    if mismatch or tables["columns"]:
        verdict = "failed"
    findings.insert(0, _HEADLINES[verdict])
    return Check(
        findings,
        tables,
        ok=verdict == "passed",
        verdict=verdict,
        _suppressed=suppressed,
    )


def _advise_on_level(served: Any) -> str:
    """Say what a level that is off means, for where the rows are predicted to be."""
    if hasattr(served, "adaptation_"):
        cause = "The level is not the one that the model was adapted to."
    elif served._batch.is_known:
        cause = "The level is not the one that the model learnt for this site."
    else:
        cause = (
            "The rows are predicted as from a new site, whose own level the model has "
            "not learnt. That is common, and need not be a fault in the rows."
        )
    return (
        f"{cause} If the labels are complete and recorded as in training, run adapt on "
        "this site's labelled rows to correct the level, and check with the result."
    )


def _check_columns(batch: Any) -> tuple[list[str], dict[str, Table]]:
    usual = batch.model._usual
    faults = usual.faults(batch.columns)
    named = {fault.column for fault in faults}
    faults += [each for each in usual.stuck(batch.columns) if each.column not in named]
    unusual = batch.unusual()
    findings = [
        f"The column {column!r} {problem}"
        + f" in {share:.0%} of the rows" * (share < 1)
        + "."
        for column, problem, share in faults
    ] or [f"No column of these {len(unusual):,} rows has clearly changed as a whole."]
    rows = [{"row": row, "columns": text} for row, text in enumerate(unusual) if text]
    if rows:
        findings.append(
            f"In {len(rows):,} of the rows, a cell has a value unlike any in training, "
            "or a gap where training had next to none. Those predictions are less sure."
        )
    return findings, {"columns": [fault._asdict() for fault in faults], "rows": rows}


class _Labels:
    """A batch's labelled `rows`, with their target and the served prediction."""

    def __init__(self, served: Any, inputs: MatrixLike, y: Any, exposure: Any):
        auto = served._batch.model
        self._outcome = outcome = auto._outcome
        if not responder_of(outcome).suits(served):  # adapting has added a class
            self._outcome = outcome = outcome_of(served)
        self._environments = auto.environments_
        self._held_out = auto._scores
        if served._batch.known_errors:
            self._held_out = auto._known.scores
        # Chance is the spread within a site. That between sites is what is tested for.
        self._errors = auto._known.errors if auto._known else auto._errors.usual
        y = read_amounts(y, outcome.task)
        self.rows, self._target = outcome.read_labelled(y, count_rows(inputs), exposure)
        is_code = find_sentinels(outcome, self._target)
        self.codes = self._target[is_code]
        self.rows = self.rows[~is_code]
        self._target = self._target[~is_code]
        if len(self.rows):
            prediction = responder_of(outcome).predict(served, inputs)[self.rows]
            self._prediction = responder_of(outcome).exposed(prediction, self._target)

    def scores(self, findings: list[str]) -> Table:
        """Set each score against its forecast, and tell of those that decide."""
        n_rows = len(self.rows)
        if n_rows < _LEAST_LABELS:
            findings.append(
                f"There are no scores, as those take {_LEAST_LABELS} labels."
            )
            return []
        if not self._outcome.judged(self._target).all():
            findings.append(
                "There are no scores, as those take follow-up to the horizon."
            )
            return []
        site = Sites.single(n_rows)
        causes = _by_cause(self._outcome)
        coverage = 1 - (1 - COVERAGE) / len(causes)  # Bonferroni's correction
        table = []
        for place, cause in enumerate(causes):
            outcome, prediction = cause.for_reports(self._prediction)
            target = outcome.in_sites(self._target, site)
            found = evaluator_of(outcome).measure(
                target, responder_of(outcome).as_responses(prediction), site
            )
            for metric, own in found.items():
                if np.isnan(value := own.values.item()):
                    continue
                label = everyday(metric)[0]
                if len(causes) > 1:
                    label += f" of cause {cause.cause}"
                least, most = self._held_out.range(metric, n_rows, coverage, place)
                decides = metric in (
                    evaluator_of(outcome).headlines[0],
                    evaluator_of(outcome).criteria[0],
                )
                direction = decides * evaluator_of(outcome).metrics[metric].direction
                verdict = _compare(value, least, most, direction)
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
                if decides and verdict:
                    findings.append(
                        f"On {n_rows:,} labelled rows the {label} is "
                        f"{format_number(value)}, which is {_COMPARISONS[verdict]} the "
                        f"forecast of {format_number(least)} to {format_number(most)}."
                    )
        return table

    def levels(self) -> Table:
        return compare_levels(
            self._outcome,
            self._target,
            self._prediction,
            overdispersion=getattr(
                self._errors and self._errors.outcome, "overdispersion", 0
            ),
            usual_bias=self._held_out.range("bias", len(self.rows), COVERAGE),
        )

    def verdict(self, tables: dict[str, Table], findings: list[str]) -> str:
        scores = {row["verdict"] for row in tables["scores"]}
        if "worse" in scores or any(r["verdict"] != "within" for r in tables["levels"]):
            return "failed"
        if len(self.rows) < _LEAST_LABELS:
            return "not checked"
        if scores or would_show_halving(tables["levels"]):
            return "passed"
        findings.append("Too few events are expected so far to judge their number.")
        return "not checked"

    def describe_gain(self, model: Any, X: MatrixLike, groups: Any) -> str:
        """Adapt on each half of the labels, and score the other."""
        outcome = self._outcome
        X = indexable(X)[0]
        if groups is not None:
            groups = row_environments(groups, count_rows(X), self._environments)

        def part(places: Indices) -> tuple[MatrixLike, Any]:
            rows = self.rows[places]
            return take_rows(X, rows), None if groups is None else groups[rows]

        after = self._prediction.copy()
        halves = Sites.single(len(self.rows)).assign_folds(2, np.random.RandomState(0))
        with quietly():  # the findings tell of the rows
            for train, test in as_splits(halves):
                rows, sites = part(train)
                own = self._target[train]
                y = outcome.decode(own)
                local = adapt(model, rows, y, sites, **outcome.metadata(own))
                prediction = responder_of(outcome).predict(*serve(local, *part(test)))
                after[test] = responder_of(outcome).exposed(
                    prediction, self._target[test]
                )
        before = outcome.loss(self._target, self._prediction).sum()
        gain = 1 - outcome.loss(self._target, after).sum() / (before or np.nan)
        if gain > _NOTABLE_GAIN:
            return (
                "Adapting on half of these labels cuts the loss on the other half by "
                f"{gain:.0%}."
            )
        return "Adapting on these labels would gain little or nothing."


def _compare(value: float, least: float, most: float, direction: int) -> str:
    """Say where a score lies. One without a `direction` is neither better nor worse."""
    if np.isnan(least):
        return ""
    side = int(value > most) - int(value < least)
    if not side:
        return "within"
    if not direction:
        return "outside"
    return "better" if side == direction else "worse"
