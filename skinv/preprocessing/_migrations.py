"""The steps that bring this package's saved objects up to today's format."""

import re

from .._core._migration import State, migration
from ._cells import Column
from ._columns import _CategoryCoder, _DateCoder, _NumberCoder
from ._encoder import _TableEncoder


@migration(_TableEncoder, to=4)
def _add_reading(state: State) -> None:
    """Move what an encoder's coders knew of cells into its `columns_`."""
    state |= dict.fromkeys(["missing", "decimal", "dates", "text", "numbers"])
    state |= {"columns": None, "automatic": False, "keep": None}
    if "readers_" not in state:
        return
    columns = [Column(name, "empty") for name in state["_names"]]
    for i, coder in reversed(state["readers_"]):
        if isinstance(coder, _NumberCoder):
            mark = vars(coder).pop("decimal_mark")
            columns[i] = Column(coder.name, "numbers", habit=mark, per_cent=1)
        elif isinstance(coder, _DateCoder):
            parts = "".join(re.findall("%([dmY])", vars(coder).pop("format") or ""))
            order = "ydm" if parts == "Ydm" else "dmy" if parts[:1] == "d" else "mdy"
            columns[i] = Column(coder.name, "dates", habit=order)
        else:
            levels = list(coder.levels) if isinstance(coder, _CategoryCoder) else []
            columns[i] = Column(coder.name, "text", levels=levels, as_typed=True)
    state["columns_"], state["dropped_columns_"] = columns, {}


@migration(_TableEncoder, to=5)
def _mark_rare_levels(state: State) -> None:
    state["_may_hold_rare"] = "readers_" in state
