"""Scorers that choose among models by how they do across environments.

Each public function checks its arguments, and returns an instance of the class above
it. An instance, unlike a closure, can be pickled with the search that holds it.

The base class `AggregatingScorer` scores each environment, and passes the scores to its
subclass's `_aggregate`. It also passes their weights, which are 1 except for small
environments. `BaseScorer` asks scikit-learn's routing for the metadata in `_requested`.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils import check_consistent_length, indexable

from .._core._checks import count_rows
from .._core._groups import encode_groups
from .._core._sites import Sites
from .._core._sklearn import (
    Interval,
    StrOptions,
    take_rows,
    validate_params,
)
from .._core._small_environments import shrink
from .._core._transfer import make_transfer_pipeline
from .._core._types import Floats, MatrixLike
from .._outcomes import estimator_task
from ._eirs import eirs
from ._layers import layer_values
from ._scorer_base import AggregatingScorer, BaseScorer, warn_of_uncounted
from ._subsets import Scorer, Scoring

_SCORING = [str, callable, None]
# EIRS compares every pair of rows within a batch. With batches of a fixed size, its
# time grows only linearly with the number of rows.
_EIRS_BATCH_SIZE = 10_000


@dataclass(repr=False)
class _EnvironmentScorer(AggregatingScorer):
    """Gives the score of the "worst" environment, or the "mean" of all."""

    scoring: Scoring
    aggregate: str

    def _aggregate(self, scores: Floats, weights: Floats) -> float:
        if self.aggregate == "mean":
            return float(np.average(scores, weights=weights))
        # Small environments' scores are first shrunk towards the mean, or else the
        # noisiest environment would usually be the worst.
        return float(shrink(scores, weights).min())

    def __repr__(self) -> str:
        return f"environment_scorer({self.scoring!r}, aggregate={self.aggregate!r})"


@validate_params(
    {"scoring": _SCORING, "aggregate": [StrOptions({"worst", "mean"})]},
    prefer_skip_nested_validation=True,
)
def environment_scorer(scoring: Scoring = None, *, aggregate: str = "worst") -> Scorer:
    """Make a scorer that judges a model by its worst environment, or by their mean.

    Environments count alike, unless one has under 32 rows and is much smaller than the
    others. Such an environment counts less. If it has only a handful of rows, it is
    left out, with a warning.

    Use it on environments that training has not seen, or where new environments
    resemble the known ones. On the training environments alone, it still prefers a
    model that uses a shortcut, if the shortcut helps in all of them. For that case, see
    `extrapolation_scorer`.

    Only `EnvironmentSearchCV` takes the worst over all folds. scikit-learn's own tools
    average each fold's worst, which under ``LeaveOneGroupOut`` is the mean.

    Parameters
    ----------
    scoring : str, scorer or None, default=None
        See `environment_scores`.
    aggregate : {"worst", "mean"}, default="worst"
        How the environments' scores are combined.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, groups=...)``; greater is better.

    See Also
    --------
    environment_scores : The score of each environment.
    extrapolation_scorer : Expects a new environment to be worse still.
    skinv.model_selection.EnvironmentSearchCV : Searches with such scorers.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import environment_scorer
    >>> X, y, site = make_spurious_classification(900, random_state=0)
    >>> model = LogisticRegression().fit(X[site < 2], y[site < 2])
    >>> worst = environment_scorer("accuracy")
    >>> round(model.score(X, y), 1), round(worst(model, X, y, groups=site), 1)
    (0.6, 0.1)
    """
    check_scoring(scoring=scoring, allow_none=True)
    return _EnvironmentScorer(scoring, aggregate)


@dataclass(repr=False)
class _ExtrapolationScorer(AggregatingScorer):
    """Gives the worst score, less `reach` times the range of the scores."""

    scoring: Scoring
    reach: float
    compares = True  # so the base class requires at least two environments

    def _aggregate(self, scores: Floats, weights: Floats) -> float:
        # Small environments' noisy scores would otherwise set both ends of the range.
        scores = shrink(scores, weights)
        return float(scores.min() - self.reach * np.ptp(scores))

    def __repr__(self) -> str:
        return f"extrapolation_scorer({self.scoring!r}, reach={self.reach!r})"


@validate_params(
    {"scoring": _SCORING, "reach": [Interval(Real, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def extrapolation_scorer(scoring: Scoring = None, *, reach: float = 4.0) -> Scorer:
    """Make a scorer that expects a new environment to be worse than the worst known.

    The score is ``worst - reach * (best - worst)`` over the environments, so it can
    select a model without a test environment. A model whose score varies between the
    known environments is expected to vary further in a new one. That assumes the
    variation comes from a shortcut. Where some environments are simply harder, it
    prefers a model that is equally poor in all.

    Parameters
    ----------
    scoring : str, scorer or None, default=None
        See `environment_scores`.
    reach : float, default=4.0
        How far a new environment may lie beyond the worst known one, in multiples of
        the spread between the known ones. 0 is the worst environment. Larger values
        amplify sampling noise too, and so need more held-out rows.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, groups=...)``; greater is better. It raises on rows
        of a single environment.

    See Also
    --------
    environment_scorer : Judges by the worst known environment.
    skinv.model_selection.WithinEnvironmentKFold : Keeps every environment in each fold.

    Examples
    --------
    The last column is a shortcut. It raises the accuracy, yet this scorer prefers the
    model without it.

    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import extrapolation_scorer
    >>> X, y, site = make_spurious_classification(
    ...     2000, spurious_flips=(0.05, 0.25), random_state=0
    ... )
    >>> scorer = extrapolation_scorer("accuracy")
    >>> for Z in X, X[:, :-1]:
    ...     model = LogisticRegression().fit(Z, y)
    ...     print(f"{model.score(Z, y):.2f} {scorer(model, Z, y, groups=site):.2f}")
    0.82 0.02
    0.78 0.76
    """
    check_scoring(scoring=scoring, allow_none=True)
    return _ExtrapolationScorer(scoring, reach)


@dataclass(repr=False)
class _InvarianceScorer(BaseScorer):
    """Gives the negated EIRS of the model's "representation" or "output"."""

    layer: str

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        sites = Sites(*encode_groups(groups, count_rows(X), repr(self)))
        # In EIRS every environment counts alike, so the noise of a tiny environment
        # would dominate the score. Such environments are left out.
        if not sites.is_counted.all():
            warn_of_uncounted(sites.names[~sites.is_counted])
        self._require_two(sites.is_counted.sum())
        rows = np.flatnonzero(sites.is_counted[sites.index])
        (X,) = indexable(X)
        return -eirs(
            layer_values(estimator, take_rows(X, rows), self.layer),
            take_rows(y, rows),
            sites.index[rows],
            task=estimator_task(estimator),
            batch_size=_EIRS_BATCH_SIZE,
            random_state=0,
        )

    def _requested(self) -> set[str]:
        # The scorer ignores sample_weight. It requests the weights anyway, because
        # routing raises an error for metadata that nothing requests.
        return {"groups", "sample_weight"}

    def __repr__(self) -> str:
        return f"invariance_scorer({self.layer!r})"


@validate_params(
    {"layer": [StrOptions({"representation", "output"})]},
    prefer_skip_nested_validation=True,
)
def invariance_scorer(layer: str = "representation") -> Scorer:
    """Make a scorer of how invariant a model's features are across environments.

    The score is the negated mean `eirs`, the environment-invariant representation
    score, so values nearer 0 are better.

    A constant representation is perfectly invariant, so use it beside a measure of
    accuracy, never alone. It works in batches of 10,000 rows, gives every row the
    same weight, and leaves out tiny environments beside large ones.

    Parameters
    ----------
    layer : {"representation", "output"}, default="representation"
        The representation is the result of ``transform``, even of a model inside a
        wrapper. If a pipeline's last step has no ``transform``, it is that step's
        input. The output is the result of the first of ``decision_function``,
        ``predict_proba`` and ``predict`` that the model has.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, groups=...)``; greater is better. It raises on rows
        of a single environment.

    See Also
    --------
    eirs : The measure itself.
    environment_scorer : A measure of accuracy to use beside it.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    The last column is a shortcut, so a model of the other columns is the more
    invariant.

    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import invariance_scorer
    >>> X, y, site = make_spurious_classification(600, random_state=0)
    >>> scorer = invariance_scorer("output")
    >>> for Z in X[:, -1:], X[:, :-1]:
    ...     print(round(scorer(LogisticRegression().fit(Z, y), Z, y, groups=site), 2))
    -0.58
    -0.05
    """
    return _InvarianceScorer(layer)


@dataclass(repr=False, eq=False)
class _TransferScorer(BaseScorer):
    """Fits a probe on the X and y in `train`, and scores it on those in `valid`."""

    train: tuple[MatrixLike, ArrayLike]
    valid: tuple[MatrixLike, ArrayLike]
    probe: BaseEstimator | None

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike = None,
        y: ArrayLike | None = None,
        **ignored: object,
    ) -> float:
        pipeline = make_transfer_pipeline(estimator, self.probe)
        # The transfer task has no metadata. So routing is switched off here, even if
        # the search that calls this scorer uses it.
        with config_context(enable_metadata_routing=False):
            return float(pipeline.fit(*self.train).score(*self.valid))

    def __repr__(self) -> str:
        return f"transfer_scorer(..., probe={self.probe!r})"


def transfer_scorer(
    X_train: MatrixLike,
    y_train: ArrayLike,
    X_valid: MatrixLike,
    y_valid: ArrayLike,
    *,
    probe: BaseEstimator | None = None,
) -> Scorer:
    """Make a scorer of how well a candidate's frozen features serve another task.

    It fits a small model, the probe, on the candidate's features of that task's rows.
    The scorer holds those rows itself, and ignores the fold that it is called with.

    Parameters
    ----------
    X_train, y_train : array-like
        The rows that the probe is fitted on.
    X_valid, y_valid : array-like
        The rows that it is scored on, with its own ``score``.
    probe : estimator, default=None
        See `skinv.make_transfer_pipeline`.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``; greater is better.

    See Also
    --------
    skinv.make_transfer_pipeline : The pipeline that it fits and scores.
    invariance_scorer : Judges the features without a second task.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import transfer_scorer
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> new_y = X[:, 0] > 0  # the other task
    >>> scorer = transfer_scorer(X[:200], new_y[:200], X[200:], new_y[200:])
    >>> model = InvariantMLPClassifier("irm", max_epochs=5, random_state=0)
    >>> scorer(model.fit(X, y, groups=site), X, y) > 0.8
    True
    """
    check_consistent_length(X_train, y_train)
    check_consistent_length(X_valid, y_valid)
    return _TransferScorer((X_train, y_train), (X_valid, y_valid), probe)
