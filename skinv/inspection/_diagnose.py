"""How a fitted model does in each environment, and where its invariance sits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binomtest
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import _safe_indexing, check_array, check_random_state, indexable
from sklearn.utils.validation import check_is_fitted

from .._persistence import exported_from
from .._validation import MatrixLike, Task, count_rows, native_labels
from ..metrics import eirs, environment_scores
from ..metrics._eirs import shuffled_eirs
from ..metrics._responses import layer_values
from ..metrics._scores import Scoring
from ._labels import LabelSummary
from ._report import Report, Table
from ._resample import Replay, bootstrap, task_and_scoring

_EIRS_ROWS, _EIRS_ENVIRONMENTS, _OVERLAP_ROWS = 10_000, 200, 3000
_MIN_OVERLAP = 0.25
# An excess over the noise floor that is too small to matter: three points of
# probability, or the same share of a continuous target's spread.
_TOLERANCE, _TOLERANCE_IN_DEVIATIONS = 0.03, 0.06
_MEANINGS = {
    "invariant representation": (
        "On features and outputs alike, the environments agree on the label about as "
        "well as shuffled ones do."
    ),
    "invariant classifier only": (
        "The outputs mean the same everywhere, but the features still hold something "
        "that does not. A probe on them may pick it up."
    ),
    "neither": (
        "Rows with the same output have different labels in different environments."
    ),
    "undetermined": (
        "The environments overlap too little in the features, so there are no like "
        "rows to compare and EIRS says little."
    ),
}


@exported_from("skinv.inspection")
@dataclass(repr=False, eq=False)
class EnvironmentReport(Report):
    """The result of `environment_report`. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"`` and ``"invariance"``.
    worst_environment : value of ``groups``
    diagnosis : str
        "invariant representation", "invariant classifier only", "neither" or
        "undetermined".
    overlap : float
        How often a row's neighbours in the features come from other environments,
        from 0 (never) to about 1 (as often as if the environments were shuffled).
    """

    worst_environment: Any
    diagnosis: str
    overlap: float


def environment_report(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    scoring: Scoring = None,
    random_state: int | np.random.RandomState | None = 0,
) -> EnvironmentReport:
    """Report a fitted model's score in each environment, and diagnose its invariance.

    Each environment gets its size, prevalence, score with a 95% interval, and
    calibration: the expected calibration error, or a regressor's mean error. A layer
    counts as invariant if its EIRS exceeds that under shuffled environments by less
    than three standard deviations, or by too little to matter (0.03 for classes).

    Parameters
    ----------
    fitted : fitted classifier or regressor
        Any estimator or pipeline. One without ``transform`` has its input as features.
    X, y : array-like
        Preferably rows that it was not trained on. EIRS uses 10,000 at most.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    scoring : str, scorer or None, default=None
        None is accuracy, or the negated root mean squared error.
    random_state : int, RandomState or None, default=0
        Seeds the resampling and the shuffles.

    Returns
    -------
    EnvironmentReport

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import environment_report
    >>> X, y, groups = make_spurious_classification(900, random_state=0)
    >>> report = environment_report(LogisticRegression().fit(X, y), X, y, groups)
    >>> report.worst_environment, report.diagnosis
    (2, 'neither')
    """
    rng = check_random_state(random_state)
    labels, environments = score_environments(fitted, X, y, groups, scoring, rng)
    task, scoring = task_and_scoring(fitted, scoring)
    worst = min(
        (row for row in environments if not np.isnan(row["score"])),
        key=lambda row: row["score"],
    )
    invariance, overlap = _measure_invariance(fitted, X, y, labels, task, rng)
    features, outputs = (row["invariant"] for row in invariance)
    if not overlap >= _MIN_OVERLAP:
        diagnosis = "undetermined"
    elif outputs:
        diagnosis = (
            "invariant representation" if features else "invariant classifier only"
        )
    else:
        diagnosis = "neither"

    findings = [
        f"The worst environment is {worst['environment']}, with {scoring} "
        f"{worst['score']:.3g} (95% interval: {worst['low']:.3g} to "
        f"{worst['high']:.3g}).",
        f"Diagnosis: {diagnosis}. {_MEANINGS[diagnosis]} (Overlap: {overlap:.2f}.)",
    ]
    if shift := labels.shift():
        findings.append(f"{shift} That alone raises EIRS, even for good features.")
    if diagnosis.startswith("invariant"):
        findings.append(
            "A constant model is invariant too, and few rows hide much: read the "
            "diagnosis beside the scores and the noise floor."
        )
    tables = {"environments": environments, "invariance": invariance}
    return EnvironmentReport(findings, tables, worst["environment"], diagnosis, overlap)


def score_environments(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    scoring: Scoring,
    rng: np.random.RandomState,
) -> tuple[LabelSummary, Table]:
    """Return each environment's size, prevalence, score, interval and calibration."""
    task, scoring = task_and_scoring(fitted, scoring)
    check_is_fitted(fitted)
    labels = LabelSummary.of(y, groups, task, count_rows(X), "environment_report")
    y, replay = np.asarray(native_labels(y)), Replay(fitted, X)
    scores = environment_scores(replay, np.arange(len(y)), y, groups, scoring=scoring)
    n_resamples = np.clip(4000 // len(scores), 40, 400)

    table = labels.table()
    for row, rows in zip(table, labels.members, strict=True):
        score, interval = scores.get(row["environment"], np.nan), (np.nan, np.nan)
        if scoring == "accuracy":  # a bootstrap would give a perfect score no width
            interval = binomtest(round(score * len(rows)), len(rows)).proportion_ci(
                method="wilson"
            )
        elif not np.isnan(score):
            resampled = replay.scores(scoring, y, bootstrap(rows, n_resamples, rng))
            interval = tuple(np.nanpercentile(resampled, [2.5, 97.5]))
        row.update(score=score, low=float(interval[0]), high=float(interval[1]))
        if task == "regression":
            row["mean error"] = float(
                replay.predict(rows).mean() - labels.columns[rows].mean()
            )
        elif hasattr(replay, "predict_proba"):
            is_class = y[rows].reshape(-1, 1) == replay.classes_
            row["calibration error"] = _calibration_error(
                replay.predict_proba(rows), is_class
            )
    return labels, table


def _calibration_error(
    probabilities: NDArray[np.float64], is_class: NDArray[np.bool_]
) -> float:
    """Compare probability and frequency in ten bins, for the positive or top class."""
    rows = np.arange(len(probabilities))
    judged = 1 if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    stated, happened = probabilities[rows, judged], is_class[rows, judged]
    bins = np.minimum(stated * 10, 9).astype(np.intp)
    return float(np.abs(np.bincount(bins, stated - happened)).sum() / len(rows))


def features_of(fitted: BaseEstimator, X: MatrixLike) -> NDArray[np.float64]:
    """Return the representation as a dense array; without one, the input."""
    try:
        values = layer_values(fitted, X, "representation")
    except TypeError:
        values = X
    values = values.toarray() if hasattr(values, "toarray") else values
    values = check_array(
        values, dtype=np.float64, ensure_all_finite=False, allow_nd=True
    )
    return np.nan_to_num(values.reshape(len(values), -1))


def _measure_invariance(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    labels: LabelSummary,
    task: Task,
    rng: np.random.RandomState,
) -> tuple[Table, float]:
    rows = labels.sample(_EIRS_ROWS, _EIRS_ENVIRONMENTS, rng)
    X, y, index = (
        _safe_indexing(indexable(X)[0], rows),
        np.asarray(y)[rows],
        labels.index[rows],
    )
    tolerance = _TOLERANCE
    if task == "regression":
        tolerance = _TOLERANCE_IN_DEVIATIONS * labels.columns.std(axis=0).mean()

    layers = {
        "features": features_of(fitted, X),
        "outputs": layer_values(fitted, X, "output"),
    }
    table = []
    for name, values in layers.items():
        value = eirs(values, y, index, task=task)
        floor = shuffled_eirs(values, y, index, task, rng)
        limit = float(floor.mean() + max(3 * floor.std(ddof=1), tolerance))
        table.append(
            {
                "layer": name,
                "EIRS": value,
                "noise floor": float(floor.mean()),
                "limit": limit,
                "invariant": value <= limit,
            }
        )
    return table, _overlap(layers["features"][:_OVERLAP_ROWS], index[:_OVERLAP_ROWS])


def _overlap(features: NDArray[np.float64], index: NDArray[np.intp]) -> float:
    """Average over environments how mixed their rows' neighbourhoods are."""
    _, index, sizes = np.unique(index, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    k = int(np.clip(np.median(sizes) // 2, 1, 10))
    neighbours = NearestNeighbors(n_neighbors=k).fit(features).kneighbors()[1]
    foreign = np.bincount(index, (index[neighbours] != index[:, None]).mean(axis=1))
    by_chance = sizes * (len(index) - sizes) / (len(index) - 1)
    return float(np.mean(foreign / by_chance))
