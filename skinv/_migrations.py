"""Bring what an earlier release saved up to today's format.

It is loaded only to open such a file, and so may import any package.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ._core._persistence import FORMAT_VERSION
from ._core._sites import Sites
from ._outcomes import Continuous, Multiclass, Outcome, of_classes
from .metrics import HeldOutPredictions, _ErrorSummary

State = dict[str, Any]


def _add_link_verdict(state: State) -> None:
    state["has_link_change"] = any("changes most for" in f for f in state["findings"])


def _add_held_out(state: State) -> None:
    if "history_" in state:
        seed = state["random_state"]
        # Only a whole number tells which rows early stopping held out.
        is_known = state["early_stopping"] and isinstance(seed, Integral)
        seed = int(np.random.RandomState(seed if is_known else 0).randint(2**31))
        state["_held_out"] = seed, state["validation_fraction"] if is_known else 0.0


def _add_screening(state: State) -> None:
    state["screening"] = "auto"
    if "history_" in state:
        state["ignored_features_"] = np.arange(0)


def _outcome(classes: Any) -> Outcome:
    return Continuous() if classes is None else of_classes(classes)


def _summarised(errors: Any, outcome: Outcome) -> _ErrorSummary | None:
    """Keep every quantile and no bound, so that intervals stay just as they were."""
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    return _ErrorSummary.of(record, "model", errors.scales, grid=None, lowest=-np.inf)


def _summarise_errors(state: State) -> None:
    state["_errors"] = _summarised(state["_errors"], _outcome(state.get("classes_")))


def _add_record(state: State) -> None:
    outcome, names = _outcome(state.pop("classes")), state.pop("environments")
    sites = Sites(np.fromiter(names, object, len(names)), state.pop("index"))
    blank: Any = {model: {} for model in state["measures"]}
    record = HeldOutPredictions.of(outcome, state.pop("y"), sites, blank)
    for model, prediction in state.pop("predicted").items():
        record = record.with_prediction(model, prediction)
    state.update(record=record, fingerprints={})


# Probabilities were raised by this much before their logarithm was taken.
_OLD_FLOOR = 1e-4


def _add_scale(state: State) -> None:
    if "adaptation_" not in state:
        return
    state["_scale"] = state["_outcome"] = Continuous()
    if "classes_" in state:
        classes = state["classes_"][np.argsort(state["_columns"])]
        state["_outcome"] = Multiclass(classes, _OLD_FLOOR)
        state["_scale"] = Multiclass(state["estimator"].classes_, _OLD_FLOOR)
    errors = _summarised(state["_errors"], state["_outcome"])
    state["_errors"], state["_validated"] = errors and errors.usual, None
    state["_lowest"] = 0.0 if state.pop("_is_positive") else -np.inf
    if report := state["validation"]:
        record, best = report._evidence.record, report.best_model
        if record.predicts(best):
            state["_validated"] = _ErrorSummary.of(record, best)


def _add_task(state: State) -> None:
    state["task"] = "classification" if len(state["intercept"]) > 1 else "regression"


def _add_logits(state: State) -> None:
    if "classes_" in state:
        state["_outcome"] = Multiclass(state["classes_"], _OLD_FLOOR)


# By the version that a step leads to, and the name of the class or of one of its bases.
_STEPS: dict[tuple[int, str], Callable[[State], None]] = {
    (2, "ShiftDescription"): _add_link_verdict,
    (3, "_BaseAuto"): lambda state: state.setdefault("_errors", None),
    (3, "BaseInvariantModel"): _add_held_out,
    (3, "_BaseMLP"): _add_screening,
    (3, "IRM"): lambda state: state.update(normalize="auto"),
    (3, "EQRM"): lambda state: state.update(log_tail=None),
    (3, "Fishr"): lambda state: state.update(ema=0.0),
    (4, "_BaseAuto"): _summarise_errors,
    (4, "_Evidence"): _add_record,
    (4, "_Adapted"): _add_scale,
    (4, "_BaseBoosting"): lambda state: state.update(_fill=None),
    (4, "_Correction"): _add_task,
    (4, "ShortcutBalancedClassifier"): _add_logits,
    (4, "ShiftDescription"): lambda state: state.update(_facts=state["findings"]),
}


def migrate(cls: type, state: State, version: int) -> None:
    """Change, in place, the state that an instance of `cls` saved in that version."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        for base in reversed(cls.__mro__):
            if step := _STEPS.get((newer, base.__name__)):
                step(state)
