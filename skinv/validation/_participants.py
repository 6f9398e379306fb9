"""Who the rows are, by environment."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._text import printable
from .._inputs import Labels
from .._reporting._page import Table
from .._reporting._small_cells import cross_count, is_small, suppressed
from ._scores import count_rows_of
from ._study import Study

_MOST_COLUMNS, _MOST_LEVELS = 100, 30


def describe_participants(study: Study) -> Table:
    """Give each environment, and then all together, a summary of each column.

    The columns that go most with the target come first. A summary that would give a
    few subjects away is NaN.
    """
    labels, columns = study.labels, study.columns
    counted = study.counted().sites
    least = study.min_cell_size
    found: dict[str, Any] = {}
    for name, values in list(columns.items())[:_MOST_COLUMNS]:
        for label, numbers in _summarised(name, values).items():
            # The label of a share names a level, which may be one person's.
            if not _withheld(label, pd.Series(numbers), counted.as_one(), least)[0]:
                found[label] = numbers
    frame = pd.DataFrame(found, index=range(len(labels.target)))
    target = labels.outcome.contrasts(labels.target)[:, 0]
    with np.errstate(all="ignore"):
        links = frame.corrwith(pd.Series(target)).abs().fillna(0)
    frame = frame[links.sort_values(ascending=False, kind="stable").index]
    gaps = pd.DataFrame(columns).isna().mean(axis=1).to_numpy()
    rows, whole = [], Labels(labels.outcome, labels.target, labels.sites.as_one())
    for each in (labels, whole)[: 1 + (len(labels.sites) > 1)]:
        groups = frame.groupby(each.sites.index)
        is_share = frame.columns.astype(str).str.endswith("(share)")
        cells = groups.median().where(
            np.tile(~is_share, (len(each.sites), 1)), groups.mean()
        )
        sites = replace(each.sites, subjects=counted.subjects)
        for label in frame:
            cells.loc[_withheld(label, frame[label], sites, least), label] = np.nan
        if each.sites.subjects is not None:
            n_subjects = pd.Series(each.sites.subjects).groupby(each.sites.index)
            cells.insert(0, "subjects", n_subjects.nunique())
        if np.any(gaps):
            cells.insert(0, "missing cells (share)", each.sites.mean(gaps))
        summaries = cells.to_dict("records") or [{}] * len(each.sites)
        rows += [a | b for a, b in zip(count_rows_of(each), summaries, strict=True)]
    return rows


def _withheld(label: str, numbers: pd.Series, sites: Sites, least: int) -> Any:
    """Mark the environments whose median or share rests on a few subjects."""
    is_known = numbers.notna().to_numpy()
    if label.endswith("(share)"):
        has_level = (numbers == 1).to_numpy().astype(np.intp)
        return suppressed(cross_count(sites, has_level, is_known), least)
    return is_small(cross_count(sites, np.zeros_like(sites.index), is_known), least)


def _summarised(name: str, values: NDArray[Any]) -> dict[str, Any]:
    """Return the numbers whose median or mean sums a column up, under their label."""
    series = pd.Series(values)
    counts = series.value_counts()
    if values.dtype.kind == "f" and len(counts) > 2:
        return {f"{name} (median)": values}
    if values.dtype.kind == "M" or not 1 < len(counts) <= _MOST_LEVELS:
        return {}
    level = counts.index.max() if len(counts) == 2 else counts.index[0]
    shown = f"{level:g}" if isinstance(level, float) else printable(level)
    return {f"{name} = {shown} (share)": (1.0 * (series == level)).mask(series.isna())}
