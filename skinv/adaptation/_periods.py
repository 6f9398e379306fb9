"""Put the ``periods`` that a user passes to `adapt` into the order of time.

Numbers, dates and ordered categories have an order. Texts such as "week 9" or "Q3 2024"
are ordered by their numbers. If the order is in doubt the periods are refused, because
a wrong order would make the model follow the mean target of an old period.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core._checks import check_labels
from .._core._sites import Sites
from .._core._text import format_names
from .._core._types import Floats, Indices
from ..preprocessing import read_table
from ..preprocessing._diagnostics import Topic

# A year has at most this many quarters, months, weeks and days.
_CYCLE_LENGTHS = (4, 12, 53, 366)
# A number in a period's name is taken for a year if it lies between these two.
_YEARS_AFTER = 1900
_YEARS_BEFORE = 2200


def read_periods(
    periods: ArrayLike | None, n_rows: int, labelled: Indices
) -> Sites | None:
    """Partition the `labelled` rows by period, and number the earliest period 0.

    The result is a `Sites` that has a period in the place of each environment. It is
    None if there are no periods, or no labelled rows.
    """
    if periods is None or len(labelled) == 0:
        return None
    found = Sites.of(check_labels(periods, "periods", n_rows)[labelled])
    names = found.names.tolist()
    dtype = getattr(periods, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        order = dtype.categories.get_indexer(names).argsort()
    elif len(names) > 1 and isinstance(names[0], str):
        order = _order_texts(names)
    else:
        return found  # numbers and dates are sorted already
    ranks = order.argsort()
    return replace(Sites.of(ranks[found.index]), names=found.names[order])


def _order_texts(texts: list[str]) -> Indices:
    """Return the positions of the texts, from the earliest to the latest."""
    # The reader of tables parses any texts that are numbers or dates.
    columns, diagnostics = read_table(pd.DataFrame({"periods": texts}))
    topics = {diagnostic.topic for diagnostic in diagnostics}
    if topics & {Topic.AMBIGUOUS_FORMAT, Topic.MIXED_FORMATS}:
        raise ValueError(
            f"The periods {format_names(texts, 4)} could start with the day or the "
            "month. Write them like 2024-01-31."
        )
    values = columns["periods"]
    are_numbers_or_dates = values.dtype.kind in "fM"
    if are_numbers_or_dates and not pd.isna(values).any():
        return values.argsort()

    order = _order_by_numbers(texts)
    if order is None:
        raise ValueError(
            f"The periods {format_names(texts, 4)} don't show their order in time. "
            "Write them as numbers, as dates such as 2024-01, or with their year in "
            "four digits."
        )
    return order


def _order_by_numbers(texts: list[str]) -> Indices | None:
    """Order texts that differ only in a year and one other number, or return None."""
    patterns = {re.sub(r"\d+", "0", text) for text in texts}
    if len(patterns) > 1:
        return None

    # A row for each number in the pattern, and a column for each text.
    numbers = np.array([re.findall(r"\d+", text) for text in texts], dtype=float).T
    is_year = np.all((numbers > _YEARS_AFTER) & (numbers < _YEARS_BEFORE), axis=1)
    varies = np.ptp(numbers, axis=1) > 0
    others = numbers[~is_year & varies]
    if len(others) > 1:  # it is unknown which of the numbers is the larger unit
        return None
    if not is_year.any() and _may_span_new_year(others):
        return None
    # Sort by the year, and then by the other number. lexsort's last key decides first.
    return np.lexsort([*others, *numbers[is_year][::-1]])


def _may_span_new_year(numbers: Floats) -> bool:
    """Return whether the numbers may wrap around a new year, like weeks 52 and 1."""
    ordered = np.unique(numbers)
    if len(ordered) < 2:  # texts such as "1" and "01", which have no order at all
        return True
    widest_step = np.diff(ordered).max()
    # The numbers may wrap if the step from the largest across the new year to the
    # smallest is at most a quarter of a year, and is shorter than some step within the
    # year.
    for length in _CYCLE_LENGTHS:
        step_across = ordered[0] + length - ordered[-1]
        if 0 < step_across <= length / 4 and step_across < widest_step:
            return True
    return False
