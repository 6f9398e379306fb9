"""The course of a fit, from a raw table to a blend of models."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_random_state, indexable
from sklearn.utils.validation import check_is_fitted

from .._core._checks import check_sample_weight, count_rows
from .._core._groups import find_environments, missing_groups_error
from .._core._nested import digest
from .._core._persistence import VersionedStateMixin, fitted_aside, snapshot
from .._core._sites import Sites
from .._core._sklearn import Interval, StrOptions, check_params, take_params, take_rows
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import Outcome, estimator_task, responder_of, training_target
from ..metrics import HeldOutPredictions, _Conformal
from ..model_selection._scheduling import one_blas_thread
from ..preprocessing import _TableEncoder, make_table_encoder, read_amounts
from ..shift import _ReferenceProfile
from ._batch import Batch
from ._candidates import (
    Candidates,
    Problem,
    check_candidates,
    default_candidates,
    known_site_candidates,
    reads_tables,
)
from ._check import Check, check_batch
from ._contest import Contest, part_of
from ._known import _KnownSites, summarise
from ._rows import TrainingRows, renumbered
from ._small_sites import find_people, has_enough_subjects
from ._unknown import _GaussianImputer

_SAMPLE_ROWS = {"quick": 10_000, "standard": 20_000, "thorough": 50_000}
_LIBRARIES = ("lightgbm", "numpy", "pandas", "scikit-learn", "skrub")


@dataclass(eq=False, repr=False, kw_only=True)
class _BaseAuto(VersionedStateMixin, BaseEstimator):
    effort: str = "standard"
    aggregate: str = "mean"
    candidates: Mapping[str, BaseEstimator] | None = None
    extra_candidates: Mapping[str, BaseEstimator] | None = None
    encoder: BaseEstimator | None = None
    keep: Collection[str] | None = None
    known_sites: bool = True
    cv: Any = None
    time_limit: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    random_state: int | np.random.RandomState | None = None

    # Whether the thorough effort averages a refitted model with its folds' fits.
    _averages_folds = True
    # Set only in a copy that is bound to some rows.
    _batch = None

    __metadata_request__fit = {"groups": True, "sample_weight": True, "subjects": True}
    __metadata_request__predict = {"groups": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "effort": [StrOptions(set(_SAMPLE_ROWS))],
        "aggregate": [StrOptions({"mean", "worst"})],
        "candidates": [Mapping, None],
        "extra_candidates": [Mapping, None],
        "encoder": [_TableEncoder, None],
        "keep": ["array-like", set, None],
        "known_sites": ["boolean"],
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
        subjects: ArrayLike | None = None,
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
        subjects : array-like of shape (n_samples,), default=None
            Who each row is about, as in `skinv.validate`. The model keeps no id, and
            leaves out a column of X that holds them.

        Returns
        -------
        self
        """
        return self._fit_aside(X, y, groups, sample_weight, subjects)

    def _fit_aside(self, *given: Any, **options: Any) -> Self:
        with fitted_aside(self) as model, one_blas_thread():
            model._fit(*given, **options)
        return self

    def _fit(
        self,
        X: MatrixLike,
        y: Any,
        groups: Any,
        sample_weight: Any,
        subjects: Any,
        **options: Any,
    ) -> None:
        """The `options` tell how to read y."""
        end = self.time_limit and time.time() + self.time_limit
        check_params(self)
        rng = check_random_state(self.random_state)
        given = {**(self.candidates or {}), **(self.extra_candidates or {})}
        given = check_candidates(given, estimator_task(self))
        if self.candidates is not None and not given:
            raise ValueError(
                "candidates is empty. Pass some, or None for the defaults."
            )

        rows, cv = self._read(X, y, groups, sample_weight, subjects, **options)
        for model in given.values():
            responder_of(rows.outcome).check_model(model)
        # Listed splits number the rows of the whole table.
        sample = (
            rows if np.iterable(cv) else rows.sample(_SAMPLE_ROWS[self.effort], rng)
        )
        splits = sample.split(cv)
        own, margin = Candidates(), np.inf
        if self.candidates is None:
            problem = Problem.of(
                sample, splits, len(rows.target), self.encoder_._spreads()
            )
            own = default_candidates(problem, self.effort, int(rng.randint(2**31)))
            margin = problem.margin

        contest = self._contest(own, given, margin, is_whole=sample is rows)
        contest.hold_out(sample, splits, part_of(end, 0.7 if sample is rows else 0.4))
        self.estimators_ = contest.refit(rows, part_of(end, 0.95))
        self.weights_, self._records = contest.weights, contest.leaderboard()
        self._read_tables = [name for name in given if reads_tables(given[name])]
        self.library_versions_ = {name: version(name) for name in _LIBRARIES}
        record = contest.blended()
        self._difficulty, scales = self._learn_scales(
            sample.encoded[record.rows], record
        )
        self._errors, self._scores = summarise(record, scales, sample.people)
        self._learn_the_usual(sample)
        contest.warn_of_failures()

        self._known = None
        if self.known_sites and len(rows.sites) > 1 and len(self.environments_):
            if self.candidates is None:
                own = known_site_candidates(
                    problem, self.effort, int(rng.randint(2**31))
                )
            given = {n: model for n, model in given.items() if not reads_tables(model)}
            contest = self._contest(own, given, margin, is_whole=sample is rows)
            self._known = _KnownSites.fit(
                contest, rows, _SAMPLE_ROWS[self.effort], self._learn_scales, rng, end
            )

    def _contest(
        self, own: Candidates, given: Candidates, margin: float, *, is_whole: bool
    ) -> Contest:
        return Contest(
            own={name: model for name, model in own.items() if name not in given},
            given=given,
            aggregate=self.aggregate,
            margin=margin,
            keeps_folds=self.effort == "thorough" and is_whole and self._averages_folds,
            scheduling={
                "n_jobs": self.n_jobs,
                "verbose": bool(self.verbose),
                "tolerate": Exception,
                "one_thread": True,
            },
        )

    def _learn_scales(self, encoded: NDArray[Any], record: HeldOutPredictions) -> Any:
        """Return a model of how hard rows look, and its view of the held-out ones."""
        return None, 1.0

    def _clean(self, outcome: Outcome, target: NDArray[Any]) -> NDArray[Any]:
        return target

    def _leave_out_codes(self, y: Any, weights: Floats) -> Floats:
        """Give no weight to the rows whose target stands for an unknown one."""
        return weights

    def _choosing(self, outcome: Outcome, target: NDArray[Any]) -> Outcome:
        return outcome.for_selection(target)

    def _confine(self, prediction: Floats) -> Floats:
        return prediction

    def _conformal(self, conservative: bool) -> _Conformal:
        if self._errors is None:
            raise ValueError(
                "This model was saved without its held-out errors, which intervals and "
                "sets need. Fit it again."
            )
        return self._errors.conservative if conservative else self._errors.usual

    def _read(
        self,
        X: MatrixLike,
        y: Any,
        groups: Any,
        sample_weight: Any,
        subjects: Any,
        **options: Any,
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
        weights = self._leave_out_codes(y, check_sample_weight(sample_weight, n_rows))
        sites, cv = Sites.single(n_rows, subjects), self.cv
        if groups is not None:
            sites = Sites.read(groups, n_rows, name, least=1, subjects=subjects)
        sites.sample_weight = weights
        if y is not None and not (is_kept := weights > 0).all():
            kept = np.flatnonzero(is_kept)
            options = take_params(X, options, kept)
            X, y, subjects = (
                part if part is None else take_rows(part, kept)
                for part in indexable(X, y, subjects)
            )
            sites = sites.take(is_kept)
            cv = renumbered(cv, is_kept) if np.iterable(cv) else cv
        y = read_amounts(y, estimator_task(self))
        outcome, target = training_target(self, y, weights[weights > 0], **options)
        target = self._clean(outcome, outcome.in_sites(target, sites))
        self._outcome = self._choosing(outcome, target)
        encoded = self.encoder_.set_output(transform="default").fit_transform(
            X, outcome.for_encoder(target), sites.index, sites.sample_weight, subjects
        )
        raw = self.encoder_._without_dropped(X)
        people = find_people(X, self.encoder_.dropped_columns_, groups, sites)
        sites = sites.with_duplicates(raw, target)
        if people is None:
            people = sites.subjects
        self.environments_ = sites.names[has_enough_subjects(sites, people)]
        return TrainingRows(raw, encoded, self._outcome, target, sites, people), cv

    def _predicted(self, X: MatrixLike, groups: Any) -> Batch:
        if self._batch is not None:
            return self._batch
        check_is_fitted(self)
        batch = Batch(self, X, groups)
        batch.warn()
        return batch

    def _bind(self, X: MatrixLike, groups: Any) -> Self:
        """Return a copy that answers for just these rows, as `serve` describes."""
        check_is_fitted(self)
        bound: Any = snapshot(self)
        bound._batch = Batch(snapshot(self), X, groups)
        return bound

    def _warn_of_rows(self) -> None:
        self._predicted(None, None).warn()

    @property
    def model_id_(self) -> str:
        check_is_fitted(self)
        losses = [record["mean_loss"] for record in self._records]
        known = [*self._known.weights.values()] if self._known else []
        return digest(type(self).__name__, losses, [*self.weights_.values()], known)

    def _places(self, groups: Any, n_rows: int) -> Indices:
        """Return each row's place in `environments_`, or -1 to predict it as new."""
        if groups is None or self._known is None or not len(self.environments_):
            return np.full(n_rows, -1)
        return find_environments(groups, n_rows, self.environments_)

    def _columns(self, X: MatrixLike) -> dict[str, NDArray[Any]]:
        """Read the cells. Unseen values are told of with all else that is unusual."""
        unsaid = ["mostly unseen"] * (self._usual is not None)
        read = self.encoder_._read_new(X, *unsaid)
        return dict(zip((c.name for c in self.encoder_.columns_), read, strict=True))

    def _learn_the_usual(self, sample: TrainingRows) -> None:
        with warnings.catch_warnings(action="ignore"):  # fit has given them already
            self._usual = None
            columns = self._columns(sample.raw)
        sites = Sites(sample.sites.names, sample.sites.index)
        self._usual = _ReferenceProfile.of(columns, sites, self.encoder_.columns_)
        self._filler = _GaussianImputer.of(
            self.encoder_._encode([*columns.values()], {}, np.nan)
        )

    def check(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Check:
        """Tell whether a new batch is like the training rows, and how the model does.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), default=None
            The targets, with gaps where they are not known yet.
        groups : array-like of shape (n_samples,), or one environment, default=None
            As in `predict`, whose predictions are the ones that are judged.
        exposure : array-like of shape (n_samples,), default=None
            For counts that were fitted with one.

        Returns
        -------
        skinv.inspection.Check
            Its ``ok`` is False if a column is clearly unlike any environment's in
            training, if a score is clearly worse than theirs, if the labels' level is
            far from the predicted one, or if the labels are too few to judge.
        """
        return check_batch(self, X, y, groups, exposure)

    # For adapted models, whose package can't import this one.
    _check_batch = staticmethod(check_batch)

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
