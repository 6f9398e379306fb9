"""Hand metadata to the estimators and scorers that take it, with routing on or off."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ._nested import brief, takes_exposure, wrapped
from ._sklearn import is_own_score, metric_of, own_requests
from ._types import MatrixLike

Params = dict[str, Any]

# These go to whatever takes them and has not declined. Others must be requested.
UNASKED = ("groups", "sample_weight", "subjects")


def fit_routed(estimator: BaseEstimator, X: MatrixLike, y: Any, params: Params) -> Any:
    """Fit a clone of ours with those of `params` that it, or a part of it, takes."""
    if "exposure" in params and not takes_exposure(estimator):
        y, params = _as_rates(estimator, y, params)
    with config_context(enable_metadata_routing=True):
        try:
            wanted = fit_requests(estimator, params)
        except NotImplementedError:  # AdaBoost, for one, can't be routed through
            pass
        else:
            with suppress(
                UnsetMetadataPassedError
            ):  # nor can a scorer that it makes itself
                return estimator.fit(X, y, **wanted)
    steps = estimator.steps if isinstance(estimator, Pipeline) else [("", estimator)]
    wanted = {
        f"{step_name}__{name}".removeprefix("__"): value
        for step_name, step in steps
        for name, value in params.items()
        if has_fit_parameter(step, name)
    }
    with config_context(enable_metadata_routing=False):
        return estimator.fit(X, y, **wanted)


def _as_rates(estimator: Any, counts: Any, params: Params) -> tuple[Any, Params]:
    """A rate with its exposure as the weight has the likelihood of the count."""
    if not any(has_fit_parameter(each, "sample_weight") for each in wrapped(estimator)):
        raise ValueError(
            f"{brief(estimator)} takes no sample_weight, so it can't learn from counts "
            "with an exposure. Use a model that does."
        )
    exposure = (params := dict(params)).pop("exposure")
    params["sample_weight"] = exposure * params.get("sample_weight", 1)
    return counts / exposure, params


def fit_requests(estimator: BaseEstimator, params: Params) -> Params:
    """Make undecided parts request what goes unasked; return the arguments of fit."""
    for part in (estimator, *estimator.get_params(deep=True).values()):
        if not isinstance(part, BaseEstimator):
            continue
        for method in ("fit", "score"):
            stated = _stated_requests(part, method)
            undecided = [n for n in UNASKED if n in params and stated.get(n, 0) is None]
            if undecided:
                request = getattr(part, f"set_{method}_request")
                request(**dict.fromkeys(undecided, True))
        if "sample_weight" in params and {"scoring", "cv"} <= vars(part).keys():
            part.scoring = part.scoring and _weighted(part.scoring)  # a search within
    routing = get_routing_for_object(estimator)
    consumed = routing.consumes("fit", params)
    aliases = _stated_requests(estimator, "fit").items()
    own_names = {alias: name for name, alias in aliases if isinstance(alias, str)}
    return {own_names.get(name, name): params[name] for name in consumed}


def score_requests(scorer: Any) -> dict[str, str]:
    """Map each argument that a scorer wants to the name under which it is passed."""
    stated = _stated_requests(scorer, "score")
    if metric_of(scorer) or not hasattr(scorer, "get_metadata_routing"):
        taken = signature(metric_of(scorer) or scorer).parameters
        stated = {name: None for name in UNASKED if name in taken} | stated
    return {
        name: alias if isinstance(alias, str) else name
        for name, alias in stated.items()
        if alias or (alias is None and name in UNASKED)
    }


def score_params(scorer: Any, params: Params) -> Params:
    wanted = score_requests(scorer).items()
    return {name: params[key] for name, key in wanted if params.get(key) is not None}


def declines_weights(scorer: Any) -> bool:
    """Tell whether it was set to take no ``sample_weight``, or one of another name."""
    request = _stated_requests(scorer, "score").get("sample_weight")
    return request not in (None, True, "sample_weight")


def _stated_requests(consumer: Any, method: str) -> dict[str, Any]:
    if is_own_score(consumer):  # it would answer for a pipeline, not for its score
        return {}
    routing = get_routing_for_object(consumer)
    if not isinstance(routing, MetadataRequest):
        routing = own_requests(routing)
    return dict(getattr(routing, method).requests) if routing else {}


def _weighted(scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: _weighted(each) for name, each in scoring.items()}
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        return scoring  # such as a placeholder for a default
    scorer = copy(get_scorer(scoring))
    if metric_of(scorer):
        scorer.set_score_request(**score_requests(scorer))
    return scorer
