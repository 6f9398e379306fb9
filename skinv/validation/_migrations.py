"""The steps that bring this package's saved objects up to today's format."""

import numpy as np

from .._core._migration import State, migration, renamed_attributes
from .._core._sites import Sites
from .._outcomes import Responses
from ..metrics import HeldOutPredictions
from ..metrics._migrations import format_3_outcome
from ..metrics._names import metric_label
from ._evidence import HeldOutResults
from ._findings import Kind
from ._result import Validation


@migration(HeldOutResults, to=4)
def _add_record(state: State) -> None:
    """Gather the target, the environments and the predictions in one record."""
    outcome = format_3_outcome(state.pop("classes"))
    names = state.pop("environments")
    sites = Sites(np.fromiter(names, object, len(names)), state.pop("index"))
    no_responses: dict[str, Responses] = {model: {} for model in state["measures"]}
    record = HeldOutPredictions.of(outcome, state.pop("y"), sites, no_responses)
    for model, prediction in state.pop("predicted").items():
        record = record.with_prediction(model, prediction)
    state.update(record=record, fingerprints={})


@migration(Validation, to=4)
def _add_tables(state: State) -> None:
    """Add the tables and the columns that the page reads, and format 3 lacks."""
    tables = state["tables"]
    tables["findings"] = [
        {"kind": Kind.NOTE.value, "finding": text, "about": []}
        for text in state["findings"]
    ]
    tables |= {"subgroups": [], "thresholds": [], "participants": []}
    evidence = state["_evidence"]
    added = {
        "metric": metric_label(evidence.criterion_of(*evidence.measures)),
        "coverage": 1 - 0.05 / (len(evidence.measures) - 1),
        "environments": int(evidence.sites.is_counted.sum()),
    }
    tables["comparison"] = [row | added for row in tables["comparison"]]


renamed_attributes(HeldOutResults, to=6, noun="groups_name")
