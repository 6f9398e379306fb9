"""``check``: a report on whether a fitted model can be trusted on a new batch of rows.

The check compares the batch's columns with those of training, to find drift. If the
batch has labels, it makes two more comparisons. Each *score*, such as the AUC, is
compared with the range that the held-out environments of training forecast. Each
*level*, which here is the labels' total or mean, is compared with the predicted level
(calibration in the large).

The automatic estimators, adapted models and ``skinv check`` call `check_batch`. A
`Batch` holds the new rows, parsed and predicted, and its `model` is the automatic
estimator. That estimator's `_scores` are the held-out scores of its blend for new
environments, and `_known` is its blend for known environments, or None.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import indexable

from .._core._checks import count_rows
from .._core._environment_names import row_environments
from .._core._folds import as_splits, assign_folds
from .._core._nested import bind_to_rows
from .._core._quiet import quietly
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._core._types import Floats, Indices, MatrixLike, Target
from .._outcomes import (
    Outcome,
    describe_sentinels,
    evaluator_of,
    find_sentinels,
    outcome_of,
    responder_of,
)
from .._reporting._noun import Noun, column_name
from .._reporting._report import Report
from .._reporting._tables import Ranged, Table
from ..adaptation import adapt
from ..metrics._names import metric_label
from ..preprocessing import read_amounts
from ._levels import (
    COVERAGE,
    Evidence,
    Level,
    compare_levels,
    describe_levels,
    has_small_cell,
)
from ._serving import Batch
from ._summaries import _HeldOutScores, by_cause

# The next three limits are round numbers. A score that is computed from fewer labels
# than this is mostly noise.
_LEAST_LABELS = 20
# Adapting is worth a mention if it cuts the loss by more than this share.
_NOTABLE_GAIN = 0.02
# A page lists this many unusual rows. ``tables["rows"]`` has them all.
_MOST_SHOWN_ROWS = 20


class Verdict(StrEnum):
    """The result of a check. ``Check.verdict`` holds the value."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


class ScoreVerdict(StrEnum):
    """Where a score lies against its forecast. ``Check.tables`` holds the values."""

    NO_FORECAST = ""
    WITHIN = "within"
    BETTER = "better"
    WORSE = "worse"
    OUTSIDE = "outside"  # for a score that doesn't decide the check


# The first sentence of the report.
_OPENINGS = {
    Verdict.PASSED: "This batch passes the check.",
    Verdict.FAILED: "This batch needs a look before you rely on its predictions.",
    Verdict.NOT_CHECKED: (
        "This batch is not checked: its columns pass, but its labels can't be judged."
    ),
}
_RELATIONS = {
    ScoreVerdict.WITHIN: "within",
    ScoreVerdict.BETTER: "better than",
    ScoreVerdict.WORSE: "worse than",
    ScoreVerdict.OUTSIDE: "outside",
}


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
        - ``"columns"``: each drifted column's ``problem``, and the ``share`` of the
          rows that have the problem.
        - ``"rows"``: the position of each row with an unusual cell, and its columns.
        - ``"scores"``: with labels, each metric beside the range that should hold 95%
          of such batches.
        - ``"levels"``: with labels, the ``observed`` and ``expected`` level, and the
          range that passes. A level is the number of rows of a class, the number of
          events of a cause, the sum of the counts, or the mean of a continuous target.
    """

    ok: bool
    verdict: str

    _template = "_auto/check.html"

    def _title(self) -> str:
        return "A check of new rows"

    def _shown(self) -> dict[str, Table]:
        """Return the tables to display, by title, with each range in a single cell.

        The levels come from `_public`, which is `tables` with small cells withheld.
        """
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
                "range that passes": Ranged.span(row["least"], row["most"]),
                "verdict": row["verdict"],
            }
            for row in self._public["levels"]
        ]
        rows = self.tables["rows"][:_MOST_SHOWN_ROWS]
        return {"scores": scores, "levels": levels, "unusual rows": rows}

    def _context(self) -> dict[str, object]:
        """Return the variables of the web page's template."""
        scores, levels, rows = self._shown().values()
        return {"scores": scores, "levels": levels, "unusual_rows": rows}


def check_batch(
    model: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    exposure: ArrayLike | None,
) -> Check:
    """Check the rows for an automatic estimator, which may be adapted or wrapped."""
    # `served` is the model inside any pipeline or search, and `inputs` is X as that
    # model receives it. It has predicted the rows once, and keeps them as `_batch`.
    served, inputs = bind_to_rows(model, X, groups)
    findings, tables = _check_columns(served._batch)
    tables |= {"scores": [], "levels": []}
    # Versions of the tables for display, in which small cells are withheld.
    suppressed: dict[str, Table] = {}
    verdict = Verdict.PASSED

    labels = None
    if y is not None:
        labels = _LabelledRows.read(served, inputs, y, exposure, findings)
    if labels is not None:
        scores = labels.scores(findings)
        levels = labels.levels()
        tables["scores"] = [score.as_row() for score in scores]
        tables["levels"] = [level.as_row() for level in levels]
        withheld = has_small_cell(levels, len(labels.rows))
        if withheld:
            suppressed["levels"] = [level.as_row(withheld=True) for level in levels]
        findings += describe_levels(levels, withheld=withheld)
        if not all(level.passes for level in levels):
            # The noun is the report's word for an environment, such as "hospital".
            findings.append(_advise_on_level(served, Noun.of(column_name(groups))))
        verdict = _judge(scores, levels, len(labels.rows), findings)
        if len(labels.rows) >= _LEAST_LABELS:
            findings.append(labels.describe_gain(model, X, groups))

    # An adapted model has a message here if the rows are from another site than the one
    # that it was adapted to.
    mismatch = getattr(served, "_mismatch", "")
    if mismatch:
        findings.insert(0, mismatch)
    if mismatch or tables["columns"]:
        verdict = Verdict.FAILED
    return Check(
        [_OPENINGS[verdict], *findings],
        tables,
        ok=verdict is Verdict.PASSED,
        verdict=verdict.value,
        _suppressed=suppressed,
        _groups_name=column_name(groups),
    )


def _check_columns(batch: Batch) -> tuple[list[str], dict[str, Table]]:
    """Return the findings and the tables about drifted columns and unusual rows."""
    profile = batch.model._reference_profile
    if profile is None or batch.model._scores is None:
        raise ValueError(
            "This model was saved without the summaries that check needs. Fit it again."
        )
    # A fault is a column that is clearly unlike any environment's in training. A stuck
    # column has one value throughout the batch, as from a frozen sensor.
    faults = profile.faults(batch.columns)
    named = {fault.column for fault in faults}
    faults += [
        fault for fault in profile.stuck(batch.columns) if fault.column not in named
    ]
    findings = []
    for fault in faults:
        text = f"The column {fault.column!r} {fault.problem}"
        if fault.share < 1:
            text += f" in {fault.share:.0%} of the rows"
        findings.append(f"{text}.")
    # For each row, a text that names its unusual columns, or "" if it has none.
    unusual = batch.unusual()
    if not faults:
        findings.append(
            f"No column of these {len(unusual):,} rows has clearly changed as a whole."
        )

    rows = [{"row": row, "columns": text} for row, text in enumerate(unusual) if text]
    if rows:
        findings.append(
            f"In {len(rows):,} of the rows, a value is unlike any in training, or is "
            "missing from a column that was almost always filled. Those predictions "
            "are less sure."
        )
    return findings, {"columns": [fault._asdict() for fault in faults], "rows": rows}


@dataclass(frozen=True, kw_only=True)
class _Score:
    """A metric's `value` on the batch, with its 95% confidence interval."""

    name: str
    value: float
    low: float
    high: float
    # The range that is forecast for such a batch, or NaN if there is no forecast.
    least: float
    most: float
    # 1 if higher is better and -1 if lower is. 0 if it doesn't decide the check.
    direction: int

    @property
    def verdict(self) -> ScoreVerdict:
        """Where the value lies against its forecast range."""
        if np.isnan(self.least):
            return ScoreVerdict.NO_FORECAST
        is_above = self.value > self.most
        is_below = self.value < self.least
        if not (is_above or is_below):
            return ScoreVerdict.WITHIN
        if self.direction == 0:
            return ScoreVerdict.OUTSIDE
        is_better = is_above if self.direction > 0 else is_below
        return ScoreVerdict.BETTER if is_better else ScoreVerdict.WORSE

    def as_row(self) -> dict[str, Any]:
        return {
            "metric": self.name,
            "value": self.value,
            "low": self.low,
            "high": self.high,
            "least": self.least,
            "most": self.most,
            "verdict": self.verdict.value,
        }

    def describe(self, n_rows: int) -> str:
        """Return a sentence that compares the value with its forecast."""
        return (
            f"On {n_rows:,} labelled rows the {self.name} is "
            f"{format_number(self.value)}, which is {_RELATIONS[self.verdict]} the "
            f"forecast of {format_number(self.least)} to {format_number(self.most)}."
        )


@dataclass(frozen=True)
class _LabelledRows:
    """A batch's labelled rows. A method that takes `findings` appends to them."""

    batch: Batch
    outcome: Outcome  # the kind of target
    rows: Indices  # the labelled rows' positions in the batch
    target: Target
    prediction: Floats  # the model's prediction for each labelled row

    @classmethod
    def read(
        cls,
        served: Any,
        inputs: MatrixLike,
        y: ArrayLike,
        exposure: ArrayLike | None,
        findings: list[str],
    ) -> Self | None:
        """Read y, and keep the rows that have a real label.

        Return None if y holds nothing but gaps and sentinel values.
        """
        outcome = served._batch.model._outcome
        # Adapting may have added a class, so that the outcome of training is outdated.
        if not responder_of(outcome).suits(served):
            outcome = outcome_of(served)
        # For a numeric target, turn any numbers that are written as text into numbers.
        y = read_amounts(y, outcome.task)
        rows, target = outcome.read_labelled(y, count_rows(inputs), exposure)
        is_sentinel = find_sentinels(outcome, target)
        if is_sentinel.any():
            findings.append(describe_sentinels(target[is_sentinel]))
        rows = rows[~is_sentinel]
        target = target[~is_sentinel]
        if len(rows) == 0:
            return None
        responder = responder_of(outcome)
        # A model of counts predicts rates, which `exposed` turns into counts.
        prediction = responder.exposed(responder.predict(served, inputs)[rows], target)
        return cls(served._batch, outcome, rows, target, prediction)

    @property
    def _held_out(self) -> _HeldOutScores:
        """The held-out scores of the blend that has predicted the batch."""
        model = self.batch.model
        scores = model._scores
        # `known_errors` is None unless every row is from a known environment.
        if model._known and self.batch.known_errors:
            scores = model._known.scores
        assert scores is not None
        return scores

    def scores(self, findings: list[str]) -> list[_Score]:
        """Return a score for each metric, and with competing risks, for each cause."""
        n_rows = len(self.rows)
        if n_rows < _LEAST_LABELS:
            findings.append(
                f"There are no scores, as those need at least {_LEAST_LABELS} labels."
            )
            return []
        # `judged` is false where censoring makes the risk by the horizon unknown.
        if not self.outcome.judged(self.target).all():
            findings.append(
                "There are no scores, as those need follow-up until the horizon."
            )
            return []

        site = Sites.single(n_rows)
        causes = by_cause(self.outcome)
        coverage = 1 - (1 - COVERAGE) / len(causes)  # by Bonferroni
        scores = []
        for position, cause in enumerate(causes):
            # For times to an event, the metrics take the risk by the horizon, and
            # `in_sites` adds the censoring weights. Other targets pass unchanged.
            outcome, prediction = cause.for_reports(self.prediction)
            evaluator = evaluator_of(outcome)
            responses = responder_of(outcome).as_responses(prediction)
            target = outcome.in_sites(self.target, site)
            # Only the headline metric and the loss can fail the check. If every metric
            # could, too many good batches would fail by chance.
            deciding = {evaluator.headlines[0], evaluator.criteria[0]}
            for metric, estimate in evaluator.measure(target, responses, site).items():
                if np.isnan(estimate.values.item()):
                    continue
                name = metric_label(metric)
                if len(causes) > 1:
                    name += f" of cause {cause.cause}"
                least, most = self._held_out.prediction_interval(
                    metric, n_rows, coverage, position
                )
                decides = metric in deciding
                score = _Score(
                    name=name,
                    value=estimate.values.item(),
                    low=estimate.low.item(),
                    high=estimate.high.item(),
                    least=least,
                    most=most,
                    direction=evaluator.metrics[metric].direction if decides else 0,
                )
                scores.append(score)
                if decides and score.verdict is not ScoreVerdict.NO_FORECAST:
                    findings.append(score.describe(n_rows))
        return scores

    def levels(self) -> list[Level]:
        """Compare the labels' totals, or their mean, with the predicted ones."""
        # The test allows for the noise within one environment, which the blend for
        # known environments has measured. The other blend's errors also include
        # differences between environments, which are what the test should detect.
        model = self.batch.model
        if model._known:
            errors = model._known.errors
        else:
            errors = model._conformal(conservative=False)
        overdispersion = 0.0  # only counts have any
        if errors:  # None for times to an event
            overdispersion = getattr(errors.outcome, "overdispersion", 0)
        n_rows = len(self.rows)
        # `Evidence` only bundles the arguments of the comparison.
        evidence = Evidence(
            outcome=self.outcome,
            target=self.target,
            prediction=self.prediction,
            overdispersion=overdispersion,
            bias_range=self._held_out.prediction_interval("bias", n_rows, COVERAGE),
        )
        return compare_levels(evidence)

    def describe_gain(
        self, model: BaseEstimator, X: MatrixLike, groups: ArrayLike | None
    ) -> str:
        """Say what `adapt` would gain, by two-fold cross-validation on the labels."""
        outcome = self.outcome
        responder = responder_of(outcome)
        (X,) = indexable(X)
        sites = None
        if groups is not None:
            known = self.batch.model.environments_
            sites = row_environments(groups, count_rows(X), known)

        def take(half: Indices) -> tuple[MatrixLike, ArrayLike | None]:
            """Return X and the environments for one half of the labelled rows."""
            rows = self.rows[half]
            return take_rows(X, rows), None if sites is None else sites[rows]

        adapted = self.prediction.copy()
        halves = assign_folds(Sites.single(len(self.rows)), 2, np.random.RandomState(0))
        with quietly():  # the findings already report unusual rows
            for train, test in as_splits(halves):
                X_train, sites_train = take(train)
                target = self.target[train]
                # `decode` gives y as a user would pass it, and `metadata` any exposure.
                y = outcome.decode(target)
                local_model = adapt(
                    model, X_train, y, sites_train, **outcome.metadata(target)
                )
                prediction = responder.predict(*bind_to_rows(local_model, *take(test)))
                adapted[test] = responder.exposed(prediction, self.target[test])

        before = outcome.loss(self.target, self.prediction).sum()
        after = outcome.loss(self.target, adapted).sum()
        gain = 1 - after / before if before != 0 else 0
        if gain > _NOTABLE_GAIN:
            return (
                "Adapting on half of these labels cuts the loss on the other half by "
                f"{gain:.0%}."
            )
        return "Adapting on these labels would gain little or nothing."


def _judge(
    scores: list[_Score], levels: list[Level], n_labels: int, findings: list[str]
) -> Verdict:
    """Return the verdict on the labels alone."""
    has_worse_score = any(score.verdict is ScoreVerdict.WORSE for score in scores)
    if has_worse_score or not all(level.passes for level in levels):
        return Verdict.FAILED
    # Nothing has failed. The batch passes only if there were enough labels or events to
    # reveal a fault, such as half as many events as expected.
    if n_labels < _LEAST_LABELS:
        return Verdict.NOT_CHECKED
    if scores or any(level.would_show_halving for level in levels):
        return Verdict.PASSED
    findings.append("Too few events are expected so far to judge their number.")
    return Verdict.NOT_CHECKED


def _advise_on_level(served: Any, noun: Noun) -> str:
    """Say what a failed level means, which depends on how the rows were predicted."""
    if hasattr(served, "adaptation_"):
        cause = "The level is not the one that the model was adapted to."
    elif served._batch.is_known:
        cause = f"The level is not the one that the model learnt for this {noun}."
    else:
        cause = (
            f"The rows are predicted as from a new {noun}, whose own level the model "
            "has not learnt. That is common, and need not be a fault in the rows."
        )
    return (
        f"{cause} If the labels are complete and recorded as in training, run adapt on "
        f"this {noun}'s labelled rows to correct the level. Then check the adapted "
        "model."
    )
