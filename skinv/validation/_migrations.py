"""The steps that bring this package's saved objects up to today's format."""

from typing import Any

import numpy as np

from .._core._migration import State, migration
from .._core._sites import Sites
from ..metrics import HeldOutPredictions
from ..metrics._migrations import format_3_outcome
from ..metrics._names import everyday
from ._evidence import HeldOutResults
from ._result import Validation


@migration(HeldOutResults, to=4)
def _add_record(state: State) -> None:
    outcome, names = format_3_outcome(state.pop("classes")), state.pop("environments")
    sites = Sites(np.fromiter(names, object, len(names)), state.pop("index"))
    blank: Any = {model: {} for model in state["measures"]}
    record = HeldOutPredictions.of(outcome, state.pop("y"), sites, blank)
    for model, prediction in state.pop("predicted").items():
        record = record.with_prediction(model, prediction)
    state.update(record=record, fingerprints={})


@migration(Validation, to=4)
def _add_tables(state: State) -> None:
    tables, rows = state["tables"], state["findings"]
    tables["findings"] = [{"kind": "note", "finding": row, "about": []} for row in rows]
    tables |= {name: [] for name in ("subgroups", "thresholds", "participants")}
    evidence = state["_evidence"]
    added = {
        "metric": everyday(evidence.criterion_of(*evidence.measures))[0],
        "coverage": 1 - 0.05 / (len(evidence.measures) - 1),
        "environments": int(evidence.sites.is_counted.sum()),
    }
    tables["comparison"] = [row | added for row in tables["comparison"]]
