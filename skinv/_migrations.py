"""Bring what an earlier release saved up to today's format.

It is loaded only to open such a file, and so may import any package.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ._core._persistence import FORMAT_VERSION
from .preprocessing import Column, _Categories, _Dates, _Numbers

State = dict[str, Any]


def _add_link_verdict(state: State) -> None:
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


def _add_held_out(state: State) -> None:
    if "history_" in state:
        seed = state["random_state"]
        # Only a whole number tells which rows early stopping held out.
        is_known = state["early_stopping"] and isinstance(seed, Integral)
        seed = int(np.random.RandomState(seed if is_known else 0).randint(2**31))
        state["_held_out"] = seed, state["validation_fraction"] * is_known


def _add_screening(state: State) -> None:
    state["screening"] = "auto"
    if "history_" in state:
        state["ignored_features_"] = np.arange(0)


def _add_reading(state: State) -> None:
    """Move what an encoder's coders knew of cells into its `columns_`."""
    state |= dict.fromkeys(["missing", "decimal", "dates", "text", "numbers"])
    state |= {"columns": None, "automatic": False, "keep": None}
    if "readers_" not in state:
        return
    columns = [Column(name, "empty") for name in state["_names"]]
    for i, coder in reversed(state["readers_"]):
        if isinstance(coder, _Numbers):
            mark = vars(coder).pop("decimal_mark")
            columns[i] = Column(coder.name, "numbers", habit=mark, per_cent=1)
        elif isinstance(coder, _Dates):
            order = "dmy" if (vars(coder).pop("format") or "")[:2] == "%d" else "mdy"
            columns[i] = Column(coder.name, "dates", habit=order)
        else:
            levels = list(coder.levels) if isinstance(coder, _Categories) else []
            columns[i] = Column(coder.name, "text", levels=levels, as_typed=True)
    state["columns_"], state["dropped_columns_"] = columns, {}


def _move_layout(state: State) -> None:
    """Hand what `skinv fit` knew of the cells to the model's encoder."""
    state["encoder"] = state["keep"] = None
    if not (layout := state.get("file_layout_")):
        return
    habits = layout["habits"]

    def column(name: str, kind: str, levels: Any, as_typed: bool) -> Column:
        return Column(
            name,
            kind,
            layout["missing"],
            habit={"numbers": habits["decimal"], "dates": habits["dates"]}.get(kind),
            levels=[*(levels or []), ""],
            coverage=0 if levels is None else 1,
            as_typed=as_typed,
        )

    columns = [column(**each) for each in layout["features"]]
    if [each.name for each in columns] != state["encoder_"]._names:  # it was refitted
        del state["file_layout_"]
        return
    state["encoder_"].columns_ = columns
    state["file_layout_"] = {
        "target": column(**layout["target"]),
        "groups": layout["groups"],
        "separator": habits["separator"],
        "duplicates": layout["duplicates"],
    }


# By the version that a step leads to, and the name of the class or of one of its bases.
_STEPS: dict[tuple[int, str], Callable[[State], None]] = {
    (2, "ShiftDescription"): _add_link_verdict,
    (3, "_BaseAuto"): lambda state: state.setdefault("_errors", None),
    (3, "BaseInvariantModel"): _add_held_out,
    (3, "_BaseMLP"): _add_screening,
    (3, "IRM"): lambda state: state.update(normalize="auto"),
    (3, "EQRM"): lambda state: state.update(log_tail=None),
    (3, "Fishr"): lambda state: state.update(ema=0.0),
    (4, "_TableEncoder"): _add_reading,
    (4, "_BaseAuto"): _move_layout,
    (4, "_Adapted"): lambda state: state.pop("file_layout_", None),
}


def migrate(cls: type, state: State, version: int) -> None:
    """Change, in place, the state that an instance of `cls` saved in that version."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        for base in reversed(cls.__mro__):
            if step := _STEPS.get((newer, base.__name__)):
                step(state)
