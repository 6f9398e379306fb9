"""Run a search's fits on joblib's current backend."""

import warnings
from collections.abc import Iterable
from copy import copy
from inspect import signature
from itertools import product
from typing import Any

import numpy as np
from joblib.parallel import get_active_backend, parallel_config
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import cross_validate
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._core._checks import MatrixLike
from .._core._nested import fit_routed
from .._core._sklearn import take_params, take_rows
from ..exceptions import DivergenceError

_Indices = NDArray[np.intp]
Outcome = dict[str, float] | DivergenceError


class Sweep:
    """All that the fits of one search share. Its methods need routing to be on."""

    def __init__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        params: dict[str, Any],
        splits: list[tuple[_Indices, _Indices]],
        scorer: Any,
        return_train_score: bool,
    ):
        self.estimator = clone(estimator)
        self.X, self.y, self.params = X, y, params
        self.splits = splits
        self.scorer = scorer
        if "sample_weight" in params:
            self.scorer = _weigh_scorers(scorer)
        self.return_train_score = return_train_score

    def configure(self, candidate: dict[str, Any]) -> BaseEstimator:
        estimator = clone(self.estimator).set_params(**clone(candidate, safe=False))
        if "sample_weight" in self.params:
            for part in (estimator, *estimator.get_params(deep=True).values()):
                if _is_undecided_on_weights(part):
                    part.set_fit_request(sample_weight=True)
        return estimator

    def evaluate(self, candidate: dict[str, Any], split: int) -> Outcome:
        """Return the times and scores of one fit, or the error if it diverged."""
        estimator = self.configure(candidate)
        params = dict(self.params)
        # Routing refuses metadata that only the splitter wanted.
        users = (estimator, "fit"), (self.scorer, "score")
        if not any(
            get_routing_for_object(user).consumes(method, ["groups"])
            for user, method in users
        ):
            del params["groups"]
        try:
            results = cross_validate(
                estimator,
                self.X,
                self.y,
                cv=[self.splits[split]],
                scoring=self.scorer,
                params=params,
                n_jobs=1,
                return_train_score=self.return_train_score,
                error_score="raise",
            )
        except DivergenceError as error:
            return error
        outcome = {name: float(values[0]) for name, values in results.items()}
        if undefined := [name for name, value in outcome.items() if np.isnan(value)]:
            raise ValueError(
                f"{', '.join(undefined)} is NaN in split {split} for {candidate}, so "
                "the candidates can't be ranked. Use a metric that is defined on every "
                "fold; AUC, for one, needs both classes."
            )
        return outcome

    def refit(self, candidate: dict[str, Any], rows: _Indices | None) -> BaseEstimator:
        X, y, params = self.X, self.y, self.params
        if rows is not None:
            params = take_params(X, params, rows)
            X, y = take_rows(X, rows), take_rows(y, rows)
        return fit_routed(self.configure(candidate), X, y, params)


def _is_undecided_on_weights(part: Any) -> bool:
    """Tell whether its fit takes weights, but neither requests nor declines them."""
    if not hasattr(part, "set_fit_request"):
        return False
    request = getattr(get_routing_for_object(part), "fit", None)
    return request is not None and request.requests.get("sample_weight", False) is None


def _weigh_scorers(scorer: Any) -> Any:
    """Return a copy in which scikit-learn's scorers request the weights they take."""
    scorer = copy(scorer)
    if hasattr(scorer, "_scorers"):
        scorer._scorers = {k: _weigh_scorers(v) for k, v in scorer._scorers.items()}
    elif hasattr(scorer, "_score_func"):
        requests = get_routing_for_object(scorer).score.requests
        takes_weights = "sample_weight" in signature(scorer._score_func).parameters
        if takes_weights and requests.get("sample_weight") is None:
            scorer.set_score_request(**requests | {"sample_weight": True})
    return scorer


def evaluate_candidates(
    sweep: Sweep,
    candidates: list[dict[str, Any]],
    *,
    n_jobs: int | None,
    pre_dispatch: int | str,
    verbose: bool,
) -> list[Outcome]:
    """Evaluate each candidate on each split, and return the outcomes in that order."""
    for candidate in candidates:
        sweep.configure(candidate)  # a misspelt name fails before any fit has run
    tasks = list(product(candidates, range(len(sweep.splits))))
    shared = _share(sweep)
    parallel = Parallel(
        n_jobs=n_jobs,
        pre_dispatch=pre_dispatch,
        batch_size=1,
        return_as="generator_unordered",
    )
    finished: Iterable[tuple[int, Outcome]] = parallel(
        delayed(_evaluate)(shared, i, *task) for i, task in enumerate(tasks)
    )
    outcomes = dict(
        iter(
            tqdm(
                finished,
                desc="Search",
                total=len(tasks),
                unit="fit",
                disable=not verbose,
            )
        )
    )
    return [outcomes[i] for i in range(len(tasks))]


def _evaluate(
    shared: Any, i: int, candidate: dict[str, Any], split: int
) -> tuple[int, Outcome]:
    if _dask_client() is None:
        return i, shared.evaluate(candidate, split)
    # Dask resolves the future, unless joblib runs a single job in this process.
    sweep = shared if isinstance(shared, Sweep) else shared.result()
    # Dask ignores cross_validate's n_jobs=1, and would send the data around again.
    with parallel_config(backend="threading"):
        return i, sweep.evaluate(candidate, split)


def _dask_client() -> Any:
    return getattr(get_active_backend()[0], "client", None)


def _share(sweep: Sweep) -> Any:
    """On Dask, return a future that each worker fetches once."""
    if (client := _dask_client()) is None:
        return sweep
    # Scattered data is lost with the workers that hold it. A task's result is not:
    # the scheduler keeps the task, and runs it again.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_identity, sweep, pure=False)


def _identity(sweep: Sweep) -> Sweep:
    return sweep
