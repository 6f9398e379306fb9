"""A fitted model's score, with an interval, and calibration in each environment."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binomtest
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, Task, native_labels
from .._core._routing import score_params
from .._core._text import format_names
from .._reporting._report import Table
from ..metrics._by_environment import defined_only
from ..metrics._responses import estimator_task
from ..metrics._scorer_base import BaseScorer
from ..metrics._subsets import Scoring, SubsetScorer
from ._labels import LabelSummary


def task_and_scoring(
    estimator: BaseEstimator, scoring: Scoring
) -> tuple[Task, Scoring]:
    """Return the estimator's task, and the metric to use where none is given."""
    if isinstance(scoring, BaseScorer | list | tuple | set | dict):
        raise ValueError(
            f"scoring={scoring!r} can't be used here. Pass one plain metric, such as "
            "'roc_auc': it is applied to each environment."
        )
    check_scoring(scoring=scoring, allow_none=True)
    if estimator_task(estimator) == "classification":
        return "classification", scoring or "accuracy"
    if estimator_task(estimator) == "regression":
        # R^2 would judge each environment against its own mean, which no model knows.
        return "regression", scoring or "neg_root_mean_squared_error"
    raise TypeError(
        f"{type(estimator).__name__} is no classifier or regressor. Pass one."
    )


def resampled_scores(
    score: SubsetScorer, rows: NDArray[np.intp], n: int, rng: np.random.RandomState
) -> NDArray[np.float64]:
    """Return the score of the rows, followed by those of n bootstrap samples."""
    observed = score(rows)
    with config_context(skip_parameter_validation=True):
        return np.array(
            [observed, *(score(rng.choice(rows, len(rows))) for _ in range(n))]
        )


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
    y, scorer = np.asarray(native_labels(y)), get_scorer(scoring)
    if task == "classification":
        _check_classes(y, fitted.classes_)
    groups = np.fromiter(labels.environments, object)[labels.index]
    score = SubsetScorer(scorer, fitted, X, y, score_params(scorer, {"groups": groups}))
    # A bootstrap would give a perfect accuracy no width.
    n_resamples = (
        0 if scoring == "accuracy" else np.clip(4000 // len(labels.sizes), 40, 400)
    )
    method = "predict" if task == "regression" else "predict_proba"
    predictions = (
        np.asarray(getattr(fitted, method)(X)) if hasattr(fitted, method) else None
    )

    table = labels.table()
    for row, rows in zip(table, labels.members, strict=True):
        observed, *resampled = resampled_scores(score, rows, n_resamples, rng).tolist()
        low = high = np.nan
        if not resampled:
            test = binomtest(round(observed * len(rows)), len(rows))
            low, high = test.proportion_ci(method="wilson")
        elif len(rows) > 1 and not np.isnan(resampled).all():
            low, high = np.nanpercentile(resampled, [2.5, 97.5])
        row.update(score=observed, low=float(low), high=float(high))
        if predictions is not None and task == "regression":
            row["mean error"] = float(
                predictions[rows].mean() - labels.columns[rows].mean()
            )
        elif predictions is not None:
            is_class = y[rows].reshape(-1, 1) == fitted.classes_
            row["calibration error"] = _calibration_error(predictions[rows], is_class)
    defined_only({r["environment"]: (r["score"], r["size"]) for r in table}, scoring)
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
