"""Any scikit-learn metric, environment by environment."""

import threading
import warnings
from collections.abc import Callable, Hashable
from copy import copy
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import (
    brier_score_loss,
    check_scoring,
    log_loss,
    top_k_accuracy_score,
)
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import get_routing_for_object

from .._core._checks import (
    MatrixLike,
    as_keys,
    check_labels,
    count_rows,
    format_names,
    native_labels,
)
from .._core._groups import encode_groups, refuse_row_ids, rows_by_code
from .._core._sklearn import take_rows, validate_params
from ..exceptions import EnvironmentWarning

Scorer = Callable[..., float]
Scoring = str | Scorer | None

_NEED_CLASSES = (log_loss, brier_score_loss, top_k_accuracy_score)
# Warning filters are global: threads that overlapped would leave ours in force.
_FILTER_LOCK = threading.RLock()


@validate_params({"scoring": [str, callable, None]}, prefer_skip_nested_validation=True)
def environment_scores(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    scoring: Scoring = None,
    sample_weight: ArrayLike | None = None,
) -> dict[Hashable, float]:
    """Score a fitted estimator in each environment.

    An environment in which the metric is undefined (AUC with one class, R^2 with one
    row) is left out, with a warning that names it. If none is left, it raises.

    Parameters
    ----------
    estimator : fitted estimator
        Any scikit-learn estimator or pipeline.
    X, y : array-like
        The rows to score.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    scoring : str, scorer or None, default=None
        Any scikit-learn scorer or its name. None is the estimator's ``score``.
    sample_weight : array-like of shape (n_samples,), default=None
        Passed on to the scorer.

    Returns
    -------
    dict
        The score of each environment, in sorted order.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import environment_scores
    >>> X, y, groups = make_spurious_classification(random_state=0)
    >>> model = LogisticRegression().fit(X[groups < 2], y[groups < 2])
    >>> scores = environment_scores(model, X, y, groups)
    >>> scores[0] > 0.9 and scores[2] < 0.4
    True
    """
    environments, index = encode_groups(groups, count_rows(X), "environment_scores")
    refuse_row_ids(index)
    return _score_each(estimator, X, y, environments, index, scoring, sample_weight)


def fold_scores(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    scoring: Scoring,
    sample_weight: ArrayLike | None,
) -> dict[Hashable, float]:
    """Like `environment_scores`, for a fold: many environments may have one row."""
    environments, index = encode_groups(groups, count_rows(X), "environment_scores")
    if len(environments) == len(index):
        refuse_row_ids(index)
    return _score_each(estimator, X, y, environments, index, scoring, sample_weight)


def _score_each(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    environments: NDArray[Any],
    index: NDArray[np.intp],
    scoring: Scoring,
    sample_weight: ArrayLike | None,
) -> dict[Hashable, float]:
    X, y = indexable(X, native_labels(y))
    if sample_weight is not None:
        sample_weight = check_labels(sample_weight, "sample_weight", len(index))
    # The score of a search over environments is its selection rule, not a metric.
    is_search = scoring is None and hasattr(estimator, "best_estimator_")
    if is_search and get_routing_for_object(estimator).consumes("score", ["groups"]):
        estimator = estimator.best_estimator_
    scorer = check_scoring(estimator, scoring)

    scores, left_out = {}, []
    for name, rows in zip(as_keys(environments), rows_by_code(index), strict=True):
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        X_part, y_part = take_rows(X, rows), take_rows(y, rows)
        score = score_or_nan(scorer, estimator, X_part, y_part, weights)
        if np.isnan(score):
            left_out.append(name)
        else:
            scores[name] = score

    metric = "The score" if scoring is None else f"The metric {scoring!r}"
    if not scores:
        # A scorer that fails on the pooled rows too has a better message than ours.
        scorer(estimator, X, y)
        raise ValueError(
            f"{metric} is undefined in every environment ({format_names(left_out)}), "
            "as each has too few rows or classes. Use a metric that needs neither, "
            "such as 'accuracy' or 'neg_mean_squared_error', or fewer folds."
        )
    if left_out:
        warnings.warn(
            f"{metric} is undefined in the environments {format_names(left_out)} (too "
            "few rows or classes), which are left out.",
            EnvironmentWarning,
            stacklevel=4,
        )
    return scores


def score_or_nan(
    scorer: Scorer,
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    weights: NDArray[Any] | None,
) -> float:
    if weights is not None and not weights.any():
        return np.nan
    params = {} if weights is None else {"sample_weight": weights}
    classes_differ = is_classifier(estimator) and not np.array_equal(
        np.unique(y), np.sort(estimator.classes_)
    )
    if classes_differ and getattr(scorer, "_score_func", None) in _NEED_CLASSES:
        if not np.isin(y, estimator.classes_).all():  # no probability to judge
            return np.nan
        scorer = _told_the_classes(scorer, estimator)
    # With routing on, the scorer would want a request for weights that it is handed.
    with (
        _FILTER_LOCK,
        warnings.catch_warnings(),
        config_context(enable_metadata_routing=False),
    ):
        # A metric that warns of this returns a placeholder, such as a recall of 0.
        # Precision's 0 for predicting no positives is the model's fault, and stays.
        warnings.filterwarnings(
            "error",
            message=r"(?!Precision)",
            category=UndefinedMetricWarning,
        )
        warnings.filterwarnings("error", message="No positive class found in y_true")
        try:
            return float(scorer(estimator, X, y, **params))
        except UserWarning as warning:
            if isinstance(warning, UndefinedMetricWarning) or classes_differ:
                return np.nan
            raise
        except ValueError:
            if classes_differ:
                return np.nan
            raise


def _told_the_classes(scorer: Any, estimator: BaseEstimator) -> Scorer:
    """Give the log loss and its kin the classes that they can't infer from y."""
    scorer, function = copy(scorer), scorer._score_func
    if "labels" in signature(function).parameters:
        scorer._kwargs = {"labels": estimator.classes_, **scorer._kwargs}
    if function is brier_score_loss and len(estimator.classes_) == 2:
        scorer._kwargs = {"pos_label": estimator.classes_[1], **scorer._kwargs}
    return scorer
