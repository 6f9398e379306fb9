"""Update this package's objects as they are loaded from a file of an older release.

``@migration(Class, to=n)`` runs on loading an instance that was saved in a format below
n, and amends its `state`, the dictionary of its attributes. `added_attributes` and
`renamed_attributes` register migrations that set defaults, or that rename old to new.

A `ShiftDescription` is the report on how the environments differ. Its "findings" are a
list of sentences. A `_ReferenceProfile` summarises the training rows, so that batches
of new rows can be checked against them.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._describe import ShiftDescription
from ._profile import _ReferenceProfile


@migration(ShiftDescription, to=2)
def _add_has_link_change(state: State) -> None:
    """Add whether a column's association with the target differs by environment."""
    # Format 1 recorded a changing association only as a sentence among the findings.
    # Matching the text is safe, since the text of a saved file never changes.
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


@migration(ShiftDescription, to=4)
def _add_facts(state: State) -> None:
    """Add "_facts", which holds the findings without their advice to the user.

    An older report has only the full findings, so those are used instead.
    """
    state["_facts"] = state["findings"]


# `has_confounding` says whether a model could predict much of the target by recognising
# the environment. Older reports made no such test, and None stands for "not tested".
added_attributes(ShiftDescription, to=5, has_confounding=None)


@migration(ShiftDescription, to=6)
def _name_facts(state: State) -> None:
    """Replace the list "_facts" by a dictionary from a topic to its sentence."""
    # The first sentence was on the environments' sizes, and is dropped. The next three
    # were on label shift, on missing values, and on how far the environments' features
    # overlap. Any later sentences are dropped too.
    topics = ["label shift", "missing", "overlap"]
    facts = state.pop("_facts")[1:]
    state["_facts_by_topic"] = dict(zip(topics, facts, strict=False))


renamed_attributes(
    _ReferenceProfile,
    to=6,
    limits="cell_bounds",  # each numeric column's bounds for a single value
    middles="median_bounds",  # each numeric column's bounds for a batch's median
    smallest="scale_floors",  # the median and spread below which a unit has changed
    gaps="max_missing_shares",  # the largest share of missing values in an environment
    strange="max_unusual_shares",  # the largest share of rare categories, likewise
    lively="always_varying",  # the names of the columns that should never be constant
)
