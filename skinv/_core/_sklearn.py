"""Every use of a private name of scikit-learn, so that a new version breaks one file.

Elsewhere, classes only declare what scikit-learn asks of an estimator, such as
``_parameter_constraints``.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.metrics._scorer import _BaseScorer, _PassthroughScorer
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_params,
)
from sklearn.utils.metaestimators import _safe_split as take_split
from sklearn.utils.validation import _check_method_params as take_params
from sklearn.utils.validation import _check_response_method

__all__ = [
    "Interval",
    "RealNotInt",
    "StrOptions",
    "take_params",
    "take_rows",
    "take_split",
    "validate_params",
]


def check_params(estimator: BaseEstimator) -> None:
    estimator._validate_params()


def own_requests(router: Any) -> Any:
    """Return what a meta-estimator requests for itself, or None."""
    return router._self_request


def metric_of(scorer: Any) -> Callable[..., float] | None:
    """Return the function of predictions behind a scorer from ``make_scorer``."""
    return scorer._score_func if isinstance(scorer, _BaseScorer) else None


def sign_of(scorer: Any) -> int:
    """Return -1 if that scorer negates its function, and else 1."""
    return scorer._sign


def is_own_score(scorer: Any) -> bool:
    """Tell whether this is what ``scoring=None`` stands for."""
    return isinstance(scorer, _PassthroughScorer)


def response_method(scorer: Any, estimator: BaseEstimator) -> str:
    """Name the estimator's method whose output that function is given."""
    return _check_response_method(estimator, scorer._response_method).__name__


def with_defaults(scorer: Any, **defaults: Any) -> Any:
    """Return a copy that gives its function these arguments, unless it has its own."""
    scorer = copy(scorer)
    scorer._kwargs = defaults | scorer._kwargs
    return scorer


class ScorerProtocol:
    """What searches and ``TunedThresholdClassifierCV`` ask of a scorer.

    A subclass supplies ``get_metadata_routing`` and ``score_labels``.
    """

    _sign = 1

    @property
    def _kwargs(self) -> dict[str, Any]:
        given = getattr(getattr(self, "scoring", None), "_kwargs", {})
        return {name: given[name] for name in ["pos_label"] if name in given}

    def _score_func(self, y: Any, y_pred: Any, pos_label: Any = None, **kw: Any) -> Any:
        return self.score_labels(y, y_pred, **kw)

    def _get_metadata_request(self) -> Any:
        return self.get_metadata_routing()

    def _accept_sample_weight(self) -> bool:
        return True

    get_metadata_routing: Callable[..., Any]
    score_labels: Callable[..., float]


def search_scorers(search: Any) -> Any:
    """Return a search's one scorer, or a dict of them."""
    scorer, _ = search._get_scorers()
    return getattr(scorer, "_scorers", scorer)


def search_results(search: Any, candidates: list[Any], fits: list[Any]) -> Any:
    """Lay out ``cv_results_``, from one record per candidate and split."""
    return search._format_results(candidates, search.n_splits_, fits)


def search_winner(search: Any, metrics: list[str]) -> int:
    """Return the index of the candidate that ``refit`` asks for."""
    if search.multimetric_:
        search._check_refit_for_multimetric(metrics)
    metric = search.refit if search.multimetric_ else "score"
    return search._select_best_index(search.refit, metric, search.cv_results_)


@dataclass(frozen=True)
class CallbackTask:
    """A step of a fit, as callbacks see it. Without any (as before 1.9) it is idle."""

    owner: Any = None
    context: Any = None

    @classmethod
    @contextmanager
    def root(cls, owner: Any, n_subtasks: int) -> Iterator["CallbackTask"]:
        if not getattr(owner, "_skl_callbacks", None):
            yield cls()
            return
        from sklearn.callback._callback_support import callback_management_context

        with callback_management_context(owner):
            yield cls(owner, owner._init_callback_context(max_subtasks=n_subtasks))

    def subtask(self, name: str, **options: Any) -> "CallbackTask":
        context = self.context and self.context.subcontext(name, **options)
        return CallbackTask(self.owner, context)

    @contextmanager
    def running(self, estimator: Any = None, **data: Any) -> Iterator[None]:
        """Tell the callbacks of the start and the end, and lend them to `estimator`."""
        with ExitStack() as stack:
            if context := self.context:
                if estimator is not None:
                    stack.enter_context(context.propagate_callback_context(estimator))
                context.call_on_fit_task_begin(estimator=self.owner, **data)
                end = context.call_on_fit_task_end
                stack.callback(end, estimator=self.owner, **data)
            yield
