"""The steps that bring this package's saved objects up to today's format.

Each step changes an object's attributes, by name, from the format before ``to``. So it
uses the names of those two formats, which need not be today's.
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
    return "adaptation_" in state


@migration(_AdaptedInSteps, to=4)
def _add_outcomes_and_summaries(state: State) -> None:
    state.pop("file_layout_", None)  # the original has it too
    if not _is_fitted(state):
        return

    # Format 3 adapted every regressor on the scale of its target.
    if "classes_" in state:
        classes = state["classes_"][np.argsort(state["_columns"])]
        state["_outcome"] = Multiclass(classes, FORMAT_3_FLOOR)
        state["_scale"] = Multiclass(state["estimator"].classes_, FORMAT_3_FLOOR)
    else:
        state["_outcome"] = Continuous()
        state["_scale"] = state["_outcome"]
    state["_lowest"] = 0.0 if state.pop("_is_positive") else -np.inf

    # It kept held-out rows, of which later formats keep only summaries.
    errors = summarise_format_3(state["_errors"], state["_outcome"])
    state["_errors"] = None if errors is None else errors.usual
    state["_validated"] = None
    report = state["validation"]
    if report is not None:
        record = report._evidence.record
        if record.predicts(report.best_model):
            state["_validated"] = _ErrorSummary.of(record, report.best_model)


@migration(_LocalCorrection, to=4)
def _add_task(state: State) -> None:
    has_logits = len(state["intercept"]) > 1
    state["task"] = "classification" if has_logits else "regression"


@migration(_BaseAdapted, to=5)
def _add_site(state: State) -> None:
    if _is_fitted(state):
        state.update(adapted_to_=[], _as_known=False)


@migration(_AdaptedInSteps, to=6)
def _add_recent_level(state: State) -> None:
    if _is_fitted(state):  # a model from before ``periods`` has none
        state["_recent_level"] = state.pop("_recent", np.zeros(1))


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
