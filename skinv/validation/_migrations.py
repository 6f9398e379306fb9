"""Upgrade this package's objects when they are loaded from an older saved file.

Saved files have a format number. A function marked ``@migration(Class, to=n)`` gets the
dict of attributes (`state`) of an instance that was saved before format n, and changes
that dict in place.
"""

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
    """Gather the target, the environments and the predictions in one record.

    Format 3 kept them in separate attributes: "classes", "y", "environments" (the
    names), "index" (each row's environment) and "predicted" (by model). It kept no
    fingerprints of the models.
    """
    outcome = format_3_outcome(state.pop("classes"))
    names = state.pop("environments")
    sites = Sites(np.fromiter(names, object, len(names)), state.pop("index"))
    # Start with an empty entry for each model, and fill in those that have predictions.
    no_responses: dict[str, Responses] = {model: {} for model in state["measures"]}
    record = HeldOutPredictions.of(outcome, state.pop("y"), sites, no_responses)
    for model, prediction in state.pop("predicted").items():
        record = record.with_prediction(model, prediction)
    state.update(record=record, fingerprints={})


@migration(Validation, to=4)
def _add_tables(state: State) -> None:
    """Add the tables and the columns that the page needs, and that format 3 lacked."""
    tables = state["tables"]
    # Format 3 kept only each finding's text, so its kind is unknown.
    tables["findings"] = [
        {"kind": Kind.NOTE.value, "finding": text, "about": []}
        for text in state["findings"]
    ]
    tables |= {"subgroups": [], "thresholds": [], "participants": []}
    evidence = state["_evidence"]
    # Format 3 made all comparisons by one metric, with a significance level of 5% that
    # was divided among all the models but one.
    added = {
        "metric": metric_label(evidence.criterion_of(*evidence.measures)),
        "coverage": 1 - 0.05 / (len(evidence.measures) - 1),
        "environments": int(evidence.sites.is_counted.sum()),
    }
    tables["comparison"] = [row | added for row in tables["comparison"]]


# Before format 6, the attribute `groups_name` was called `noun`.
renamed_attributes(HeldOutResults, to=6, noun="groups_name")


@migration(Validation, to=6)
def _add_people(state: State) -> None:
    """Earlier reports know no people beyond the subjects that the user gave."""
    state["_people"] = state["_evidence"].record.sites.subjects
