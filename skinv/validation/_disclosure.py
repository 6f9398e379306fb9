"""A validation's tables without the cells that rest on a few subjects."""

from dataclasses import replace

from .._core._sites import Sites
from .._inputs import Labels
from .._outcomes import evaluator_of
from .._reporting._page import Table
from .._reporting._small_cells import WITHHELD, SmallCells, blanked
from ..metrics._names import everyday
from ._bands import RiskBands
from ._evidence import HeldOutResults
from ._study import Study


def public_tables(
    evidence: HeldOutResults, study: Study, tables: dict[str, Table]
) -> dict[str, Table]:
    """Return those of the `tables` in which something is withheld."""
    found = {}
    cells = study.counted().small_cells(study.min_cell_size)
    # The held-out rows have totals of their own.
    cells |= _among_held_out(evidence, study, evidence.sites)
    cells |= _among_held_out(evidence, study, evidence.sites.as_one())
    if cells.outcomes:
        for name in ("environments", "diagnosis"):
            found[name] = cells.blank(tables[name], _harmless(evidence))
        participants = tables["participants"]
        summaries = [k for k in participants[0] if k.endswith(("(median)", "(share)"))]
        found["participants"] = cells.blank(participants, summaries)

    subgroups = []
    for column, groups in study.subgroups.items():
        rows = [row for row in tables["subgroups"] if row["column"] == column]
        cells = _among_held_out(evidence, study, groups.take(evidence.record.rows))
        subgroups += _public_subgroups(rows, cells, _harmless(evidence))
        if cells.outcomes:
            found["subgroups"] = subgroups
    thresholds = _public_thresholds(evidence, study, tables["thresholds"])
    if thresholds is not tables["thresholds"]:
        found["thresholds"] = thresholds
    return found


def _public_thresholds(evidence: HeldOutResults, study: Study, rows: Table) -> Table:
    if not rows:
        return rows
    record = evidence.record
    subjects = study.counted().sites.take(record.rows).subjects
    bands = RiskBands(record, evidence.best, subjects, study.min_cell_size)
    shown = bands.shown(row["threshold"] for row in rows)
    if len(shown) == len(rows):
        return rows
    return [
        row if row["threshold"] in shown else blanked(row, row.keys() - {"threshold"})
        for row in rows
    ]


def _among_held_out(
    evidence: HeldOutResults, study: Study, groups: Sites
) -> SmallCells:
    record = evidence.record
    subjects = study.counted().sites.take(record.rows).subjects
    labels = Labels(record.outcome, record.target, replace(groups, subjects=subjects))
    return labels.small_cells(study.min_cell_size)


def _harmless(evidence: HeldOutResults) -> list[str]:
    """Name the main score and the verdicts, from which no count follows."""
    metrics = evidence.headline, evaluator_of(evidence.outcome).headlines[0]
    scores = [everyday(m)[0] + end for m in metrics for end in ("", " low", " high")]
    return [*scores, "level", "score", "own score", "others' score"]


def _public_subgroups(rows: Table, cells: SmallCells, harmless: list[str]) -> Table:
    """Merge the tiny groups into one empty row, as a level may be a person's name."""
    column = {"column": rows[0]["column"]}
    rows = [row | column for row in cells.blank(rows, harmless, "group")]
    tiny = [row | {"group": WITHHELD} for row in rows if row["group"] in cells.tiny]
    return [row for row in rows if row["group"] not in cells.tiny] + tiny[:1]
