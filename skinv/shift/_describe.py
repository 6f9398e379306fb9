"""How the environments differ, before any training."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._core._sites import Sites
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import printable
from .._core._types import MatrixLike
from .._inputs import Inputs
from .._reporting._report import Report, Table
from .._reporting._small_cells import SmallCells, check_min_cell_size, without_cells
from ._columns import ColumnComparison, warn_of
from ._confounding import Confounding, find_confounding
from ._confounding_text import describe_confounding
from ._label_shift import describe_label_shift
from ._overlap import predict_environment
from ._survey import Survey

_MOST_NAMED = 5
# What was found, and what that means for training under a penalty.
_Finding = tuple[str, str]


@dataclass(repr=False, eq=False)
class ShiftDescription(Report):
    """How the environments differ, as findings and tables.

    `describe_shift` returns it. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"``, ``"missing"`` and ``"links"``. A link's ``change`` is how
        far its correlation with the label typically lies from its mean.
    has_label_shift : bool
    has_link_change : bool
        Whether some link to the label changes beyond sampling noise, and by enough to
        matter. `skinv.find_shortcuts` makes the same test.
    has_confounding : bool
        Whether the label goes with the environment and the features reveal the
        environment, both so much that a model could lean on it. It is None in a report
        that was saved before this was looked for.
    environment_accuracy : float
        How well the features predict the environment, as balanced accuracy.

    See Also
    --------
    describe_shift : Makes it.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import describe_shift
    >>> shift = describe_shift(*make_spurious_classification(300, random_state=0))
    >>> shift.has_label_shift, shift.has_link_change
    (False, True)
    >>> print(shift.findings[-1])
    The link to the label changes most for x4 (r = -0.72 to 0.98).
    """

    has_label_shift: bool
    environment_accuracy: float
    has_link_change: bool = False
    has_confounding: bool | None = None
    _facts: list[str] = field(default_factory=list)  # without advice on penalties


def describe_shift(
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    task: str = "auto",
    min_cell_size: int = MIN_CELL_SIZE,
    random_state: int | np.random.RandomState | None = 0,
) -> ShiftDescription:
    """Describe how the environments differ, before any training.

    It gives their sizes, the differences in the label's distribution (label shift), the
    missing values, how well a random forest tells them apart, and the features whose
    link to the label changes most. It also tells of confounding: that a model could get
    much of the label just by recognising the environment.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix
        The raw features: text columns and missing values are welcome.
    y : array-like
        The targets.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer subjects, and
        what that could be worked out from. ``to_frame`` keeps it.
    random_state : int, RandomState or None, default=0
        Seeds the samples. The links are tested on as many rows as by
        `skinv.find_shortcuts`, and the forest sees 5,000 of 50 environments at most.

    Returns
    -------
    ShiftDescription

    See Also
    --------
    ShiftDescription : The result.
    skinv.find_shortcuts : Shows what the changing links are made of.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import describe_shift
    >>> shift = describe_shift(*make_spurious_classification(300, random_state=0))
    >>> shift.has_link_change, shift.tables["links"][0]["feature"]
    (True, 'x4')
    """
    least = check_min_cell_size(min_cell_size)
    labels = Inputs(X, y, groups, subjects=subjects).read(
        "describe_shift", task, several_outputs=True
    )
    labels.sites = labels.sites.with_duplicates(X, labels.target)
    rng = check_random_state(random_state)
    columns = ColumnComparison.of(X, labels.sites)
    survey = Survey(X, labels, rng)
    confounding = find_confounding(X, labels, check_random_state(random_state))
    cells = labels.small_cells(least, of_classes=True)
    return describe(survey, columns, confounding, rng, cells, least)


def describe(
    survey: Survey,
    columns: ColumnComparison,
    confounding: Confounding | None,
    rng: np.random.RandomState,
    cells: SmallCells,
    least: int,
) -> ShiftDescription:
    labels, sites = survey.labels, survey.labels.sites
    shift, links = describe_label_shift(labels, cells.outcomes), _links(survey)
    accuracy, chance = predict_environment(survey.Z, survey.test.sites, rng)
    findings = [
        (_on_sizes(sites, cells), ""),
        _on_labels(shift),
        _on_gaps(columns),
        _on_overlap(accuracy, chance),
    ]
    if confounding:
        findings.append((describe_confounding(confounding, labels.outcome), ""))
    findings.append((_on_links(survey, links), ""))
    if not sites.is_counted.all():
        findings.append(
            (f"Too few rows to be compared: {sites.listed(~sites.is_counted)}.", "")
        )
    findings += [
        (without_cells(f"{doubt.finding}.", [doubt.column, "NA"]), "")
        for doubt in columns.doubts
    ]
    warn_of(columns.doubts)
    environments = [
        row | {"missing": share}
        for row, share in zip(labels.table(), columns.gap_shares.tolist(), strict=True)
    ]
    suppressed = {}
    if cells.outcomes:
        suppressed["environments"] = cells.blank(environments, ["missing"])
    return ShiftDescription(
        [" ".join(filter(None, finding)) for finding in findings],
        {"environments": environments, "missing": columns.missing, "links": links},
        has_label_shift=bool(shift),
        environment_accuracy=accuracy,
        has_link_change=survey.has_change,
        has_confounding=confounding is not None,
        _facts=[printable(fact) for fact, _ in findings],
        _suppressed=suppressed,
        _min_cell_size=least,
    )


def _on_sizes(sites: Sites, cells: SmallCells) -> str:
    text = f"{len(sites.index):,} rows in {len(sites):,} environments"
    if cells.sizes:
        return f"{text}."
    return f"{text} of {sites.sizes.min():,} to {sites.sizes.max():,} rows."


def _links(survey: Survey) -> Table:
    """Give each column or level a row: first those that change, then by their size."""
    test, verdict, names = survey.test, survey.verdict, survey.features.labels()
    # To rounding, so that a column's own value goes before what is derived from it.
    order = np.argsort(-verdict.size.round(6), kind="stable")
    order = order[np.argsort(~np.isin(order, survey.changed), kind="stable")]
    rows: dict[str, dict[str, Any]] = {}
    for i in order:
        if names[i] in rows:
            continue
        r = np.where(test.sites.is_counted, test.correlations(survey.Z[:, i]), np.nan)
        if i in survey.changed or np.isfinite(r).sum() > 1:
            low, high = np.argsort(r)[[0, np.isfinite(r).sum() - 1]]
            rows[names[i]] = {
                "feature": names[i],
                "change": float(verdict.size[i]),
                "p-value": float(verdict.p_value[i]),
                "lowest r": float(r[low]),
                "lowest in": test.sites.keys[low],
                "highest r": float(r[high]),
                "highest in": test.sites.keys[high],
            }
    return list(rows.values())


def _on_links(survey: Survey, links: Table) -> str:
    names = {survey.features.labels()[i] for i in survey.changed[:_MOST_NAMED]}
    if changed := [
        f"{row['feature']} (r = {row['lowest r']:.2f} to {row['highest r']:.2f})"
        for row in links
        if row["feature"] in names
    ]:
        return f"The link to the label changes most for {', '.join(changed)}."
    if survey.has_change:
        return (
            "The link to the label changes for a mix of many columns, though no one of "
            "them shows it alone."
        )
    if links:
        return "No feature's correlation with the label changes beyond sampling noise."
    return "No link could be tested: too few rows, or too little varies among them."


def _on_labels(shift: str | None) -> _Finding:
    if not shift:
        return (
            "The label's distribution shows no clear difference between environments.",
            "",
        )
    return shift, (
        "A few labels from a new environment can correct its level. The invariant "
        "networks allow for label shift by default. With label_shift=None, avoid "
        "penalties that match features or risks."
    )


def _on_gaps(columns: ColumnComparison) -> _Finding:
    if not columns.missing:
        return "No values are missing.", ""
    if not columns.uneven:
        n = len(columns.missing)
        subject = "One feature has" if n == 1 else f"{n} features have"
        return f"{subject} missing values, alike in all environments.", ""
    uneven = (
        f"{row['feature']} ({row['most']:.0%} in {printable(row['most in'])})"
        for row in columns.uneven[:10]
    )
    return (
        f"Missing values depend on the environment: {', '.join(uneven)}.",
        "Imputed values and missing indicators will give the environment away.",
    )


def _on_overlap(accuracy: float, chance: float) -> _Finding:
    advice = "The environments hardly overlap, so a penalty has little to compare."
    return (
        "The features predict the environment with a balanced accuracy of "
        f"{accuracy:.0%} (chance: {chance:.0%}).",
        advice if accuracy > 0.9 else "",
    )
