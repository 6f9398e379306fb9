"""The steps that bring this package's saved objects up to today's format."""

from numbers import Integral

import numpy as np

from .._core._migration import State, migration
from ._base import BaseInvariantModel
from ._mlp import _BaseMLP


@migration(BaseInvariantModel, to=3)
def _add_held_out(state: State) -> None:
    if "history_" in state:
        seed = state["random_state"]
        # Only a whole number tells which rows early stopping held out.
        is_known = state["early_stopping"] and isinstance(seed, Integral)
        seed = int(np.random.RandomState(seed if is_known else 0).randint(2**31))
        state["_held_out"] = seed, state["validation_fraction"] if is_known else 0.0


@migration(_BaseMLP, to=3)
def _add_screening(state: State) -> None:
    state["screening"] = "auto"
    if "history_" in state:
        state["ignored_features_"] = np.arange(0)


@migration(_BaseMLP, to=4)
def _add_erasing(state: State) -> None:
    state["erasing"] = "auto"
    if "history_" in state:
        state["erasures_"] = []


@migration(BaseInvariantModel, to=5)
def _add_label_shift(state: State) -> None:
    """A fitted network keeps the settings that describe how it was trained."""
    state["label_shift"] = "adjust"
    if "history_" in state:
        state["label_shift"] = None
        state["price_"] = None
        state["l2_weight_"] = state["l2_weight"]
        state["signature_directions_"] = np.empty((0, len(state["coefs_"][-1])))


@migration(_BaseMLP, to=5)
def _settle_erasing(state: State) -> None:
    if state["erasing"] == "auto":
        state["erasing"] = bool(state.get("erasures_"))
