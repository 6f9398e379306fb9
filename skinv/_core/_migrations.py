"""Bring the state that an earlier release saved up to today's format."""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2

State = dict[str, Any]


def _add_link_verdict(state: State) -> None:
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


# By the version that a step leads to, and the name of the class or of one of its bases.
_STEPS: dict[tuple[int, str], Callable[[State], None]] = {
    (2, "ShiftDescription"): _add_link_verdict,
}


def migrate(cls: type, state: State, version: int) -> None:
    """Change, in place, the state that an instance of `cls` saved in that version."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        for base in reversed(cls.__mro__):
            if step := _STEPS.get((newer, base.__name__)):
                step(state)
