"""The best model's results by sex, age band or any other column.

`read_subgroups` splits the columns that a user passes as ``subgroups``. Each group is
then scored over the rows of all environments, and tested against the other groups of
its column just as an environment is against the other environments. So a column's
groups are held in a `Sites`, the class that says which environment each row is from.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._text import format_number, in_words, printable
from .._outcomes import evaluator_of
from .._reporting._tables import Table
from ..metrics._names import metric_label
from ..preprocessing._cells import Columns
from ._diagnosis import ALPHA, diagnose
from ._evidence import HeldOutResults
from ._faults import levels_in_words
from ._findings import MOST_NAMED, Finding, Kind
from ._scores import score_table

# A column of numbers with more values than this is a measurement, and not a code.
_MOST_CODES = 10
# More groups would make a table that nobody reads, and are more likely a column of ids.
_MOST_LEVELS = 50


def read_subgroups(columns: Columns) -> dict[str, Sites]:
    """Return each row's group, by column."""
    return {name: _split_column(name, values) for name, values in columns.items()}


def _split_column(name: str, values: NDArray[Any]) -> Sites:
    """Take each level as a group, and each quarter of a measurement or a date."""
    series = pd.Series(values)
    if values.dtype != object and series.nunique() > _MOST_CODES:
        codes = np.ceil(4 * series.rank(pct=True)).fillna(-1).to_numpy()
    else:
        codes = pd.factorize(values, sort=True)[0]
    # Missing values have the code -1, and are moved to the end.
    groups = Sites.of(np.where(codes < 0, len(codes), codes))
    if len(groups) > _MOST_LEVELS:
        raise ValueError(
            f"The subgroup column {name!r} has {len(groups):,} levels, and the limit "
            f"is {_MOST_LEVELS}. Join them into fewer, or leave it out."
        )
    labels = [_label(series[rows]) for rows in groups.members]
    return Sites(np.array(labels, dtype=object), groups.index)


def _label(values: pd.Series) -> str:
    """Name a group by its one value, or by its range."""
    if values.isna().any():
        return "missing"
    low, high = map(_format_value, values.agg(["min", "max"]))
    return low if low == high else f"{low} to {high}"


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return printable(value)
    if abs(value) >= 10:
        return f"{round(value, 2):.12g}"
    return f"{value:.4g}"


def subgroup_metric(evidence: HeldOutResults) -> str:
    """Return the metric to test. A user's scorers are not measured by subgroup."""
    return evaluator_of(evidence.outcome).headlines[0]


def subgroup_table(evidence: HeldOutResults, subgroups: dict[str, Sites]) -> Table:
    """Give each group a row with its metrics and its faults."""
    metric = subgroup_metric(evidence)
    direction = evidence.about(metric).direction
    table = []
    for column, groups in subgroups.items():
        held_out = groups.take(evidence.record.rows)
        held_out = replace(held_out, subjects=evidence.sites.subjects)
        record = replace(evidence.record, sites=held_out)
        measures = record.measure(evidence.best)
        alpha = ALPHA / len(subgroups)  # Bonferroni's correction for the columns
        faults = diagnose(record, evidence.best, measures[metric], direction, alpha)
        for scores, fault in zip(score_table(record, measures), faults, strict=True):
            row = scores | fault
            group = row.pop("environment")
            table.append({"column": column, "group": group, **row})
    return table


def describe_subgroups(evidence: HeldOutResults, table: Table) -> list[Finding]:
    """Name the groups with a fault, or say that the tests found none."""
    label = metric_label(subgroup_metric(evidence))
    faults = {}
    for row in table:
        details = []
        if row["score"]:
            own = format_number(row["own score"])
            others = format_number(row["others' score"])
            details.append(f"{label} {own}, against {others} in the others")
        if row.get("level"):
            details.append(levels_in_words(evidence, row["predicted"], row["observed"]))
        if details:
            where = f"where {row['column']} is {row['group']}"
            faults[row["column"], row["group"]] = f"{where} ({'; '.join(details)})"
    if faults:
        text = f"The model does clearly worse {in_words(faults.values(), MOST_NAMED)}."
        return [Finding(Kind.SUBGROUP, text, list(faults))]

    tested = [row["column"] for row in table if np.isfinite(row["others' score"])]
    if not tested:
        return []
    columns = " or ".join(dict.fromkeys(tested))
    return [Finding(Kind.QUIET, f"No subgroup by {columns} is served clearly worse.")]
