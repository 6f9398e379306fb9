"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._counts import Counts
from ._evaluation._estimates import _Estimates
from ._survival import Survival

added_attributes(_Estimates, to=5, power=None)
renamed_attributes(Counts, to=6, excess="overdispersion")


@migration(Counts, to=6)
def _drop_power(state: State) -> None:
    del state["power"]  # it was always 1


@migration(Survival, to=6)
def _drop_classes(state: State) -> None:
    """These always stood for the classes 0 and 1, of which 1 is the event."""
    for name in ("classes", "floor", "event"):
        del state[name]
