"""Statistical disclosure control: a validation's tables without their small cells.

A *small cell* is a count of fewer than ``min_cell_size`` subjects, such as the two
deaths at one clinic. The page and the printed report show neither such a count nor the
figures from which it could be worked out. `summarise` calls `public_tables`, and the
decision curve on the page uses `RiskBands`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._inputs import Labels
from .._reporting._small_cells import WITHHELD, SmallCells, blanked
from .._reporting._tables import Table
from ..metrics import HeldOutPredictions
from ..metrics._names import metric_label
from ._evidence import HeldOutResults
from ._participants import Statistic
from ._scores import ROUNDING, interval_columns
from ._study import Study
from ._subgroups import subgroup_metric


def public_tables(
    evidence: HeldOutResults, study: Study, tables: dict[str, Table]
) -> dict[str, Table]:
    """Return those of the `tables` in which something is withheld, with blanks."""
    public = {}
    harmless = _harmless_columns(evidence)

    cells = study.labels_by_person().small_cells(study.min_cell_size)
    # Some rows may never be held out, so the held-out ones have counts of their own.
    cells |= _small_cells_held_out(evidence, study, evidence.sites)
    cells |= _small_cells_held_out(evidence, study, evidence.sites.as_one())
    if cells.outcomes:
        public["environments"] = cells.blank(tables["environments"], harmless)
        public["diagnosis"] = cells.blank(tables["diagnosis"], harmless)
        # The summaries of columns have been through a suppression of their own.
        summaries = [key for key in tables["participants"][0] if Statistic.of(key)]
        public["participants"] = cells.blank(tables["participants"], summaries)

    subgroups = []
    has_small_subgroup = False
    for column, groups in study.subgroups.items():
        rows = [row for row in tables["subgroups"] if row["column"] == column]
        held_out = groups.take(evidence.record.rows)
        cells = _small_cells_held_out(evidence, study, held_out)
        subgroups += _public_subgroups(column, rows, cells, harmless)
        if cells.outcomes:
            has_small_subgroup = True
    if has_small_subgroup:
        public["subgroups"] = subgroups

    thresholds = _public_thresholds(evidence, study, tables["thresholds"])
    if thresholds is not None:
        public["thresholds"] = thresholds
    return public


def _held_out_people(evidence: HeldOutResults, study: Study) -> Indices | None:
    return study.labels_by_person().sites.take(evidence.record.rows).subjects


def _small_cells_held_out(
    evidence: HeldOutResults, study: Study, groups: Sites
) -> SmallCells:
    """Find the small cells of those `groups` of the held-out rows."""
    record = evidence.record
    groups = replace(groups, subjects=_held_out_people(evidence, study))
    labels = Labels(record.outcome, record.target, groups)
    return labels.small_cells(study.min_cell_size)


def _harmless_columns(evidence: HeldOutResults) -> list[str]:
    """Name the main score and the tests' results, from which no count follows."""
    columns = ["level", "score", "own score", "others' score"]
    for metric in (evidence.headline, subgroup_metric(evidence)):
        columns += interval_columns(metric_label(metric))
    return columns


def _public_subgroups(
    column: str, rows: Table, cells: SmallCells, harmless: list[str]
) -> Table:
    """Merge the tiny groups into one empty row, as a level may be a person's name."""
    rows = [row | {"column": column} for row in cells.blank(rows, harmless, "group")]
    public = [row for row in rows if row["group"] not in cells.tiny]
    tiny = [row for row in rows if row["group"] in cells.tiny]
    if tiny:
        public.append(tiny[0] | {"group": WITHHELD})
    return public


def _public_thresholds(
    evidence: HeldOutResults, study: Study, rows: Table
) -> Table | None:
    """Blank the thresholds that would give a small cell away; None if none would."""
    if not rows:
        return None
    people = _held_out_people(evidence, study)
    bands = RiskBands.of(evidence.record, evidence.best, people, study.min_cell_size)
    safe = bands.safe_thresholds(row["threshold"] for row in rows)
    if len(safe) == len(rows):
        return None
    return [
        row if row["threshold"] in safe else blanked(row, row.keys() - {"threshold"})
        for row in rows
    ]


class _RowsByRisk(NamedTuple):
    risks: Floats  # in ascending order
    subjects: Indices


@dataclass(frozen=True)
class RiskBands:
    """Counts the subjects whose predicted risk lies between two thresholds.

    The sensitivity or the net benefit at two thresholds gives, by subtraction, the
    numbers with and without the event between them. Neither may be a small cell.
    """

    cases: _RowsByRisk
    controls: _RowsByRisk
    min_cell_size: int

    @classmethod
    def of(
        cls,
        record: HeldOutPredictions,
        model: str,
        subjects: Indices | None,
        min_cell_size: int,
    ) -> Self:
        _, risks = record.observed_expected(model)
        if subjects is None:
            subjects = np.arange(len(risks))
        events = record.events
        assert events is not None  # only risks have thresholds
        order = np.argsort(risks)
        cases = order[events.is_case[order]]
        controls = order[~events.is_case[order]]
        return cls(
            _RowsByRisk(risks[cases], subjects[cases]),
            _RowsByRisk(risks[controls], subjects[controls]),
            min_cell_size,
        )

    def safe_thresholds(
        self, thresholds: Iterable[float], already_shown: Iterable[float] = ()
    ) -> Floats:
        """Return those `already_shown`, and the others that leave no small cell."""
        edges = np.unique([-np.inf, *already_shown, np.inf])
        for threshold in sorted(thresholds):
            # It would split the band between these two edges.
            place = np.searchsorted(edges, threshold)
            below, above = edges[place - 1 : place + 1]
            if threshold == above:
                continue
            if self._is_small(below, threshold) or self._is_small(threshold, above):
                continue
            edges = np.insert(edges, place, threshold)
        return edges[1:-1]

    def _is_small(self, low: float, high: float) -> bool:
        for risks, subjects in (self.cases, self.controls):
            start, end = np.searchsorted(risks, [low - ROUNDING, high - ROUNDING])
            if 0 < len(pd.unique(subjects[start:end])) < self.min_cell_size:
                return True
        return False
