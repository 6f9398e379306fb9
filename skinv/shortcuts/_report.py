"""The report of `find_shortcuts`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_scalar

from .._core._checks import as_keys
from .._core._columns import fields_of
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import in_words, printable
from .._core._types import Floats, Indices, Mask, MatrixLike
from .._inputs import Inputs
from .._reporting import _page as page
from .._reporting._report import Report, Table
from .._reporting._small_cells import SmallCells, blanked, check_min_cell_size
from ..preprocessing import read_table
from ..shift._columns import warn_of
from ..shift._confounding import Confounding, find_confounding
from ..shift._confounding_text import describe_confounding
from ..shift._search import Candidate, Search
from ..shift._survey import Survey
from . import _pictures as pictures

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_END_ROWS, _SHOWN_COLUMNS = 6, 10
UNSEEN = (
    "A shortcut that is equally reliable in all of these environments can't be told "
    "from a real signal."
)


@dataclass(repr=False, eq=False, kw_only=True)
class ShortcutReport(Report):
    """The shortcuts that `skinv.find_shortcuts` found, with the evidence for each.

    Print it, or `save` it as a web page.

    Attributes
    ----------
    found : bool
        Whether any link changes by more than chance.
    has_confounding : bool or None
        Whether the environment itself is a shortcut: the target goes with it, and the
        features reveal it. No link need change for that. It is None in an estimator's
        ``shortcuts_``, which only searches the links.
    columns : list of str
        The columns whose link changes, strongest first. An array's are "x0", "x1", ...
    directions : ndarray of shape (n_shortcuts, n_columns)
        How X's columns move along each shortcut, at unit length. A table's columns are
        in units of their spread.
    findings : list of str
    tables : dict of list of dict
        - ``"shortcuts"``: each one's columns, range of links, reversal and p-value.
        - ``"links"``: each shortcut's correlation with the target, by environment.
        - ``"columns"``: how far each column's correlation typically lies from its mean.
        - ``"ends"``: the positions in X of the rows at each end of each shortcut.

    See Also
    --------
    skinv.find_shortcuts : Makes it.
    ShortcutBalancedClassifier : Trains a classifier that ignores the shortcuts.

    Examples
    --------
    >>> from skinv import find_shortcuts
    >>> from skinv.datasets import make_spurious_classification
    >>> report = find_shortcuts(*make_spurious_classification(300, random_state=0))
    >>> report.columns
    ['x4']
    >>> report.to_frame("links")["shortcut 1"].round(1).to_dict()  # by environment
    {0: 1.0, 1: 0.6, 2: -0.7}
    """

    found: bool
    columns: list[str]
    directions: Floats
    _pictures: list[Floats]
    has_confounding: bool | None = None

    def plot_links(self, ax: Axes | None = None) -> Axes:
        """Draw each shortcut's link to the target in each environment."""
        if not self.found:
            raise ValueError("No link changes, so there is no link to draw.")
        if not self._drawn_links():
            raise ValueError("Every environment is under min_cell_size. Lower it.")
        return pictures.draw_links(self._drawn_links(), ax)

    def _drawn_links(self) -> Table:
        """Return the environments' rows, but for those whose links are withheld."""
        pairs = zip(self.tables["links"], self._public["links"], strict=True)
        return [
            row
            for row, public in pairs
            if row is public or not np.isnan(public["shortcut 1"])
        ]

    def plot_direction(self, shortcut: int = 0, ax: Axes | None = None) -> Axes:
        """Draw one of `directions` as an image, beside the rows at its two ends."""
        if not self._pictures:
            raise ValueError(
                "There is no picture. It takes a shortcut, and an image_shape in "
                "find_shortcuts."
            )
        last = len(self._pictures) - 1
        check_scalar(shortcut, "shortcut", Integral, min_val=0, max_val=last)
        return pictures.draw_ends(self._pictures[shortcut], ax)

    def _title(self) -> str:
        return "Shortcuts: links that change between environments"

    def _shown(self) -> dict[str, Table]:
        shown = {name: self._public[name] for name in ("shortcuts", "links")}
        return shown | {"columns": self.tables["columns"][:_SHOWN_COLUMNS]}

    def _overview(self) -> list[str]:
        """Return the HTML that a validation shows too."""
        if not self.found:
            return []
        n_shown = min(len(self._drawn_links()), pictures.MOST_ENVIRONMENTS)
        if not n_shown:
            return [page.table(self.tables["shortcuts"])]
        caption = (
            "The link is the correlation with the target. That of a stable feature "
            "would be the same in every environment."
        )
        if n_shown < len(self.tables["links"]):
            caption += " The largest are drawn."
        figure = page.figure(
            self.plot_links, (page.WIDTH, 1.2 + 0.2 * n_shown), caption
        )
        return [page.table(self.tables["shortcuts"]), figure]

    def _sections(self) -> list[str]:
        sections = [page.findings(self.findings), *self._overview()]
        for i, mosaic in enumerate(self._pictures):
            figure = self._picture(mosaic)
            sections.append(page.section(f"What shortcut {i + 1} looks like", figure))
        titles = {
            "links": "The link in each environment",
            "ends": "The rows at each end",
            "columns": "The columns that change most",
        }
        shown = self.tables | self._shown()
        if self._min_cell_size > 1:
            shown["ends"] = [
                blanked(row, ["environment", "target"]) for row in shown["ends"]
            ]
        return sections + [
            page.section(title, page.table(shown[name]))
            for name, title in titles.items()
            if shown[name]
        ]

    def _picture(self, mosaic: Floats) -> str:
        size = (page.WIDTH, 0.5 + 5.3 * mosaic.shape[0] / mosaic.shape[1])
        if self._min_cell_size == 1:
            caption = (
                "The first image is what grows brighter towards that end, and the "
                "others are the rows that lie furthest there."
            )
            return page.figure(partial(pictures.draw_ends, mosaic), size, caption)
        n_images = 1 + len(self.tables["ends"]) // (2 * len(self._pictures))
        direction = mosaic[:, : mosaic.shape[1] // n_images]
        draw = partial(pictures.draw_ends, direction, title="direction")
        return page.figure(draw, size, "Each image is what grows brighter at that end.")


def find_shortcuts(
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    task: str = "auto",
    image_shape: tuple[int, ...] | None = None,
    min_cell_size: int = MIN_CELL_SIZE,
    random_state: int | np.random.RandomState | None = 0,
) -> ShortcutReport:
    """Find the features whose link to the target changes between environments.

    Such a shortcut helps in the known environments, and may mislead in the next. It can
    be one column or a direction across many, such as an image's colour. Each column and
    each of the first 20 principal components is tested against chance. Where the
    environments don't differ, at most about 4 runs in 100 report a shortcut.

    The environment itself is a shortcut where the target goes with it and the features
    reveal it. The report names that as confounding.

    Parameters
    ----------
    X : data frame, array-like or sparse matrix
        A raw table, pixels or embeddings. Of over 60,000 rows, 40 million cells or 300
        environments, a sample is searched.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,)
        Each row's environment.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`.
    task : {"auto", "classification", "regression"}, default="auto"
    image_shape : tuple of int, default=None
        Draw each row as an image of this shape: (height, width), with 1, 3 or 4
        channels before or after. It is known where X holds unflattened images.
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer subjects, and
        what that could be worked out from. ``to_frame`` keeps it. Only with 1
        does the page show single rows: their targets, and their images.
    random_state : int, RandomState or None, default=0
        Seeds the sample.

    Returns
    -------
    ShortcutReport

    See Also
    --------
    skinv.shortcuts.ShortcutBalancedClassifier : Trains a classifier that ignores them.
    skinv.inspection.describe_shift : The other ways in which environments differ.

    Examples
    --------
    >>> from skinv import find_shortcuts
    >>> from skinv.datasets import make_spurious_classification
    >>> report = find_shortcuts(*make_spurious_classification(random_state=0))
    >>> report.found, report.columns
    (True, ['x4'])
    """
    least = check_min_cell_size(min_cell_size)
    labels = Inputs(X, y, groups, subjects=subjects).read(
        "find_shortcuts", task, several_outputs=True
    )
    labels.check_single()
    labels.sites = labels.sites.with_duplicates(X, labels.target)
    image_shape = pictures.check_shape(image_shape, X)
    survey = Survey(X, labels, check_random_state(random_state))
    if hasattr(X, "columns"):
        warn_of(read_table(take_rows(X, survey.rows)).diagnostics)
    confounding = find_confounding(X, labels, check_random_state(random_state))
    return search_and_describe(survey, confounding, image_shape, least=least)


def search_and_describe(
    survey: Survey,
    confounding: Confounding | None,
    image_shape: tuple[int, ...] | None = None,
    *,
    least: int,
    people: Indices | None = None,
) -> ShortcutReport:
    """Report on both kinds of shortcut: changing links, and the environment itself."""
    report = describe(
        survey, Search(survey).run(), image_shape, confounding, least, people
    )
    report.has_confounding = confounding is not None
    return report


def describe(
    survey: Survey,
    candidates: list[Candidate],
    image_shape: tuple[int, ...] | None = None,
    confounding: Confounding | None = None,
    least: int = MIN_CELL_SIZE,
    people: Indices | None = None,
) -> ShortcutReport:
    """`least` is the least size of a cell, in `people` or else in subjects."""
    names, sites = survey.features.names_, survey.test.sites
    counted = sites if people is None else replace(sites, subjects=people[survey.rows])
    cells = SmallCells.of(counted, np.zeros_like(sites.index), least)
    is_tiny = np.array([key in cells.tiny for key in sites.keys])
    tables: dict[str, Table] = {
        "shortcuts": [],
        "links": [
            {"environment": name, "rows": int(size)}
            for name, size in zip(sites.keys, sites.sizes, strict=True)
        ],
        "columns": _columns(survey),
        "ends": [],
    }
    directions, mosaics, findings = [], [], []
    for number, (shortcut, scores, _, p_value) in enumerate(candidates, 1):
        moves, score = _moves(survey, shortcut.columns, scores[:, 0])
        direction = survey.features.by_column(moves)
        links = survey.test.correlations(score)
        extremes = _lowest_and_highest(links, sites, is_tiny)
        lowest, highest = links[extremes] if extremes else (np.nan, np.nan)
        sizes = np.abs(direction)
        main = np.argsort(-sizes, kind="stable")[: np.sum(sizes >= sizes.max() / 2)]
        columns = in_words(printable(names[i]) for i in main)
        what = f"a mix of {columns}"
        if len(main) == 1:
            columns, what = _led_by(survey, moves, columns)
        tables["shortcuts"].append(
            {
                "shortcut": number,
                "columns": columns,
                "lowest link": float(lowest),
                "highest link": float(highest),
                "reverses": "yes" if _reverses(links, sites) else "",
                "p-value": float(p_value),
            }
        )
        for row, link in zip(tables["links"], links.tolist(), strict=True):
            row[f"shortcut {number}"] = link
        ends = survey.rows[np.argsort(score, kind="stable")]
        ends = np.hstack([ends[:_END_ROWS], ends[::-1][:_END_ROWS]])
        tables["ends"] += _ends(survey, number, ends)
        directions.append(direction)
        if image_shape:
            rows = np.asarray(take_rows(survey.X, ends), dtype=np.float64)
            mosaics.append(pictures.mosaic(direction, rows, image_shape))
        findings.append(_finding(number, what, links, sites, extremes))

    columns_found = [row["column"] for row in tables["columns"]]
    if directions and not columns_found:  # no one column shows it alone
        sizes = np.abs(directions[0])
        columns_found = [names[i] for i in np.argsort(-sizes)[:_SHOWN_COLUMNS]]
    findings = _findings(survey, findings, confounding is not None)
    if confounding:
        findings.insert(0, describe_confounding(confounding, survey.labels.outcome))
    suppressed = {}
    if cells.sizes:
        numbered = [f"shortcut {row['shortcut']}" for row in tables["shortcuts"]]
        suppressed["links"] = cells.blank(tables["links"], numbered)
    return ShortcutReport(
        findings,
        tables,
        found=bool(directions),
        columns=columns_found,
        directions=np.reshape(directions, (-1, len(names))),
        _pictures=mosaics,
        _suppressed=suppressed,
        _min_cell_size=least,
    )


def _columns(survey: Survey) -> Table:
    features, change = survey.features, survey.verdict
    rows: dict[str, Any] = {}
    for i in survey.changed[::-1]:  # so that a column's strongest feature stays
        name = features.names_[features.sources_[i]]
        rows.pop(name, None)
        rows[name] = {
            "column": name,
            "change": float(change.size[i]),
            "p-value": float(change.p_value[i]),
        }
    return list(rows.values())[::-1]


def _moves(survey: Survey, columns: Indices, score: Floats) -> tuple[Floats, Floats]:
    """Return how the features move with the score, both signed so that X moves up."""
    # Within a class, or the stable features would seem to move with it too.
    within = survey.test.residuals(score[:, None])[:, 0]
    within = within if within.std() > 1e-3 else score - score.mean()
    moves = np.zeros(survey.Z.shape[1])
    moves[columns] = (within.astype(np.float32) @ survey.Z)[columns]
    direction = survey.features.by_column(moves)
    sign = np.sign(direction[np.abs(direction).argmax()])
    return sign * moves + 0.0, sign * score


def _led_by(survey: Survey, moves: Floats, column: str) -> tuple[str, str]:
    """Name a column's gaps or one level if that is meant, briefly and in a sentence."""
    features, strongest = survey.features, np.abs(moves).argmax()
    name, label = column, printable(features.labels()[strongest])
    what = f"the column {column}"
    if features.indicates_missing(strongest):
        name, what = f"the gaps in {column}", f"whether {column} is missing"
    elif (
        np.sum(features.sources_ == features.sources_[strongest]) > 2
        and label != column
    ):
        name = what = f"the level {label[len(column) + 1 :]} of {column}"
    is_alone = not np.ptp(features.sources_[moves != 0])
    return name, what if is_alone else f"a mix of columns, led by {what}"


def _ends(survey: Survey, number: int, rows: Indices) -> Table:
    labels = survey.labels
    y = fields_of(labels.outcome.decode(labels.target[rows]))[0]
    environments = [labels.sites.keys[i] for i in labels.sites.index[rows]]
    return [
        {
            "shortcut": number,
            "end": "low" if i < len(rows) // 2 else "high",
            "row": int(rows[i]),
            "environment": environments[i],
            "target": target,
        }
        for i, target in enumerate(as_keys(y))
    ]


def _reverses(links: Floats, sites: Sites) -> bool:
    is_clear = np.abs(links) > np.maximum(0.1, 3.5 / np.sqrt(sites.n_subjects))
    return len(set(np.sign(links[is_clear & sites.is_counted]))) > 1


def _lowest_and_highest(links: Floats, sites: Sites, is_tiny: Mask) -> list[int]:
    """Return the places of those links, among the environments that may be quoted."""
    is_quoted = ~is_tiny & ~np.isnan(links)
    if np.any(is_quoted & sites.is_counted):
        is_quoted &= sites.is_counted
    if not is_quoted.any():
        return []
    links = np.where(is_quoted, links, np.nan)
    return [int(np.nanargmin(links)), int(np.nanargmax(links))]


def _finding(
    number: int, what: str, links: Floats, sites: Sites, extremes: list[int]
) -> str:
    def at(i: int) -> str:
        return f"{links[i]:.2f} in environment {printable(sites.keys[i])}"

    if not extremes:
        return f"Shortcut {number} is {what}."
    low, high = extremes
    ending = ", so it already reverses" if _reverses(links, sites) else ""
    return (
        f"Shortcut {number} is {what}. Its correlation with the target runs from "
        f"{at(low)} to {at(high)}{ending}."
    )


def _findings(survey: Survey, each: list[str], has_confounding: bool) -> list[str]:
    where = survey.extent
    if survey.test.n_free <= 0:
        return [
            "No link can be compared, as the target varies within fewer than two "
            "environments. Pass environments that each hold several of its values."
        ]
    if not each:
        nothing = "No shortcut was found"
        if has_confounding:
            nothing = "The confounding is the only shortcut that was found"
        return [
            f"{nothing} in {where}: no link to the target changes by more than chance. "
            "A weak one may need more rows to show.",
            UNSEEN,
        ]
    subject = "One direction" if len(each) == 1 else f"{len(each)} directions"
    return [
        f"{subject} in X may be {'a shortcut' if len(each) == 1 else 'shortcuts'}: in "
        f"{where}, the link to the target changes by more than chance.",
        *each,
        "A link that varies here may vanish or reverse elsewhere, but a real cause can "
        "vary too. Only knowledge of the data can tell them apart.",
    ]
