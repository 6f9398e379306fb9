"""How the environments differ, before any training."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import f_classif
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import check_random_state

from .._core._checks import MatrixLike, count_rows, resolve_task
from .._core._text import printable
from .._reporting._report import Report, Table
from ..exceptions import ColumnWarning
from ._columns import NumericTable
from ._labels import LabelSummary
from ._links import link_changes

_FOREST_ROWS, _FOREST_COLUMNS, _FOREST_ENVIRONMENTS = 5000, 200, 50
_NOTABLE_MISSING_GAP = 0.2
_NOTABLE_LINK_CHANGE = 0.03
_MOST_NAMED = 5
_ADVICE = _ON_LABEL_SHIFT, _ON_OVERLAP, _ON_GAPS = (
    " Penalties that match features or risks fight such a shift, and EIRS stays high "
    "under it.",
    " The environments hardly overlap, so a penalty has little to compare.",
    " Imputed values and missing indicators will give the environment away.",
)


@dataclass(repr=False, eq=False)
class ShiftDescription(Report):
    """How the environments differ, as findings and tables.

    `describe_shift` returns it. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"``, ``"missing"`` and ``"links"``. A link's ``change`` is what
        one link for all environments adds to the error of a prediction from that
        feature, in standard deviations of the label.
    has_label_shift : bool
    has_link_change : bool
        Whether some feature's link to the label changes beyond sampling noise, and by
        enough to matter.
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

    @property
    def _facts(self) -> list[str]:
        """The findings without their advice on training."""
        return [re.sub("|".join(_ADVICE), "", text) for text in self.findings]


def describe_shift(
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    task: str = "auto",
    random_state: int | np.random.RandomState | None = 0,
) -> ShiftDescription:
    """Describe how the environments differ, before any training.

    It gives their sizes, the differences in the label's distribution (label shift), the
    missing values, how well a random forest tells them apart, and the features whose
    link to the label changes most.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix
        The raw features: text columns and missing values are welcome.
    y : array-like
        The targets.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    random_state : int, RandomState or None, default=0
        Seeds the forest, which sees at most 5,000 rows of the 50 largest environments.

    Returns
    -------
    ShiftDescription

    See Also
    --------
    ShiftDescription : The result.
    skinv.find_shortcuts : Also finds changing links that span many columns.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import describe_shift
    >>> shift = describe_shift(*make_spurious_classification(300, random_state=0))
    >>> shift.has_link_change, shift.tables["links"][0]["feature"]
    (True, 'x4')
    """
    labels = LabelSummary.of(
        y, groups, resolve_task(y, task), count_rows(X), "describe_shift"
    )
    table, sizes = NumericTable.of(X), labels.sizes
    environments = labels.table()
    for row, gaps in zip(
        environments, labels.means(table.gaps.mean(axis=1)[:, None]), strict=True
    ):
        row["missing"] = float(gaps[0])
    missing, about_missing = _describe_missing(table, labels)
    links = link_changes(table, labels)
    changed = [
        f"{row['feature']} (r = {row['lowest r']:.2f} to {row['highest r']:.2f})"
        for row in links
        if row["p-value"] < 0.01 / len(links) and row["change"] > _NOTABLE_LINK_CHANGE
    ]
    shift = labels.shift()
    accuracy, chance = _predict_environment(
        table, labels, check_random_state(random_state)
    )

    findings = [
        f"{sizes.sum():,} rows in {len(sizes):,} environments of {sizes.min():,} to "
        f"{sizes.max():,} rows.",
        shift + _ON_LABEL_SHIFT
        if shift
        else "The label's distribution shows no clear difference between environments.",
        about_missing,
        "The features predict the environment with a balanced accuracy of "
        f"{accuracy:.0%} (chance: {chance:.0%})." + _ON_OVERLAP * (accuracy > 0.9),
        f"The link to the label changes most for {', '.join(changed[:_MOST_NAMED])}."
        if changed
        else "No feature's correlation with the label changes beyond sampling noise."
        if links
        else "No link could be tested: too few rows, or too little varies among them.",
    ]
    if not labels.weights.all():
        findings.append(
            f"Too few rows to be compared: {labels.name(labels.weights == 0)}."
        )
    for name, doubt in table.doubts.items():
        findings.append(
            f"The column {printable(name)} holds text, and was read as {doubt}."
        )
        warnings.warn(f"{findings[-1]} Convert it if that is wrong.", ColumnWarning, 2)
    tables = {"environments": environments, "missing": missing, "links": links}
    return ShiftDescription(findings, tables, bool(shift), accuracy, bool(changed))


def _predict_environment(
    table: NumericTable, labels: LabelSummary, rng: np.random.RandomState
) -> tuple[float, float]:
    """Return a forest's out-of-bag balanced accuracy, and that of guessing."""
    n_environments = np.clip(np.sum(labels.weights == 1), 2, _FOREST_ENVIRONMENTS)
    rows = labels.sample(_FOREST_ROWS, n_environments, rng)
    X, index = table.values[rows], labels.index[rows]
    forest = RandomForestClassifier(
        50,
        oob_score=balanced_accuracy_score,
        class_weight="balanced",
        min_samples_leaf=2,
        random_state=rng,
    )
    with warnings.catch_warnings(action="ignore"):  # of constants and tiny environments
        known = X.copy()
        known.data = np.nan_to_num(known.data)
        # The forest works in single precision, and takes close values for the same.
        scales = abs(known).mean(axis=0)
        X = X.multiply(1 / np.where(scales > 0, scales, 1)).tocsr()
        if X.shape[1] > _FOREST_COLUMNS:
            # Chosen on other rows than are scored, or noise would seem to tell.
            n = len(rows) // 3 + 1
            strength = np.nan_to_num(f_classif(known[:n], index[:n])[0])
            X, index = X[n:, np.argsort(-strength)[:_FOREST_COLUMNS]], index[n:]
        forest.fit(X.toarray(), index)
    return float(forest.oob_score_), 1 / len(forest.classes_)


def _describe_missing(table: NumericTable, labels: LabelSummary) -> tuple[Table, str]:
    (columns,) = np.nonzero(table.gaps.sum(axis=0))
    if not len(columns):
        return [], "No values are missing."
    gaps = table.gaps[:, columns]
    shares, differences = labels.means(gaps), labels.differences(gaps)
    rows, uneven = [], []
    for i in np.lexsort((-np.ptp(shares, axis=0), -differences)):
        name, (least, most) = table.raw_names[columns[i]], labels.extremes(shares[:, i])
        rows.append(
            {
                "feature": name,
                "overall": float(np.average(shares[:, i], weights=labels.sizes)),
                "least": float(shares[least, i]),
                "most": float(shares[most, i]),
                "most in": labels.environments[most],
            }
        )
        if differences[i] > _NOTABLE_MISSING_GAP:
            place = printable(labels.environments[most])
            uneven.append(f"{name} ({shares[most, i]:.0%} in {place})")
    if not uneven:
        return (
            rows,
            f"{len(rows)} features have missing values, alike in all environments.",
        )
    return rows, (
        f"Missing values depend on the environment: {', '.join(uneven[:10])}."
        + _ON_GAPS
    )
