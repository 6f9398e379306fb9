"""Scorers for model selection across environments."""

from abc import ABC, abstractmethod
from collections.abc import Sized
from dataclasses import dataclass
from numbers import Real

from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils import check_consistent_length
from sklearn.utils.metadata_routing import MetadataRequest

from .._core._checks import MatrixLike, count_rows
from .._core._groups import encode_groups, missing_groups_error
from .._core._persistence import VersionedStateMixin
from .._core._sklearn import Interval, StrOptions, validate_params
from .._core._transfer import make_transfer_pipeline
from ._by_environment import Scorer, Scoring, fold_scores
from ._eirs import eirs
from ._responses import estimator_task, layer_values

_SCORING = [str, callable, None]
_EIRS_BATCH_SIZE = 10_000


class GroupScorer(VersionedStateMixin, ABC):
    """A scorer to which scikit-learn's routing sends ``groups`` unasked."""

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        if groups is None:
            raise missing_groups_error(repr(self))
        return self._score(estimator, X, y, groups, sample_weight)

    @abstractmethod
    def _score(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        sample_weight: ArrayLike | None,
    ) -> float:
        """Score rows whose environments are given."""

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="groups", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Answer scikit-learn's searches, which ask this with routing off."""
        return True


@dataclass(repr=False)
class _EnvironmentScorer(GroupScorer):
    scoring: Scoring
    aggregate: str

    def _score(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        sample_weight: ArrayLike | None,
    ) -> float:
        scores = fold_scores(
            estimator, X, y, groups, self.scoring, sample_weight
        ).values()
        return min(scores) if self.aggregate == "worst" else sum(scores) / len(scores)

    def __repr__(self) -> str:
        return f"environment_scorer({self.scoring!r}, aggregate={self.aggregate!r})"


@validate_params(
    {"scoring": _SCORING, "aggregate": [StrOptions({"worst", "mean"})]},
    prefer_skip_nested_validation=True,
)
def environment_scorer(scoring: Scoring = None, *, aggregate: str = "worst") -> Scorer:
    """Make a scorer of the worst environment, or of their unweighted mean.

    Use it on environments that training has not seen, or where new environments
    resemble the known ones. On the training environments alone it still prefers a
    shortcut that helps in all of them; see `extrapolation_scorer`.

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
    """
    check_scoring(scoring=scoring, allow_none=True)
    return _EnvironmentScorer(scoring, aggregate)


@dataclass(repr=False)
class _ExtrapolationScorer(GroupScorer):
    scoring: Scoring
    reach: float

    def _score(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        sample_weight: ArrayLike | None,
    ) -> float:
        scores = fold_scores(estimator, X, y, groups, self.scoring, sample_weight)
        _require_two_in_fold(list(scores), self)
        worst, best = min(scores.values()), max(scores.values())
        return worst - self.reach * (best - worst)

    def __repr__(self) -> str:
        return f"extrapolation_scorer({self.scoring!r}, reach={self.reach!r})"


@validate_params(
    {"scoring": _SCORING, "reach": [Interval(Real, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def extrapolation_scorer(scoring: Scoring = None, *, reach: float = 4.0) -> Scorer:
    """Make a scorer of ``worst - reach * (best - worst)`` over the environments.

    It selects without a test environment: a model whose score varies between the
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
    """
    check_scoring(scoring=scoring, allow_none=True)
    return _ExtrapolationScorer(scoring, reach)


@dataclass(repr=False)
class _InvarianceScorer(GroupScorer):
    layer: str

    def _score(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        sample_weight: ArrayLike | None,
    ) -> float:
        _require_two_in_fold(encode_groups(groups, count_rows(X), repr(self))[0], self)
        Z = layer_values(estimator, X, self.layer)
        task = estimator_task(estimator)
        return -eirs(
            Z, y, groups, task=task, batch_size=_EIRS_BATCH_SIZE, random_state=0
        )

    def __repr__(self) -> str:
        return f"invariance_scorer({self.layer!r})"


@validate_params(
    {"layer": [StrOptions({"representation", "output"})]},
    prefer_skip_nested_validation=True,
)
def invariance_scorer(layer: str = "representation") -> Scorer:
    """Make a scorer of the negated mean `eirs`.

    A constant representation is perfectly invariant, so use it beside a measure of
    accuracy, never alone. It works in batches of 10,000 rows, and gives every row
    the same weight.

    Parameters
    ----------
    layer : {"representation", "output"}, default="representation"
        The representation is ``transform``, or a pipeline's input to a last step that
        has none. The output is ``decision_function``, else ``predict_proba``, else
        ``predict``.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, groups=...)``; greater is better. It raises on rows
        of a single environment.
    """
    return _InvarianceScorer(layer)


@dataclass(repr=False, eq=False)
class _TransferScorer(VersionedStateMixin):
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
        with config_context(enable_metadata_routing=False):
            return float(pipeline.fit(*self.train).score(*self.valid))

    def get_metadata_routing(self) -> MetadataRequest:
        return MetadataRequest(owner=type(self).__name__)

    def _accept_sample_weight(self) -> bool:
        return True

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

    The scorer holds that task's data, and ignores the fold it is called with. As a
    fit parameter, the data would be sliced whenever its length equalled X's.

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
    """
    check_consistent_length(X_train, y_train)
    check_consistent_length(X_valid, y_valid)
    return _TransferScorer((X_train, y_train), (X_valid, y_valid), probe)


def _require_two_in_fold(environments: Sized, scorer: GroupScorer) -> None:
    if len(environments) < 2:
        raise ValueError(
            f"{scorer!r} compares environments, but only one environment can be scored "
            "in these rows. Use folds that hold at least two, as "
            "WithinEnvironmentKFold's do where two environments have a row for every "
            "fold, or use environment_scorer."
        )
