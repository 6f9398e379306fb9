"""What a user says of the study, which both ways to validate read alike."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._checks import count_rows, is_missing
from .._core._sites import Sites
from .._core._subjects import read_subjects
from .._core._text import printable
from .._core._types import Indices, MatrixLike
from .._inputs import Labels
from .._outcomes import Outcome, Responses, read_score
from .._reporting._page import Table
from .._reporting._small_cells import check_min_cell_size
from ..metrics import HeldOutPredictions
from ..preprocessing import read_table
from ..preprocessing._cells import Columns
from ..shift import ShiftDescription
from ..shortcuts import ShortcutReport
from ._findings import Finding
from ._models import unused_name
from ._scores import check_thresholds
from ._subgroups import read_subgroups


@dataclass(kw_only=True)
class Study:
    """All that a report needs beside the held-out predictions.

    `columns` describe the participants, and `unlike` lists the odd ones by environment.
    """

    labels: Labels
    names: tuple[Any, Any]  # of the target's column, and of the environments'
    subjects: Any  # as the user gave them
    columns: Columns
    subgroups: dict[str, Sites]
    existing: dict[str, Responses]
    thresholds: NDArray[Any] | None
    findings: list[Finding]
    min_cell_size: int
    people: Indices | None  # the subjects, or those that a column names
    predictors: Columns = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)
    unlike: Table = field(default_factory=list)
    shift: ShiftDescription | None = None
    shortcuts: ShortcutReport | None = None

    @classmethod
    def read(
        cls,
        outcome: Outcome,
        target: NDArray[Any],
        y: Any,
        groups: Any,
        caller: str,
        X: MatrixLike,
        **given: Any,
    ) -> Self:
        n_rows, outcome = len(target), outcome.with_event(given["pos_label"], target)
        outcome.check_learnable(target)
        with _recorded(findings := list[Finding]()):
            places = np.full(n_rows, "all") if groups is None else groups
            sites = Sites.read(
                places, n_rows, caller, least=1, subjects=given["subjects"]
            )
            for argument in given.keys() & {
                "subgroups",
                "subjects",
                "baseline",
                "predictions",
            }:
                _warn_if_reordered(y, given[argument], argument)
            columns = _read_columns(given["subgroups"], "subgroups", n_rows)
            existing = _read_columns(given["baseline"], "baseline", n_rows)
        target = outcome.in_sites(target, sites)
        if (is_short := sites.holding(~outcome.judged(target))).any():
            if is_short.all():
                raise ValueError(
                    "No environment follows a row to the horizon. Lower it."
                )
            names = sites.listed(is_short)
            text = (
                "These environments follow no row to the horizon, and have no score: "
                f"{names}."
            )
            findings.append(Finding("note", text))
        if given["subjects"] is None:
            sites = sites.with_duplicates(X, target)
            if sites.subjects is not None:
                n_copies = n_rows - sites.n_subjects.sum()
                text = (
                    f"{n_copies:,} rows are exact duplicates of others in their "
                    "environment, and count with those as one subject."
                )
                findings.append(Finding("data", text))
        return cls(
            labels=Labels(outcome, target, sites),
            subjects=given["subjects"],
            names=(getattr(y, "name", None), getattr(groups, "name", None)),
            columns=columns,
            subgroups=read_subgroups(columns),
            existing={
                n: read_existing_score(v, n, outcome) for n, v in existing.items()
            },
            thresholds=check_thresholds(given["thresholds"], outcome.events(target)),
            findings=findings,
            min_cell_size=check_min_cell_size(given["min_cell_size"]),
            people=read_subjects(given["subjects"], n_rows),
        )

    def counted(self) -> Labels:
        """Return the labels with the `people` for subjects, to count cells by."""
        if self.people is None:
            return self.labels
        sites = replace(self.labels.sites, subjects=self.people)
        return replace(self.labels, sites=sites)

    def note(self, text: str, kind: str = "note") -> None:
        self.findings.append(Finding(kind, text))

    def add_scores(
        self, record: HeldOutPredictions, scores: Mapping[str, Responses]
    ) -> tuple[str, ...]:
        """Put them into the record, and return their names there."""
        names = []
        for given, responses in scores.items():
            names.append(name := unused_name(given, record.responses))
            own = {method: v[record.rows] for method, v in responses.items()}
            record.responses[name] = own
            if not record.outcome.is_learnable(record.target[record.known(name)]):
                raise ValueError(
                    f"{given!r} has values for too few rows, or for one class alone, "
                    "so it can't be scored. Leave it out."
                )
            if record.events is None or not (
                "predict" not in own or given in self.existing
            ):
                continue
            if record.sites.average(record.measure(name)["roc_auc"].values) < 0.5:
                if "predict" in own:
                    own["predict"] = record.outcome.decode(
                        1 - record.outcome.encode(own["predict"])
                    )
                else:
                    own["decision_function"] = -own["decision_function"]
                self.note(f"{name} is turned round, as it ranks the rows backwards.")
        return tuple(names)


def read_existing_score(values: NDArray[Any], name: str, outcome: Outcome) -> Responses:
    """Read points or a rule, whose gaps get a stand-in that no measure looks at."""
    if (gaps := is_missing(values)).all():
        raise ValueError(f"{name!r} has no values. Leave it out.")
    found = read_score(
        outcome, np.where(gaps, values[gaps.argmin()], values), repr(name)
    )
    return {**found, "known": ~gaps} if gaps.any() else found


def _read_columns(given: Any, argument: str, n_rows: int) -> Columns:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        given = pd.DataFrame({name: pd.array(each) for name, each in given.items()})
    elif np.ndim(given) == 1:
        name = getattr(given, "name", None) or argument.removesuffix("s")
        given = pd.DataFrame({name: pd.array(given)})
    if np.ndim(given) != 2 or count_rows(given) != n_rows:
        raise ValueError(
            f"{argument} must hold a value for each of the {n_rows:,} rows, but has "
            f"the shape {np.shape(given)}. Pass columns, as in X[['sex']], not names."
        )
    if isinstance(given, pd.DataFrame):
        given = given.apply(_as_points if argument == "baseline" else _as_words)
    return read_table(given).columns


def _as_points(column: pd.Series) -> pd.Series:
    is_ordered = column.dtype == "category" and column.cat.ordered
    return column.cat.codes.mask(column.isna()) if is_ordered else column


def _as_words(column: pd.Series) -> pd.Series:
    is_truth = pd.api.types.is_bool_dtype(column)
    return (
        column.map({True: "yes", False: "no"}).astype("category")
        if is_truth
        else column
    )


def _warn_if_reordered(y: Any, given: Any, argument: str) -> None:
    for each in given.values() if isinstance(given, Mapping) else [given]:
        ours, theirs = (getattr(part, "index", None) for part in (y, each))
        if not (isinstance(ours, pd.Index) and isinstance(theirs, pd.Index)):
            continue
        if (
            not ours.equals(theirs)
            and ours.isin(theirs).all()
            and theirs.isin(ours).all()
        ):
            warnings.warn(
                f"y and {argument} have the same index in another order, but rows are "
                f"matched by position. If that is wrong, pass {argument}.loc[y.index].",
                stacklevel=3,
            )


@contextmanager
def _recorded(findings: list[Finding]) -> Iterator[None]:
    """Keep the warnings of a block for the page, and still give them."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    for each in caught or []:
        findings.append(Finding("data", printable(each.message)))
        warnings.warn(each.message, stacklevel=5)
