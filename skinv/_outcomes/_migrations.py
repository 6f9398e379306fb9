"""The steps that bring this package's saved objects up to today's version.

Every saved object records the version of the file format that wrote it. On loading,
each step whose `to` is later than that version edits the object's `state`, which is the
dictionary of its attributes.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._counts import Counts
from ._evaluation._estimates import _Estimates
from ._survival import Survival

# Estimates from before version 5 lack the attribute `power`, and get None.
added_attributes(_Estimates, to=5, power=None)
# Before version 6, `overdispersion` was called `excess`.
renamed_attributes(Counts, to=6, excess="overdispersion")


@migration(Counts, to=6)
def _drop_power(state: State) -> None:
    del state["power"]  # it was always 1


@migration(Survival, to=6)
def _drop_classes(state: State) -> None:
    """Drop the attributes that described the event as the second of two classes.

    They had the same values in every `Survival`, so nothing is lost.
    """
    for name in ("classes", "floor", "event"):
        del state[name]
