"""What the scorers share: their requests, and pooling over environments and folds."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest

from .._core._checks import count_rows
from .._core._groups import missing_groups_error
from .._core._persistence import VersionedStateMixin
from .._core._routing import declines_weights, score_requests
from .._core._sites import verdict_weights
from .._core._sklearn import (
    ScorerProtocol,
    metric_of,
)
from .._core._text import format_names
from .._core._types import MatrixLike
from ..exceptions import EnvironmentWarning
from ._by_environment import (
    SizedScores,
    defined_only,
    score_each,
)
from ._predictions import Predictions
from ._subsets import Scoring


class BaseScorer(VersionedStateMixin, ScorerProtocol):
    """A scorer to which scikit-learn's routing sends what it needs unasked."""

    def _requested(self) -> set[str]:
        return set()

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        for name in sorted(self._requested()):
            request.score.add_request(param=name, alias=True)
        return request

    def score_labels(self, y: ArrayLike, y_pred: ArrayLike, **params: Any) -> float:
        raise ValueError(
            f"{self!r} does not judge predicted classes, so it can't tune a threshold. "
            "Use environment_scorer with a metric such as 'balanced_accuracy'."
        )

    def _require_two(self, n_environments: int) -> None:
        if n_environments < 2:
            raise ValueError(
                f"{self!r} compares environments, but only one environment can be "
                "scored in these rows. Use folds that hold at least two, as "
                "WithinEnvironmentKFold's do, or use environment_scorer."
            )


class AggregatingScorer(BaseScorer):
    """Applies a metric to each environment, and makes one score of the results."""

    scoring: Scoring
    compares: ClassVar[bool] = False
    _aggregate: Callable[..., float]

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> float:
        params.update(groups=groups, sample_weight=sample_weight)
        scores = self.by_environment(estimator, X, y, params)
        if len(scores) == 1 and getattr(self, "aggregate", None) == "worst":
            warnings.warn(
                f"{self!r} was given one environment. scikit-learn averages over "
                "folds, so with one held out at a time it ranks by the mean, not the "
                "worst. Use skinv.model_selection.EnvironmentSearchCV, which takes the "
                "worst of all held-out environments, or pass aggregate='mean'.",
                EnvironmentWarning,
                stacklevel=2,
            )
        return self.combine([scores])

    def by_environment(
        self, estimator: Any, X: MatrixLike, y: Any, params: dict[str, Any]
    ) -> SizedScores:
        if params.get("groups") is None:
            raise missing_groups_error(repr(self))
        return score_each(estimator, X, y, self.scoring, params)

    def combine(self, folds: Sequence[SizedScores]) -> float:
        """Return the score over all the environments that the folds hold out."""
        pooled = _pool(folds)
        if all(fold.keys() == pooled.keys() for fold in folds):
            return float(np.mean([self._combine(fold, pooled) for fold in folds]))
        return self._combine(pooled, pooled)

    def _combine(self, scores: SizedScores, pooled: SizedScores) -> float:
        scores = defined_only(scores, self.scoring)
        values = np.array([score for score, _ in scores.values()])
        weights = verdict_weights(np.array([pooled[name][1] for name in scores]))
        warn_of_tiny([name for name, w in zip(scores, weights, strict=True) if not w])
        if self.compares:
            self._require_two(int(np.count_nonzero(weights)))
        return self._aggregate(values[weights > 0], weights[weights > 0])

    def score_fold(self, fold: SizedScores) -> float:
        """Return one fold's own score, which is NaN if it has none."""
        if not (defined := [each for each in fold.values() if not np.isnan(each[0])]):
            return np.nan
        values, sizes = map(np.array, zip(*defined, strict=True))
        return self._aggregate(values, verdict_weights(sizes))

    def score_labels(self, y: ArrayLike, y_pred: ArrayLike, **params: Any) -> float:
        scoring = self.scoring or "accuracy"
        if not metric_of(get_scorer(scoring)):
            return super().score_labels(y, y_pred)
        responses = {"predict": np.asarray(y_pred)}
        stored = Predictions(responses, get_tags(DummyClassifier()), np.unique(y))
        scorer = replace(self, scoring=scoring)  # type: ignore[type-var]
        return scorer(stored, np.arange(count_rows(y)), y, **params)

    def _requested(self) -> set[str]:
        if self.scoring is None:
            return {"groups", "sample_weight"}
        inner = get_scorer(self.scoring)
        weights = [] if declines_weights(inner) else ["sample_weight"]
        return {"groups", *weights, *score_requests(inner).values()}


def warn_of_tiny(names: Any) -> None:
    if len(names):
        warnings.warn(
            f"The environments {format_names(names)} have too few rows beside the "
            "others to be judged, and are left out of the score.",
            EnvironmentWarning,
            stacklevel=4,
        )


def _pool(folds: Sequence[SizedScores]) -> SizedScores:
    """Average each environment's scores over the folds in which it has one."""
    entries: dict[Any, list[Any]] = defaultdict(list)
    for fold in folds:
        for name, entry in fold.items():
            entries[name] += [] if np.isnan(entry[0]) else [entry]
    pooled: SizedScores = dict.fromkeys(entries, (np.nan, 0))
    for name, each in entries.items():
        if each:
            scores, sizes = np.transpose(each)
            pooled[name] = scores @ (sizes / sizes.sum()), int(sizes.sum())
    return pooled
