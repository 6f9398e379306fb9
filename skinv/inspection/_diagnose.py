"""How a fitted model does in each environment, and where its invariance sits."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state, indexable

from .._core._checks import MatrixLike, Task, count_rows, format_names
from .._core._groups import is_tiny
from .._core._sklearn import take_rows
from ..metrics import eirs
from ..metrics._by_environment import Scoring
from ..metrics._eirs import shuffled_eirs
from ..metrics._responses import layer_values
from ._columns import features_of
from ._labels import LabelSummary
from ._performance import score_environments
from ._report import Report, Table
from ._resample import task_and_scoring

_EIRS_ROWS, _EIRS_ENVIRONMENTS, _OVERLAP_ROWS = 10_000, 200, 3000
_MIN_OVERLAP = 0.25
# In probability: an excess over the noise floor that is too small to matter, and a
# disagreement that is too large to pass for noise.
_TOLERANCE, _MAX_LIMIT = 0.03, 0.2
_TOO_FEW_ROWS = (
    "The environments have so few rows that even a large disagreement would pass for "
    "noise."
)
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
    Tiny environments beside large ones are scored, but left out of that test.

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
    task, scoring = task_and_scoring(fitted, scoring)
    labels = LabelSummary.of(y, groups, task, count_rows(X), "environment_report")
    environments = score_environments(fitted, X, y, labels, scoring, rng)
    worst = min(
        (row for row in environments if not np.isnan(row["score"])),
        key=lambda row: row["score"],
    )
    # A tiny environment's noise would hide what the others show.
    tiny = is_tiny(np.bincount(labels.index))
    if len(tiny) - tiny.sum() < 2:
        tiny[:] = False
    rows = labels.sample(_EIRS_ROWS, min(_EIRS_ENVIRONMENTS, (~tiny).sum()), rng)
    # A probability's standard deviation is a half at most.
    unit = 2 * labels.columns.std(axis=0).mean() if task == "regression" else 1.0
    invariance, overlap = _measure_invariance(
        fitted,
        take_rows(indexable(X)[0], rows),
        np.asarray(y)[rows],
        labels.index[rows],
        task,
        _TOLERANCE * unit,
        rng,
    )
    diagnosis, meaning = _diagnose(invariance, overlap, _MAX_LIMIT * unit)

    findings = [
        f"The worst environment is {worst['environment']}, with {scoring} "
        f"{worst['score']:.3g} (95% interval: {worst['low']:.3g} to "
        f"{worst['high']:.3g}).",
        f"Diagnosis: {diagnosis}. {meaning} (Overlap: {overlap:.2f}.)",
    ]
    if tiny.any():
        names = format_names(compress(labels.environments, tiny))
        findings.append(f"The diagnosis leaves out {names}, for too few rows.")
    if shift := labels.shift():
        findings.append(f"{shift} That alone raises EIRS, even for good features.")
    if diagnosis.startswith("invariant"):
        findings.append(
            "A constant model is invariant too, and few rows hide much: read the "
            "diagnosis beside the scores and the noise floor."
        )
    tables = {"environments": environments, "invariance": invariance}
    return EnvironmentReport(findings, tables, worst["environment"], diagnosis, overlap)


def _diagnose(invariance: Table, overlap: float, max_limit: float) -> tuple[str, str]:
    """Return the diagnosis, and what it means."""
    features, outputs = invariance
    if not overlap >= _MIN_OVERLAP:
        diagnosis = "undetermined"
    elif not outputs["invariant"]:
        diagnosis = "neither"
    elif any(row["invariant"] and row["limit"] > max_limit for row in invariance):
        return "undetermined", _TOO_FEW_ROWS
    elif features["invariant"]:
        diagnosis = "invariant representation"
    else:
        diagnosis = "invariant classifier only"
    return diagnosis, _MEANINGS[diagnosis]


def _measure_invariance(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: NDArray[Any],
    index: NDArray[np.intp],
    task: Task,
    tolerance: float,
    rng: np.random.RandomState,
) -> tuple[Table, float]:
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
