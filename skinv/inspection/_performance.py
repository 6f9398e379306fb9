"""A fitted model's score, with an interval, and calibration in each environment."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binomtest
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, format_names, native_labels
from ..metrics import environment_scores
from ..metrics._by_environment import Scoring
from ._labels import LabelSummary
from ._report import Table
from ._resample import Replay, bootstrap, task_and_scoring


def score_environments(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    labels: LabelSummary,
    scoring: Scoring,
    rng: np.random.RandomState,
) -> Table:
    """Return each environment's size, prevalence, score, interval and calibration."""
    task, scoring = task_and_scoring(fitted, scoring)
    check_is_fitted(fitted)
    y, replay = np.asarray(native_labels(y)), Replay(fitted, X)
    if task == "classification":
        _check_classes(y, replay.classes_)
    groups = np.array(labels.environments, dtype=object)[labels.index]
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
    return table


def _calibration_error(
    probabilities: NDArray[np.float64], is_class: NDArray[np.bool_]
) -> float:
    """Compare probability and frequency in ten bins, for the positive or top class."""
    rows = np.arange(len(probabilities))
    judged = 1 if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    stated, happened = probabilities[rows, judged], is_class[rows, judged]
    bins = np.minimum(stated * 10, 9).astype(np.intp)
    return float(np.abs(np.bincount(bins, stated - happened)).sum() / len(rows))


def _check_classes(y: NDArray[Any], classes: NDArray[Any]) -> None:
    known = set(
        classes.astype(y.dtype)
        if y.dtype.kind == classes.dtype.kind == "M"
        else classes
    )
    present = np.unique(y)
    if not (unknown := [label for label in present if label not in known]):
        return
    problem = (
        f"y has classes that the model does not know: {format_names(unknown)}. Its "
        f"own are {format_names(classes)}."
    )
    if len(unknown) == len(present):
        raise ValueError(f"{problem} Pass labels of the task that it was fitted on.")
    warnings.warn(f"{problem} Those rows count as mistakes.", stacklevel=4)
