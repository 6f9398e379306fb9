"""The steps that bring this package's saved objects up to today's file format.

``@migration(Class, to=n)`` runs on loading an instance that was saved in a format below
n, and amends its `state`, the dictionary of its attributes. `added_attributes` and
`renamed_attributes` register such a step, which sets defaults or renames old to new.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._describe import ShiftDescription
from ._profile import _ReferenceProfile


@migration(ShiftDescription, to=2)
def _add_has_link_change(state: State) -> None:
    # Format 1 recorded a changing association only as a sentence among the findings.
    # Matching the text is safe, since the text of a saved file never changes.
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


@migration(ShiftDescription, to=4)
def _add_facts(state: State) -> None:
    """Add the findings without advice. Older files have only the full findings."""
    state["_facts"] = state["findings"]


added_attributes(ShiftDescription, to=5, has_confounding=None)


@migration(ShiftDescription, to=6)
def _name_facts(state: State) -> None:
    # `_facts` was a list of sentences. The first was on the environments' sizes, and
    # the next three were always on these topics.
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
