"""Bring what an earlier release saved up to today's format.

It is loaded only to open such a file, and so may import any package.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ._core._persistence import FORMAT_VERSION

State = dict[str, Any]


def _add_link_verdict(state: State) -> None:
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


def _add_held_out(state: State) -> None:
    if "history_" in state:
        seed = state["random_state"]
        # Only a whole number tells which rows early stopping held out.
        is_known = state["early_stopping"] and isinstance(seed, Integral)
        seed = int(np.random.RandomState(seed if is_known else 0).randint(2**31))
        state["_held_out"] = seed, state["validation_fraction"] * is_known


def _add_screening(state: State) -> None:
    state["screening"] = "auto"
    if "history_" in state:
        state["ignored_features_"] = np.arange(0)


# By the version that a step leads to, and the name of the class or of one of its bases.
_STEPS: dict[tuple[int, str], Callable[[State], None]] = {
    (2, "ShiftDescription"): _add_link_verdict,
    (3, "_BaseAuto"): lambda state: state.setdefault("_errors", None),
    (3, "BaseInvariantModel"): _add_held_out,
    (3, "_BaseMLP"): _add_screening,
    (3, "IRM"): lambda state: state.update(normalize="auto"),
    (3, "EQRM"): lambda state: state.update(log_tail=None),
    (3, "Fishr"): lambda state: state.update(ema=0.0),
}


def migrate(cls: type, state: State, version: int) -> None:
    """Change, in place, the state that an instance of `cls` saved in that version."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        for base in reversed(cls.__mro__):
            if step := _STEPS.get((newer, base.__name__)):
                step(state)
