"""The steps that bring this package's saved objects up to today's format.

Each step changes an object's attributes, by name, from the format before ``to``. So it
uses the names of those two formats, which need not be today's.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from .._outcomes import Multiclass
from ..metrics._migrations import FORMAT_3_FLOOR
from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser
from ._result import ShortcutReport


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
    if "estimator_" in state:  # it was fitted without either
        state["label_shift"] = None
        state["_cancels_lean"] = False
    else:
        state["label_shift"] = "adjust"


added_attributes(ShortcutReport, to=5, has_confounding=None)
renamed_attributes(
    ShortcutBalancedClassifier,
    to=6,
    _adapts_well="_adapts_without_labels",
    _cancels_lean="_predicts_by_folds",
    _known_link="_training_association",
)
