"""The one engine that fits estimators on splits and predicts the held-out rows."""

import time
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags, indexable

from .._core._checks import native_labels
from .._core._routing import Params, fit_routed, score_params
from .._core._sites import Sites
from .._core._sklearn import CallbackTask, metric_of, take_params, take_rows, take_split
from .._core._types import Indices, MatrixLike, Split
from .._outcomes import Measures, Outcome, Responses, as_times, is_timed
from ..metrics import HeldOutPredictions
from ..metrics._predictions import Predictions
from ..metrics._resampled import measure_scorer
from ..metrics._subsets import Scorer, SubsetScorer
from ._scheduling import run_tasks
from ._split import EnvironmentSplitter


class Dataset:
    """The rows that many fits share, with their environments and other metadata."""

    def __init__(self, X: MatrixLike, y: Any, sites: Sites, **params: Any):
        self.X, self.y = indexable(X, native_labels(y))
        self.sites, self.groups = sites, sites.names[sites.index]
        given = {name: value for name, value in params.items() if value is not None}
        self.params = {"groups": self.groups, **given}
        self._target: Any = None

    @classmethod
    def of(
        cls, X: MatrixLike, outcome: Outcome, target: Any, sites: Sites, **params: Any
    ) -> Self:
        data = cls(
            X, outcome.decode(target), sites, **outcome.metadata(target), **params
        )
        data._target = target
        return data

    def target(self, outcome: Outcome) -> Any:
        return outcome.encode(self.y) if self._target is None else self._target

    def with_features(self, X: MatrixLike) -> Self:
        other = copy(self)
        other.X = X
        return other

    def split(self, cv: Any) -> list[Split]:
        groups, y = self.groups, self.y
        if is_timed(y) and not isinstance(cv, EnvironmentSplitter):
            y = as_times(y).iloc[:, 1]  # the event, for one that stratifies
        if isinstance(groups[0], tuple) and not isinstance(cv, EnvironmentSplitter):
            groups = self.sites.index  # NumPy would unpack them
        with warnings.catch_warnings():  # KFold and its kin say so, needlessly here
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return self.sites.apart(cv.split(self.X, y, groups))

    def take(
        self,
        estimator: BaseEstimator,
        rows: Indices | None,
        train: Indices | None = None,
    ) -> tuple[MatrixLike, Any, Params]:
        """Return X, y and the metadata. A precomputed kernel needs `train` too."""
        if rows is None:
            return self.X, self.y, self.params
        X, y = take_split(estimator, self.X, self.y, rows, train)
        return X, y, take_params(self.X, self.params, rows)

    def fit(
        self, estimator: Any, rows: Indices | None, task: CallbackTask | None = None
    ) -> tuple[Any, float]:
        """Return a clone that is fitted on those rows, and the seconds it took."""
        model, start = clone(estimator), time.perf_counter()
        X, y, params = self.take(model, rows)
        with (task or CallbackTask()).running(model, X=X, y=y):
            fit_routed(model, X, y, params)
        return model, time.perf_counter() - start


@dataclass
class CrossFit:
    """The `record` of the estimators that could be fitted, and the others' `errors`.

    By name, `models` has each split's, if they were kept, and `seconds` their time.
    """

    record: HeldOutPredictions
    datasets: dict[str, Dataset] = field(default_factory=dict)
    estimators: dict[str, BaseEstimator] = field(default_factory=dict)
    models: dict[str, list[Any]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)

    @classmethod
    def empty(cls, outcome: Outcome, data: Dataset, splits: Sequence[Split]) -> Self:
        rows = np.concatenate([test for _, test in splits])
        folds = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        target, sites = data.target(outcome)[rows], data.sites.take(rows)
        return cls(HeldOutPredictions(outcome, target, sites, rows, folds, {}))

    @classmethod
    def of_fitted(cls, name: str, model: Any, outcome: Outcome, data: Dataset) -> Self:
        """Take a model as it is, and all the rows as held out from it."""
        responses = {name: outcome.responses(model, data.X)}
        record = HeldOutPredictions.of(
            outcome, outcome.encode(data.y), data.sites, responses
        )
        return cls(record, {name: data}, {name: model}, {name: [model]})

    def add(
        self,
        estimators: Mapping[str, BaseEstimator],
        data: Dataset,
        splits: Sequence[Split],
        *,
        methods: Sequence[str] | None = None,
        keep_models: bool = False,
        **scheduling: Any,
    ) -> Self:
        """Fit every estimator on every split, whose test rows must be the record's.

        `scheduling` goes to `run_tasks`. An estimator that failed in a way that is
        tolerated gets its first error.
        """
        pairs = [(name, i) for name in estimators for i in range(len(splits))]
        if scheduling.get("deadline") is None:
            pairs.sort(key=lambda pair: pair[1])  # so that a bad one fails early
        tasks = [(estimators[name], splits[i]) for name, i in pairs]
        fit = partial(_fit_and_predict, data, self.record.outcome, methods, keep_models)
        results = dict(zip(pairs, run_tasks(fit, tasks, **scheduling), strict=True))
        exposed = partial(self.record.outcome.exposed, target=self.record.target)
        for name, estimator in estimators.items():
            own = [results[name, i] for i in range(len(splits))]
            if errors := [result for result in own if isinstance(result, Exception)]:
                self.errors[name] = errors[0]
                continue
            parts, models, seconds = zip(*own, strict=True)
            self.record.responses[name] = {
                method: exposed(np.concatenate([part[method] for part in parts]))
                for method in parts[0]
                if all(method in part for part in parts)
            }
            self.datasets[name], self.estimators[name] = data, estimator
            self.models[name], self.seconds[name] = list(models), sum(seconds)
        return self

    def by_fold(self) -> Self:
        return replace(self, record=self.record.by_fold())

    def measure(
        self, model: str, scorers: Mapping[str, Scorer], seed: int, **options: Any
    ) -> Measures:
        """Return the standard measures, and those of the `scorers`."""
        found = self.record.measure(model)
        return found | self.score(model, scorers, found, seed, **options)

    def score(
        self,
        model: str,
        scorers: Mapping[str, Scorer],
        standard: Measures,
        seed: int,
        **options: Any,
    ) -> Measures:
        """Measure the scorers. One that is no plain metric needs the kept models."""
        of_fold = partial(self._scorer, model)
        return {
            name.removeprefix("neg_"): measure_scorer(
                name, scorer, standard, self.record, of_fold, seed, **options
            )
            for name, scorer in scorers.items()
        }

    def _scorer(self, name: str, scorer: Scorer, fold: int) -> SubsetScorer:
        """Return what scores any of a split's test rows, given by their place in it."""
        data, record = self.datasets[name], self.record
        (entries,) = np.nonzero(record.folds == fold)
        rows = record.rows[entries]
        if metric_of(scorer):
            classes = getattr(record.outcome, "classes", None)
            tags = get_tags(self.estimators[name])
            model, X = Predictions(record.responses[name], tags, classes), entries
        else:
            model, X = self.models[name][fold], take_rows(data.X, rows)
        params = score_params(scorer, take_params(data.X, data.params, rows))
        return SubsetScorer(scorer, model, X, take_rows(data.y, rows), params)


def predict_held_out(
    estimators: Mapping[str, BaseEstimator],
    outcome: Outcome,
    data: Dataset,
    splits: Sequence[Split],
    **options: Any,
) -> CrossFit:
    """Start a record of the estimators. The `options` are those of `CrossFit.add`."""
    with warnings.catch_warnings():  # a report compares the columns itself
        warnings.filterwarnings("ignore", "These rows are unlike any in training")
        fits = CrossFit.empty(outcome, data, splits)
        return fits.add(estimators, data, splits, **options)


def _fit_and_predict(
    data: Dataset,
    outcome: Outcome,
    methods: Sequence[str] | None,
    keep: bool,
    estimator: Any,
    split: Split,
) -> tuple[Responses, Any, float]:
    train, test = split
    model, seconds = data.fit(estimator, train)
    responses = outcome.responses(model, data.take(model, test, train)[0], methods)
    return responses, model if keep else None, seconds
