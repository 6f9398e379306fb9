"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._describe import ShiftDescription
from ._profile import _ReferenceProfile


@migration(ShiftDescription, to=2)
def _add_has_link_change(state: State) -> None:
    # Format 1 held this only in its findings, whose words can't change any more.
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


@migration(ShiftDescription, to=4)
def _add_facts(state: State) -> None:
    state["_facts"] = state["findings"]


added_attributes(ShiftDescription, to=5, has_confounding=None)


@migration(ShiftDescription, to=6)
def _name_facts(state: State) -> None:
    # The list began with the sizes, and these three always followed.
    topics = ["label shift", "missing", "overlap"]
    facts = state.pop("_facts")[1:]
    state["_facts_by_topic"] = dict(zip(topics, facts, strict=False))


renamed_attributes(
    _ReferenceProfile,
    to=6,
    limits="cell_bounds",
    middles="median_bounds",
    smallest="scale_floors",
    gaps="max_missing_shares",
    strange="max_unusual_shares",
    lively="always_varying",
)
