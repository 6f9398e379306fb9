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
    """Move the coders' settings for parsing cells into the encoder's `columns_`."""
    # Format 4 added these parameters, which get their defaults. The first five let a
    # user say how cells are parsed, and None leaves that to the encoder.
    state |= dict.fromkeys(["missing", "decimal", "dates", "text", "numbers"])
    state |= {"columns": None, "automatic": False, "keep": None}
    if "readers_" not in state:  # the encoder was never fitted
        return
    # "_names" lists the table's columns. A column that has no coder stays "empty".
    columns = [Column(name, "empty") for name in state["_names"]]
    # A column can have several coders. The loop runs in reverse, so that the settings
    # of the column's first coder are written last, and are kept.
    for place, coder in reversed(state["readers_"]):
        columns[place] = _take_column_from(coder)
    state["columns_"] = columns
    state["dropped_columns_"] = {}


def _take_column_from(coder: Coder) -> Column:
    """Remove the parsing settings from an old coder, and return them as a `Column`.

    A `Column` takes the column's name and its kind. Its `format` is the decimal mark or
    the order of dates, and its `levels` are the categories of a text column.
    """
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

    A rare category could identify a person. The flag "_may_hold_rare" makes skinv
    remove such categories if the encoder is saved again.
    """
    state["_may_hold_rare"] = "columns_" in state  # only a fitted encoder has columns_


renamed_attributes(
    Column,
    to=6,
    habit="format",  # the decimal mark, or the order of dates
    per_cent="percent_divisor",  # what a cell with a % sign is divided by
    largest_share="largest_percentage",  # the largest value in a column of percentages
    has_points="has_thousands_points",  # whether training had 1.234 for 1234
)
# `has_missing_` marks the encoded columns that get an indicator of missing values.
renamed_attributes(_TableEncoder, to=6, readers_="coders_", has_gaps_="has_missing_")
