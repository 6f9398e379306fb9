"""The table of participants, the "Table 1" of a clinical paper.

It has a row for each environment and one for all together. A column of numbers is
summed up by its median, and any other by the share of one level. A summary that would
give a few subjects away is NaN. `summarise` calls `participant_table`.
"""

from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._text import printable
from .._core._types import Mask
from .._inputs import Labels
from .._reporting._small_cells import cross_count, is_small, suppressed
from .._reporting._tables import Table
from ._scores import count_table
from ._study import Study

# A limit of time, and as many rows as a table on the page shows.
_MOST_COLUMNS = 100
# With more levels, the share of the commonest says little of a column.
_MOST_LEVELS = 30


class Statistic(StrEnum):
    """What a summary is. Its heading ends in this, as in "age (median)"."""

    MEDIAN = "(median)"
    SHARE = "(share)"

    def heading(self, name: str) -> str:
        return f"{name} {self}"

    @classmethod
    def of(cls, heading: str) -> "Statistic | None":
        """Undo `heading`. Return None for a column that is no summary, such as size."""
        return next((each for each in cls if heading.endswith(each)), None)


def participant_table(study: Study) -> Table:
    """Return the table, with the columns that go most with the target first."""
    labels = study.labels
    values = _values_to_summarise(study)
    target = pd.Series(labels.outcome.contrasts(labels.target)[:, 0])
    with np.errstate(all="ignore"):
        correlations = values.corrwith(target).abs().fillna(0)
    values = values[correlations.sort_values(ascending=False, kind="stable").index]

    table = _summarise(study, values, labels.sites)
    if len(labels.sites) > 1:
        table += _summarise(study, values, labels.sites.as_one())
    return table


def _values_to_summarise(study: Study) -> pd.DataFrame:
    """Return, under each heading, the numbers whose median or mean goes there."""
    everyone = study.labels_by_person().sites.as_one()
    found = {}
    for name, column in list(study.columns.items())[:_MOST_COLUMNS]:
        summary = _as_numbers(name, column)
        if summary is None:
            continue
        heading, numbers = summary
        # The heading of a share names a level, which may be one person's.
        if not _is_withheld(heading, numbers, everyone, study.min_cell_size)[0]:
            found[heading] = numbers
    return pd.DataFrame(found, index=range(len(study.labels.target)))


def _as_numbers(name: str, column: NDArray[Any]) -> tuple[str, pd.Series] | None:
    """Return a heading with the column's numbers, or with 0 and 1 for one level."""
    series = pd.Series(column)
    counts = series.value_counts()
    if column.dtype.kind == "f" and len(counts) > 2:
        return Statistic.MEDIAN.heading(name), series
    is_dates = column.dtype.kind == "M"
    if is_dates or not 1 < len(counts) <= _MOST_LEVELS:
        return None
    # Of two levels take the later, such as 1 or "yes", and of more the commonest.
    level = counts.index.max() if len(counts) == 2 else counts.index[0]
    shown = f"{level:g}" if isinstance(level, float) else printable(level)
    has_level = (series == level).astype(float).mask(series.isna())
    return Statistic.SHARE.heading(f"{name} = {shown}"), has_level


def _summarise(study: Study, values: pd.DataFrame, sites: Sites) -> Table:
    """Give each of the `sites` a row with its counts and the summaries of `values`."""
    grouped = values.groupby(sites.index)
    summaries = grouped.median()
    shares = [key for key in values if Statistic.of(key) is Statistic.SHARE]
    summaries[shares] = grouped.mean()[shares]

    people = replace(sites, subjects=study.labels_by_person().sites.subjects)
    for heading in values:
        withheld = _is_withheld(heading, values[heading], people, study.min_cell_size)
        summaries.loc[withheld, heading] = np.nan

    if sites.subjects is not None:
        n_subjects = pd.Series(sites.subjects).groupby(sites.index).nunique()
        summaries.insert(0, "subjects", n_subjects)
    share_missing = pd.DataFrame(study.columns).isna().mean(axis=1).to_numpy()
    if np.any(share_missing):
        heading = Statistic.SHARE.heading("missing cells")
        summaries.insert(0, heading, sites.mean(share_missing))

    table = count_table(Labels(study.labels.outcome, study.labels.target, sites))
    if not summaries.empty:
        for row, cells in zip(table, summaries.to_dict("records"), strict=True):
            row.update(cells)
    return table


def _is_withheld(
    heading: str, numbers: pd.Series, sites: Sites, min_cell_size: int
) -> Mask:
    """Mark the environments whose median or share rests on a few subjects."""
    is_known = numbers.notna().to_numpy()
    if Statistic.of(heading) is Statistic.SHARE:
        has_level = (numbers == 1).to_numpy().astype(np.intp)
        return suppressed(cross_count(sites, has_level, is_known), min_cell_size)
    n_known = cross_count(sites, np.zeros_like(sites.index), is_known)
    return is_small(n_known, min_cell_size)
