"""Fit and score the candidates of an `EnvironmentSearchCV`.

A candidate is one setting of the estimator's parameters. `Sweep.evaluate` runs on a
worker, once for each candidate and split. `Sweep.summarise` then combines a candidate's
splits. An ordinary score is averaged over them, as in scikit-learn. An
`AggregatingScorer`, such as ``environment_scorer()``, gives a score for each
environment, and these are pooled over all splits before it takes their worst or mean.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from .._core._routing import Params, score_params
from .._core._sklearn import CallbackTask
from .._core._types import MatrixLike, Split
from ..metrics._scorer_base import AggregatingScorer
from ..metrics._subsets import Scorer
from ._held_out import Dataset


@dataclass
class SplitResult:
    """One candidate's result on one split."""

    fit_time: float  # in seconds
    score_time: float  # in seconds, on the test rows
    # By "test" or "train", and then by metric. See `apply_scorer` for the values.
    scores: dict[str, dict[str, Any]]


@dataclass
class CandidateResult:
    """One candidate's result on all splits.

    Scores are keyed as in ``cv_results_``, such as "test_score" or "train_accuracy".
    """

    metrics: list[str]  # their names, without the prefix
    fit_times: list[float]  # one for each split
    score_times: list[float]
    split_scores: dict[str, list[float]] = field(default_factory=dict)
    overall_scores: dict[str, float] = field(default_factory=dict)

    def filled_with_nan(self) -> "CandidateResult":
        """Return a result of the same shape, for a candidate that diverged."""
        missing = [np.nan] * len(self.fit_times)
        return CandidateResult(
            metrics=self.metrics,
            fit_times=missing,
            score_times=missing,
            split_scores=dict.fromkeys(self.split_scores, missing),
            overall_scores=dict.fromkeys(self.overall_scores, np.nan),
        )


@dataclass
class Sweep:
    """All that the fits of one search share, which is sent to the workers."""

    estimator: BaseEstimator
    data: Dataset
    splits: list[Split]
    scorers: dict[str, Scorer]  # by the metric's name; a lone scorer's is "score"
    return_train_score: bool

    def evaluate(self, candidate: Params, fold: int, task: CallbackTask) -> SplitResult:
        """Fit and score the candidate on one split. `task` tells the callbacks."""
        train, test = self.splits[fold]
        estimator = configure(self.estimator, candidate)
        model, fit_time = self.data.fit(estimator, train, task)

        start = time.perf_counter()
        scores = {"test": self._score(model, *self.data.take(model, test, train))}
        score_time = time.perf_counter() - start
        if self.return_train_score:
            scores["train"] = self._score(model, *self.data.take(model, train))
        return SplitResult(fit_time, score_time, scores)

    def _score(
        self, model: BaseEstimator, X: MatrixLike, y: Any, params: Params
    ) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name, scorer in self.scorers.items():
            score = apply_scorer(scorer, model, X, y, params)
            if isinstance(score, dict) and not isinstance(scorer, AggregatingScorer):
                scores.update(score)  # a function may return several named metrics
            else:
                scores[name] = score
        return scores

    def summarise(
        self, by_split: Sequence[SplitResult | Exception]
    ) -> CandidateResult | Exception:
        """Combine one candidate's splits, or return its first error."""
        splits = []
        for split in by_split:
            if isinstance(split, Exception):
                return split
            splits.append(split)

        result = CandidateResult(
            metrics=list(splits[0].scores["test"]),
            fit_times=[split.fit_time for split in splits],
            score_times=[split.score_time for split in splits],
        )
        for subset, metrics in splits[0].scores.items():
            for metric in metrics:
                key = f"{subset}_{metric}"
                values = [split.scores[subset][metric] for split in splits]
                scorer = self.scorers.get(metric)
                if isinstance(scorer, AggregatingScorer):
                    result.overall_scores[key] = scorer.combine(values)
                    result.split_scores[key] = [scorer.score_fold(v) for v in values]
                else:
                    _check_defined(key, values)
                    result.overall_scores[key] = float(np.mean(values))
                    result.split_scores[key] = values
        return result


def _check_defined(key: str, scores: list[float]) -> None:
    # scikit-learn would only warn, and let another candidate win.
    is_undefined = np.isnan(scores)
    if is_undefined.any():
        raise ValueError(
            f"{key} is NaN in split {is_undefined.argmax()}, so the candidates can't "
            "be ranked. Use a metric that is defined on every fold; AUC, for one, "
            "needs both classes."
        )


def configure(estimator: BaseEstimator, candidate: Params) -> BaseEstimator:
    """Return an unfitted copy with the candidate's parameters."""
    # A parameter's value may be an estimator, which the fits must not share.
    return clone(estimator).set_params(**clone(candidate, safe=False))


def apply_scorer(
    scorer: Scorer, model: BaseEstimator, X: MatrixLike, y: Any, params: Params
) -> Any:
    """Score the model, with those of the metadata in `params` that the scorer wants.

    The result is a number, a dict of them if the scorer returns several, or each
    environment's score for an `AggregatingScorer`.
    """
    params = score_params(scorer, params)
    if isinstance(scorer, AggregatingScorer):
        return scorer.by_environment(model, X, y, params)
    with config_context(enable_metadata_routing=True):
        return scorer(model, X, y, **params)
