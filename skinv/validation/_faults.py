"""Findings on what is wrong with a validation's best model.

A fault may be general (miscalibration), lie in a few rows (outliers of the loss), lie
in some environments (as `_diagnosis.py` has tested), or be a shortcut. `summarise`
calls each ``describe_*`` function, which returns no finding if there is no such fault.

*Calibration in the large*, here the "level", compares the mean prediction with the mean
outcome. The *calibration slope* is that of the outcome regressed on the prediction:
under 1 the predictions are too extreme, and over 1 too close to the average.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._core._text import format_number, in_words, printable
from .._core._types import Indices
from .._outcomes import evaluator_of, wording_of
from .._reporting._noun import Noun
from .._reporting._tables import Table
from ..metrics._names import metric_label
from ..shortcuts import ShortcutReport
from ._diagnosis import NOTABLE_LEVEL, Level, level_test, with_level
from ._evidence import HeldOutResults
from ._findings import MOST_NAMED, Finding, Kind

# The values below are round numbers. They were chosen with `benchmarks.verdicts` in
# view, which counts the false alarms and the planted faults that are missed.
# A general fault must be three standard errors from 0, which has this p-value.
_GENERAL_Z = 3
_GENERAL_ALPHA = 0.003
# Calibration slopes that are near enough to 1: a factor of 1.25 either way.
_LEAST_GOOD_SLOPE = 0.8
_GREATEST_GOOD_SLOPE = 1.25
# A fault is general if this share of the environments has a level that is off that way,
# or if every slope is off by this much.
_MOST_ENVIRONMENTS = 0.7
_SHARED_SLOPE_GAP = 0.1
# A column's gaps or strange values get a finding once this share of an environment's
# rows has them. The tables list smaller shares too.
_MOST_ROWS = 0.5


class Miscalibration(NamedTuple):
    """How the best model's predictions are off in general, if they are."""

    level: Level = Level.NO_FAULT
    slope: float | None = None  # the pooled calibration slope, if it is off

    @property
    def exists(self) -> bool:
        return self.level is not Level.NO_FAULT or self.slope is not None


def general_level_fault(evidence: HeldOutResults, has_wrong_levels: bool) -> Level:
    """Test the level of all rows together.

    If single environments have wrong levels, those alone may tip the whole. The fault
    is then general only if most environments share it, or the meta-analysis shows it.
    """
    record = evidence.record
    best = evidence.best
    sites = evidence.sites
    (distance,), (is_fault,) = level_test(record, best, sites.as_one(), _GENERAL_ALPHA)
    if not is_fault:
        return Level.NO_FAULT
    if has_wrong_levels:
        distances, _ = level_test(record, best, sites, _GENERAL_ALPHA)
        shares_it = np.sign(distance) * distances[sites.is_counted] > NOTABLE_LEVEL / 2
        metric, _ = evaluator_of(evidence.outcome).calibration
        is_shared = shares_it.mean() > _MOST_ENVIRONMENTS
        if not (is_shared or _excludes_the_ideal(evidence, metric)):
            return Level.NO_FAULT
    return Level.TOO_HIGH if distance > 0 else Level.TOO_LOW


def general_slope_fault(evidence: HeldOutResults) -> float | None:
    """Return the pooled calibration slope, if it is clearly and notably off."""
    _, metric = evaluator_of(evidence.outcome).calibration
    slope = evidence.forecast(evidence.best, metric).estimate
    if np.isnan(slope) or _LEAST_GOOD_SLOPE <= slope <= _GREATEST_GOOD_SLOPE:
        return None

    # How far each environment's slope is off, in the direction of the pooled one.
    slopes = evidence.measures[evidence.best][metric]
    known = slopes.known(evidence.sites.is_counted)
    gaps = np.sign(slope - 1) * (slopes.values[known] - 1)
    weights = 1 / slopes.variances[known].clip(1e-30)
    # A fixed-effect test, as a random-effects one has little power with few of them.
    is_significant = weights @ gaps > _GENERAL_Z * np.sqrt(weights.sum())

    # That test may be carried by one environment, unless Cochran's Q finds them alike.
    q = weights @ (gaps - np.average(gaps, weights=weights)) ** 2
    are_alike = stats.chi2.sf(q, len(gaps) - 1) > 0.05
    are_all_off = np.all(gaps > _SHARED_SLOPE_GAP)
    is_general = are_alike or are_all_off or _excludes_the_ideal(evidence, metric)
    return slope if is_significant and is_general else None


def _ideal(evidence: HeldOutResults, metric: str) -> float:
    reference = evidence.about(metric).reference
    return 0 if reference is None else reference


def _excludes_the_ideal(evidence: HeldOutResults, metric: str) -> bool:
    """Tell whether the pooled value's 95% interval leaves out perfect calibration."""
    pooled = evidence.forecast(evidence.best, metric)
    return not pooled.estimate_low <= _ideal(evidence, metric) <= pooled.estimate_high


def describe_calibration(
    evidence: HeldOutResults, fault: Miscalibration
) -> list[Finding]:
    if not fault.exists:
        return []
    parts = []
    if fault.level is not Level.NO_FAULT:
        parts.append(_describe_general_level(evidence, fault.level))
    if fault.slope is not None:
        how = "extreme" if fault.slope < 1 else "close to the average"
        parts.append(
            f"too {how} (a calibration slope of {fault.slope:.2f}, where 1 is right)"
        )
    predictions = wording_of(evidence.outcome).predictions
    text = f"The {predictions} of {evidence.best} are {', and '.join(parts)}."
    return [Finding(Kind.CALIBRATION, text)]


def _describe_general_level(evidence: HeldOutResults, level: Level) -> str:
    sites = evidence.sites
    (observed,), (predicted,) = evidence.record.levels(evidence.best, sites.as_one())
    figures = levels_in_words(evidence, predicted, observed)
    if len(sites) == 1:
        return f"{level} ({figures})"

    outcomes, predictions = evidence.record.observed_expected(evidence.best)
    errors = sites.mean(predictions - outcomes)[sites.is_counted]
    shares_it = errors > 0 if level is Level.TOO_HIGH else errors < 0
    if shares_it.all():
        where = "everywhere"
    elif shares_it.mean() > 0.8:
        where = "almost everywhere"
    else:
        where = "on the whole"
    return f"{level} {where} ({figures})"


def levels_in_words(evidence: HeldOutResults, predicted: float, observed: float) -> str:
    """Return "12% predicted, 30% observed". NaN stands for a withheld figure."""
    if np.isnan(observed):
        return "the figures are withheld"
    shown = wording_of(evidence.outcome).format(predicted, observed)
    return f"{shown[0]} predicted, {shown[1]} observed"


def describe_outliers(evidence: HeldOutResults) -> list[Finding]:
    """Name a few rows that make up much of the loss, as a mistyped target would."""
    record = evidence.record
    losses = record.outcome.loss(record.target, record.prediction(evidence.best))
    outliers = record.outcome.loss.outliers(losses)
    if not len(outliers):
        return []
    rows_make = f"Just {len(outliers)} rows make"
    if len(outliers) == 1:
        rows_make = "A single row makes"
    text = (
        f"{rows_make} up {losses[outliers].sum() / losses.sum():.0%} of the "
        f"{wording_of(record.outcome).loss}, so look for a mistake there: "
        f"{name_rows(record.rows[outliers])}."
    )
    return [Finding(Kind.ROWS, text)]


def name_rows(rows: Indices) -> str:
    word = "positions" if len(rows) > 1 else "position"
    return f"{word} {in_words(map(str, rows), 6)}, from 0"


def describe_environments(
    evidence: HeldOutResults, diagnosis: Table, odd_columns: Table
) -> list[Finding]:
    """Put the table ``"diagnosis"`` into words.

    `odd_columns` is the table ``"columns"``: those that are missing in an environment,
    or lie outside the range of the others.
    """
    broken = [row for row in odd_columns if row["share"] >= _MOST_ROWS]
    levels = _describe_levels(evidence, diagnosis, broken)
    scores = _describe_scores(evidence, diagnosis, broken)
    findings = levels + scores

    were_levels_tested = "level" in diagnosis[0]
    scatter = []
    if were_levels_tested and not levels:
        scatter = _describe_scattered_levels(evidence)
    if not findings:
        are_levels_fine = were_levels_tested and not scatter
        findings = _describe_no_fault(evidence, diagnosis, are_levels_fine)
    return findings + scatter + _describe_columns(evidence, broken)


def _list_environments(
    evidence: HeldOutResults, rows: Table, details: Sequence[str], broken: Table
) -> str:
    """Return "a (detail) and b (detail)", with any broken column of the first."""
    details = list(details)
    causes = [row for row in broken if row["environment"] == rows[0]["environment"]]
    if causes:
        details[0] += f"; {causes[0]['column']} is {causes[0]['problem']} there"
    entries = (
        f"{evidence.in_a_sentence(row['environment'])} ({detail})"
        for row, detail in zip(rows, details, strict=True)
    )
    return in_words(entries, MOST_NAMED)


def _describe_levels(
    evidence: HeldOutResults, diagnosis: Table, broken: Table
) -> list[Finding]:
    verbs = {Level.TOO_LOW: "underestimates", Level.TOO_HIGH: "overestimates"}
    quantity = wording_of(evidence.outcome).level
    parts = []
    named = []
    for level, verb in verbs.items():
        rows = [diagnosis[i] for i in with_level(diagnosis, level)]
        if not rows:
            continue
        details = [
            levels_in_words(evidence, row["predicted"], row["observed"]) for row in rows
        ]
        where = _list_environments(evidence, rows, details, broken)
        parts.append(f"{verb} {quantity} in {where}")
        named += [row["environment"] for row in rows]
    if not parts:
        return []
    return [Finding(Kind.LEVEL, f"The model {', and '.join(parts)}.", named)]


def _describe_scores(
    evidence: HeldOutResults, diagnosis: Table, broken: Table
) -> list[Finding]:
    rows = [row for row in diagnosis if row["score"]]
    if not rows:
        return []
    direction = evidence.about(evidence.headline).direction
    rows.sort(key=lambda row: direction * row["own score"])  # the worst first
    details = [format_number(row["own score"]) for row in rows]
    others = format_number(rows[0]["others' score"])
    text = (
        f"The model's {metric_label(evidence.headline)} is clearly worse in "
        f"{_list_environments(evidence, rows, details, broken)}, against {others} for "
        "the others pooled."
    )
    return [Finding(Kind.SCORE, text, [row["environment"] for row in rows])]


def _describe_no_fault(
    evidence: HeldOutResults, diagnosis: Table, are_levels_fine: bool
) -> list[Finding]:
    tested = [row for row in diagnosis if np.isfinite(row["others' score"])]
    if not tested:
        return []
    scores = [row["own score"] for row in tested]
    text = (
        f"The {metric_label(evidence.headline)} runs from {format_number(min(scores))} "
        f"to {format_number(max(scores))}, but no {evidence.noun} is clearly worse "
        "than the others"
    )
    if are_levels_fine:
        quantity = wording_of(evidence.outcome).level
        text += f", and in none is {quantity} clearly further off"
    return [Finding(Kind.QUIET, f"{text}.")]


def _describe_scattered_levels(evidence: HeldOutResults) -> list[Finding]:
    """Tell where more levels are off than chance allows, though none stands out."""
    metric, _ = evaluator_of(evidence.outcome).calibration
    levels = evidence.measures[evidence.best][metric]
    known = levels.known(evidence.sites.is_counted)
    ideal = _ideal(evidence, metric)
    is_off = (levels.low > ideal) | (levels.high < ideal)
    n_off = is_off[known].sum()
    # By chance, each 95% interval misses one time in twenty.
    if stats.binom.sf(n_off - 1, known.sum(), 0.05) > _GENERAL_ALPHA:
        return []
    text = (
        f"The 95% interval of {metric_label(metric)} excludes {ideal:g} in {n_off} of "
        f"{evidence.noun.count(known.sum())}, which is more than chance allows."
    )
    return [Finding(Kind.QUIET, text)]


def _describe_columns(evidence: HeldOutResults, broken: Table) -> list[Finding]:
    if not broken:
        return []
    broken = sorted(broken, key=lambda row: -row["share"])
    cases = [
        f"{row['column']} is {row['problem']} in {row['share']:.0%} of the rows of "
        f"{evidence.in_a_sentence(row['environment'])}"
        for row in broken[:2]
    ]
    text = f"These gaps or values stand out: {', and '.join(cases)}"
    if len(broken) > len(cases):
        text += f" ({len(cases)} of {len(broken):,} such cases)"
    environments = dict.fromkeys(row["environment"] for row in broken)
    return [Finding(Kind.COLUMN, f"{text}.", environments)]


def describe_shortcuts(report: ShortcutReport | None, noun: Noun) -> list[Finding]:
    """Name the strongest shortcut. The page has a section on all of them."""
    if report is None or not report.found:
        return []
    first, *others = report.tables["shortcuts"]
    text = (
        f"The association of {printable(first['columns'])} with the target changes "
        f"between {noun.plural}"
    )
    lowest = first["lowest link"]
    if not np.isnan(lowest):
        text += f" (a correlation of {lowest:.2f} to {first['highest link']:.2f})"
    text += ", so it may be a shortcut that fails in a new one"
    if others:
        verb = "follows" if len(others) == 1 else "follow"
        text += f"; {len(others)} more {verb} below"
    kind = Kind.REVERSED_SHORTCUT if first["reverses"] else Kind.SHORTCUT
    return [Finding(kind, f"{text}.")]
