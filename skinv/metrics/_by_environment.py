"""Any scikit-learn metric, environment by environment."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import get_routing_for_object

from .._core._checks import as_keys, check_labels, count_rows
from .._core._groups import encode_groups, refuse_row_ids, rows_by_code
from .._core._routing import UNASKED, declines_weights, score_params, score_requests
from .._core._sites import Sites
from .._core._sklearn import validate_params
from .._core._text import format_names
from .._core._types import MatrixLike
from ..exceptions import EnvironmentWarning
from ._subsets import Scoring, SubsetScorer

# Each environment's score, which is NaN where the metric is undefined, and its size.
SizedScores = dict[Hashable, tuple[float, int]]


@validate_params({"scoring": [str, callable, None]}, prefer_skip_nested_validation=True)
def environment_scores(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    scoring: Scoring = None,
    sample_weight: ArrayLike | None = None,
    **params: Any,
) -> dict[Hashable, float]:
    """Score a fitted estimator in each environment.

    An environment whose labels leave the metric undefined (AUC with one class, R^2 with
    a constant target) is left out, with a warning that names it. Any other failure is
    raised. A class that the model does not know has the probability 0.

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
    **params
        Other metadata for the scorer, such as each row's cost.

    Returns
    -------
    dict
        The score of each environment, in sorted order.

    See Also
    --------
    environment_scorer : Combines these scores, for a search.
    skinv.inspection.environment_report : Adds intervals and a diagnosis.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import environment_scores
    >>> X, y, site = make_spurious_classification(900, random_state=0)
    >>> model = LogisticRegression().fit(X[site < 2], y[site < 2])
    >>> scores = environment_scores(model, X, y, site)
    >>> {name: round(score, 1) for name, score in scores.items()}
    {0: 0.9, 1: 0.7, 2: 0.1}
    """
    Sites.read(groups, count_rows(X), "environment_scores", least=1)
    params.update(groups=groups, sample_weight=sample_weight)
    scores = defined_only(score_each(estimator, X, y, scoring, params), scoring)
    return {name: score for name, (score, _) in scores.items()}


def score_each(
    estimator: Any, X: MatrixLike, y: Any, scoring: Scoring, params: dict[str, Any]
) -> SizedScores:
    """Score each environment in ``params["groups"]``."""
    names, index = encode_groups(params["groups"], count_rows(X), "environment_scores")
    if len(names) == len(index):  # in a fold, it is enough that some rows share one
        refuse_row_ids(index)
    # The score of a search over environments is its selection rule, not a metric.
    is_search = scoring is None and hasattr(estimator, "best_estimator_")
    if is_search and get_routing_for_object(estimator).consumes("score", ["groups"]):
        estimator = estimator.best_estimator_
    scorer = check_scoring(estimator if scoring is None else None, scoring)

    routed = score_params(scorer, params)
    # What the caller gave and nothing claims goes on too, so that it can't go unheard.
    claimed = {*UNASKED, *score_requests(scorer).values()}
    routed |= {name: params[name] for name in params.keys() - claimed}
    if params.get("sample_weight") is not None and not declines_weights(scorer):
        routed["sample_weight"] = params["sample_weight"]
    counted = np.ones(len(index), dtype=bool)
    if "sample_weight" in routed:
        weights = check_labels(routed["sample_weight"], "sample_weight", len(index))
        routed["sample_weight"], counted = weights, weights != 0
    score = SubsetScorer(scorer, estimator, X, y, routed)
    return {
        name: (score(rows), int(counted[rows].sum()))
        for name, rows in zip(as_keys(names), rows_by_code(index), strict=True)
    }


def defined_only(scores: SizedScores, scoring: Scoring) -> SizedScores:
    """Leave out the environments without a score, and say so."""
    left_out = [name for name, (score, _) in scores.items() if np.isnan(score)]
    metric = "The score" if scoring is None else f"The metric {scoring!r}"
    if len(left_out) == len(scores):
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
            stacklevel=3,
        )
    return {name: entry for name, entry in scores.items() if not np.isnan(entry[0])}
