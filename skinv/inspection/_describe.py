"""How the environments differ, before any training."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import check_random_state

from .._core._checks import MatrixLike, count_rows, resolve_task
from ._columns import numeric_columns, raw_columns
from ._labels import LabelSummary
from ._report import Report, Table

_FOREST_ROWS, _FOREST_ENVIRONMENTS = 5000, 50
_MIN_LINK_ROWS = 10
_NOTABLE_MISSING_GAP = 0.2
_NOTABLE_LINK_CHANGE = 0.03
_MOST_NAMED = 5


@dataclass(repr=False, eq=False)
class ShiftDescription(Report):
    """The result of `describe_shift`. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"``, ``"missing"`` and ``"links"``.
    has_label_shift : bool
    environment_accuracy : float
        How well the features predict the environment, as balanced accuracy.
    """

    has_label_shift: bool
    environment_accuracy: float


def describe_shift(
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    task: str = "auto",
    random_state: int | np.random.RandomState | None = 0,
) -> ShiftDescription:
    """Describe how the environments differ, before any training.

    It gives their sizes, the label shift, the missing values, how well a random forest
    tells them apart, and the features whose correlation with the label changes most.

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

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import describe_shift
    >>> shift = describe_shift(*make_spurious_classification(900, random_state=0))
    >>> shift.has_label_shift, shift.tables["links"][0]["feature"]
    (False, 'x4')
    """
    labels = LabelSummary.of(
        y, groups, resolve_task(y, task), count_rows(X), "describe_shift"
    )
    rng = check_random_state(random_state)
    sizes = np.bincount(labels.index)
    sample = labels.sample(_FOREST_ROWS, _FOREST_ENVIRONMENTS, rng)
    membership = sparse.csr_array(
        (np.ones(len(labels.index)), (labels.index, np.arange(len(labels.index))))
    )

    missing: Table = []
    links: Table = []
    gaps, sampled = [], []
    for name, values in raw_columns(X):
        columns, is_missing = numeric_columns(name, values)
        gaps.append(membership @ is_missing / sizes)
        if is_missing.any():
            missing.append(_missing_row(name, gaps[-1], is_missing.mean(), labels))
        for label, column in columns.items():
            sampled.append(column[sample])
            links += _link_change(label, column, labels, membership)
    if not sampled:
        raise ValueError("X holds no values. Pass at least one feature.")
    missing.sort(key=lambda row: row["least"] - row["most"])
    links.sort(key=lambda row: -row["change"])
    environments = labels.table()
    for row, share in zip(environments, np.mean(gaps, axis=0).tolist(), strict=True):
        row["missing"] = share

    shift = labels.shift()
    accuracy, chance = _predict_environment(
        np.column_stack(sampled), labels.index[sample], rng
    )
    findings = [
        f"{sizes.sum():,} rows in {len(sizes):,} environments of {sizes.min():,} to "
        f"{sizes.max():,} rows.",
        f"{shift} Penalties that match features or risks fight such a shift, and EIRS "
        "stays high under it."
        if shift
        else "The label is distributed alike in all environments.",
        _describe_missing(missing),
        "The features predict the environment with a balanced accuracy of "
        f"{accuracy:.0%} (chance: {chance:.0%})."
        + (
            " The environments hardly overlap, so a penalty has little to compare."
            if accuracy > 0.9
            else ""
        ),
        _describe_links(links),
    ]
    tables = {"environments": environments, "missing": missing, "links": links}
    return ShiftDescription(findings, tables, shift is not None, accuracy)


def _predict_environment(
    X: NDArray[np.float64], index: NDArray[np.intp], rng: np.random.RandomState
) -> tuple[float, float]:
    """Return a forest's out-of-bag balanced accuracy, and that of guessing."""
    forest = RandomForestClassifier(
        50,
        oob_score=balanced_accuracy_score,
        class_weight="balanced",
        min_samples_leaf=2,
        random_state=rng,
    )
    with warnings.catch_warnings():  # about environments of very few rows
        warnings.simplefilter("ignore", UserWarning)
        forest.fit(X, index)
    return float(forest.oob_score_), 1 / len(forest.classes_)


def _missing_row(
    name: str, shares: NDArray[np.float64], overall: float, labels: LabelSummary
) -> dict[str, object]:
    return {
        "feature": name,
        "overall": float(overall),
        "least": float(shares.min()),
        "most": float(shares.max()),
        "most in": labels.environments[shares.argmax()],
    }


def _link_change(
    name: str,
    column: NDArray[np.float64],
    labels: LabelSummary,
    membership: sparse.csr_array,
) -> Table:
    """Compare a feature's correlations with the label; nothing if under two exist."""
    seen = ~np.isnan(column)[:, None]
    counts = membership @ seen

    def deviations(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
        values = np.where(seen, values, 0)
        centered = seen * (
            values - (membership @ values / np.maximum(counts, 1))[labels.index]
        )
        squares = membership @ centered**2
        # What is left of a constant is rounding error.
        return centered, np.where(
            squares > 1e-24 * (membership @ values**2), squares, np.nan
        )

    (x, x_squares), (y, y_squares) = (
        deviations(column[:, None]),
        deviations(labels.columns),
    )
    correlations = membership @ (x * y) / np.sqrt(x_squares * y_squares)
    rows = []
    for r in correlations.T:
        (usable,) = np.nonzero(~np.isnan(r) & (counts[:, 0] >= _MIN_LINK_ROWS))
        if len(usable) < 2:
            continue
        # Cochran's Q on Fisher's z, and from it the spread that noise can't explain.
        z, w = np.arctanh(r[usable].clip(-0.99, 0.99)), counts[usable, 0] - 3
        q, dof = w @ (z - np.average(z, weights=w)) ** 2, len(usable) - 1
        variance = max(0, q - dof) / (w.sum() - w @ w / w.sum())
        low, high = usable[r[usable].argmin()], usable[r[usable].argmax()]
        rows.append(
            {
                "feature": name,
                "change": float(np.sqrt(variance)),
                "p-value": float(stats.chi2.sf(q, dof)),
                "lowest r": float(r[low]),
                "lowest in": labels.environments[low],
                "highest r": float(r[high]),
                "highest in": labels.environments[high],
            }
        )
    return sorted(rows, key=lambda row: row["change"])[-1:]


def _describe_missing(missing: Table) -> str:
    if not missing:
        return "No values are missing."
    uneven = [
        f"{row['feature']} ({row['most']:.0%} in {row['most in']})"
        for row in missing
        if row["most"] - row["least"] > _NOTABLE_MISSING_GAP
    ]
    if not uneven:
        return (
            f"{len(missing)} features have missing values, alike in all environments."
        )
    return (
        "Missing values depend on the environment: "
        f"{', '.join(uneven[: 2 * _MOST_NAMED])}. "
        "Imputed values and missing indicators will give the environment away."
    )


def _describe_links(links: Table) -> str:
    changed = [
        f"{row['feature']} ({row['lowest r']:.2f} to {row['highest r']:.2f})"
        for row in links
        if row["p-value"] < 0.01 / len(links) and row["change"] > _NOTABLE_LINK_CHANGE
    ]
    if not changed:
        return "No feature's correlation with the label changes beyond sampling noise."
    return (
        "The correlation with the label changes most for "
        f"{', '.join(changed[:_MOST_NAMED])}."
    )
