"""The base classes of skinv's scorers.

`BaseScorer` asks scikit-learn's metadata routing for what a scorer needs, such as
``groups``. `AggregatingScorer` scores each environment, and combines the scores into
one. Those two steps are separate methods, so that `EnvironmentSearchCV` can collect the
environments of all folds before it takes the worst.

`SizedScores` maps each environment's name to a pair: its score, which is NaN where the
metric is undefined, and its number of rows.
"""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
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
from .._core._routing import Params, declines_weights, score_requests
from .._core._sklearn import ScorerProtocol, metric_of
from .._core._small_environments import environment_weights
from .._core._text import format_names
from .._core._types import Floats, MatrixLike
from ..exceptions import EnvironmentWarning
from ._by_environment import SizedScores, defined_only, score_each
from ._predictions import Predictions
from ._subsets import Scoring


class BaseScorer(VersionedStateMixin, ScorerProtocol):
    """A scorer that requests its metadata, so that the user doesn't have to."""

    def _requested(self) -> set[str]:
        """Return the names of the metadata that the scorer takes."""
        return set()

    def get_metadata_routing(self) -> MetadataRequest:
        """Request that metadata from scikit-learn's routing."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in sorted(self._requested()):
            request.score.add_request(param=name, alias=True)
        return request

    def score_labels(self, y: ArrayLike, y_pred: ArrayLike, **params: Any) -> float:
        """Score predicted classes, as ``TunedThresholdClassifierCV`` needs.

        This default raises. A subclass that can judge classes alone overrides it.
        """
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
    # Whether the score rests on differences between environments, and so needs two.
    compares: ClassVar[bool] = False

    def _aggregate(self, scores: Floats, weights: Floats) -> float:
        """Make one score from the environments' scores and weights."""
        raise NotImplementedError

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
        self, estimator: BaseEstimator, X: MatrixLike, y: ArrayLike, params: Params
    ) -> SizedScores:
        """Return each environment's score and size. `params` must hold the groups."""
        if params.get("groups") is None:
            raise missing_groups_error(repr(self))
        return score_each(estimator, X, y, self.scoring, params)

    def combine(self, folds: Sequence[SizedScores]) -> float:
        """Return one score from what `by_environment` gave for each fold."""
        merged = _merge_folds(folds)
        if all(fold.keys() == merged.keys() for fold in folds):
            # Every fold has every environment, so each fold's scores are aggregated
            # separately, and the results are averaged.
            return float(np.mean([self._combine(fold, merged) for fold in folds]))
        # The folds hold different environments, so all are aggregated together.
        return self._combine(merged, merged)

    def _combine(self, scores: SizedScores, merged: SizedScores) -> float:
        """Aggregate `scores`, with weights from the environments' sizes in `merged`.

        `merged` covers all folds, so that an environment has one weight in every fold.
        """
        scores = defined_only(scores, self.scoring)
        values = np.array([score for score, _ in scores.values()])
        sizes = np.array([merged[name][1] for name in scores])
        weights = environment_weights(sizes)  # 1 for most, and less for small ones
        is_counted = weights > 0
        if not is_counted.all():
            warn_of_uncounted(compress(scores, ~is_counted))
        if self.compares:
            self._require_two(int(is_counted.sum()))
        return self._aggregate(values[is_counted], weights[is_counted])

    def score_fold(self, fold: SizedScores) -> float:
        """Return one fold's own score without any warning, or NaN if it has none."""
        defined = [
            (score, size) for score, size in fold.values() if not np.isnan(score)
        ]
        if not defined:
            return np.nan
        values = np.array([score for score, _ in defined])
        sizes = np.array([size for _, size in defined])
        return self._aggregate(values, environment_weights(sizes))

    def score_labels(self, y: ArrayLike, y_pred: ArrayLike, **params: Any) -> float:
        """Score predicted classes by environment, without a model."""
        # None would mean the model's own score, but there is no model here. A
        # classifier's own score is its accuracy.
        scoring = "accuracy" if self.scoring is None else self.scoring
        # Only a scorer from make_scorer has a metric that can work without a model.
        if metric_of(get_scorer(scoring)) is None:
            return super().score_labels(y, y_pred)
        # Wrap the classes as a stand-in classifier, which takes rows' positions as X.
        responses = {"predict": np.asarray(y_pred)}
        stored = Predictions(responses, get_tags(DummyClassifier()), np.unique(y))
        scorer = replace(self, scoring=scoring)  # type: ignore[type-var]
        return scorer(stored, np.arange(count_rows(y)), y, **params)

    def _requested(self) -> set[str]:
        """Request the groups, and any metadata that the inner scorer takes."""
        if self.scoring is None:
            return {"groups", "sample_weight"}
        scorer = get_scorer(self.scoring)
        requested = {"groups", *score_requests(scorer).values()}
        if not declines_weights(scorer):
            requested.add("sample_weight")
        return requested


def warn_of_uncounted(names: Iterable[Hashable]) -> None:
    warnings.warn(
        f"The environments {format_names(names)} have too few rows beside the "
        "others to be judged, and are left out of the score.",
        EnvironmentWarning,
        stacklevel=4,
    )


def _merge_folds(folds: Sequence[SizedScores]) -> SizedScores:
    """Average each environment's scores over the folds, weighted by its rows."""
    entries: dict[Hashable, list[tuple[float, int]]] = {}
    for fold in folds:
        for name, (score, size) in fold.items():
            entries.setdefault(name, [])
            if not np.isnan(score):
                entries[name].append((score, size))

    merged: SizedScores = {}
    for name, defined in entries.items():
        if defined:
            scores, sizes = np.transpose(defined)
            merged[name] = scores @ (sizes / sizes.sum()), int(sizes.sum())
        else:
            merged[name] = np.nan, 0
    return merged
