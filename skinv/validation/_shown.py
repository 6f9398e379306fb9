"""A validation's tables as a reader should see them, narrow enough for a page."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core._text import format_number, in_words, printable
from .._outcomes import evaluator_of, wording_of
from .._reporting._page import Ranged, Table
from .._reporting._small_cells import WITHHELD
from ..metrics._names import everyday

if TYPE_CHECKING:
    from ._result import Validation

_SHOWN_COLUMNS = 4


def short_tables(report: "Validation") -> dict[str, Table]:
    evidence = report._evidence
    metrics = dict.fromkeys([evidence.headline, evidence.criterion])
    return {
        "forecast" if len(evidence.sites) > 1 else "scores": forecast(report),
        "comparison": comparison(report),
        "environments": by_environment(report, metrics),
        "subgroups": subgroups(report, evaluator_of(evidence.outcome).headlines[:1]),
    }


def forecast(report: "Validation") -> Table:
    about = "pooled" if len(report._evidence.sites) > 1 else "value"
    return [
        {
            "metric": row["metric"],
            f"{about} (95% interval)": Ranged.of(
                row["estimate"], row["estimate_low"], row["estimate_high"]
            ),
            "spread": row["spread"],
            "90% of new environments": Ranged.span(row["low"], row["high"]),
        }
        for row in report.tables["forecast"]
        if row["model"] == report.best_model
    ]


def comparison(report: "Validation") -> Table:
    rows, has_several = report.tables["comparison"], len(report._evidence.sites) > 1
    level, *others = {f"{100 * row['coverage']:.3g}%" for row in rows}
    heading = f"gain ({'95% interval, or wider' if others else level + ' interval'})"
    return [
        {
            **{key: row[key] for key in ("model", "against", "metric")},
            heading: Ranged.of(row["gain"], row["low"], row["high"]),
            "p-value": row["p-value"],
            "won": Ranged(
                f"{row['environments won']:,} of {row['environments']:,}" * has_several
            ),
            "verdict": row["verdict"],
        }
        for row in rows
    ]


def optimism(report: "Validation") -> Table:
    label = everyday(report._evidence.headline)[0]
    return [
        row | {"flatters": "clearly" if row["flatters"] else ""}
        for row in report.tables["optimism"]
        if row["model"] == report.best_model or row["metric"] == label
    ]


def by_environment(report: "Validation", metrics: Iterable[str]) -> Table:
    rows, labels = report._public["environments"], [everyday(m)[0] for m in metrics]
    return [
        {
            "environment": rows[i]["environment"],
            **_counts(rows[i]),
            **_ranges(rows[i], labels),
        }
        for i in _worst_first(report)
    ]


def subgroups(report: "Validation", metrics: Iterable[str]) -> Table:
    labels = [everyday(metric)[0] for metric in metrics]
    return [
        {
            "subgroup": f"{row['column']}: {row['group']}",
            **_counts(row),
            **_ranges(row, labels),
        }
        for row in report._public["subgroups"]
    ]


def thresholds(report: "Validation") -> Table:
    return [
        {
            "act from a risk of": f"{100 * row['threshold']:g}%",
            "rows acted on": Ranged(
                WITHHELD if np.isnan(row["acted on"]) else f"{row['acted on']:.1%}"
            ),
            **_ranges(
                row, [key.removesuffix(" low") for key in row if key.endswith(" low")]
            ),
        }
        for row in report._public["thresholds"]
    ]


def participants(report: "Validation") -> tuple[Table, Table]:
    """Return the environments with a few columns, and the columns with their range."""
    if not (rows := report._public["participants"]):
        return [], []
    names = [key for key in rows[0] if key.endswith(("(median)", "(share)"))]
    level = [key for key in ("prevalence", "risk", "rate", "mean") if key in rows[0]]
    by_site = [
        {"environment": row["environment"], **_counts(row)}
        | {
            key: Ranged(_summary(key, row[key]))
            for key in level + names[:_SHOWN_COLUMNS]
        }
        for row in [rows[-1], *rows[:-1]]
    ]
    by_column = []
    for key in names:
        values = sorted(row[key] for row in rows[:-1] if np.isfinite(row[key]))
        ends = [_summary(key, value) for value in values[:1] + values[-1:]]
        by_column.append(
            {
                "column": key,
                "all rows": Ranged(_summary(key, rows[-1][key])),
                "range over environments": Ranged(" to ".join(dict.fromkeys(ends))),
            }
        )
    return by_site, by_column if len(names) > _SHOWN_COLUMNS else []


def _summary(key: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if key.endswith(("(share)", "prevalence")) or key == "risk":
        return f"{value:.0%}" if value >= 0.1 or not value else f"{value:.1%}"
    return (
        f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e4 else format_number(value)
    )


def levels(report: "Validation") -> Table:
    diagnosis, unlike = report._public["diagnosis"], _unlike(report.tables["columns"])
    rows = []
    for found in map(diagnosis.__getitem__, _worst_first(report) if diagnosis else []):
        row = {"environment": found["environment"]}
        if "level" in found and np.isnan(found["observed"]):
            row["predicted"] = row["observed"] = Ranged(WITHHELD)
            row["level"] = found["level"]
            row["loss from the level"] = Ranged()
        elif "level" in found:
            pair = wording_of(report._evidence.outcome).format(
                found["predicted"], found["observed"]
            )
            row["predicted"], row["observed"] = map(Ranged, pair)
            row["level"] = found["level"]
            row["loss from the level"] = Ranged(f"{found['removable']:.0%}")
        row["columns unlike the others' (share of rows)"] = unlike.get(
            found["environment"], ""
        )
        rows.append(row)
    return rows if unlike or (diagnosis and "level" in diagnosis[0]) else []


def _counts(row: dict[str, Any]) -> dict[str, Ranged]:
    labels = {"size": "rows", "events": "events"}
    return {
        label: Ranged(WITHHELD if row[key] is None else f"{row[key]:,}")
        for key, label in labels.items()
        if key in row
    }


def _ranges(row: dict[str, Any], labels: Iterable[str]) -> dict[str, Ranged]:
    return {
        label: Ranged.of(*(row[label + end] for end in ("", " low", " high")))
        for label in labels
        if label in row
    }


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


def withheld_environments(report: "Validation") -> list[Any]:
    """Name those whose observed outcomes a reader may not see."""
    pairs = zip(
        report.tables["environments"], report._public["environments"], strict=True
    )
    return [row["environment"] for row, public in pairs if row is not public]


def _worst_first(report: "Validation") -> list[int]:
    evidence = report._evidence
    metric, found = evidence.find(None, None)
    merits = evidence.about(metric).direction * found.values
    return np.lexsort((merits, ~evidence.sites.is_counted)).tolist()
