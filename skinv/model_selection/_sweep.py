"""Fit and score a search's candidates."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from .._core._routing import Params, score_params
from .._core._sklearn import CallbackTask
from .._core._types import MatrixLike, Split
from ..metrics._scorer_base import AggregatingScorer
from ._held_out import Dataset

# One fit's times and scores, in the form that scikit-learn makes cv_results_ of.
Fit = dict[str, Any]


@dataclass
class Sweep:
    """All that the fits of one search share."""

    estimator: BaseEstimator
    data: Dataset
    splits: list[Split]
    scorers: Any
    scores_training_rows: bool

    def __post_init__(self) -> None:
        if not isinstance(self.scorers, dict):
            self.scorers = {"score": self.scorers}

    def evaluate(self, candidate: Params, split: int, task: CallbackTask) -> Fit:
        train, test = self.splits[split]
        model, seconds = self.data.fit(
            configure(self.estimator, candidate), train, task
        )
        start = time.perf_counter()
        fit = {"test_scores": self._score(model, self.data.take(model, test, train))}
        times = {"fit_time": seconds, "score_time": time.perf_counter() - start}
        if self.scores_training_rows:
            fit["train_scores"] = self._score(model, self.data.take(model, train))
        return fit | times

    def _score(self, model: BaseEstimator, rows: tuple[Any, ...]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for name, scorer in self.scorers.items():
            score = apply_scorer(scorer, model, *rows)
            is_several = isinstance(score, dict) and not self._pools(name)
            scores.update(score if is_several else {name: score})
        return scores

    def _pools(self, name: str) -> bool:
        return isinstance(self.scorers.get(name), AggregatingScorer)

    def summarise(
        self, fits: Sequence[Any]
    ) -> tuple[Any, dict[str, float]] | Exception:
        """Return one candidate's fits and its scores over them all, or its error."""
        if errors := [fit for fit in fits if isinstance(fit, Exception)]:
            return errors[0]
        overall = {}
        for part in ["test", "train"][: 1 + self.scores_training_rows]:
            by_fold = [fit[f"{part}_scores"] for fit in fits]
            for name in by_fold[0]:
                values = [scores[name] for scores in by_fold]
                if self._pools(name):
                    overall[f"{part}_{name}"] = self.scorers[name].combine(values)
                    for scores in by_fold:
                        scores[name] = self.scorers[name].score_fold(scores[name])
                elif np.isnan(values).any():
                    raise ValueError(
                        f"{part}_{name} is NaN in split {np.isnan(values).argmax()}, "
                        "so the candidates can't be ranked. Use a metric that is "
                        "defined on every fold; AUC, for one, needs both classes."
                    )
                else:
                    overall[f"{part}_{name}"] = float(np.mean(values))
        return fits, overall


def configure(estimator: BaseEstimator, candidate: Params) -> BaseEstimator:
    return clone(estimator).set_params(**clone(candidate, safe=False))


def apply_scorer(scorer: Any, model: Any, X: MatrixLike, y: Any, params: Params) -> Any:
    """Return the score, or each environment's where the scorer pools them."""
    params = score_params(scorer, params)
    if isinstance(scorer, AggregatingScorer):
        return scorer.by_environment(model, X, y, params)
    with config_context(enable_metadata_routing=True):
        return scorer(model, X, y, **params)


def blank(result: Any) -> Any:
    """Return a result of the same shape, with NaN for every number."""
    if isinstance(result, dict):
        return {key: blank(value) for key, value in result.items()}
    return list(map(blank, result)) if isinstance(result, Sequence) else np.nan
