"""Bring the state that an earlier release saved up to today's format.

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

_STEPS: dict[tuple[int, type], list[Step]] = defaultdict(list)


def migration(cls: type, *, to: int) -> Callable[[Step], Step]:
    """Register a function that changes, in place, a state of the format before `to`."""

    def register(step: Step) -> Step:
        _STEPS[to, cls].append(step)
        return step

    return register


def added_attributes(cls: type, *, to: int, **values: Any) -> None:
    """Register the values that new attributes have in an older object."""

    @migration(cls, to=to)
    def add(state: State) -> None:
        state.update(deepcopy(values))


def renamed_attributes(cls: type, *, to: int, **new_names: str) -> None:
    """Register new names, each under its old one. An unfitted object may lack some."""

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
