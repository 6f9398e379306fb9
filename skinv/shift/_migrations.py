"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration
from ._describe import ShiftDescription


@migration(ShiftDescription, to=2)
def _add_link_verdict(state: State) -> None:
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


@migration(ShiftDescription, to=4)
def _add_facts(state: State) -> None:
    state["_facts"] = state["findings"]


added_attributes(ShiftDescription, to=5, has_confounding=None)
