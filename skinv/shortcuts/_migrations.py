"""The steps that bring this package's saved objects up to today's saved format.

A step runs as an older object loads. It edits `state`, the dictionary of the object's
attributes, from the format before ``to`` into the format ``to``. So a step uses the
attributes' names in those two formats. The renames at the end give today's names.

An attribute whose name ends in an underscore is set only by a fit. So a test such as
``"classes_" in state`` asks whether the saved estimator was fitted.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from .._outcomes import Multiclass
from ..metrics._migrations import FORMAT_3_FLOOR
from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser
from ._result import ShortcutReport


@migration(ShortcutBalancedClassifier, to=4)
def _add_outcome(state: State) -> None:
    """Add the outcome: a target of classes, with one logit for each class.

    Format 3 added a small constant, `FORMAT_3_FLOOR`, to each probability, to avoid the
    logarithm of 0. The outcome keeps that constant, so that the model predicts as it
    did.
    """
    if "classes_" in state:
        state["_outcome"] = Multiclass(state["classes_"], FORMAT_3_FLOOR)


@migration(ShortcutEraser, to=5)
def _add_price(state: State) -> None:
    """Set ``price_``, the fall in AUC from removing the shortcuts, to None.

    Older fits did not measure that fall. ``shortcuts_`` lists the shortcuts found.
    """
    if "shortcuts_" in state:
        state["price_"] = None


@migration(ShortcutBalancedClassifier, to=5)
def _add_price_and_label_shift(state: State) -> None:
    """Add the three attributes that format 5 gave the balanced classifier.

    They are ``price_``, the parameter ``label_shift``, and a flag that format 5 called
    `_cancels_lean`. If the flag is false, the single model ``estimator_`` predicts. If
    it is true, the models of the cross-validation's folds predict, and their remaining
    dependence on the shortcuts is subtracted.
    """
    _add_price(state)
    if "estimator_" in state:
        # An older fit made no separate adjustment for label shift, and predicted with
        # ``estimator_``.
        state["label_shift"] = None
        state["_cancels_lean"] = False
    else:  # an unfitted estimator gets the parameter's default
        state["label_shift"] = "adjust"


# `has_confounding` says whether a model could predict much of the target by recognising
# the environment. Older reports made no such test, and None stands for "not tested".
added_attributes(ShortcutReport, to=5, has_confounding=None)
# Each keyword is an attribute's name in format 5. Its value is the name in format 6.
renamed_attributes(
    ShortcutBalancedClassifier,
    to=6,
    # Whether adapting to a site without its labels helped in the training environments.
    _adapts_well="_adapts_without_labels",
    _cancels_lean="_predicts_by_folds",
    # The association of the shortcuts with the class in the training rows.
    _known_link="_training_association",
)
