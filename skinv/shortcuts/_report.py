"""Turn the shortcuts that a search has found into a report's tables and sentences.

`find_shortcuts`, `validate` and this package's two estimators all report through here.
Those callers pass a `Survey`: a sample of the rows, its encoded features `Z`, and a
test of which features' association with the target changes between environments. A
`Candidate` is one shortcut, with its *score*, or value, in each of the survey's rows.

The report measures an association by the correlation. The keys of its tables call that
correlation a "link". A `Noun` is the user's word for an environment, such as
"hospital".
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core._checks import as_keys
from .._core._columns import fields_of
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import in_words, printable
from .._core._types import Floats, Indices, Mask
from .._reporting._noun import Noun
from .._reporting._report import Table
from .._reporting._small_cells import SmallCells
from ..shift._confounding import Confounding, describe_confounding
from ..shift._search import Candidate, Search
from ..shift._survey import Survey
from ._pictures import make_mosaic
from ._result import MAX_SHOWN_COLUMNS, ShortcutReport

# This many example rows are kept for each end of a shortcut: its lowest scores, and its
# highest. More images would not fit side by side on a page.
_ROWS_PER_END = 6
# A correlation has a clear sign if it exceeds both limits. The first is what Cohen
# calls a small correlation. The second is in standard errors, and chance exceeds it in
# under one environment of 2,000.
_MIN_CORRELATION = 0.1
_MIN_Z = 3.5
# A score counts as constant within classes if its standard deviation there is below
# this.
_NEGLIGIBLE_SPREAD = 1e-3


@dataclass
class _Described:
    """What the report says of one shortcut."""

    number: int  # from 1
    direction: Floats  # how X's columns move with the shortcut
    columns: str  # the names of the main columns, for a table
    phrase: str  # the same for a sentence, such as "the column age"
    correlations: Floats  # with the target, in each environment
    reverses: bool  # whether the correlations have both signs
    # The positions of the environments with the lowest and the highest correlation, or
    # None if no environment's correlation may be quoted.
    extremes: tuple[int, int] | None
    end_rows: Indices  # the rows of X with the lowest scores, and then the highest
    p_value: float


def search_and_describe(
    survey: Survey,
    confounding: Confounding | None,
    image_shape: tuple[int, ...] | None = None,
    *,
    min_cell_size: int,
    people: Indices | None = None,
    groups_name: str | None = None,
) -> ShortcutReport:
    """Search for changing associations, and report them along with any confounding."""
    report = describe(
        survey,
        Search(survey).run(),
        groups_name=groups_name,
        image_shape=image_shape,
        confounding=confounding,
        min_cell_size=min_cell_size,
        people=people,
    )
    report.has_confounding = confounding is not None
    return report


def describe(
    survey: Survey,
    candidates: list[Candidate],
    *,
    groups_name: str | None = None,
    image_shape: tuple[int, ...] | None = None,
    confounding: Confounding | None = None,
    min_cell_size: int = MIN_CELL_SIZE,
    people: Indices | None = None,
) -> ShortcutReport:
    """Return the report on those candidates.

    `groups_name` is the name of the user's column of environments. Figures that rest on
    fewer than `min_cell_size` subjects are withheld. `people` has a number for the
    person behind each row of X. If it is given, people are counted for that purpose
    instead of the survey's subjects.
    """
    sites = survey.test.sites
    counted = sites if people is None else replace(sites, subjects=people[survey.rows])
    # All rows get the class 0, since only the environments' sizes matter here. The
    # `tiny` environments have too few subjects for any figure to be shown.
    # `cells.sizes` has the environments whose numbers of rows are withheld.
    cells = SmallCells.of(counted, np.zeros_like(sites.index), min_cell_size)
    is_withheld = np.array([key in cells.tiny for key in sites.keys])
    shortcuts = [
        _describe_one(survey, candidate, number, is_withheld)
        for number, candidate in enumerate(candidates, 1)
    ]

    tables = {
        "shortcuts": [_summary_row(each) for each in shortcuts],
        "links": _correlations_table(shortcuts, sites),
        "columns": _columns_table(survey),
        "ends": [row for each in shortcuts for row in _ends_table(survey, each)],
    }
    suppressed = {}
    if cells.sizes:
        headings = [_heading(each) for each in shortcuts]
        suppressed["links"] = cells.blank(tables["links"], headings)

    names = survey.features.names_
    columns = [row["column"] for row in tables["columns"]]
    if shortcuts and not columns:  # no single column's change is significant
        largest_first = np.argsort(-np.abs(shortcuts[0].direction))
        columns = [names[i] for i in largest_first[:MAX_SHOWN_COLUMNS]]

    mosaics = []
    if image_shape:
        for each in shortcuts:
            images = np.asarray(take_rows(survey.X, each.end_rows), dtype=np.float64)
            mosaics.append(make_mosaic(each.direction, images, image_shape))

    noun = Noun.of(groups_name)
    findings = _findings(survey, shortcuts, noun, confounding is not None)
    if confounding is not None:
        findings.insert(
            0, describe_confounding(confounding, survey.labels.outcome, noun=noun)
        )
    return ShortcutReport(
        findings,
        tables,
        found=len(shortcuts) > 0,
        columns=columns,
        directions=np.reshape([each.direction for each in shortcuts], (-1, len(names))),
        _pictures=mosaics,
        _suppressed=suppressed,
        _min_cell_size=min_cell_size,
        _groups_name=groups_name,
    )


# One shortcut


def _describe_one(
    survey: Survey, candidate: Candidate, number: int, is_withheld: Mask
) -> _Described:
    """Gather what the report says of one shortcut.

    `is_withheld` marks the environments whose figures may not be quoted.
    """
    loadings, score = _signed_loadings(survey, candidate)
    direction = survey.features.by_column(loadings)
    columns, phrase = _name_shortcut(survey, loadings, direction)
    correlations = survey.test.correlations(score)
    ascending = survey.rows[np.argsort(score, kind="stable")]
    descending = ascending[::-1]
    return _Described(
        number=number,
        direction=direction,
        columns=columns,
        phrase=phrase,
        correlations=correlations,
        reverses=_reverses(correlations, survey.test.sites),
        extremes=_find_extremes(correlations, survey.test.sites, is_withheld),
        end_rows=np.hstack([ascending[:_ROWS_PER_END], descending[:_ROWS_PER_END]]),
        p_value=float(candidate.p_value),
    )


def _signed_loadings(survey: Survey, candidate: Candidate) -> tuple[Floats, Floats]:
    """Return how much each encoded feature covaries with the score, and that score.

    A score's sign is arbitrary, so it is chosen to make the main column rise with the
    score.
    """
    score = candidate.scores[:, 0]
    # Use the score's variation within classes. Otherwise the stable features would seem
    # to move with the shortcut, merely because both depend on the class.
    within = survey.test.residuals(score[:, None])[:, 0]
    if within.std() <= _NEGLIGIBLE_SPREAD:
        # The class and the environment determine the score, so use all its variation.
        within = score - score.mean()
    features = candidate.shortcut.columns
    loadings = np.zeros(survey.Z.shape[1])
    loadings[features] = (within.astype(np.float32) @ survey.Z)[features]

    direction = survey.features.by_column(loadings)
    sign = np.sign(direction[np.abs(direction).argmax()])
    return sign * loadings + 0.0, sign * score  # adding 0 turns a -0 into 0


def _name_shortcut(
    survey: Survey, loadings: Floats, direction: Floats
) -> tuple[str, str]:
    """Return a name for a table's cell, and one for a sentence.

    `loadings` has a value for each encoded feature, and `direction` for each column of
    X. The encoder's `sources_` gives the column that each feature was made from.
    """
    features = survey.features
    sizes = np.abs(direction)
    # The main columns are those whose entry is at least half of the largest.
    n_main = np.sum(sizes >= sizes.max() / 2)
    main = np.argsort(-sizes, kind="stable")[:n_main]
    column = in_words(printable(features.names_[i]) for i in main)
    if n_main > 1:
        return column, f"a mix of {column}"

    # One column may be encoded as several features, of which just one is the shortcut.
    strongest = np.abs(loadings).argmax()
    # A feature's name is its column's name, then a separator and any category.
    feature_name = printable(features.labels()[strongest])
    n_siblings = np.sum(features.sources_ == features.sources_[strongest])
    if features.indicates_missing(strongest):
        name = f"the gaps in {column}"
        phrase = f"whether {column} is missing"
    elif n_siblings > 2 and feature_name != column:  # one of several categories
        category = feature_name[len(column) + 1 :]
        name = f"the level {category} of {column}"
        phrase = name
    else:
        name = column
        phrase = f"the column {column}"

    has_minor_columns = np.ptp(features.sources_[loadings != 0]) > 0
    if has_minor_columns:
        phrase = f"a mix of columns, led by {phrase}"
    return name, phrase


def _reverses(correlations: Floats, sites: Sites) -> bool:
    """Return whether some correlation is clearly above 0, and another below."""
    limits = np.maximum(_MIN_CORRELATION, _MIN_Z / np.sqrt(sites.n_subjects))
    is_clear = (np.abs(correlations) > limits) & sites.is_counted
    return len(set(np.sign(correlations[is_clear]))) > 1


def _find_extremes(
    correlations: Floats, sites: Sites, is_withheld: Mask
) -> tuple[int, int] | None:
    """Return the environments with the lowest and the highest correlation.

    Only environments whose figures may be quoted count. If there is none, return None.
    """
    is_quotable = ~is_withheld & ~np.isnan(correlations)
    # An environment that is far smaller than the rest is extreme by chance alone.
    if np.any(is_quotable & sites.is_counted):
        is_quotable &= sites.is_counted
    if not is_quotable.any():
        return None
    quotable = np.where(is_quotable, correlations, np.nan)
    return int(np.nanargmin(quotable)), int(np.nanargmax(quotable))


# The tables


def _heading(shortcut: _Described) -> str:
    return f"shortcut {shortcut.number}"


def _summary_row(shortcut: _Described) -> dict[str, Any]:
    """Return one shortcut's row of the table "shortcuts"."""
    lowest = highest = np.nan
    if shortcut.extremes is not None:
        lowest, highest = shortcut.correlations[list(shortcut.extremes)].tolist()
    return {
        "shortcut": shortcut.number,
        "columns": shortcut.columns,
        "lowest link": lowest,
        "highest link": highest,
        "reverses": "yes" if shortcut.reverses else "",
        "p-value": shortcut.p_value,
    }


def _correlations_table(shortcuts: list[_Described], sites: Sites) -> Table:
    """Return the table "links": each environment's size and its correlations."""
    table = []
    for i, name in enumerate(sites.keys):
        row = {"environment": name, "rows": int(sites.sizes[i])}
        for shortcut in shortcuts:
            row[_heading(shortcut)] = float(shortcut.correlations[i])
        table.append(row)
    return table


def _columns_table(survey: Survey) -> Table:
    """List the columns whose association changes, each by its strongest feature."""
    features = survey.features
    rows = {}
    for i in survey.changed:  # the strongest comes first
        name = features.names_[features.sources_[i]]
        if name not in rows:
            rows[name] = {
                "column": name,
                "change": float(survey.verdict.size[i]),
                "p-value": float(survey.verdict.p_value[i]),
            }
    return list(rows.values())


def _ends_table(survey: Survey, shortcut: _Described) -> Table:
    """Return a shortcut's rows of the table "ends": its most extreme rows of X."""
    labels = survey.labels
    rows = shortcut.end_rows
    # Of a target with several fields, such as a time and an event, show the first.
    y = fields_of(labels.outcome.decode(labels.target[rows]))[0]
    return [
        {
            "shortcut": shortcut.number,
            "end": "low" if i < len(rows) // 2 else "high",
            "row": int(rows[i]),
            "environment": labels.sites.keys[labels.sites.index[rows[i]]],
            "target": target,
        }
        for i, target in enumerate(as_keys(y))
    ]


# The sentences


def _findings(
    survey: Survey, shortcuts: list[_Described], noun: Noun, has_confounding: bool
) -> list[str]:
    """Return the sentences that open the report."""
    if survey.test.degrees_of_freedom <= 0:
        return [
            "No association can be compared, as the target varies within fewer than "
            f"two {noun.plural}. Pass {noun.plural} that each hold several of its "
            "values."
        ]

    searched = f"{len(survey.rows):,} rows of {noun.count(len(survey.test.sites))}"
    if len(survey.rows) < len(survey.labels.target):
        searched = f"a sample of {searched}"
    if not shortcuts:
        result = "No shortcut was found"
        if has_confounding:
            result = "The confounding is the only shortcut that was found"
        return [
            f"{result} in {searched}: no association with the target changes by more "
            "than chance. A weak one may need more rows to show.",
            f"A shortcut that is equally reliable in all of these {noun.plural} can't "
            "be told from a real signal.",
        ]

    result = "One direction in X may be a shortcut"
    if len(shortcuts) > 1:
        result = f"{len(shortcuts)} directions in X may be shortcuts"
    return [
        f"{result}: in {searched}, the association with the target changes by more "
        "than chance.",
        *(_finding(each, survey.test.sites, noun) for each in shortcuts),
        "An association that varies here may vanish or reverse elsewhere, but that of "
        "a real cause can vary too. Only knowledge of the data can tell them apart.",
    ]


def _finding(shortcut: _Described, sites: Sites, noun: Noun) -> str:
    """Return the sentences that name one shortcut and its range of correlations."""
    text = f"Shortcut {shortcut.number} is {shortcut.phrase}."
    if shortcut.extremes is None:
        return text
    lowest, highest = (
        f"{shortcut.correlations[i]:.2f} in {noun} {printable(sites.keys[i])}"
        for i in shortcut.extremes
    )
    text += f" Its correlation with the target runs from {lowest} to {highest}"
    if shortcut.reverses:
        text += ", so it already reverses"
    return f"{text}."
