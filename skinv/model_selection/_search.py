"""`EnvironmentSearchCV`, a randomised parameter search that passes ``groups`` on.

It takes its parameters and attributes from ``RandomizedSearchCV``, but has its own
``fit``. scikit-learn's ``fit`` gives ``groups`` only to the splitter, unless metadata
routing is on. It also averages the folds' scores, whereas this search may need the
worst environment in any fold. This file samples the candidates and fills in
``cv_results_``; ``_sweep.py`` fits and scores them.

A `CallbackTask` is one stage of the search, such as one fit. It reports the stage's
start and end to any callbacks that the user has set, and does nothing otherwise. It is
unrelated to the ``task`` of a splitter, which is the kind of target.
"""

from __future__ import annotations

import warnings
from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import (
    BaseCrossValidator,
    ParameterSampler,
    RandomizedSearchCV,
    check_cv,
)
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows, native_labels
from .._core._persistence import VersionedStateMixin, restored_on_failure
from .._core._routing import UNASKED, Params
from .._core._sites import Sites
from .._core._sklearn import (
    CallbackTask,
    check_params,
    search_results_without_scores,
    search_scorers,
    search_winner,
)
from .._core._types import MatrixLike, Split
from .._outcomes import estimator_task
from ..exceptions import DivergenceError
from ..metrics._scorer_base import AggregatingScorer
from ._held_out import Dataset
from ._scheduling import run_tasks
from ._space import default_space
from ._split import HoldOutEnvironment, WithinEnvironmentKFold
from ._sweep import CandidateResult, Sweep, apply_scorer, configure


class EnvironmentSearchCV(VersionedStateMixin, RandomizedSearchCV):
    """A randomised parameter search that keeps track of the environments.

    It extends ``RandomizedSearchCV``. ``groups`` reaches the estimator, the splitter
    and the scorers whatever the global routing setting is. A configuration error or an
    undefined score stops the search. A candidate that diverges gets NaN scores and the
    last rank, with a warning.

    `environment_scorer` and `extrapolation_scorer` judge all held-out environments
    together. ``mean_test_score`` is then the score of the worst environment in any
    fold, and not an average over the folds. The exception is a splitter whose every
    fold tests every environment: the folds' own scores are then averaged.

    Parameters
    ----------
    estimator : estimator
        A skinv estimator, a pipeline around one, or any other.
    param_distributions : dict or list of dict, default=None
        None is the `search_space` of the estimator's penalty.
    scoring : str, scorer, list or dict
        Required, since it decides whether the winner is invariant. Plain accuracy
        prefers a model that uses a shortcut. See `skinv.metrics`.
    n_iter : int, default=10
        The number of candidates.
    cv : int, splitter or iterable, default=None
        None, or a number of folds, is `WithinEnvironmentKFold`.
    refit : bool, str or callable, default=True
        As in scikit-learn, except that the refit leaves out the environments that a
        `HoldOutEnvironment` names.
    n_jobs : int, default=None
        Fits run in parallel on joblib's current backend, Dask included.
    verbose : bool, default=True
        Show a progress bar.
    pre_dispatch, random_state, return_train_score
        As in ``RandomizedSearchCV``, whose attributes it has too.

    See Also
    --------
    skinv.metrics.environment_scorer : Scores by the worst environment.
    HoldOutEnvironment : Selects on an environment that is never trained on.
    search_space : The default distributions.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.metrics import environment_scorer
    >>> from skinv.model_selection import EnvironmentSearchCV, HoldOutEnvironment
    >>> X, y, groups = make_spurious_classification(600, random_state=0)
    >>> search = EnvironmentSearchCV(
    ...     InvariantMLPClassifier("irm", max_epochs=10),
    ...     scoring=environment_scorer(),
    ...     cv=HoldOutEnvironment(2),
    ...     n_iter=3,
    ... )
    >>> search.fit(X, y, groups=groups).best_estimator_.environments_
    array([0, 1])
    """

    __metadata_request__fit = {"groups": True}

    _parameter_constraints = {
        **RandomizedSearchCV._parameter_constraints,
        "param_distributions": [dict, list, None],
    }

    def __init__(
        self,
        estimator: BaseEstimator,
        param_distributions: dict[str, Any] | list[dict[str, Any]] | None = None,
        *,
        scoring: Any,
        n_iter: int = 10,
        cv: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        verbose: bool | int = True,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: int | np.random.RandomState | None = None,
        return_train_score: bool = False,
    ):
        super().__init__(
            estimator,
            param_distributions,
            scoring=scoring,
            n_iter=n_iter,
            cv=cv,
            refit=refit,
            n_jobs=n_jobs,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            return_train_score=return_train_score,
            error_score="raise",
        )

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Evaluate the candidates, and refit the best.

        Parameters
        ----------
        X, y : array-like
            The features and the targets.
        groups : array-like of shape (n_samples,)
            Each row's environment.
        **params
            Other metadata, for the steps and scorers that request them.
            ``sample_weight`` and ``subjects`` need no request: they go to every step
            and scorer that takes them and has not declined them. With ``subjects``, no
            subject is in both the training and the test rows of a split.

        Returns
        -------
        self
        """
        check_params(self)
        if self.scoring is None:
            raise ValueError(
                "scoring is required, as the default would reward the shortcut. Pass "
                "extrapolation_scorer(), or environment_scorer() with a cv that holds "
                "environments out (both in skinv.metrics)."
            )
        sites = Sites.read(
            groups,
            count_rows(X),
            "EnvironmentSearchCV.fit",
            min_environments=1,
            subjects=params.get("subjects"),
        )
        data = Dataset(X, y, sites, **params)
        # Metadata that nothing requests are most likely misspelt, so they are refused.
        # `UNASKED` lists the names that need no request, such as ``sample_weight``.
        needs_request = {name: None for name in params if name not in UNASKED}
        if needs_request:
            router = self.get_metadata_routing()
            router.validate_metadata(method="fit", params=needs_request)
        cv = self._splitter()

        n_stages = 2 if self.refit else 1  # for callbacks: the search, and the refit
        with (
            restored_on_failure(self),  # a failed fit leaves the attributes unchanged
            CallbackTask.root(self, n_stages) as task,
            task.running(X=X, y=y),
        ):
            splits = data.split(cv)
            self.scorer_ = search_scorers(self)
            self.n_splits_ = len(splits)
            candidates = self._sample_candidates()
            results_or_errors = self._evaluate(candidates, data, splits, task)
            results = self._replace_diverged(candidates, results_or_errors)
            self.cv_results_ = self._tabulate(candidates, results)
            self._select_best(candidates, results)
            if self.refit:
                self._refit(data, cv, task)
        return self

    def _splitter(self) -> BaseCrossValidator:
        """Return the splitter that `cv` stands for."""
        if self.cv is None:
            return WithinEnvironmentKFold(task=estimator_task(self.estimator))
        if isinstance(self.cv, Integral):
            task = estimator_task(self.estimator)
            return WithinEnvironmentKFold(int(self.cv), task=task)
        return check_cv(self.cv)

    def _sample_candidates(self) -> list[Params]:
        """Draw `n_iter` settings of the parameters, and check their names."""
        space = self.param_distributions
        if space is None:
            space = default_space(self.estimator)
        sampler = ParameterSampler(space, self.n_iter, random_state=self.random_state)
        candidates = list(sampler)
        for candidate in candidates:
            configure(self.estimator, candidate)  # a misspelt name fails before any fit
        return candidates

    def _evaluate(
        self,
        candidates: list[Params],
        data: Dataset,
        splits: list[Split],
        parent: CallbackTask,
    ) -> list[CandidateResult | Exception]:
        """Return each candidate's result on all splits, or its error if it diverged."""
        scorers = self.scorer_
        if not isinstance(scorers, dict):
            scorers = {"score": scorers}
        sweep = Sweep(self.estimator, data, splits, scorers, self.return_train_score)

        # Callbacks see the same names of tasks as in scikit-learn's own searches.
        pairs = list(product(candidates, range(len(splits))))
        task = parent.subtask(
            "search", max_subtasks=len(pairs), sequential_subtasks=False
        )
        with task.running():
            fits = [
                (candidate, fold, task.subtask("candidate-split-evaluation", task_id=i))
                for i, (candidate, fold) in enumerate(pairs)
            ]
            split_results = run_tasks(
                sweep.evaluate,
                fits,
                n_jobs=self.n_jobs,
                pre_dispatch=self.pre_dispatch,
                verbose=bool(self.verbose),
            )
            # Summarise each candidate as soon as its splits are in, so that an
            # undefined score stops the search early.
            results = []
            by_split = []
            for split_result in split_results:
                by_split.append(split_result)
                if len(by_split) == len(splits):
                    results.append(sweep.summarise(by_split))
                    by_split = []
        return results

    def _replace_diverged(
        self, candidates: list[Params], results: list[CandidateResult | Exception]
    ) -> list[CandidateResult]:
        """Warn of each candidate that diverged, and give it NaN for every number."""
        finished = [each for each in results if isinstance(each, CandidateResult)]
        if not finished:
            raise DivergenceError(f"Every candidate diverged. The first: {results[0]}")
        replaced = []
        for i, result in enumerate(results):
            if isinstance(result, Exception):
                warnings.warn(
                    f"Candidate {i} diverged and ranks last: {candidates[i]}. {result}",
                    FitFailedWarning,
                    stacklevel=3,
                )
                replaced.append(finished[0].filled_with_nan())
            else:
                replaced.append(result)
        return replaced

    def _tabulate(
        self, candidates: list[Params], results: list[CandidateResult]
    ) -> dict[str, Any]:
        """Return ``cv_results_``, with the columns of scikit-learn's searches."""
        # This has scikit-learn's columns for the parameters and the times.
        table = search_results_without_scores(
            self,
            candidates,
            fit_times=np.ravel([result.fit_times for result in results]),
            score_times=np.ravel([result.score_times for result in results]),
        )
        for metric in results[0].metrics:
            for subset in ("test", "train"):
                key = f"{subset}_{metric}"
                if key not in results[0].split_scores:
                    continue
                # Of shape (n_candidates, n_splits).
                by_split = np.array([each.split_scores[key] for each in results], float)
                for fold in range(self.n_splits_):
                    table[f"split{fold}_{key}"] = by_split[:, fold]
                overall = np.array([each.overall_scores[key] for each in results])
                table[f"mean_{key}"] = overall
                table[f"std_{key}"] = by_split.std(axis=1)
                if subset == "test":
                    # The highest score gets rank 1, and a NaN gets the last rank.
                    losses = np.where(np.isnan(overall), np.inf, -overall)
                    ranks = rankdata(losses, method="min")
                    table[f"rank_{key}"] = ranks.astype(np.int32)
        return table

    def _select_best(
        self, candidates: list[Params], results: list[CandidateResult]
    ) -> None:
        """Set ``multimetric_``, and the ``best_`` attributes as scikit-learn does."""
        metrics = results[0].metrics
        self.multimetric_ = isinstance(self.scorer_, dict) or metrics != ["score"]
        if self.multimetric_ and not self.refit:
            return  # nothing says which of the metrics decides
        # `refit` may name the deciding metric, or be a function that picks the index.
        self.best_index_ = search_winner(self, metrics)
        self.best_params_ = candidates[self.best_index_]
        if not callable(self.refit):
            metric = self.refit if self.multimetric_ else "score"
            best = results[self.best_index_]
            self.best_score_ = best.overall_scores[f"test_{metric}"]

    def _refit(
        self, data: Dataset, cv: BaseCrossValidator, parent: CallbackTask
    ) -> None:
        """Fit the best candidate on all rows but those of a `HoldOutEnvironment`."""
        rows = None  # which stands for all rows
        if isinstance(cv, HoldOutEnvironment):
            rows = cv._remaining_rows(data.X, data.groups)
        estimator = configure(self.estimator, self.best_params_)
        task = parent.subtask("refit-with-best-params")
        self.best_estimator_, self.refit_time_ = data.fit(estimator, rows, task)
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def score(self, X: MatrixLike, y: ArrayLike | None = None, **params: Any) -> float:
        """Score the refitted estimator with `scoring`, which may need ``groups=``."""
        if not self.refit:
            # scikit-learn's searches raise the same class of error.
            raise AttributeError(
                "A search with refit=False has no fitted estimator to score. Set "
                "refit, or fit an estimator with the parameters that you choose."
            )
        check_is_fitted(self)
        if self.multimetric_ and callable(self.refit):
            raise ValueError(
                "The search has several metrics, and refit is a function, so score "
                "has no metric to use. Apply a scorer to best_estimator_ instead."
            )
        scorer = self.scorer_
        if isinstance(scorer, dict):
            scorer = scorer[self.refit]
        score = apply_scorer(scorer, self.best_estimator_, X, native_labels(y), params)
        if isinstance(scorer, AggregatingScorer):
            # `score` has a value for each environment. Take their worst or their mean.
            return scorer.combine([score])
        if isinstance(score, dict):  # from a function that returns several metrics
            return score[self.refit]
        return score

    def get_metadata_routing(self) -> MetadataRouter:
        """Request ``groups``, and whatever the estimator, scorers and splitter do."""
        return super().get_metadata_routing().add_self_request(self)
