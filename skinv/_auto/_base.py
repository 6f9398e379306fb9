"""The course of a fit, from a raw table to a blend of models."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_random_state, gen_batches, indexable
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, check_sample_weight, count_rows
from .._core._groups import missing_groups_error
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sites import Sites
from .._core._sklearn import Interval, StrOptions, check_params, take_rows
from .._outcomes import estimator_task, outcome_of, training_target
from ..metrics import HeldOutPredictions, _Conformal, _ErrorSummary
from ..model_selection._scheduling import one_blas_thread
from ..preprocessing import _TableEncoder, make_table_encoder, read_amounts
from ._candidates import Problem, check_candidates, default_candidates, reads_tables
from ._contest import Contest, part_of
from ._rows import TrainingRows, renumbered

_Floats = NDArray[np.float64]

_SAMPLE_ROWS = {"quick": 10_000, "standard": 20_000, "thorough": 50_000}
BLEND, CHUNK_ROWS = "blend", 8192
_LIBRARIES = ("lightgbm", "numpy", "pandas", "scikit-learn", "skrub")


@dataclass(eq=False, repr=False, kw_only=True)
class _BaseAuto(VersionedStateMixin, BaseEstimator):
    effort: str = "standard"
    aggregate: str = "mean"
    candidates: Mapping[str, BaseEstimator] | None = None
    extra_candidates: Mapping[str, BaseEstimator] | None = None
    encoder: BaseEstimator | None = None
    keep: Collection[str] | None = None
    cv: Any = None
    time_limit: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    random_state: int | np.random.RandomState | None = None

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "effort": [StrOptions(set(_SAMPLE_ROWS))],
        "aggregate": [StrOptions({"mean", "worst"})],
        "candidates": [Mapping, None],
        "extra_candidates": [Mapping, None],
        "encoder": [_TableEncoder, None],
        "keep": ["array-like", set, None],
        "cv": ["cv_object"],
        "time_limit": [Interval(Real, 0, None, closed="neither"), None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Judge the candidates on held-out environments, and refit the best blend.

        If it fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The raw table; see `skinv.preprocessing.make_table_encoder`.
        y : array-like of shape (n_samples,)
            The targets.
        groups : array-like of shape (n_samples,), default=None
            Each row's environment. Required, unless `cv` is a splitter that needs none.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight within its environment. Rows of weight 0 are left out.

        Returns
        -------
        self
        """
        with fitted_aside(self) as model, one_blas_thread():
            model._fit(X, y, groups, sample_weight)
        return self

    def _fit(self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any) -> None:
        end = self.time_limit and time.time() + self.time_limit
        check_params(self)
        rng = check_random_state(self.random_state)
        given = {**(self.candidates or {}), **(self.extra_candidates or {})}
        given = check_candidates(given, estimator_task(self))
        if self.candidates is not None and not given:
            raise ValueError(
                "candidates is empty. Pass some, or None for the defaults."
            )

        rows, cv = self._read(X, y, groups, sample_weight)
        # Listed splits number the rows of the whole table.
        sample = (
            rows if np.iterable(cv) else rows.sample(_SAMPLE_ROWS[self.effort], rng)
        )
        splits = sample.split(cv)
        own, margin = {}, np.inf
        if self.candidates is None:
            problem = Problem.of(
                sample, splits, len(rows.target), self.encoder_._spreads()
            )
            own = default_candidates(problem, self.effort, int(rng.randint(2**31)))
            margin = problem.margin

        contest = Contest(
            own={name: model for name, model in own.items() if name not in given},
            given=given,
            aggregate=self.aggregate,
            margin=margin,
            keeps_folds=self.effort == "thorough" and sample is rows,
            scheduling={
                "n_jobs": self.n_jobs,
                "verbose": bool(self.verbose),
                "tolerate": Exception,
                "one_thread": True,
            },
        )
        contest.hold_out(sample, splits, part_of(end, 0.7 if sample is rows else 0.4))
        self.estimators_ = contest.refit(rows, part_of(end, 0.95))
        self.weights_, self._records = contest.weights, contest.leaderboard()
        self._read_tables = [name for name in given if reads_tables(given[name])]
        self.library_versions_ = {name: version(name) for name in _LIBRARIES}
        record = contest.record.with_prediction(
            BLEND, contest.record.blend(self.weights_)
        )
        scales = self._learn_scales(sample.encoded[record.rows], record)
        self._errors = _ErrorSummary.of(record, BLEND, scales)
        contest.warn_of_failures()

    def _learn_scales(self, encoded: NDArray[Any], record: HeldOutPredictions) -> Any:
        """Return how hard each held-out row looks, and learn that for new ones."""
        return 1.0

    def _clean(self, target: NDArray[Any]) -> NDArray[Any]:
        return target

    def _confine(self, prediction: _Floats) -> _Floats:
        return prediction

    def _conformal(self, conservative: bool) -> _Conformal:
        if self._errors is None:
            raise ValueError(
                "This model was saved without its held-out errors, which intervals and "
                "sets need. Fit it again."
            )
        return self._errors.conservative if conservative else self._errors.usual

    def _read(
        self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any
    ) -> tuple[TrainingRows, Any]:
        """Return the rows that have a weight, and `cv` as it applies to them."""
        name = type(self).__name__
        if groups is None and (self.cv is None or isinstance(self.cv, Integral)):
            raise missing_groups_error(
                name,
                "If there are no environments, pass a splitter, as in cv=KFold(3).",
            )
        self.encoder_ = clone(self.encoder or make_table_encoder())
        self.encoder_.set_params(automatic=True, keep=self.keep)
        X = self.encoder_._check_table(X)
        n_rows = count_rows(X)
        weights = check_sample_weight(sample_weight, n_rows)
        sites, cv = Sites(np.array([None]), np.zeros(n_rows, dtype=np.intp)), self.cv
        if groups is not None:
            sites = Sites.read(groups, n_rows, name, least=1)
        sites.sample_weight = weights
        if y is not None and not (is_kept := weights > 0).all():
            X, y = (
                take_rows(part, np.flatnonzero(is_kept)) for part in indexable(X, y)
            )
            sites = sites.take(is_kept)
            cv = renumbered(cv, is_kept) if np.iterable(cv) else cv
        y = read_amounts(y, estimator_task(self))
        outcome, target = training_target(self, y, weights[weights > 0])
        target, self.environments_ = self._clean(target), sites.names
        encoded = self.encoder_.set_output(transform="default").fit_transform(
            X, outcome.decode(target), sites.index, sites.sample_weight
        )
        raw, outcome = self.encoder_._without_dropped(X), outcome.for_choosing(target)
        return TrainingRows(raw, encoded, outcome, target, sites), cv

    def _blend(self, X: MatrixLike) -> _Floats:
        check_is_fitted(self)
        outcome, encoded = outcome_of(self), self.encoder_.transform(X)
        parts = [encoded[rows] for rows in gen_batches(len(encoded), CHUNK_ROWS)]
        total: Any = 0
        for name, model in self.estimators_.items():
            is_raw = name in self._read_tables
            inputs = [self.encoder_._without_dropped(X)] if is_raw else parts
            prediction = np.concatenate([outcome.response(model, x) for x in inputs])
            total += self.weights_[name] * self._confine(prediction)
        return self._confine(total)  # rounding may pass the bounds

    @property
    def leaderboard_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return pd.DataFrame(self._records).set_index("candidate")

    @property
    def dropped_columns_(self) -> dict[str, str]:
        return self.encoder_.dropped_columns_

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.encoder_.feature_names_in_

    def _leaderboard_html(self) -> str:
        if not hasattr(self, "_records"):
            return ""
        return self.leaderboard_.to_html(float_format="{:.4g}".format, na_rep="")

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_
        return lambda: diagram() + self._leaderboard_html()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            bundle["text/html"] += self._leaderboard_html()
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = make_table_encoder().__sklearn_tags__().input_tags
        return tags
