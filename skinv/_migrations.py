"""Bring what an earlier release saved up to today's format.

It is loaded only to open such a file, and so may import any package.
"""

import re
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ._core._persistence import FORMAT_VERSION
from ._core._sites import Sites
from ._outcomes import Continuous, Multiclass, Outcome, of_classes
from .metrics import HeldOutPredictions, _ErrorSummary
from .metrics._names import everyday
from .preprocessing import Column, _Categories, _Dates, _Numbers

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


def _add_erasing(state: State) -> None:
    state["erasing"] = "auto"
    if "history_" in state:
        state["erasures_"] = []


def _add_label_shift(state: State) -> None:
    """A fitted network keeps the settings that describe how it was trained."""
    state["label_shift"] = "adjust"
    if "history_" in state:
        state["label_shift"] = None
        state["price_"] = None
        state["l2_weight_"] = state["l2_weight"]
        state["signature_directions_"] = np.empty((0, len(state["coefs_"][-1])))


def _settle_erasing(state: State) -> None:
    if state["erasing"] == "auto":
        state["erasing"] = bool(state.get("erasures_"))


def _outcome(classes: Any) -> Outcome:
    return Continuous() if classes is None else of_classes(classes)


def _summarised(errors: Any, outcome: Outcome) -> _ErrorSummary | None:
    """Keep every quantile and no bound, so that intervals stay just as they were."""
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    options: Any = {"grid": None, "lowest": -np.inf, "target": None}
    return _ErrorSummary.of(record, "model", errors.scales, **options)


def _update_auto(state: State) -> None:
    _move_layout(state)
    state |= {
        "known_sites": True,
        "_known": None,
        "_outcome": _outcome(state.get("classes_")),
    }
    if "_target_range" in state or "classes_" not in state:
        state |= {"loss": "squared_error"}
    state |= dict.fromkeys(["_usual", "_filler", "_line", "_scores"])
    state.setdefault("_difficulty", None)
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


def _add_tables(state: State) -> None:
    tables, rows = state["tables"], state["findings"]
    tables["findings"] = [{"kind": "note", "finding": row, "about": []} for row in rows]
    tables |= {name: [] for name in ("subgroups", "thresholds", "participants")}
    evidence = state["_evidence"]
    added = {
        "metric": everyday(evidence.criterion_of(*evidence.measures))[0],
        "coverage": 1 - 0.05 / (len(evidence.measures) - 1),
        "environments": int(evidence.sites.counts.sum()),
    }
    tables["comparison"] = [row | added for row in tables["comparison"]]


def _add_scale(state: State) -> None:
    state.pop("file_layout_", None)  # the original has it too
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


def _add_price(state: State) -> None:
    if "shortcuts_" in state:
        state["price_"] = None


def _add_varying_effects(state: State) -> None:
    if "common_" in state:
        state["varying_"] = []


def _update_balanced(state: State) -> None:
    _add_price(state)
    state["label_shift"] = "adjust"
    if "estimator_" in state:
        state["label_shift"] = None
        state["_cancels_lean"] = False


def _add_site(state: State) -> None:
    if "adaptation_" in state:
        state.update(adapted_to_=[], _as_known=False)


def _add_verdict(state: State) -> None:
    state["verdict"] = "passed" if state["ok"] else "failed"
    state["tables"]["levels"] = []


def _add_reading(state: State) -> None:
    """Move what an encoder's coders knew of cells into its `columns_`."""
    state |= dict.fromkeys(["missing", "decimal", "dates", "text", "numbers"])
    state |= {"columns": None, "automatic": False, "keep": None}
    if "readers_" not in state:
        return
    columns = [Column(name, "empty") for name in state["_names"]]
    for i, coder in reversed(state["readers_"]):
        if isinstance(coder, _Numbers):
            mark = vars(coder).pop("decimal_mark")
            columns[i] = Column(coder.name, "numbers", habit=mark, per_cent=1)
        elif isinstance(coder, _Dates):
            parts = "".join(re.findall("%([dmY])", vars(coder).pop("format") or ""))
            order = "ydm" if parts == "Ydm" else "dmy" if parts[:1] == "d" else "mdy"
            columns[i] = Column(coder.name, "dates", habit=order)
        else:
            levels = list(coder.levels) if isinstance(coder, _Categories) else []
            columns[i] = Column(coder.name, "text", levels=levels, as_typed=True)
    state["columns_"], state["dropped_columns_"] = columns, {}


def _move_layout(state: State) -> None:
    """Hand what `skinv fit` knew of the cells to the model's encoder."""
    state["encoder"] = state["keep"] = None
    if not (layout := state.get("file_layout_")):
        return
    habits = layout["habits"]

    def column(name: str, kind: str, levels: Any, as_typed: bool) -> Column:
        return Column(
            name,
            kind,
            layout["missing"],
            habit={"numbers": habits["decimal"], "dates": habits["dates"]}.get(kind),
            levels=[*(levels or []), ""],
            coverage=0 if levels is None else 1,
            as_typed=as_typed,
        )

    columns = [column(**each) for each in layout["features"]]
    if [each.name for each in columns] != state["encoder_"]._names:  # it was refitted
        del state["file_layout_"]
        return
    state["encoder_"].columns_ = columns
    state["file_layout_"] = {
        "target": column(**layout["target"]),
        "groups": layout["groups"],
        "separator": habits["separator"],
        "duplicates": layout["duplicates"],
    }


# By the version that a step leads to, and the name of the class or of one of its bases.
_STEPS: dict[tuple[int, str], Callable[[State], None]] = {
    (2, "ShiftDescription"): _add_link_verdict,
    (3, "_BaseAuto"): lambda state: state.setdefault("_errors", None),
    (3, "BaseInvariantModel"): _add_held_out,
    (3, "_BaseMLP"): _add_screening,
    (3, "IRM"): lambda state: state.update(normalize="auto"),
    (3, "EQRM"): lambda state: state.update(log_tail=None),
    (3, "Fishr"): lambda state: state.update(ema=0.0),
    (4, "_BaseMLP"): _add_erasing,
    (4, "_Evidence"): _add_record,
    (4, "Validation"): _add_tables,
    (4, "_Adapted"): _add_scale,
    (4, "_BaseBoosting"): lambda state: state.update(_fill=None),
    (4, "_Correction"): _add_task,
    (4, "ShortcutBalancedClassifier"): _add_logits,
    (4, "ShiftDescription"): lambda state: state.update(_facts=state["findings"]),
    (4, "_TableEncoder"): _add_reading,
    (4, "_BaseAuto"): _update_auto,
    (5, "BaseInvariantModel"): _add_label_shift,
    (5, "ShortcutBalancedClassifier"): _update_balanced,
    (5, "_KnownSites"): lambda state: state.update(summary=None, scores=None),
    (5, "_HeldOutScores"): lambda state: state.update(other_causes=[]),
    (5, "_BaseAdapted"): _add_site,
    (5, "Check"): _add_verdict,
    (5, "_Estimates"): lambda state: state.update(power=None),
    (5, "_Hazards"): _add_varying_effects,
    (5, "ShortcutEraser"): _add_price,
    (5, "Explanation"): lambda state: state.update(_levels={}),
    (5, "Report"): lambda state: state.update(_suppressed={}, _min_cell_size=1),
    (5, "_TableEncoder"): lambda state: state.update(
        _may_hold_rare="readers_" in state
    ),
    (5, "_Terms"): lambda state: state.update(reference=None, shares=()),
    (5, "_BaseMLP"): _settle_erasing,
    (5, "ShiftDescription"): lambda state: state.update(has_confounding=None),
    (5, "ShortcutReport"): lambda state: state.update(has_confounding=None),
}


def migrate(cls: type, state: State, version: int) -> None:
    """Change, in place, the state that an instance of `cls` saved in that version."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        for base in reversed(cls.__mro__):
            if step := _STEPS.get((newer, base.__name__)):
                step(state)
