"""The steps that bring this package's saved objects up to today's format."""

from typing import Any

from .._core._migration import State, added_attributes, migration
from ..metrics._migrations import format_3_outcome, summarise_format_3
from ..preprocessing import Column
from ._base import _BaseAuto
from ._check import Check, _HeldOutScores
from ._known import _KnownSites


@migration(_BaseAuto, to=3)
def _add_errors(state: State) -> None:
    state.setdefault("_errors", None)


@migration(_BaseAuto, to=4)
def _update_auto(state: State) -> None:
    _move_layout(state)
    state |= {
        "known_sites": True,
        "_known": None,
        "_outcome": format_3_outcome(state.get("classes_")),
    }
    if "_target_range" in state or "classes_" not in state:
        state |= {"loss": "squared_error"}
    state |= dict.fromkeys(["_usual", "_filler", "_line", "_scores"])
    state.setdefault("_difficulty", None)
    state["_errors"] = summarise_format_3(
        state["_errors"], format_3_outcome(state.get("classes_"))
    )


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
            format={"numbers": habits["decimal"], "dates": habits["dates"]}.get(kind),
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


added_attributes(_KnownSites, to=5, summary=None, scores=None)
added_attributes(_HeldOutScores, to=5, other_causes=[])


@migration(Check, to=5)
def _add_verdict(state: State) -> None:
    state["verdict"] = "passed" if state["ok"] else "failed"
    state["tables"]["levels"] = []
