"""`describe_shift`: a report on how the environments differ, before any training.

The package's other modules do the measuring. This one gathers their results, and words
them as findings and tables. `validate` builds the same report, through `describe`.

A `Survey` is a sample of the rows, with their numeric features `Z` and a test of which
associations with the target change. A `Noun` is the user's word for an environment,
such as "hospital". `SmallCells` names the environments whose figures are withheld for
privacy, in its sets `sizes` and `outcomes`.
"""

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
from .._reporting._noun import Noun, column_name
from .._reporting._report import Report, Table
from .._reporting._small_cells import SmallCells, check_min_cell_size, without_cells
from ._columns import ColumnComparison, warn_of_diagnostics
from ._confounding import Confounding, describe_confounding, find_confounding
from ._label_shift import describe_label_shift
from ._overlap import predict_environment
from ._survey import Survey

# These keep a finding to a few lines. The tables list all columns.
_MAX_NAMED_CHANGES = 5
_MAX_NAMED_MISSING = 10
# Above this accuracy, a round number, the report says that the environments hardly
# overlap.
_SEPARATED_ACCURACY = 0.9


@dataclass(repr=False, eq=False)
class ShiftDescription(Report):
    """How the environments differ, as findings and tables.

    `describe_shift` returns it. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"``, ``"missing"`` and ``"links"``. The last has each feature's
        association with the label. Its ``change`` is how far an environment's
        correlation typically lies from the mean one. The page and the printed report
        show it only if some association changes.
    has_label_shift : bool
        Whether the label's distribution differs between the environments.
    has_link_change : bool
        Whether some feature's association with the label changes, both significantly
        and by enough to matter. `skinv.find_shortcuts` makes the same test.
    has_confounding : bool
        Whether a model could predict much of the label by recognising the environment.
        It is None in a report of a release that did not test for this.
    environment_accuracy : float
        How well the features predict the environment, as balanced accuracy.
    """

    has_label_shift: bool
    environment_accuracy: float
    has_link_change: bool = False
    has_confounding: bool | None = None
    # The findings on "label shift", "missing" and "overlap", without their advice on
    # penalties. The page of `validate` quotes them.
    _facts_by_topic: dict[str, str] = field(default_factory=dict)

    def _shown(self) -> dict[str, Table]:
        """Return the tables to print, by title, without the withheld figures."""
        tables = dict(self._public)
        associations = tables.pop("links")
        if self.has_link_change:
            tables["associations"] = associations
        return tables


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

    The report gives their sizes, the differences in the label's distribution (label
    shift), the missing values, and how well a random forest tells them apart. It names
    the features whose association with the label changes between them. It also tests
    for confounding, where a model could predict the label by recognising the
    environment.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix
        The raw features: text columns and missing values are welcome.
    y : array-like
        The targets.
    groups : array-like of shape (n_samples,)
        Each row's environment. If this is a series with a name such as "hospital", the
        findings use that word.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    min_cell_size : int, default=5
        The page and the printed report withhold every figure about fewer subjects, and
        the figures from which it could be worked out. ``to_frame`` keeps them.
    random_state : int, RandomState or None, default=0
        Seeds the samples. Associations are tested on the same rows as in
        `skinv.find_shortcuts`. The forest sees at most 5,000 rows and 50 environments.

    Returns
    -------
    ShiftDescription

    See Also
    --------
    ShiftDescription : The result.
    skinv.find_shortcuts : Shows which directions in X may be shortcuts.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import describe_shift
    >>> shift = describe_shift(*make_spurious_classification(300, random_state=0))
    >>> shift.has_link_change, shift.tables["links"][0]["feature"]
    (True, 'x4')
    """
    min_cell_size = check_min_cell_size(min_cell_size)
    inputs = Inputs(X, y, groups, subjects=subjects)
    labels = inputs.read("describe_shift", task, several_outputs=True)
    labels = labels.with_duplicates(X)  # identical rows count as one subject
    rng = check_random_state(random_state)
    columns = ColumnComparison.of(X, labels.sites)
    survey = Survey.of(X, labels, rng)
    # Seeded anew, so that every report finds the same confounding.
    confounding = find_confounding(X, labels, check_random_state(random_state))
    cells = labels.small_cells(min_cell_size, of_classes=True)
    return describe(
        survey, columns, confounding, rng, cells, min_cell_size, column_name(groups)
    )


def describe(
    survey: Survey,
    columns: ColumnComparison,
    confounding: Confounding | None,
    rng: np.random.RandomState,
    cells: SmallCells,
    min_cell_size: int,
    groups_name: str | None = None,
) -> ShiftDescription:
    """Build the report. `cells` names the environments with withheld figures."""
    labels = survey.labels
    sites = labels.sites
    noun = Noun.of(groups_name)
    label_shift = describe_label_shift(labels, cells.outcomes)
    accuracy, chance = predict_environment(survey.Z, survey.test.sites, rng)
    associations = _association_table(survey)

    no_label_shift = (
        f"The label's distribution shows no clear difference between {noun.plural}."
    )
    facts = {
        "label shift": label_shift or no_label_shift,
        "missing": _on_missing_values(columns, noun),
        "overlap": (
            f"The features predict the {noun} with a balanced accuracy of "
            f"{accuracy:.0%} (chance: {chance:.0%})."
        ),
    }
    # The findings are these facts, each followed by any advice that applies.
    advised = dict(facts)
    if label_shift:
        advised["label shift"] += (
            f" A few labels from a new {noun} can correct its level. The invariant "
            "networks allow for label shift by default. With label_shift=None, avoid "
            "penalties that match features or risks."
        )
    if columns.unevenly_missing:
        advised["missing"] += (
            f" Imputed values and missing indicators will give the {noun} away."
        )
    if accuracy > _SEPARATED_ACCURACY:
        advised["overlap"] += (
            f" The {noun.plural} hardly overlap, so a penalty has little to compare."
        )

    findings = [_on_sizes(sites, cells, noun), *advised.values()]
    if confounding:
        findings.append(describe_confounding(confounding, labels.outcome, noun=noun))
    findings.append(_on_associations(survey, associations))
    if not sites.is_counted.all():
        too_small = sites.listed(~sites.is_counted)
        findings.append(f"Too few rows to be compared: {too_small}.")
    # A diagnostic says what was assumed in reading a column. It may quote a cell, which
    # could be personal. So the finding withholds quoted cells, and only the warning
    # shows them.
    for diagnostic in columns.diagnostics:
        may_be_quoted = [diagnostic.column, "NA"]
        findings.append(without_cells(f"{diagnostic.finding}.", may_be_quoted))
    warn_of_diagnostics(columns.diagnostics)

    environments = labels.table()
    for row, share in zip(environments, columns.missing_shares.tolist(), strict=True):
        row["missing"] = share
    suppressed = {}  # the tables to show instead, with withheld figures blanked out
    if cells.outcomes:
        suppressed["environments"] = cells.blank(environments, ["missing"])
    tables = {
        "environments": environments,
        "missing": columns.missing,
        "links": associations,
    }
    return ShiftDescription(
        findings,
        tables,
        has_label_shift=label_shift is not None,
        environment_accuracy=accuracy,
        has_link_change=survey.has_change,
        has_confounding=confounding is not None,
        _facts_by_topic={topic: printable(fact) for topic, fact in facts.items()},
        _suppressed=suppressed,
        _min_cell_size=min_cell_size,
        _groups_name=groups_name,
    )


def _association_table(survey: Survey) -> Table:
    """Give each column or category a row: first those that change, then by size."""
    sites = survey.test.sites
    verdict = survey.verdict
    names = survey.features.labels()
    # The sizes are rounded so that equal features tie. The stable sort then keeps a
    # column's own value ahead of a feature that was derived from the column.
    by_size = np.argsort(-verdict.size.round(6), kind="stable")
    has_changed = np.isin(by_size, survey.changed)
    order = np.concatenate([by_size[has_changed], by_size[~has_changed]])

    rows: dict[str, dict[str, Any]] = {}
    for i in order:
        if names[i] in rows:  # this column already has a row, from an earlier feature
            continue
        correlations = survey.test.correlations(survey.Z[:, i])
        correlations[~sites.is_counted] = np.nan
        n_finite = np.isfinite(correlations).sum()
        if n_finite < 2 and i not in survey.changed:
            continue
        ascending = np.argsort(correlations)  # with the NaNs last
        lowest = ascending[0]
        highest = ascending[n_finite - 1]
        rows[names[i]] = {
            "feature": names[i],
            "change": float(verdict.size[i]),
            "p-value": float(verdict.p_value[i]),
            "lowest r": float(correlations[lowest]),
            "lowest in": sites.keys[lowest],
            "highest r": float(correlations[highest]),
            "highest in": sites.keys[highest],
        }
    return list(rows.values())


def _on_sizes(sites: Sites, cells: SmallCells, noun: Noun) -> str:
    """Return the finding on the numbers of rows and environments."""
    text = f"{len(sites.index):,} rows in {noun.count(len(sites))}"
    if cells.sizes:  # the smallest size is withheld
        return f"{text}."
    return f"{text} of {sites.sizes.min():,} to {sites.sizes.max():,} rows."


def _on_missing_values(columns: ColumnComparison, noun: Noun) -> str:
    """Return the finding on missing values, and whether they depend on the site."""
    if not columns.missing:
        return "No values are missing."
    if not columns.unevenly_missing:
        n_features = len(columns.missing)
        opening = (
            "One feature has" if n_features == 1 else f"{n_features} features have"
        )
        return f"{opening} missing values, alike in all {noun.plural}."
    examples = [
        f"{row['feature']} ({row['most']:.0%} in {printable(row['most in'])})"
        for row in columns.unevenly_missing[:_MAX_NAMED_MISSING]
    ]
    return f"Missing values depend on the {noun}: {', '.join(examples)}."


def _on_associations(survey: Survey, table: Table) -> str:
    """Return the finding on which associations change. `table` has their ranges."""
    names = survey.features.labels()
    clearest = {names[i] for i in survey.changed[:_MAX_NAMED_CHANGES]}
    examples = [
        f"{row['feature']} (r = {row['lowest r']:.2f} to {row['highest r']:.2f})"
        for row in table
        if row["feature"] in clearest
    ]
    if examples:
        return f"The association with the label changes most for {', '.join(examples)}."
    if survey.has_change:
        return (
            "The association with the label changes for a combination of many columns, "
            "though none of them shows it alone."
        )
    if table:
        return "No feature's correlation with the label changes beyond sampling noise."
    return (
        "No association could be tested: there are too few rows, or too little varies "
        "among them."
    )
