"""The steps that bring this package's saved objects up to today's format."""

import numpy as np

from .._core._migration import State, migration
from .._outcomes import Continuous, Multiclass
from ..metrics import _ErrorSummary
from ..metrics._migrations import FORMAT_3_FLOOR, summarise_format_3
from ._base import _BaseAdapted
from ._correction import _LocalCorrection
from ._estimators import _Adapted


@migration(_Adapted, to=4)
def _add_scale(state: State) -> None:
    state.pop("file_layout_", None)  # the original has it too
    if "adaptation_" not in state:
        return
    state["_scale"] = state["_outcome"] = Continuous()
    if "classes_" in state:
        classes = state["classes_"][np.argsort(state["_columns"])]
        state["_outcome"] = Multiclass(classes, FORMAT_3_FLOOR)
        state["_scale"] = Multiclass(state["estimator"].classes_, FORMAT_3_FLOOR)
    errors = summarise_format_3(state["_errors"], state["_outcome"])
    state["_errors"], state["_validated"] = errors and errors.usual, None
    state["_lowest"] = 0.0 if state.pop("_is_positive") else -np.inf
    if report := state["validation"]:
        record, best = report._evidence.record, report.best_model
        if record.predicts(best):
            state["_validated"] = _ErrorSummary.of(record, best)


@migration(_LocalCorrection, to=4)
def _add_task(state: State) -> None:
    state["task"] = "classification" if len(state["intercept"]) > 1 else "regression"


@migration(_BaseAdapted, to=5)
def _add_site(state: State) -> None:
    if "adaptation_" in state:
        state.update(adapted_to_=[], _as_known=False)
