"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration
from .._outcomes import Multiclass
from ..metrics._migrations import FORMAT_3_FLOOR
from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser
from ._report import ShortcutReport


@migration(ShortcutBalancedClassifier, to=4)
def _add_logits(state: State) -> None:
    if "classes_" in state:
        state["_outcome"] = Multiclass(state["classes_"], FORMAT_3_FLOOR)


@migration(ShortcutEraser, to=5)
def _add_price(state: State) -> None:
    if "shortcuts_" in state:
        state["price_"] = None


@migration(ShortcutBalancedClassifier, to=5)
def _update_balanced(state: State) -> None:
    _add_price(state)
    state["label_shift"] = "adjust"
    if "estimator_" in state:
        state["label_shift"] = None
        state["_cancels_lean"] = False


added_attributes(ShortcutReport, to=5, has_confounding=None)
