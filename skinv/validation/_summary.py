"""Turn the evidence into a `Validation`: its tables, findings and methods."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from .. import __version__
from .._core._checks import count_rows
from .._core._text import format_number, in_words, printable
from .._outcomes import Measures
from .._reporting._page import Table
from ..metrics._names import everyday
from ..shift import ShiftDescription
from ..shift._labels import Labels
from ..shortcuts import ShortcutReport
from ._compare import (
    choose_best,
    compare_models,
    describe_optimism,
    measure_optimism,
    recommend,
    too_few,
)
from ._evidence import _Evidence
from ._faults import describe_levels, describe_worst, diagnose_levels
from ._result import Validation

_MEANINGS = {
    "roc_auc": " An AUC of 0.5 is guessing, and 1 is a perfect ranking.",
    "root_mean_squared_error": " The RMSE is the typical size of an error.",
}


def summarise(
    evidence: _Evidence,
    y: Any,
    groups: Any,
    design: str,
    notes: Sequence[str] = (),
    shuffled: dict[str, Measures] | None = None,
    *,
    columns: Table | None = None,
    shift: ShiftDescription | None = None,
    shortcuts: ShortcutReport | None = None,
) -> Validation:
    """`design` opens the methods. `y` and `groups` are the user's, with their names."""
    evidence.best = choose_best(evidence)
    comparison, levels = compare_models(evidence), diagnose_levels(evidence)
    optimism = measure_optimism(evidence, shuffled or {})
    by_model = {model: _environments(evidence, model) for model in evidence.measures}
    findings = [
        recommend(evidence),
        *_describe_forecast(evidence),
        *notes,
        *describe_optimism(evidence, optimism),
        *describe_levels(evidence, levels),
        *describe_worst(evidence, levels, columns or []),
        *_describe_shortcuts(shortcuts),
        *_describe_gaps(evidence),
    ]
    tables = {
        "environments": by_model[evidence.best],
        "forecast": _forecasts(evidence),
        "comparison": comparison,
        "optimism": optimism,
        "diagnosis": levels,
        "columns": columns or [],
        "all models": [{"model": m, **row} for m in by_model for row in by_model[m]],
    }
    return Validation(
        findings,
        tables,
        best_model=evidence.best,
        predictions={
            m: evidence.record.in_row_order(m, count_rows(y)) for m in by_model
        },
        methods=f"{design} {_methods(evidence)}",
        _evidence=evidence,
        _subject=_subject(evidence, y, groups),
        shortcuts=shortcuts,
        shift=shift,
    )


def _environments(evidence: _Evidence, model: str) -> Table:
    rows = Labels(evidence.outcome, evidence.record.target, evidence.sites).table(
        short=True
    )
    for metric, found in evidence.measures[model].items():
        keys = [everyday(metric)[0] + end for end in ("", " low", " high")]
        values = np.column_stack([found.values, found.low, found.high]).tolist()
        for row, each in zip(rows, values, strict=True):
            row.update(zip(keys, each, strict=True))
    return rows


def _forecasts(evidence: _Evidence) -> Table:
    return [
        {"model": model, "metric": everyday(metric)[0], **forecast._asdict()}
        for model, measures in evidence.measures.items()
        for metric, found in measures.items()
        if (forecast := evidence.forecast(found)).n_environments
    ]


def _describe_forecast(evidence: _Evidence) -> list[str]:
    metric, found = evidence.find(None, None)
    forecast = evidence.forecast(found)
    estimate, low, high = map(format_number, forecast[:3])
    text = (
        f"In a new environment, expect the {everyday(metric)[0]} of {evidence.best} to "
        f"be about {estimate}"
    )
    if found.scale == "log" and 0 < 1000 * forecast.low < forecast.high < np.inf:
        text += ", though the environments differ too much for a useful range"
    elif forecast.n_environments > 2:
        text += f", and between {low} and {high} in nine environments out of ten"
    caveat = too_few(forecast.n_environments)
    return [f"{text}.{_MEANINGS.get(metric, '')}", *filter(None, [caveat])]


def _describe_shortcuts(report: ShortcutReport | None) -> list[str]:
    if report is None or not report.found:
        return []
    return [
        f"The link of {in_words(map(printable, report.columns), 3)} to the target "
        "changes between environments. Held-out scores can't show what a reversal of "
        "such a link would do, unless one of these environments reverses it."
    ]


def _describe_gaps(evidence: _Evidence) -> list[str]:
    """Name the environments that the forecast leaves out."""
    metric, found = evidence.find(None, None)
    counts = evidence.sites.counts
    reasons = {
        "for too few rows": ~counts,
        f"where too few rows or classes leave the {everyday(metric)[0]} undefined": (
            counts & ~found.known(counts)
        ),
    }
    names = {
        reason: in_words(map(evidence.name, np.flatnonzero(mask)))
        for reason, mask in reasons.items()
    }
    return [f"The forecast leaves out {n}, {why}." for why, n in names.items() if n]


def _subject(evidence: _Evidence, y: Any, groups: Any) -> str:
    """Say what was predicted, in the user's own words where the columns have names."""
    target, place = (getattr(each, "name", None) for each in (y, groups))
    subject = evidence.outcome.subject(printable(target) if target else "the target")
    return (
        f"{evidence.best} predicts {subject}. It was tested on "
        f"{len(evidence.record.rows):,} rows in {len(evidence.sites):,} environments"
        + (f", which are the values of {printable(place)}." if place else ".")
    )


def _methods(evidence: _Evidence) -> str:
    measured, choice = evidence.outcome.words.methods, ""
    if len(evidence.own) > 1:
        choice = (
            f" {evidence.best} was chosen from {len(evidence.own)} models on these "
            "same results, which flatters it a little."
        )
    libraries = (
        f"{name} {version(name)}" for name in ("scikit-learn", "scipy", "numpy")
    )
    return (
        f"Performance was measured in each environment, with 95% intervals. {measured} "
        "Pooling was by random-effects meta-analysis (Debray et al., BMJ 2017), with "
        "REML for the variance between environments, the truncated Knapp-Hartung error "
        "of the mean, and 90% prediction intervals from a t distribution with two "
        "degrees of freedom fewer than there are environments. Models were compared by "
        f"their {everyday(evidence.criterion)[0]} in paired t-tests over environments, "
        "and intervals and verdicts carry Bonferroni's correction for the number of "
        f"models.{choice} The software was skinv {__version__}, {', '.join(libraries)} "
        f"and Python {platform.python_version()}."
    )
