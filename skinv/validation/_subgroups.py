"""The best model's results by sex, age band or any other column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._text import format_number, in_words, printable
from .._outcomes import evaluator_of
from .._reporting._page import Table
from ..metrics._names import everyday
from ..preprocessing._cells import Columns
from ._contrast import RISK, contrast
from ._evidence import HeldOutResults
from ._faults import MOST_NAMED, levels_in_words
from ._findings import Finding
from ._scores import score_rows

_FEW_VALUES, _MOST_LEVELS = 10, 50


def split_into_groups(name: str, values: NDArray[Any]) -> Sites:
    """Take each level as a group, and each quarter of a measurement or a date."""
    series = pd.Series(values)
    if values.dtype != object and series.nunique() > _FEW_VALUES:
        codes = np.ceil(4 * series.rank(pct=True)).fillna(-1).to_numpy()
    else:
        codes = pd.factorize(values, sort=True)[0]
    groups = Sites.of(np.where(codes < 0, len(codes), codes))
    if len(groups) > _MOST_LEVELS:
        raise ValueError(
            f"The subgroup column {name!r} has {len(groups):,} levels, and the limit "
            f"is {_MOST_LEVELS}. Join them into fewer, or leave it out."
        )
    labels = [_label(series[rows]) for rows in groups.members]
    return Sites(np.array(labels, dtype=object), groups.index)


def _label(values: pd.Series) -> str:
    if values.isna().any():
        return "missing"
    ends = [_in_brief(v) for v in values.agg(["min", "max"])]
    return " to ".join(dict.fromkeys(ends))


def _in_brief(value: Any) -> str:
    if not isinstance(value, float):
        return printable(value)
    return f"{round(value, 2):.12g}" if abs(value) >= 10 else f"{value:.4g}"


def read_subgroups(columns: Columns) -> dict[str, Sites]:
    return {name: split_into_groups(name, values) for name, values in columns.items()}


def measure_subgroups(evidence: HeldOutResults, subgroups: dict[str, Sites]) -> Table:
    """Score each group over all its rows, and test it against the others."""
    best, metric, table = evidence.best, _metric(evidence), []
    for column, groups in subgroups.items():
        own = replace(
            groups.take(evidence.record.rows), subjects=evidence.sites.subjects
        )
        record = replace(evidence.record, sites=own)
        measures, direction = record.measure(best), evidence.about(metric).direction
        verdicts = contrast(
            record, best, measures[metric], direction, RISK / len(subgroups)
        )
        for row, verdict in zip(score_rows(record, measures), verdicts, strict=True):
            row |= verdict
            table.append({"column": column, "group": row.pop("environment"), **row})
    return table


def _metric(evidence: HeldOutResults) -> str:
    return evaluator_of(evidence.outcome).headlines[0]


def describe_subgroups(evidence: HeldOutResults, table: Table) -> list[Finding]:
    if not table:
        return []
    label, faults = everyday(_metric(evidence))[0], {}
    for row in table:
        details = []
        if row["score"]:
            own, others = (format_number(row[f"{k} score"]) for k in ("own", "others'"))
            details.append(f"{label} {own}, against {others} in the others")
        if row.get("level"):
            details.append(levels_in_words(evidence, row["predicted"], row["observed"]))
        if details:
            name = f"{row['column']} is {row['group']}"
            faults[row["column"], row["group"]] = f"where {name} ({'; '.join(details)})"
    if faults:
        text = f"The model does clearly worse {in_words(faults.values(), MOST_NAMED)}."
        return [Finding("subgroup", text, faults)]
    tested = (row["column"] for row in table if np.isfinite(row["others' score"]))
    columns = " or ".join(dict.fromkeys(tested))
    text = f"No subgroup by {columns} is served clearly worse."
    return [Finding("quiet", text)] if columns else []
