"""Turn the evidence into a `Validation`: its tables, findings and methods."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from ... import __version__
from ..._core._text import format_number, in_words, printable
from ..._reporting._page import Table
from ...metrics._calibration import ByEnvironment
from ...metrics._measures import Measures
from ...metrics._names import everyday
from ...shortcuts import ShortcutReport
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
    *,
    predictions: dict[str, Any],
    target: Any,
    groups: Any,
    design: str,
    notes: list[str],
    shuffled: dict[str, Measures] | None = None,
    columns: Table | None = None,
    shortcuts: ShortcutReport | None = None,
    **more: Any,
) -> Validation:
    """`design` opens the methods. Of `target` and `groups`, only names are read."""
    evidence.best = choose_best(evidence)
    comparison, levels = compare_models(evidence), diagnose_levels(evidence)
    optimism = measure_optimism(evidence, shuffled or {})
    by_model = {model: _environments(evidence, model) for model in evidence.measures}
    findings = [
        recommend(evidence, comparison),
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
        predictions=predictions,
        methods=f"{design} {_methods(evidence)}",
        _evidence=evidence,
        _subject=_subject(evidence, target, groups),
        shortcuts=shortcuts,
        **more,
    )


def _environments(evidence: _Evidence, model: str) -> Table:
    each = ByEnvironment(evidence.index)
    columns: dict[str, Any] = {"size": each.sizes}
    if evidence.n_classes > 2:
        shares = each.mean(evidence.is_class).T
        names = (f"share of {printable(name)}" for name in evidence.classes)
        columns |= zip(names, shares, strict=True)
    else:
        columns["prevalence" if evidence.n_classes else "mean"] = each.mean(evidence.y)
    for metric, found in evidence.measures[model].items():
        label = everyday(metric)[0]
        columns[label] = found.values
        columns[f"{label} low"], columns[f"{label} high"] = found.low, found.high
    rows = zip(
        evidence.environments, *(c.tolist() for c in columns.values()), strict=True
    )
    return [dict(zip(["environment", *columns], row, strict=True)) for row in rows]


def _forecasts(evidence: _Evidence) -> Table:
    counts = evidence.counts
    return [
        {"model": model, "metric": everyday(metric)[0], **forecast._asdict()}
        for model, measures in evidence.measures.items()
        for metric, found in measures.items()
        if (forecast := found.forecast(counts, 0.9)).n_environments
    ]


def _describe_forecast(evidence: _Evidence) -> list[str]:
    metric, found = evidence.find(None, None)
    forecast = found.forecast(evidence.counts, 0.9)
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
    reasons = {
        "for too few rows": ~evidence.counts,
        f"where too few rows or classes leave the {everyday(metric)[0]} undefined": (
            evidence.counts & ~found.known(evidence.counts)
        ),
    }
    names = {
        reason: in_words(map(evidence.name, np.flatnonzero(mask)))
        for reason, mask in reasons.items()
    }
    return [f"The forecast leaves out {n}, {why}." for why, n in names.items() if n]


def _subject(evidence: _Evidence, target: Any, groups: Any) -> str:
    """Say what was predicted, in the user's own words where the columns have names."""
    outcome, place = (getattr(each, "name", None) for each in (target, groups))
    outcome = printable(outcome) if outcome else "the target"
    if evidence.n_classes == 2:
        outcome = f"the risk that {outcome} is {printable(evidence.classes[1])}"
    elif evidence.n_classes:
        outcome += f" ({evidence.n_classes} classes)"
    return (
        f"{evidence.best} predicts {outcome}. It was tested on {len(evidence.y):,} "
        f"rows in {len(evidence.environments):,} environments"
        + (f", which are the values of {printable(place)}." if place else ".")
    )


def _methods(evidence: _Evidence) -> str:
    if not evidence.n_classes:
        measured = (
            "Standard errors are by the delta method, and RMSE, MAE and 1 - R2 were "
            "pooled as logarithms."
        )
    else:
        measured = (
            "The AUC's variance is DeLong's, steadied by Newcombe's formula where "
            "cases are few. AUC and accuracy (as logits) and observed/expected (as a "
            "logarithm) have Wilson intervals, and were pooled by penalised "
            "quasi-likelihood. Log loss and Brier score were pooled as logarithms."
        )
    if evidence.n_classes > 2:
        measured += (
            " The AUC is the mean of each class against the rest, and calibration is "
            "that of the likeliest class."
        )
    choice = (len(evidence.own) > 1) * (
        f" {evidence.best} was chosen from {len(evidence.own)} models on these same "
        "results, which flatters it a little."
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
