"""The steps that bring this package's saved objects up to today's saved format.

A step runs as an older object loads. It edits `state`, the dictionary of the object's
attributes, from the format before ``to`` into the format ``to``. So a step uses the
attributes' names in those two formats. The renames at the end give today's names.
"""

import numpy as np

from .._core._migration import State, migration, renamed_attributes
from .._outcomes import Continuous, Multiclass
from ..metrics import _ErrorSummary
from ..metrics._migrations import FORMAT_3_FLOOR, summarise_format_3
from ._base import _BaseAdapted
from ._correction import _LocalCorrection
from ._rates import AdaptedSurvival
from ._recalibration import _Recalibration
from ._steps import _AdaptedInSteps


def _is_fitted(state: State) -> bool:
    """Return whether the saved model was fitted. Only a fit sets ``adaptation_``."""
    return "adaptation_" in state


@migration(_AdaptedInSteps, to=4)
def _add_outcomes_and_summaries(state: State) -> None:
    """Add the outcomes, and replace the stored held-out rows by their summaries.

    `_outcome` is the adapted model's kind of target. `_scale` is that of the original
    model, which lacks any classes that only the site has.
    """
    state.pop("file_layout_", None)  # the original model keeps its own copy
    if not _is_fitted(state):
        return

    # Format 3 adapted a classifier on its log probabilities, and first added
    # `FORMAT_3_FLOOR`. It adapted every regressor on the scale of its target.
    if "classes_" in state:
        # `_outcome` lists the classes in the order of the logits.
        classes = state["classes_"][np.argsort(state["_columns"])]
        state["_outcome"] = Multiclass(classes, FORMAT_3_FLOOR)
        state["_scale"] = Multiclass(state["estimator"].classes_, FORMAT_3_FLOOR)
    else:
        state["_outcome"] = Continuous()
        state["_scale"] = state["_outcome"]
    # `_lowest` is the lower bound of predictions and intervals.
    state["_lowest"] = 0.0 if state.pop("_is_positive") else -np.inf

    # Format 3 kept held-out rows, and later formats keep only summaries of them.
    # `_errors` becomes the conformal calibration for a new row, which is the summary's
    # `usual`.
    errors = summarise_format_3(state["_errors"], state["_outcome"])
    state["_errors"] = None if errors is None else errors.usual
    state["_validated"] = None
    # `validation` was a whole result of `validate`. `_validated` summarises the
    # held-out predictions of that result's best model.
    report = state["validation"]
    if report is not None:
        record = report._evidence.record
        if record.predicts(report.best_model):
            state["_validated"] = _ErrorSummary.of(record, report.best_model)


@migration(_LocalCorrection, to=4)
def _add_task(state: State) -> None:
    """Infer the task: a classifier's correction has an intercept for each class."""
    has_logits = len(state["intercept"]) > 1
    state["task"] = "classification" if has_logits else "regression"


@migration(_BaseAdapted, to=5)
def _add_site(state: State) -> None:
    """Mark the model as adapted to an unnamed new site, as all older models were."""
    if _is_fitted(state):
        state.update(adapted_to_=[], _as_known=False)


@migration(_AdaptedInSteps, to=6)
def _add_recent_level(state: State) -> None:
    """Rename the intercept that follows the latest periods, or set it to 0."""
    if _is_fitted(state):  # a model from before ``periods`` existed has no "_recent"
        state["_recent_level"] = state.pop("_recent", np.zeros(1))


# Each keyword is an attribute's name in format 5, and its value is the name in format
# 6.
renamed_attributes(_BaseAdapted, to=6, _as_known="_is_known_site")
renamed_attributes(
    _AdaptedInSteps,
    to=6,
    _link="_association",
    _lowest="_lower_bound",
    _retrained="_self_trained",
    _scale="_original_outcome",
    _shift="_recalibration",
)
renamed_attributes(AdaptedSurvival, to=6, _course="_outcome")
renamed_attributes(_Recalibration, to=6, tilt="slope_change")
