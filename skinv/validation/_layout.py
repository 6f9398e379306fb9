"""The sections of a validation's page."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._outcomes import Survival, evaluator_of
from .._reporting import _page as page
from ..metrics._names import everyday
from . import _shown as shown
from ._plot_calibration import EnvironmentCalibrationDisplay, PooledCalibrationDisplay
from ._plot_decisions import DecisionCurveDisplay
from ._plot_incidence import IncidenceDisplay
from ._plot_scores import ForestDisplay, ModelComparisonDisplay

if TYPE_CHECKING:
    from ._result import Validation

_METRICS_AT_ONCE = 4
_LEFT_TO_AUTHORS = (
    "For TRIPOD+AI and TRIPOD-Cluster, add what the data can't tell: their source and "
    "dates, who was eligible, how the outcome and the columns were measured, why the "
    "sample is of this size, the intended use, and ethics, funding and registration."
)


def sections(report: "Validation") -> list[str]:
    rows = report.tables["findings"]
    parts = [
        page.paragraph(report._subject),
        page.findings(row["finding"] for row in rows if row["kind"] != "data"),
        page.warnings_box([row["finding"] for row in rows if row["kind"] == "data"]),
    ]
    has_several = len(report._evidence.sites) > 1
    for title, content in {
        "The forecast" if has_several else "The scores": _forecast(report),
        "Calibration: can the predictions be taken at face value?": _calibration(
            report
        ),
        "Decision curve: is it worth acting on?": _decisions(report),
        "Comparison": _comparison(report),
        "Subgroups": _subgroups(report),
        "Participants": _participants(report),
        "How the environments differ": _shift(report) if has_several else [],
        "Shortcuts: what might stop working": _shortcuts(report),
        "Every environment": _environments(report) if has_several else [],
        "Methods": [
            *map(page.paragraph, [*report.methods.split("\n\n"), _LEFT_TO_AUTHORS])
        ],
    }.items():
        parts += [page.section(title, *content)] if content else []
    return parts


def _figure(display: Any, report: "Validation", height: float, caption: str) -> str:
    draw = partial(display.from_validation, report)
    return page.figure(lambda ax: draw(ax=ax), (page.WIDTH, height), caption)


def _has_curves(report: "Validation") -> bool:
    return len(shown.withheld_environments(report)) < len(report._evidence.sites)


def _forecast(report: "Validation") -> list[str]:
    evidence = report._evidence
    label, n = everyday(evidence.headline)[0], len(evidence.sites)
    readings = {
        everyday(k)[0]: m.reading
        for k, m in evaluator_of(evidence.outcome).metrics.items()
    }
    table = page.table(
        [
            row | {"how to read it": readings.get(row["metric"], "")}
            for row in shown.forecast(report)
        ]
    )
    scores = [row[label] for row in report._public["environments"]]
    if n == 1 or np.isnan(scores).all():
        return [table]
    drawn = " (150 of them, evenly from lowest to highest)" if n > 150 else ""
    caption = (
        f"The {label} of {report.best_model} in each environment that it had not seen"
        f"{drawn}. The bottom line is the range to expect in a new one like them."
    )
    if evidence.headline == "roc_auc":
        caption += " An AUC of 0.5 is guessing, and 1 is a perfect ranking."
    spread = "The spread is the standard deviation between environments, without noise."
    forest = _figure(ForestDisplay, report, ForestDisplay._height(n), caption)
    return [forest, table, page.paragraph(spread)]


def _calibration(report: "Validation") -> list[str]:
    evidence = report._evidence
    if not evidence.record.predicts(report.best_model):
        return []
    caption = (
        "All rows together. Above the dotted line the model predicts too little, and "
        "below it too much. The bars show where its predictions lie."
    )
    parts = [_figure(PooledCalibrationDisplay, report, 3.6, caption)]
    if len(evidence.sites) > 1 and _has_curves(report):
        caption = (
            "Each point is a group of rows with like predictions in one environment."
        )
        if len(evidence.sites) > 80:
            caption += " The 80 largest environments are drawn."
        if any(row["level"] for row in report.tables["diagnosis"]):
            caption += " Those in colour are furthest off among the clearly misjudged."
        parts.append(_figure(EnvironmentCalibrationDisplay, report, 3.6, caption))
    return parts


def _decisions(report: "Validation") -> list[str]:
    evidence = report._evidence
    if evidence.record.events is None or not evidence.record.predicts(
        report.best_model
    ):
        return []
    caption = (
        "Choose the risk at which you would act. The model is worth using if its curve "
        "lies above both acting on all and acting on none there. A net benefit of 0.1 "
        "is as good as finding 10 cases in 100 rows with no false alarm."
    )
    display = DecisionCurveDisplay._for_a_page(report)
    curve = page.figure(display.plot, (page.WIDTH, 3), caption)
    return [curve, page.table(shown.thresholds(report))]


def _comparison(report: "Validation") -> list[str]:
    label, rows = everyday(report._evidence.criterion)[0], report.tables["comparison"]
    caption = (
        "Right of the dotted line, the first model is the better. A line that crosses "
        "it leaves that open."
    )
    parts = [page.table(shown.comparison(report))]
    if (n_drawn := sum(row["metric"] == label for row in rows)) > 1:
        height = 0.8 + 0.26 * n_drawn
        parts.insert(0, _figure(ModelComparisonDisplay, report, height, caption))
    if any(row["verdict"].endswith("each") for row in rows):
        parts.append(
            page.paragraph(
                "“In each” holds for these environments, as does its interval. They "
                "are too few to show that it will hold in a new one."
            )
        )
    if optimism := shown.optimism(report):
        text = (
            "An ordinary shuffled split tests a model on rows from the environments "
            "that it was trained on. This is what it would have promised, beside the "
            "held-out environments' mean by size."
        )
        parts += [page.paragraph(text), page.table(optimism)]
    return parts


def _in_parts(report: "Validation") -> list[list[str]]:
    """Split the metrics into tables that fit the page: scores, and then levels."""
    evidence = report._evidence
    metrics = list(evidence.measures[report.best_model])
    levels = [metric for metric in metrics if not evidence.about(metric).direction]
    scores = [metric for metric in metrics if metric not in levels]
    starts = range(0, len(scores), _METRICS_AT_ONCE)
    return [
        *(scores[i : i + _METRICS_AT_ONCE] for i in starts),
        *filter(None, [levels]),
    ]


def _subgroups(report: "Validation") -> list[str]:
    if not report.tables["subgroups"]:
        return []
    text = (
        f"The scores of {report.best_model} with their 95% intervals, over the rows of "
        "all environments. A narrow band of a strong predictor has a lower AUC or R2 "
        "by nature, since its rows are more alike."
    )
    parts = [
        m
        for m in _in_parts(report)
        if set(m) & set(evaluator_of(report._evidence.outcome).metrics)
    ]
    return [
        page.paragraph(text),
        *(page.table(shown.subgroups(report, m)) for m in parts),
    ]


def _participants(report: "Validation") -> list[str]:
    by_site, by_column = shown.participants(report)
    text = "The columns that go most with the target are shown here, and all below."
    parts = [page.paragraph(text)] if by_column else []
    parts += filter(None, map(page.table, (by_site, by_column)))
    if isinstance(report._evidence.outcome, Survival) and _has_curves(report):
        caption = (
            "The share who have had the event, allowing for censoring. A curve ends "
            "where fewer than five rows are left."
        )
        parts.append(_figure(IncidenceDisplay, report, 3.4, caption))
    return parts


def _shift(report: "Validation") -> list[str]:
    # The next section speaks of the links.
    facts = report.shift._facts[1:4] if report.shift else []
    parts = [page.findings(facts)] if facts else []
    if rows := shown.levels(report):
        text = "The environments follow, with the worst score first."
        if "level" in rows[0]:
            text += (
                " The loss from the level is the share that would go if all "
                "predictions there were shifted to the local average, which takes a "
                "few local labels."
            )
        parts += [page.paragraph(text), page.table(rows)]
    return parts


def _shortcuts(report: "Validation") -> list[str]:
    if report.shortcuts is None:
        return []
    # Any confounding has been told of at the top.
    news = [text for text in report.shortcuts.findings if text not in report.findings]
    return [page.findings(news), *report.shortcuts._overview()]


def _environments(report: "Validation") -> list[str]:
    text = (
        f"The scores of {report.best_model} with their 95% intervals, worst first. A "
        "blank is withheld, or undefined there for too few rows or classes."
    )
    tables = (shown.by_environment(report, metrics) for metrics in _in_parts(report))
    return [page.paragraph(text), *map(page.table, tables)]
