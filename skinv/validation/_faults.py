"""What is wrong with the best model: as a whole, in a few rows, or in some places."""

from itertools import islice
from typing import Any

import numpy as np
from scipy import stats

from .._core._text import format_number, in_words, printable
from .._outcomes import evaluator_of, wording_of
from .._reporting._page import Table
from ..metrics._names import everyday
from ..shortcuts import ShortcutReport
from ._contrast import NOTABLE_LEVEL, level_test
from ._evidence import HeldOutResults
from ._findings import Finding

MOST_NAMED = 3
_WHOLE_RISK, _SLOPES, _CLEAR = 0.003, (0.8, 1.25), 3
_MOST_ROWS, _MOST_SITES = 0.5, 0.7


def level_fault(evidence: HeldOutResults, has_odd_levels: bool) -> int:
    """Return 1 if predictions run too high as a whole, -1 if too low, and else 0."""
    record, best, sites = evidence.record, evidence.best, evidence.sites
    (size,), (is_clear,) = level_test(record, best, sites.as_one(), _WHOLE_RISK)
    each = level_test(record, best, sites, _WHOLE_RISK)[0][sites.is_counted]
    is_general = (
        not has_odd_levels
        or np.mean(np.sign(size) * each > NOTABLE_LEVEL / 2) > _MOST_SITES
        or _excludes_the_ideal(evidence, evaluator_of(evidence.outcome).calibration[0])
    )
    return int(np.sign(size)) if is_clear and is_general else 0


def slope_fault(evidence: HeldOutResults) -> float | None:
    """Return the pooled calibration slope, if it is clearly and notably off."""
    metric = evaluator_of(evidence.outcome).calibration[1]
    slope = evidence.forecast(evidence.best, metric).estimate
    if not (slope < _SLOPES[0] or slope > _SLOPES[1]):
        return None
    found = evidence.measures[evidence.best][metric]
    known = found.known(evidence.sites.is_counted)
    gaps = np.sign(slope - 1) * (found.values[known] - 1)
    weights = 1 / found.variances[known].clip(1e-30)
    is_clear = weights @ gaps > _CLEAR * np.sqrt(weights.sum())
    misfit = weights @ (gaps - np.average(gaps, weights=weights)) ** 2
    is_alike = stats.chi2.sf(misfit, len(gaps) - 1) > 0.05
    is_general = is_alike or np.all(gaps > 0.1) or _excludes_the_ideal(evidence, metric)
    return slope if is_clear and is_general else None


def _excludes_the_ideal(evidence: HeldOutResults, metric: str) -> bool:
    pooled, ideal = evidence.forecast(evidence.best, metric), evidence.about(metric)
    return not pooled.estimate_low <= (ideal.reference or 0) <= pooled.estimate_high


def describe_calibration(
    evidence: HeldOutResults, level: int, slope: float | None
) -> list[Finding]:
    outcome, faults = evidence.outcome, []
    if level:
        observed, expected = evidence.record.observed_expected(evidence.best)
        is_alike = (level * evidence.sites.mean(expected - observed) > 0)[
            evidence.sites.is_counted
        ]
        where = " almost everywhere" if is_alike.mean() > 0.8 else " on the whole"
        where = " everywhere" if is_alike.all() else where
        (had,), (predicted,) = evidence.record.levels(
            evidence.best, evidence.sites.as_one()
        )
        faults.append(
            f"too {'high' if level > 0 else 'low'}{where * (len(evidence.sites) > 1)} "
            f"({levels_in_words(evidence, predicted, had)})"
        )
    if slope is not None:
        faults.append(
            f"too {'extreme' if slope < 1 else 'close to the average'} (a calibration "
            f"slope of {slope:.2f}, where 1 is right)"
        )
    text = f"The {wording_of(outcome).predictions} of {evidence.best} are "
    return [Finding("calibration", f"{text}{', and '.join(faults)}.")] if faults else []


def levels_in_words(evidence: HeldOutResults, predicted: float, observed: float) -> str:
    if np.isnan(observed):
        return "the figures are withheld"
    return "{} predicted, {} observed".format(
        *wording_of(evidence.outcome).format(predicted, observed)
    )


def describe_wild_rows(evidence: HeldOutResults) -> list[Finding]:
    record, best = evidence.record, evidence.best
    losses = record.outcome.loss(record.target, record.prediction(best))
    if not len(wild := record.outcome.loss.outliers(losses)):
        return []
    rows = "A single row makes" if len(wild) == 1 else f"Just {len(wild)} rows make"
    text = (
        f"{rows} up {losses[wild].sum() / losses.sum():.0%} of the "
        f"{wording_of(record.outcome).loss}, so look for a mistake there: "
        f"{name_rows(record.rows[wild])}."
    )
    return [Finding("rows", text)]


def name_rows(rows: Any) -> str:
    return f"position{'s' * (len(rows) > 1)} {in_words(map(str, rows), 6)}, from 0"


def odd_levels(diagnosis: Table, level: str) -> list[int]:
    """Return the places of the environments with that fault, furthest off first."""
    gaps = {
        i: abs(row["predicted"] - row["observed"])
        for i, row in enumerate(diagnosis)
        if row.get("level") == level
    }
    return sorted(gaps, key=gaps.__getitem__, reverse=True)


def describe_environments(
    evidence: HeldOutResults, diagnosis: Table, columns: Table
) -> list[Finding]:
    """Put into words what the `diagnosis` marks, which the plots draw too."""
    keys, label = evidence.sites.keys, everyday(evidence.headline)[0]
    broken = [row for row in columns if row["share"] >= _MOST_ROWS]

    def places(chosen: list[int], details: list[str]) -> str:
        # The first may have a plain cause.
        if causes := [row for row in broken if row["environment"] == keys[chosen[0]]]:
            details[0] += "; {column} is {problem} there".format(**causes[0])
        pairs = zip(chosen, details, strict=True)
        return in_words((f"{evidence.name(i)} ({d})" for i, d in pairs), MOST_NAMED)

    findings, parts, named = [], [], []
    for level, verb in [("too low", "underestimates"), ("too high", "overestimates")]:
        if chosen := odd_levels(diagnosis, level):
            pairs = (
                (diagnosis[i]["predicted"], diagnosis[i]["observed"]) for i in chosen
            )
            details = [levels_in_words(evidence, *pair) for pair in pairs]
            what = wording_of(evidence.outcome).level
            parts.append(f"{verb} {what} in {places(chosen, details)}")
            named += [keys[i] for i in chosen]
    if parts:
        findings.append(Finding("level", f"The model {', and '.join(parts)}.", named))
    has_levels = "level" in diagnosis[0]
    scatter = _describe_scatter(evidence) if has_levels and not parts else []
    if worse := [i for i, row in enumerate(diagnosis) if row["score"]]:
        direction = evidence.about(evidence.headline).direction
        worse.sort(key=lambda i: direction * diagnosis[i]["own score"])
        details = [format_number(diagnosis[i]["own score"]) for i in worse]
        others = format_number(diagnosis[worse[0]]["others' score"])
        text = (
            f"The model's {label} is clearly worse in {places(worse, details)}, "
            f"against {others} for the others pooled."
        )
        findings.append(Finding("score", text, [keys[i] for i in worse]))
    if not findings and any(np.isfinite(row["others' score"]) for row in diagnosis):
        scores = [r["own score"] for r in diagnosis if np.isfinite(r["others' score"])]
        text = (
            f"The {label} runs from {format_number(min(scores))} to "
            f"{format_number(max(scores))}, but no environment is clearly worse than "
            "the others"
        )
        if has_levels and not scatter:
            level = wording_of(evidence.outcome).level
            text += f", and in none is {level} clearly further off"
        findings.append(Finding("quiet", f"{text}."))
    return findings + scatter + _describe_columns(evidence, broken)


def _describe_scatter(evidence: HeldOutResults) -> list[Finding]:
    """Tell where more levels are off than chance allows, though none stands out."""
    metric = evaluator_of(evidence.outcome).calibration[0]
    found = evidence.measures[evidence.best][metric]
    known = found.known(evidence.sites.is_counted)
    ideal = evidence.about(metric).reference or 0
    n_off = np.sum(((found.low > ideal) | (found.high < ideal))[known])
    if stats.binom.sf(n_off - 1, known.sum(), 0.05) > _WHOLE_RISK:
        return []
    text = (
        f"The 95% interval of {everyday(metric)[0]} excludes {ideal:g} in {n_off} of "
        f"{known.sum()} environments, which is more than chance allows."
    )
    return [Finding("quiet", text)]


def _describe_columns(evidence: HeldOutResults, broken: Table) -> list[Finding]:
    if not broken:
        return []
    broken = sorted(broken, key=lambda row: -row["share"])
    cases = (
        f"{row['column']} is {row['problem']} in {row['share']:.0%} of the rows of "
        + evidence.named(row["environment"])
        for row in broken
    )
    text = f"These gaps or values stand out: {', and '.join(islice(cases, 2))}"
    text += f" (2 of {len(broken):,} such cases)." if len(broken) > 2 else "."
    return [Finding("column", text, dict.fromkeys(r["environment"] for r in broken))]


def describe_shortcuts(report: ShortcutReport | None) -> list[Finding]:
    if report is None or not report.found:
        return []
    first, *others = report.tables["shortcuts"]
    low, high = first["lowest link"], first["highest link"]
    links = "" if np.isnan(low) else f" (a correlation of {low:.2f} to {high:.2f})"
    text = (
        f"The link of {printable(first['columns'])} to the target changes between "
        f"environments{links}"
        + ", so it may be a shortcut that fails in a new one"
        + (
            f"; {len(others)} more follow{'s' * (len(others) == 1)} below."
            if others
            else "."
        )
    )
    return [Finding("reversed shortcut" if first["reverses"] else "shortcut", text)]
