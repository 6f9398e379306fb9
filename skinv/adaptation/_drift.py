"""A site that changes over time: its recent level, and its errors in a next period."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from .._core._checks import check_labels
from .._core._sites import Sites
from .._core._text import format_names
from .._core._types import Floats, Indices
from ..preprocessing import read_table
from ._shift import Prior

# How much of a period's weight is left after one more.
_MEMORY, _BLOCKS, _LEAST_ROWS = 0.5, 5, 30
# A variance from n periods is raised by this over n, much as Student's t would.
_FEW = 3
# The quarters, months, weeks and days of a year.
_CYCLES = 4, 12, 53, 366


def read_periods(periods: Any, n_rows: int, labelled: Indices) -> Sites | None:
    if periods is None or not len(labelled):
        return None
    found = Sites.of(check_labels(periods, "periods", n_rows)[labelled])
    names = found.names.tolist()
    if getattr(getattr(periods, "dtype", None), "ordered", False):
        order = periods.dtype.categories.get_indexer(names).argsort()
    elif len(names) > 1 and isinstance(names[0], str):
        order = _in_time(names)
    else:
        return found
    return replace(Sites.of(order.argsort()[found.index]), names=found.names[order])


def _in_time(texts: list[str]) -> Indices:
    """Sort dates as dates, and "week 9" or "Q3 2024" by their numbers, or refuse."""
    columns, doubts = read_table(pd.DataFrame({"periods": texts}))
    values = columns["periods"]
    if any(note.topic in ("unclear", "mixed") for note in doubts):
        raise ValueError(
            f"The periods {format_names(texts, 4)} could start with the day or the "
            "month. Write them like 2024-01-31."
        )
    if values.dtype.kind in "fM" and not pd.isna(values).any():
        return values.argsort()
    order = _by_numbers(texts)
    if order is None:
        raise ValueError(
            f"The periods {format_names(texts, 4)} don't show their order in time. "
            "Write them as numbers, as dates such as 2024-01, or with their year in "
            "four digits."
        )
    return order


def _by_numbers(texts: list[str]) -> Indices | None:
    """Order texts that differ only in a year and one other number."""
    if len({re.sub(r"\d+", "0", text) for text in texts}) > 1:
        return None
    numbers = np.array([re.findall(r"\d+", text) for text in texts], dtype=float).T
    is_year = np.all((numbers > 1900) & (numbers < 2200), axis=1)
    others = numbers[~is_year & (np.ptp(numbers, axis=1) > 0)]
    if len(others) > 1:  # nothing tells which of them is the year
        return None
    if not is_year.any() and _may_wrap(others):
        return None
    return np.lexsort([*others, *numbers[is_year][::-1]])


def _may_wrap(numbers: Floats) -> bool:
    """Tell whether they lie closer together across a year's end, as 52 and 1 do."""
    ordered = np.unique(numbers)
    if len(ordered) < 2:  # as with 1 and 01
        return True
    for length in _CYCLES:
        across = ordered[0] + length - ordered[-1]
        if 0 < across <= length / 4 and across < np.diff(ordered).max():
            return True
    return False


def runs_in_time(errors: Floats, site: Sites) -> bool:
    """Tell whether each subject's error is like the one before it, beyond chance."""
    ranks = stats.rankdata(errors[site.first_of_subjects])
    if len(ranks) < _LEAST_ROWS or not np.ptp(ranks):
        return False
    return bool(
        np.corrcoef(ranks[1:], ranks[:-1])[0, 1] > max(0.2, 4 / len(ranks) ** 0.5)
    )


def blocks(periods: Sites | None, n_rows: int) -> Indices:
    """Return folds that each hold a stretch of time."""
    if periods is not None and len(periods) > 2:
        return periods.index * min(len(periods), 2 * _BLOCKS) // len(periods)
    order = (
        np.arange(n_rows)
        if periods is None
        else np.argsort(periods.index, kind="stable")
    )
    return np.argsort(order) * _BLOCKS // n_rows


def recent_levels(prior: Prior, raw: Floats, y: NDArray[Any], periods: Sites) -> Floats:
    """Return what the earlier periods add to each one's level, and to the next's."""
    levels = [np.zeros(raw.shape[1])]
    # Periods may differ though the environments didn't.
    prior = replace(prior, level=max(prior.level, 4 * Prior.level))
    for rows in periods.members:
        own = prior.update(raw[rows] + levels[-1], y[rows]).intercept
        levels.append(levels[-1] + (1 - _MEMORY) * own)
    return np.array(levels)


def drift(
    prior: Prior, raw: Floats, adapted: Floats, y: NDArray[Any], levels: Floats
) -> Floats:
    """Return noise for what few periods can't show: how far the next may be off.

    Its level may differ as environments do, or jump as the periods' `levels` have, and
    what was learnt here may not last.
    """
    outcome, variance = prior.outcome, min(prior.level, 1) + Prior.level
    if outcome.family.constant_hessian:  # in the unit of the noise, which may well grow
        noise = outcome.family.dispersion(
            outcome.family.working_response(outcome.columns(y), adapted, prior.noise),
            adapted,
            centred=False,
        )
        variance = (variance + 0.5) * max(noise, prior.noise or 0)
    variance += np.var(adapted - raw, axis=0).mean()
    jumps = np.diff(levels, axis=0) / (1 - _MEMORY)
    variance = (variance + _FEW * np.mean(jumps**2)) / len(jumps)
    return np.random.default_rng(0).normal(0, np.sqrt(variance), raw.shape)
