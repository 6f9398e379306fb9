"""What a validation shows on its page, and in a terminal."""

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core._text import format_number, in_words, printable
from .._reporting import _page as page
from .._reporting._page import Ranged, Table
from ..metrics._names import everyday
from ._plot_calibration import DecisionCurveDisplay, EnvironmentCalibrationDisplay
from ._plot_scores import ForestDisplay, ModelComparisonDisplay

if TYPE_CHECKING:
    from ._result import Validation

_WIDTH = 7.2


def short_tables(report: "Validation") -> dict[str, Table]:
    evidence = report._evidence
    metrics = dict.fromkeys([evidence.headline, evidence.criterion])
    return {
        "forecast": _forecast(report),
        "comparison": _comparison(report),
        "environments": _by_environment(report, list(metrics)),
    }


def sections(report: "Validation") -> list[str]:
    return [
        page.paragraph(report._subject),
        page.findings(report.findings),
        _forecast_section(report),
        *_calibration_sections(report),
        _comparison_section(report),
        *_shift_sections(report),
        *_shortcut_sections(report),
        _environments_section(report),
        page.section("Methods", page.paragraph(report.methods)),
    ]


def _forecast_section(report: "Validation") -> str:
    evidence = report._evidence
    label, n = everyday(evidence.headline)[0], len(evidence.sites)
    drawn = " (150 of them, evenly from lowest to highest)" if n > 150 else ""
    readings = {
        everyday(key)[0]: m.reading for key, m in evidence.outcome.metrics.items()
    }
    forest = page.figure(
        partial(_draw, ForestDisplay, report),
        (_WIDTH, ForestDisplay._height(n)),
        f"The {label} of {report.best_model} in each environment that it had not seen"
        f"{drawn}. The bottom line is the range to expect in a new one like them.",
    )
    rows = [
        {"metric": row["metric"], "how to read it": readings.get(row["metric"], "")}
        | row
        for row in _forecast(report)
    ]
    return page.section("The forecast", forest, page.table(rows))


def _calibration_sections(report: "Validation") -> list[str]:
    evidence = report._evidence
    if not evidence.record.predicts(report.best_model):
        return []
    caption = (
        "Each point is a group of rows with like predictions in one environment. Above "
        "the dotted line the model predicts too little, and below it too much."
    )
    if len(evidence.sites) > 80:
        caption += " The 80 largest environments are drawn."
    if len(evidence.sites) > 6:
        caption += " The six furthest from the line are named."
    draw = partial(_draw, EnvironmentCalibrationDisplay, report)
    calibration = page.figure(draw, (_WIDTH, 4.2), caption)
    found = [
        page.section(
            "Calibration: are the predictions at the right level?", calibration
        )
    ]
    if evidence.outcome.has_risks:
        decisions = page.figure(
            partial(_draw, DecisionCurveDisplay, report),
            (_WIDTH, 3.2),
            "Choose the risk at which you would act. The model is worth using if its "
            "curve lies above both acting on all and acting on none there. A net "
            "benefit of 0.1 is as good as finding 10 cases in 100 rows with no false "
            "alarm.",
        )
        found.append(page.section("Decision curve: is it worth acting on?", decisions))
    return found


def _comparison_section(report: "Validation") -> str:
    evidence, comparison = report._evidence, report.tables["comparison"]
    label = everyday(evidence.criterion)[0]
    means = [
        f"{format_number(evidence.mean(model, evidence.criterion))} for {model}"
        for model in sorted(evidence.measures, key=evidence.merit, reverse=True)
    ]
    parts = [
        page.paragraph(
            f"Averaged over the environments, the {label} is {in_words(means, 30)}."
        ),
        page.figure(
            partial(_draw, ModelComparisonDisplay, report),
            (_WIDTH, 0.8 + 0.26 * len(comparison)),
            "Right of the dotted line, the first model is the better. A line that "
            "crosses it leaves open which would win in other environments.",
        ),
        page.table(_comparison(report)),
    ]
    if optimism := report.tables["optimism"]:
        parts += [
            page.paragraph(
                "An ordinary shuffled split tests a model on rows from the "
                "environments that it was trained on. This is what it would have "
                "promised:"
            ),
            page.table(
                [r | {"flatters": "yes" if r["flatters"] else ""} for r in optimism]
            ),
        ]
    return page.section("Comparison", *parts)


def _shift_sections(report: "Validation") -> list[str]:
    parts = [page.findings(report.shift._facts)] if report.shift else []
    unlike, rows = _unlike(report.tables["columns"]), []
    for i in _worst_first(report) if report.tables["diagnosis"] else []:
        found = report.tables["diagnosis"][i]
        row = {"environment": found["environment"]}
        levels = report._evidence.outcome.format(found["predicted"], found["observed"])
        row["predicted"], row["observed"] = map(Ranged, levels)
        row["level"] = found["level"]
        row["loss from the level"] = Ranged(f"{found['removable']:.0%}")
        if unlike:
            row["columns unlike the others' (share of rows)"] = unlike.get(
                found["environment"], ""
            )
        rows.append(row)
    if rows:
        parts += [
            page.paragraph(
                "The environments follow, worst first. The loss from the level is the "
                "share that would go if all predictions there were shifted to match "
                "the local average, which takes only a few local labels."
            ),
            page.table(rows),
        ]
    return [page.section("How the environments differ", *parts)] if parts else []


def _shortcut_sections(report: "Validation") -> list[str]:
    if report.shortcuts is None:
        return []
    warning = page.paragraph(
        "Held-out scores can't show what a reversal would do. A model that leans on a "
        "shortcut does well in every environment where it holds, and fails in the "
        "first where it doesn't."
    )
    found = page.findings(report.shortcuts.findings), *report.shortcuts._overview()
    return [page.section("Shortcuts: what might stop working", warning, *found)]


def _environments_section(report: "Validation") -> str:
    metrics = list(report._evidence.measures[report.best_model])
    levels = [
        metric for metric in metrics if not report._evidence.about(metric).direction
    ]
    groups = [[metric for metric in metrics if metric not in levels], levels]
    if len(metrics) <= 7 and len(report._evidence.sites) > 12:
        groups = [metrics]
    return page.section(
        "Every environment",
        page.paragraph(
            f"The scores of {report.best_model} with their 95% intervals, worst first. "
            "A blank is undefined there, for too few rows or classes."
        ),
        *(page.table(_by_environment(report, each)) for each in groups if each),
    )


def _draw(display: Any, report: "Validation", ax: Any) -> None:
    display.from_validation(report, ax=ax)


def _unlike(columns: Table) -> dict[Any, str]:
    """Put each environment's odd columns into a line."""
    found: dict[Any, Any] = defaultdict(lambda: defaultdict(list))
    for row in columns:
        entry = f"{printable(row['column'])} ({row['share']:.0%})"
        found[row["environment"]][row["problem"]].append(entry)
    return {
        name: "; ".join(f"{key}: {in_words(each, 3)}" for key, each in problems.items())
        for name, problems in found.items()
    }


def _worst_first(report: "Validation") -> list[int]:
    evidence = report._evidence
    values = evidence.measures[report.best_model][evidence.criterion].values
    merits = evidence.about(evidence.criterion).direction * values
    return np.lexsort((merits, ~evidence.sites.counts)).tolist()


def _forecast(report: "Validation") -> Table:
    return [
        {
            "metric": row["metric"],
            "pooled (95% CI)": Ranged.of(
                row["estimate"], row["estimate_low"], row["estimate_high"]
            ),
            "spread": row["spread"],
            "90% of new environments": Ranged(
                f"{format_number(row['low'])} to {format_number(row['high'])}"
                if row["n_environments"] > 2
                else "too few to tell"
            ),
        }
        for row in report.tables["forecast"]
        if row["model"] == report.best_model
    ]


def _comparison(report: "Validation") -> Table:
    label = everyday(report._evidence.criterion)[0]
    return [
        {
            "model": row["model"],
            "against": row["against"],
            f"gain in {label}": Ranged.of(row["gain"], row["low"], row["high"]),
            **{key: row[key] for key in ("p-value", "environments won", "verdict")},
        }
        for row in report.tables["comparison"]
    ]


def _by_environment(report: "Validation", metrics: list[str]) -> Table:
    rows, labels = report.tables["environments"], [everyday(m)[0] for m in metrics]
    about = [
        key for key in ("environment", "size", "prevalence", "mean") if key in rows[0]
    ]
    return [
        {key: rows[i][key] for key in about}
        | {
            label: Ranged.of(*(rows[i][label + end] for end in ("", " low", " high")))
            for label in labels
        }
        for i in _worst_first(report)
    ]
