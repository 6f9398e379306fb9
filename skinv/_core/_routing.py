"""Pass metadata to the estimators and scorers that take it, with routing on or off.

Metadata are what a method takes besides X and y, such as ``groups``. Under
scikit-learn's metadata routing, each object states a request for each name: True,
False, an alias under which the value is passed, or None if nobody has decided.
scikit-learn raises an error for None. skinv's searches, reports and blends fit a user's
estimator through `fit_routed`, which reads None as True for the names in `UNASKED`.
"""

from collections.abc import Mapping
from copy import copy
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    get_routing_for_object,
)
from sklearn.utils.validation import has_fit_parameter

from ._fingerprints import stable_repr
from ._nested import nested_models, takes_exposure
from ._sklearn import is_own_score, metric_of, own_requests
from ._types import Floats, MatrixLike

# Keyword arguments by name: metadata, or an estimator's parameters.
Params = dict[str, Any]

# These metadata go to every estimator or scorer that takes them and has not declined
# them. Any other metadata must be requested explicitly.
UNASKED = ("groups", "sample_weight", "subjects")


def fit_routed(
    estimator: BaseEstimator, X: MatrixLike, y: Any, params: Params
) -> BaseEstimator:
    """Fit the estimator, passing the metadata in `params` wherever they are taken.

    Routing is tried first. If the estimator doesn't support it, the metadata are passed
    by the names in the signature of ``fit``. This changes the estimator's requests, so
    pass a clone.
    """
    # Only skinv's own models of counts take an exposure. Any other model learns rates.
    if "exposure" in params and not takes_exposure(estimator):
        y, params = _counts_as_rates(estimator, y, params)

    with config_context(enable_metadata_routing=True):
        routed = _routed_arguments(estimator, params)
        if routed is not None:
            return estimator.fit(X, y, **routed)
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **_arguments_by_signature(estimator, params))


def _counts_as_rates(
    estimator: BaseEstimator, counts: Floats, params: Params
) -> tuple[Floats, Params]:
    """Return the rates, and `params` with the exposure moved into the weights.

    A rate that is weighted by its exposure has the Poisson likelihood of the count.
    """
    if not any(
        has_fit_parameter(each, "sample_weight") for each in nested_models(estimator)
    ):
        raise ValueError(
            f"{stable_repr(estimator)} takes no sample_weight, so it can't learn from "
            "counts with an exposure. Use a model that does."
        )
    params = dict(params)
    exposure = params.pop("exposure")
    params["sample_weight"] = exposure * params.get("sample_weight", 1)
    return counts / exposure, params


def _routed_arguments(estimator: BaseEstimator, params: Params) -> Params | None:
    """Return the arguments of ``fit`` under routing, or None if that can't be used."""
    try:
        _request_unasked(estimator, params)
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # AdaBoost, for one, does not support routing
        return None
    if _has_undecided_request(estimator, params):
        return None

    # A router, or meta-estimator, resolves the aliases of the estimators inside it. The
    # outermost estimator is called directly, so its own aliases must be turned back
    # into the names in its signature here.
    name_of_alias = {
        alias: name
        for name, alias in _stated_requests(estimator, "fit").items()
        if isinstance(alias, str)
    }
    return {
        name_of_alias.get(name, name): params[name]
        for name in routing.consumes("fit", params)
    }


def _has_undecided_request(estimator: BaseEstimator, params: Params) -> bool:
    """Tell whether ``fit`` would refuse the metadata, without fitting anything.

    An estimator may make a scorer of its own, as ``LogisticRegressionCV`` does, whose
    requests nobody can set. A router checks only one level, so each is asked in turn.
    """
    for inner in _outside_searches(estimator):
        router = get_routing_for_object(inner)
        if not isinstance(router, MetadataRouter):
            continue
        consumed = {name: params[name] for name in router.consumes("fit", params)}
        try:
            router.route_params(caller="fit", params=consumed)
        except UnsetMetadataPassedError:
            return True
    return False


def _outside_searches(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimator and those inside it, except any that a search tunes.

    An undecided request inside a search must not turn routing off, because the search
    would then silently lose the sample weights. With routing on, skinv's search handles
    its own estimator's requests, and scikit-learn's search raises an error.
    """
    by_prefix = _nested_estimators(estimator)
    searches = [
        prefix
        for prefix, inner in by_prefix.items()
        if isinstance(inner, GridSearchCV | RandomizedSearchCV)
    ]
    tuned = tuple(f"{prefix}estimator__" for prefix in searches)
    return [
        inner for prefix, inner in by_prefix.items() if not prefix.startswith(tuned)
    ]


def _nested_estimators(estimator: BaseEstimator) -> dict[str, BaseEstimator]:
    """Return the estimator and all inside it, by the prefix of their parameters."""
    by_prefix = {"": estimator}
    for name, value in estimator.get_params(deep=True).items():
        if isinstance(value, BaseEstimator):
            by_prefix[f"{name}__"] = value
    return by_prefix


def _request_unasked(estimator: BaseEstimator, params: Params) -> None:
    """Turn the undecided requests for `UNASKED` metadata to True, at every depth."""
    offered = [name for name in UNASKED if name in params]
    for inner in _nested_estimators(estimator).values():
        for method in ("fit", "score"):
            stated = _stated_requests(inner, method)
            undecided = [
                name for name in offered if name in stated and stated[name] is None
            ]
            if undecided:
                set_request = getattr(inner, f"set_{method}_request")
                set_request(**dict.fromkeys(undecided, True))
        # A search routes the weights to its scorers too, which must request them.
        is_search = {"scoring", "cv"} <= vars(inner).keys()
        if is_search and "sample_weight" in params and inner.scoring is not None:
            inner.scoring = _with_requests(inner.scoring)


def _with_requests(scoring: Any) -> Any:
    """Return a search's `scoring` as scorers that request the metadata they take.

    That applies to the names in `UNASKED`. The user's own scorers are not changed.
    """
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: _with_requests(each) for name, each in scoring.items()}
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        return scoring  # such as a placeholder for a default
    scorer = copy(get_scorer(scoring))
    # `metric_of` is None unless the scorer comes from ``make_scorer``.
    if metric_of(scorer) is not None:
        scorer.set_score_request(**score_requests(scorer))
    return scorer


def _arguments_by_signature(estimator: BaseEstimator, params: Params) -> Params:
    """Return the arguments of ``fit`` without routing: those that its signature names.

    A pipeline takes those of its steps, as ``step__name``.
    """
    if isinstance(estimator, Pipeline):
        by_prefix = {f"{name}__": step for name, step in estimator.steps}
    else:
        by_prefix = {"": estimator}
    return {
        prefix + name: value
        for prefix, step in by_prefix.items()
        for name, value in params.items()
        if has_fit_parameter(step, name)
    }


def score_requests(scorer: Any) -> dict[str, str]:
    """Map each argument that a scorer wants to the name under which it is passed."""
    stated = _stated_requests(scorer, "score")

    # A metric or a plain function shows by its signature what it takes.
    function = metric_of(scorer)
    if function is None and not hasattr(scorer, "get_metadata_routing"):
        function = scorer
    if function is not None:
        taken = signature(function).parameters
        stated = {name: None for name in UNASKED if name in taken} | stated

    wanted = {}
    for name, request in stated.items():
        if isinstance(request, str):
            wanted[name] = request
        elif request or (request is None and name in UNASKED):
            wanted[name] = name
    return wanted


def score_params(scorer: Any, params: Params) -> Params:
    """Return the keyword arguments that the scorer wants, out of `params`."""
    return {
        argument: params[passed_as]
        for argument, passed_as in score_requests(scorer).items()
        if params.get(passed_as) is not None
    }


def declines_weights(scorer: Any) -> bool:
    """Return whether a scorer declines ``sample_weight``, or asks for an alias."""
    request = _stated_requests(scorer, "score").get("sample_weight")
    return request not in (None, True, "sample_weight")


def _stated_requests(consumer: Any, method: str) -> dict[str, bool | str | None]:
    """Return what the object requests for its own `method`, not for those inside it."""
    # The scorer that scoring=None gives calls the estimator's own ``score``. It would
    # report that estimator's requests, even a whole pipeline's, and has none of its
    # own.
    if is_own_score(consumer):
        return {}
    routing = get_routing_for_object(consumer)
    if not isinstance(routing, MetadataRequest):
        routing = own_requests(routing)
    if routing is None:
        return {}
    return dict(getattr(routing, method).requests)
