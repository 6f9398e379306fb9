"""A randomised search that always passes the environments on."""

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
from sklearn.model_selection import ParameterSampler, RandomizedSearchCV, check_cv
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows, native_labels
from .._core._persistence import VersionedStateMixin, restored_on_failure
from .._core._routing import UNASKED, Params
from .._core._sites import Sites
from .._core._sklearn import (
    CallbackTask,
    check_params,
    search_results,
    search_scorers,
    search_winner,
)
from .._core._types import MatrixLike, Split
from .._outcomes import estimator_task
from ..exceptions import DivergenceError
from ..metrics._scorer_base import AggregatingScorer
from ._held_out import Dataset
from ._scheduling import run_tasks
from ._space import space_of
from ._split import HoldOutEnvironment, WithinEnvironmentKFold
from ._sweep import Sweep, apply_scorer, blank, configure


class EnvironmentSearchCV(VersionedStateMixin, RandomizedSearchCV):
    """A randomised parameter search that keeps track of the environments.

    It extends ``RandomizedSearchCV``. ``groups`` reaches the estimator, the splitter
    and the scorers whatever the global routing setting is. A configuration error or an
    undefined score stops the search. A candidate that diverges gets NaN scores and the
    last rank, with a warning.

    `environment_scorer` and `extrapolation_scorer` judge all held-out environments
    together: ``mean_test_score`` is the worst of them, not the mean of each fold's.

    Parameters
    ----------
    estimator : estimator
        A skinv estimator, a pipeline around one, or any other.
    param_distributions : dict or list of dict, default=None
        None is the `search_space` of the estimator's penalty.
    scoring : str, scorer, list or dict
        Required, since the choice decides whether the winner is invariant: plain
        accuracy prefers the shortcut. See `skinv.metrics`.
    n_iter : int, default=10
        The number of candidates.
    cv : int, splitter or iterable, default=None
        None, or a number of folds, is `WithinEnvironmentKFold`.
    refit : bool, str or callable, default=True
        As in scikit-learn, but environments that `HoldOutEnvironment` holds out stay
        out of the refit.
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
            Other metadata, for whatever requests it. ``sample_weight`` goes to every
            step and scorer that takes it and has not declined it. So does
            ``subjects``, and no split then trains on a subject whom it tests.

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
        options: Any = {"least": 1, "subjects": params.get("subjects")}
        sites = Sites.read(groups, count_rows(X), "EnvironmentSearchCV.fit", **options)
        data = Dataset(X, y, sites, **params)
        if others := {name: None for name in params if name not in UNASKED}:
            self.get_metadata_routing().validate_metadata(method="fit", params=others)
        cv = self._splitter()
        with (
            restored_on_failure(self),
            CallbackTask.root(self, 2 if self.refit else 1) as task,
            task.running(X=X, y=y),
        ):
            self._search(data, data.split(cv), task)
            if self.refit:
                rows = None
                if isinstance(cv, HoldOutEnvironment):
                    rows = cv._remaining_rows(X, data.groups)
                self.best_estimator_, self.refit_time_ = data.fit(
                    configure(self.estimator, self.best_params_),
                    rows,
                    task.subtask("refit-with-best-params"),
                )
                if hasattr(self.best_estimator_, "feature_names_in_"):
                    self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _splitter(self) -> Any:
        if self.cv is None or isinstance(self.cv, Integral):
            n_splits = 5 if self.cv is None else int(self.cv)
            return WithinEnvironmentKFold(n_splits, task=estimator_task(self.estimator))
        return check_cv(self.cv)

    def _search(self, data: Dataset, splits: list[Split], root: CallbackTask) -> None:
        self.scorer_, self.n_splits_ = search_scorers(self), len(splits)
        space = self.param_distributions
        space = space_of(self.estimator) if space is None else space
        candidates = list(
            ParameterSampler(space, self.n_iter, random_state=self.random_state)
        )
        for candidate in candidates:
            configure(self.estimator, candidate)  # a misspelt name fails before a fit
        pairs = list(product(candidates, range(len(splits))))
        task = root.subtask(
            "search", max_subtasks=len(pairs), sequential_subtasks=False
        )
        sweep = Sweep(
            self.estimator, data, splits, self.scorer_, self.return_train_score
        )
        with task.running():
            outcomes = run_tasks(
                sweep.evaluate,
                [
                    (*pair, task.subtask("candidate-split-evaluation", task_id=i))
                    for i, pair in enumerate(pairs)
                ],
                n_jobs=self.n_jobs,
                pre_dispatch=self.pre_dispatch,
                verbose=bool(self.verbose),
            )
            by_candidate = zip(*[outcomes] * len(splits), strict=True)
            results = list(map(sweep.summarise, by_candidate))
        self._record(candidates, results)

    def _record(self, candidates: list[Params], results: list[Any]) -> None:
        """Set ``cv_results_``, with NaN where a fit diverged, and the winner."""
        finished = [each for each in results if not isinstance(each, Exception)]
        if not finished:
            raise DivergenceError(f"Every candidate diverged. The first: {results[0]}")
        for i, result in enumerate(results):
            if isinstance(result, Exception):
                warnings.warn(
                    f"Candidate {i} diverged and ranks last: {candidates[i]}. {result}",
                    FitFailedWarning,
                    stacklevel=4,
                )
                results[i] = blank(finished[0])
        fits = [fit for each, _ in results for fit in each]
        with warnings.catch_warnings():  # the warning above says it better
            warnings.filterwarnings("ignore", "One or more of the .* are non-finite")
            self.cv_results_ = search_results(self, candidates, fits)
        for key in finished[0][1]:
            scores = np.array([overall[key] for _, overall in results])
            self.cv_results_[f"mean_{key}"] = scores
            if key.startswith("test_"):
                ranks = rankdata(np.where(np.isnan(scores), np.inf, -scores), "min")
                self.cv_results_[f"rank_{key}"] = ranks.astype(np.int32)

        metrics = list(fits[0]["test_scores"])
        self.multimetric_ = isinstance(self.scorer_, dict) or metrics != ["score"]
        if self.refit or not self.multimetric_:
            self.best_index_ = search_winner(self, metrics)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                metric = self.refit if self.multimetric_ else "score"
                self.best_score_ = results[self.best_index_][1][f"test_{metric}"]

    def score(self, X: MatrixLike, y: ArrayLike | None = None, **params: Any) -> float:
        """Score the refitted estimator with `scoring`, which may need ``groups=``."""
        check_is_fitted(self)
        scorer = self.scorer_
        scorer = scorer[self.refit] if isinstance(scorer, dict) else scorer
        score = apply_scorer(scorer, self.best_estimator_, X, native_labels(y), params)
        if isinstance(scorer, AggregatingScorer):
            return scorer.combine([score])
        return score[self.refit] if isinstance(score, dict) else score

    def get_metadata_routing(self) -> MetadataRouter:
        """Request ``groups``, and whatever the estimator, scorers and splitter do."""
        return super().get_metadata_routing().add_self_request(self)
