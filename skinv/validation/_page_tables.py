"""A validation's tables as a reader sees them, on its page and in print.

The tables that a `Validation` holds are wide, and have numbers. These are narrow, have
a value and its interval in one cell (a `Ranged`), and leave out the small cells.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .._core._text import format_number, in_words, printable
from .._outcomes import wording_of
from .._reporting._small_cells import WITHHELD
from .._reporting._tables import Ranged, Row, Table
from ..metrics._names import metric_label
from ._base import BaseValidation
from ._evidence import COVERAGE
from ._participants import Statistic
from ._scores import ACCURACY_MEASURES, interval_columns
from ._subgroups import subgroup_metric

# As many summaries of columns as fit beside an environment's name and counts.
_SUMMARIES_AT_ONCE = 4


def printed_tables(report: BaseValidation) -> dict[str, Table]:
    """Return the few tables of the printed report, by their titles."""
    evidence = report._evidence
    title = "forecast" if len(evidence.sites) > 1 else "scores"
    return {
        title: forecast(report),
        "comparison": comparison(report),
        "environments": environments(report, [evidence.headline, evidence.criterion]),
        "subgroups": subgroups(report, [subgroup_metric(evidence)]),
    }


def forecast(report: BaseValidation) -> Table:
    """Give each metric of the best model a row."""
    estimate = "pooled" if len(report._evidence.sites) > 1 else "value"
    return [
        {
            "metric": row["metric"],
            f"{estimate} (95% interval)": Ranged.of(
                row["estimate"], row["estimate_low"], row["estimate_high"]
            ),
            "spread": row["spread"],
            f"{COVERAGE:.0%} of new {report._noun.plural}": Ranged.span(
                row["low"], row["high"]
            ),
        }
        for row in report.tables["forecast"]
        if row["model"] == report.best_model
    ]


def comparison(report: BaseValidation) -> Table:
    """Give each pair of models a row."""
    rows = report.tables["comparison"]
    coverages = {f"{100 * row['coverage']:.3g}%" for row in rows}
    heading = "gain (95% interval, or wider)"
    if len(coverages) == 1:
        heading = f"gain ({coverages.pop()} interval)"

    table = []
    for row in rows:
        won = Ranged()
        if len(report._evidence.sites) > 1:
            won = Ranged(f"{row['environments won']:,} of {row['environments']:,}")
        table.append(
            {
                "model": row["model"],
                "against": row["against"],
                "metric": row["metric"],
                heading: Ranged.of(row["gain"], row["low"], row["high"]),
                "p-value": row["p-value"],
                "won": won,
                "verdict": row["verdict"],
            }
        )
    return table


def optimism(report: BaseValidation) -> Table:
    """Show every metric of the best model, and the main metric of the others."""
    label = metric_label(report._evidence.headline)
    return [
        row | {"flatters": "clearly" if row["flatters"] else ""}
        for row in report.tables["optimism"]
        if row["model"] == report.best_model or row["metric"] == label
    ]


def environments(report: BaseValidation, metrics: Iterable[str]) -> Table:
    """Give each environment a row with those metrics, the worst first."""
    labels = [metric_label(metric) for metric in metrics]
    return [
        {"environment": row["environment"], **_counts(row), **_intervals(row, labels)}
        for row in _worst_first(report, report._public["environments"])
    ]


def subgroups(report: BaseValidation, metrics: Iterable[str]) -> Table:
    """Give each subgroup a row with those metrics."""
    labels = [metric_label(metric) for metric in metrics]
    return [
        {
            "subgroup": f"{row['column']}: {row['group']}",
            **_counts(row),
            **_intervals(row, labels),
        }
        for row in report._public["subgroups"]
    ]


def thresholds(report: BaseValidation) -> Table:
    """Give each threshold of risk a row."""
    table = []
    for row in report._public["thresholds"]:
        acted_on = WITHHELD if np.isnan(row["acted on"]) else f"{row['acted on']:.1%}"
        table.append(
            {
                "act from a risk of": f"{100 * row['threshold']:g}%",
                "rows acted on": Ranged(acted_on),
                **_intervals(row, ACCURACY_MEASURES),
            }
        )
    return table


def participants_by_environment(report: BaseValidation) -> Table:
    """Give all rows together, and then each environment, the first few summaries."""
    rows = report._public["participants"]
    if not rows:
        return []
    evidence = report._evidence
    # The target's mean has one column, unless it has more than two classes.
    target_headings = wording_of(evidence.outcome).column_names(short=True)
    is_risk = evidence.record.events is not None
    *each_environment, together = rows

    table = []
    for row in [together, *each_environment]:
        cells = {"environment": row["environment"], **_counts(row)}
        if len(target_headings) == 1:
            (heading,) = target_headings
            format_mean = _format_share if is_risk else _format_value
            cells[heading] = Ranged(format_mean(row[heading]))
        for heading in _summary_headings(rows)[:_SUMMARIES_AT_ONCE]:
            cells[heading] = Ranged(_format_summary(heading, row[heading]))
        table.append(cells)
    return table


def participants_by_column(report: BaseValidation) -> Table:
    """Give each summary a row, if `participants_by_environment` can't show them all."""
    rows = report._public["participants"]
    if not rows or len(_summary_headings(rows)) <= _SUMMARIES_AT_ONCE:
        return []
    *each_environment, together = rows

    table = []
    for heading in _summary_headings(rows):
        values = [row[heading] for row in each_environment if np.isfinite(row[heading])]
        span = ""
        if values:
            low = _format_summary(heading, min(values))
            high = _format_summary(heading, max(values))
            span = low if low == high else f"{low} to {high}"
        table.append(
            {
                "column": heading,
                "all rows": Ranged(_format_summary(heading, together[heading])),
                f"range over {report._noun.plural}": Ranged(span),
            }
        )
    return table


def _summary_headings(participants: Table) -> list[str]:
    return [heading for heading in participants[0] if Statistic.of(heading)]


def _format_summary(heading: str, value: float) -> str:
    if Statistic.of(heading) is Statistic.SHARE:
        return _format_share(value)
    return _format_value(value)


def _format_share(share: float) -> str:
    if np.isnan(share):
        return ""
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _format_value(value: float) -> str:
    # Show a year as 2004, and an age as 54.
    if value % 1 == 0 and abs(value) < 10_000:
        return f"{value:.0f}"
    return format_number(value)


def differences(report: BaseValidation) -> Table:
    """Give each environment its level and its odd columns, if any has a fault there."""
    diagnosis = report._public["diagnosis"]
    odd_columns = _odd_columns_in_words(report.tables["columns"])
    has_wrong_levels = any(row.get("level") for row in diagnosis)
    if not diagnosis or not (has_wrong_levels or odd_columns):
        return []

    table = []
    for row in _worst_first(report, diagnosis):
        cells = {"environment": row["environment"]}
        if "level" in row:
            cells |= _level_cells(report, row)
        heading = "columns unlike the others' (share of rows)"
        cells[heading] = odd_columns.get(row["environment"], "")
        table.append(cells)
    return table


def _level_cells(report: BaseValidation, row: Row) -> Row:
    if np.isnan(row["observed"]):
        predicted = observed = WITHHELD
        removable = ""
    else:
        wording = wording_of(report._evidence.outcome)
        predicted, observed = wording.format(row["predicted"], row["observed"])
        removable = f"{row['removable']:.0%}"
    return {
        "predicted": Ranged(predicted),
        "observed": Ranged(observed),
        "level": row["level"],
        "loss from the level": Ranged(removable),
    }


def _odd_columns_in_words(odd_columns: Table) -> dict[object, str]:
    """Return a line for each environment, such as "missing: age (80%) and sex (9%)"."""
    entries: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in odd_columns:
        entry = f"{printable(row['column'])} ({row['share']:.0%})"
        entries[row["environment"]][row["problem"]].append(entry)
    lines = {}
    for environment, problems in entries.items():
        parts = [f"{name}: {in_words(each, 3)}" for name, each in problems.items()]
        lines[environment] = "; ".join(parts)
    return lines


def _counts(row: Row) -> dict[str, Ranged]:
    cells = {}
    for key, heading in [("size", "rows"), ("events", "events")]:
        if key in row:
            cells[heading] = Ranged(WITHHELD if row[key] is None else f"{row[key]:,}")
    return cells


def _intervals(row: Row, labels: Iterable[str]) -> dict[str, Ranged]:
    """Join the three columns of each of those metrics that the row has."""
    return {
        label: Ranged.of(*(row[column] for column in interval_columns(label)))
        for label in labels
        if label in row
    }


def _worst_first(report: BaseValidation, rows: Table) -> Table:
    """Sort a row for each environment by the main score, with the tiny ones last."""
    evidence = report._evidence
    metric, scores = evidence.find()
    merits = evidence.about(metric).direction * scores.values
    return [rows[i] for i in np.lexsort((merits, ~evidence.sites.is_counted))]
