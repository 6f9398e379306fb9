"""Score resampled rows without asking the model again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.utils import Tags, get_tags

from .._core._checks import MatrixLike, Task
from ..metrics._by_environment import Scoring, score_or_nan
from ..metrics._scorers import GroupScorer

_METHODS = ("predict", "predict_proba", "decision_function")


def task_and_scoring(
    estimator: BaseEstimator, scoring: Scoring
) -> tuple[Task, Scoring]:
    """Return the estimator's task, and the metric to use where none is given."""
    if isinstance(scoring, GroupScorer | list | tuple | set | dict):
        raise ValueError(
            f"scoring={scoring!r} can't be used here. Pass one plain metric, such as "
            "'roc_auc': it is applied to each environment."
        )
    check_scoring(scoring=scoring, allow_none=True)
    if is_classifier(estimator):
        return "classification", scoring or "accuracy"
    if is_regressor(estimator):
        # R^2 would judge each environment against its own mean, which no model knows.
        return "regression", scoring or "neg_root_mean_squared_error"
    raise TypeError(
        f"{type(estimator).__name__} is no classifier or regressor. Pass one."
    )


class Replay(BaseEstimator):
    """A model's stored responses. It takes row numbers where the model took X."""

    def __init__(self, model: BaseEstimator, X: MatrixLike):
        self._tags = get_tags(model)
        self._responses = {
            name: np.asarray(getattr(model, name)(X))
            for name in _METHODS
            if hasattr(model, name)
        }
        if is_classifier(model):
            self.classes_ = model.classes_

    def __getattr__(self, name: str) -> Callable[[NDArray[np.intp]], NDArray[Any]]:
        if name not in vars(self).get("_responses", ()):
            raise AttributeError(name)
        method = partial(np.take, self._responses[name], axis=0)
        method.__name__ = name  # type: ignore[attr-defined]  # scorers go by it
        return method

    def __sklearn_tags__(self) -> Tags:
        return self._tags

    def scores(
        self, scoring: Scoring, y: NDArray[Any], samples: list[NDArray[np.intp]]
    ) -> NDArray[np.float64]:
        """Score each sample of rows; NaN where the metric is undefined."""
        scorer = check_scoring(scoring=scoring)
        with config_context(skip_parameter_validation=True):
            return np.array(
                [score_or_nan(scorer, self, rows, y[rows], None) for rows in samples]
            )


def bootstrap(
    rows: NDArray[np.intp], n_resamples: int, rng: np.random.RandomState
) -> list[NDArray[np.intp]]:
    return list(rng.choice(rows, (n_resamples, len(rows))))
