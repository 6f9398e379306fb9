"""The steps that bring this package's saved objects up to today's file format.

Each step changes an object's attributes, as the format before `to` stored them.
"""

import re

from .._core._migration import State, migration, renamed_attributes
from ._cells import Column
from ._coders import Coder, _CategoryCoder, _DateCoder, _NumberCoder
from ._encoder import _TableEncoder


@migration(_TableEncoder, to=4)
def _add_columns(state: State) -> None:
    """Move what an encoder's coders knew about parsing into its `columns_`."""
    state |= dict.fromkeys(["missing", "decimal", "dates", "text", "numbers"])
    state |= {"columns": None, "automatic": False, "keep": None}
    if "readers_" not in state:  # it was never fitted
        return
    columns = [Column(name, "empty") for name in state["_names"]]
    # In reverse, so that the first of a column's coders decides.
    for place, coder in reversed(state["readers_"]):
        columns[place] = _take_column_from(coder)
    state["columns_"] = columns
    state["dropped_columns_"] = {}


def _take_column_from(coder: Coder) -> Column:
    """Remove from a coder of formats 1 to 3 how it parsed cells, and return that."""
    if isinstance(coder, _NumberCoder):
        decimal = vars(coder).pop("decimal_mark")
        return Column(coder.name, "numbers", format=decimal, percent_divisor=1)
    if isinstance(coder, _DateCoder):
        order = _date_order(vars(coder).pop("format"))
        return Column(coder.name, "dates", format=order)
    if isinstance(coder, _CategoryCoder):
        return Column(coder.name, "text", levels=list(coder.levels), as_typed=True)
    return Column(coder.name, "text", levels=[], as_typed=True)


def _date_order(strptime_format: str | None) -> str:
    parts = "".join(re.findall("%([dmY])", strptime_format or ""))
    if parts == "Ydm":
        return "ydm"
    if parts.startswith("d"):
        return "dmy"
    return "mdy"


@migration(_TableEncoder, to=5)
def _flag_rare_levels(state: State) -> None:
    """Earlier formats kept rare levels, which `_withholding` removes on saving."""
    state["_may_hold_rare"] = "columns_" in state  # it is fitted


renamed_attributes(
    Column,
    to=6,
    habit="format",
    per_cent="percent_divisor",
    largest_share="largest_percentage",
    has_points="has_thousands_points",
)
renamed_attributes(_TableEncoder, to=6, readers_="coders_", has_gaps_="has_missing_")
