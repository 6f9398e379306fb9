"""Bring an object that an earlier release saved up to today's version.

Saved files have a numbered *format*, which rises whenever a class changes the
attributes that it stores. A *step* is a function that edits an object's attributes from
one format to the next. Loading an object calls `migrate` once for each newer format.

Each package registers the steps for its own classes, in its `_migrations.py`. A step
that is registered for a class also applies to that class's subclasses.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

# An object's attributes, by name.
State = dict[str, Any]
Step = Callable[[State], None]

# The steps, by the format that they lead to and the class that they apply to.
_STEPS: dict[tuple[int, type], list[Step]] = defaultdict(list)


def migration(cls: type, *, to: int) -> Callable[[Step], Step]:
    """Return a decorator that registers a step for `cls`, from format `to` - 1.

    The step changes the state in place.
    """

    def register(step: Step) -> Step:
        _STEPS[to, cls].append(step)
        return step

    return register


def added_attributes(cls: type, *, to: int, **values: Any) -> None:
    """Register a step that gives an older object new attributes, with these values."""

    @migration(cls, to=to)
    def add(state: State) -> None:
        state.update(deepcopy(values))


def renamed_attributes(cls: type, *, to: int, **new_names: str) -> None:
    """Register a step that renames attributes, given as ``old="new"``.

    The step skips any attribute that an object lacks, as an unfitted estimator may.
    """

    @migration(cls, to=to)
    def rename(state: State) -> None:
        for old, new in new_names.items():
            if old in state:
                state[new] = state.pop(old)


def migrate(cls: type, state: State, *, to: int) -> None:
    """Apply the steps that lead to one format, those of the base classes first."""
    for base in reversed(cls.__mro__):
        for step in _STEPS.get((to, base), []):
            step(state)
