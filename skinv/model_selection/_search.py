"""A randomised search that always passes the environments on."""

import time
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import ParameterSampler, RandomizedSearchCV, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from .._core._checks import MatrixLike, check_labels, count_rows, native_labels
from .._core._groups import missing_groups_error, refuse_row_ids
from .._core._persistence import VersionedStateMixin, restored_on_failure
from ..exceptions import DivergenceError
from ..metrics._responses import estimator_task
from ._space import space_of
from ._split import HoldOutEnvironment, WithinEnvironmentKFold
from ._sweep import Sweep, evaluate_candidates


class EnvironmentSearchCV(VersionedStateMixin, RandomizedSearchCV):
    """``RandomizedSearchCV`` with the right defaults for environments.

    ``groups`` reaches the estimator, the splitter and the scorers whatever the global
    routing setting is. A configuration error or an undefined score stops the search.
    A candidate that diverges gets NaN scores and the last rank, with a warning.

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
            step and scorer that takes it and has not declined it.

        Returns
        -------
        self
        """
        self._validate_params()
        if self.scoring is None:
            raise ValueError(
                "scoring is required, as the default would reward the shortcut. Pass "
                "extrapolation_scorer(), or environment_scorer() with a cv that holds "
                "environments out (both in skinv.metrics)."
            )
        if groups is None:
            raise missing_groups_error("EnvironmentSearchCV.fit")
        groups = check_labels(groups, "groups", count_rows(X))
        refuse_row_ids(np.unique(groups, return_inverse=True)[1])
        with restored_on_failure(self), config_context(enable_metadata_routing=True):
            X, y = indexable(X, native_labels(y))
            self._search(X, y, {"groups": groups, **params})
        return self

    def _search(self, X: MatrixLike, y: ArrayLike, params: dict[str, Any]) -> None:
        scorer, refit_metric = self._get_scorers()
        cv = self._splitter()
        with warnings.catch_warnings():  # KFold and its kin say so, needlessly here
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = list(cv.split(X, y, params["groups"]))
        space = self.param_distributions
        space = space_of(self.estimator) if space is None else space
        candidates = list(
            ParameterSampler(space, self.n_iter, random_state=self.random_state)
        )

        sweep = Sweep(
            self.estimator, X, y, params, splits, scorer, self.return_train_score
        )
        outcomes = evaluate_candidates(
            sweep,
            candidates,
            n_jobs=self.n_jobs,
            pre_dispatch=self.pre_dispatch,
            verbose=bool(self.verbose),
        )
        self._record(candidates, outcomes, len(splits))
        self.scorer_ = getattr(scorer, "_scorers", scorer)
        self._select(refit_metric)
        if self.refit:
            rows = None
            if isinstance(cv, HoldOutEnvironment):
                rows = cv._remaining_rows(X, params["groups"])
            start = time.time()
            self.best_estimator_ = sweep.refit(self.best_params_, rows)
            self.refit_time_ = time.time() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def _select(self, metric: str) -> None:
        """Set the ``best_*`` attributes wherever scikit-learn does."""
        results = self.cv_results_
        if self.multimetric_ and callable(self.scoring):
            names = [key.removeprefix("rank_test_") for key in results]
            self._check_refit_for_multimetric(names)
            metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = results["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _splitter(self) -> Any:
        if self.cv is None or isinstance(self.cv, Integral):
            n_splits = 5 if self.cv is None else int(self.cv)
            return WithinEnvironmentKFold(n_splits, task=estimator_task(self.estimator))
        return check_cv(self.cv)

    def _record(
        self, candidates: list[dict[str, Any]], outcomes: list[Any], n_splits: int
    ) -> None:
        """Set ``cv_results_``, with NaN for the fits that diverged."""
        errors = {
            i // n_splits: outcome
            for i, outcome in enumerate(outcomes)
            if isinstance(outcome, DivergenceError)
        }
        if len(errors) == len(candidates):
            raise DivergenceError(f"Every candidate diverged. The first: {errors[0]}")
        for i, error in errors.items():
            warnings.warn(
                f"Candidate {i} diverged and ranks last: {candidates[i]}. {error}",
                FitFailedWarning,
                stacklevel=4,
            )

        keys = next(outcome for outcome in outcomes if isinstance(outcome, dict))
        fits = []
        for outcome in outcomes:
            values = (
                outcome if isinstance(outcome, dict) else dict.fromkeys(keys, np.nan)
            )
            fit = {name: values[name] for name in ("fit_time", "score_time")}
            for part in ("test", "train"):
                fit[f"{part}_scores"] = {
                    key.removeprefix(f"{part}_"): value
                    for key, value in values.items()
                    if key.startswith(f"{part}_")
                }
            fits.append(fit)
        with warnings.catch_warnings():  # the warning above says it better
            warnings.filterwarnings("ignore", "One or more of the .* are non-finite")
            self.cv_results_ = self._format_results(candidates, n_splits, fits)
        self.n_splits_ = n_splits
        self.multimetric_ = (
            isinstance(self.scoring, dict | list | tuple | set)
            or "test_score" not in keys
        )

    def score(self, X: MatrixLike, y: ArrayLike | None = None, **params: Any) -> float:
        """Score the refitted estimator with `scoring`, which may need ``groups=``."""
        with config_context(enable_metadata_routing=True):
            routing = get_routing_for_object(self._get_scorers()[0])
            if not routing.consumes("score", ["groups"]):
                params.pop("groups", None)
            return super().score(X, native_labels(y), **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Request ``groups``, and whatever the estimator, scorers and splitter do."""
        return super().get_metadata_routing().add_self_request(self)
