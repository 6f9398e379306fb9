"""The one engine that fits estimators on splits and predicts the held-out rows."""

import time
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GroupKFold
from sklearn.utils import indexable

from .._core._checks import MatrixLike, count_rows, native_labels
from .._core._groups import read_groups, refuse_row_ids
from .._core._routing import Params, fit_routed, score_params
from .._core._sklearn import CallbackTask, metric_of, take_params, take_rows, take_split
from ..metrics._predictions import Predictions
from ..metrics._subsets import Scorer, SubsetScorer
from ._scheduling import run_tasks
from ._split import EnvironmentSplitter

Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]

_ALL_METHODS = ("predict", "predict_proba", "decision_function")


class Dataset:
    """The rows that many fits share, with their environments and other metadata."""

    def __init__(
        self,
        X: MatrixLike,
        y: Any,
        groups: ArrayLike | None,
        caller: str,
        **params: Any,
    ):
        self.X, self.y = indexable(X, native_labels(y))
        self.groups = read_groups(groups, count_rows(X), caller)
        refuse_row_ids(np.unique(self.groups, return_inverse=True)[1])
        given = {name: value for name, value in params.items() if value is not None}
        self.params = {"groups": self.groups, **given}

    def with_features(self, X: MatrixLike) -> Self:
        other = copy(self)
        other.X = X
        return other

    def split(self, cv: Any) -> list[Split]:
        groups = self.groups
        if isinstance(groups[0], tuple) and not isinstance(cv, EnvironmentSplitter):
            groups = np.unique(groups, return_inverse=True)[
                1
            ]  # NumPy would unpack them
        with warnings.catch_warnings():  # KFold and its kin say so, needlessly here
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(cv.split(self.X, self.y, groups))

    def take(
        self, estimator: BaseEstimator, rows: Rows | None, train: Rows | None = None
    ) -> tuple[MatrixLike, Any, Params]:
        """Return X, y and the metadata. A precomputed kernel needs `train` too."""
        if rows is None:
            return self.X, self.y, self.params
        X, y = take_split(estimator, self.X, self.y, rows, train)
        return X, y, take_params(self.X, self.params, rows)

    def fit(
        self, estimator: Any, rows: Rows | None, task: CallbackTask | None = None
    ) -> tuple[Any, float]:
        """Return a clone that is fitted on those rows, and the seconds it took."""
        model, start = clone(estimator), time.perf_counter()
        X, y, params = self.take(model, rows)
        with (task or CallbackTask()).running(model, X=X, y=y):
            fit_routed(model, X, y, params)
        return model, time.perf_counter() - start


@dataclass
class HeldOut:
    """An estimator's predictions of the rows that each split kept from it.

    Entry i of `predictions` is that of row ``rows[i]``, which lies in the environment
    ``groups[i]`` and the split ``folds[i]``. Probabilities have a column for every
    class in the data, whichever of them a split's training rows hold.
    """

    data: Dataset
    predictions: Predictions
    rows: Rows
    folds: Rows
    models: list[Any]
    fit_time: float

    @property
    def groups(self) -> NDArray[Any]:
        return self.data.groups[self.rows]

    def scorer(self, scorer: Scorer, fold: int) -> SubsetScorer:
        """Return what scores any of a split's test rows, given by their place in it.

        A scorer that is no plain metric needs the models to have been kept.
        """
        (entries,) = np.nonzero(self.folds == fold)
        params = take_params(self.data.X, self.data.params, self.rows[entries])
        model, X = self.predictions, entries
        if not metric_of(scorer):
            model, X = self.models[fold], take_rows(self.data.X, self.rows[entries])
        y = take_rows(self.data.y, self.rows[entries])
        return SubsetScorer(scorer, model, X, y, score_params(scorer, params))


def deal_environments(index: NDArray[np.intp], n_folds: int) -> list[Split]:
    """Split into at most that many folds of whole environments, alike in size."""
    _, first_rows, index = np.unique(index, return_index=True, return_inverse=True)
    folds = GroupKFold(min(n_folds, len(first_rows)))
    # By first appearance, so that renaming the environments changes no fold.
    return list(folds.split(index, groups=first_rows[index]))


def predict_held_out(
    estimators: Mapping[str, BaseEstimator],
    data: Dataset,
    splits: Sequence[Split],
    *,
    methods: Sequence[str] = _ALL_METHODS,
    keep_models: bool = False,
    **scheduling: Any,
) -> dict[str, HeldOut | Exception]:
    """Fit every estimator on every split. `scheduling` goes to `run_tasks`.

    An estimator that failed in a way that is tolerated gets its first error.
    """
    pairs = [(name, i) for name in estimators for i in range(len(splits))]
    if (
        scheduling.get("deadline") is None
    ):  # so that one that can't be fitted fails early
        pairs.sort(key=lambda pair: pair[1])
    tasks = [(estimators[name], splits[i]) for name, i in pairs]
    function = partial(_fit_and_predict, data, methods, keep_models)
    outcomes = dict(zip(pairs, run_tasks(function, tasks, **scheduling), strict=True))
    rows = np.concatenate([test for _, test in splits])
    folds = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])

    results: dict[str, HeldOut | Exception] = {}
    for name in estimators:
        own = [outcomes[name, i] for i in range(len(splits))]
        if errors := [outcome for outcome in own if isinstance(outcome, Exception)]:
            results[name] = errors[0]
            continue
        parts, models, seconds = zip(*own, strict=True)
        if parts[0].classes_ is not None:
            classes = np.unique(data.y)
            parts = tuple(part.over_classes(classes) for part in parts)
        predictions = Predictions.concatenate(parts)
        results[name] = HeldOut(data, predictions, rows, folds, [*models], sum(seconds))
    return results


def _fit_and_predict(
    data: Dataset, methods: Sequence[str], keep: bool, estimator: Any, split: Split
) -> tuple[Predictions, Any, float]:
    train, test = split
    model, seconds = data.fit(estimator, train)
    predictions = Predictions.of(model, data.take(model, test, train)[0], methods)
    return predictions, model if keep else None, seconds
