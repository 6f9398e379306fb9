"""The steps that bring this package's saved objects up to today's file format.

Saved files carry a numbered format. When an old file is loaded, each step whose `to` is
higher than the file's format runs in turn. A step edits `state`, the dict of the
object's attributes, in place. `renamed_attributes` registers a step that only renames,
with arguments of the form old="new".

A *coder* turns one column into floats. Up to format 3, a coder also parsed the column's
cells. Since format 4, a `Column` records how to parse them. Up to format 5, the
encoder's list of (column index, coder) pairs was called `readers_`.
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
        # These coders read 76% as 76, and the loaded model must go on doing so.
        return Column(coder.name, "numbers", format=decimal, percent_divisor=1)
    if isinstance(coder, _DateCoder):
        order = _date_order(vars(coder).pop("format"))
        return Column(coder.name, "dates", format=order)
    # These coders took every text as it was typed, so even "NA" was a category.
    if isinstance(coder, _CategoryCoder):
        return Column(coder.name, "text", levels=list(coder.levels), as_typed=True)
    return Column(coder.name, "text", levels=[], as_typed=True)


def _date_order(strptime_format: str | None) -> str:
    """Turn a pattern such as "%d/%m/%Y" into an order such as "dmy"."""
    parts = "".join(re.findall("%([dmY])", strptime_format or ""))
    if parts == "Ydm":
        return "ydm"
    if parts.startswith("d"):
        return "dmy"
    return "mdy"


@migration(_TableEncoder, to=5)
def _flag_rare_levels(state: State) -> None:
    """Note that a fitted encoder from before format 5 may hold rare categories.

    Such categories could identify a person, so they are removed if it is saved again.
    """
    state["_may_hold_rare"] = "columns_" in state  # only a fitted encoder has columns_


renamed_attributes(
    Column,
    to=6,
    habit="format",
    per_cent="percent_divisor",
    largest_share="largest_percentage",
    has_points="has_thousands_points",
)
renamed_attributes(_TableEncoder, to=6, readers_="coders_", has_gaps_="has_missing_")
