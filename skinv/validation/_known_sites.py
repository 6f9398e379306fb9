"""Score an automatic estimator on new rows from environments that it was trained on.

With ``known_sites=True``, an automatic estimator fits a second model, which uses each
row's environment. `validate` switches that parameter off when it holds out whole
environments, because the second model would cost time and never be used. It leaves the
parameter on in the shuffled split, whose test rows do come from known environments, and
`describe_known_sites` reports the second model's score there.
"""

from collections.abc import Collection

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._core._nested import bind_to_rows, nested_models
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._outcomes import evaluator_of, responder_of
from .._reporting._noun import Noun
from ..metrics import HeldOutPredictions
from ..metrics._estimates import forecast
from ..metrics._names import metric_label
from ..model_selection._held_out import CrossFit
from ._evidence import COVERAGE
from ._findings import Finding, Kind


def _known_sites_params(model: BaseEstimator) -> list[str]:
    """Return the ``set_params`` keys of all ``known_sites`` parameters that are on.

    A frozen model exposes no inner parameters, so its list is empty.
    """
    return [
        key
        for key, value in model.get_params().items()
        if key.rpartition("__")[2] == "known_sites" and value
    ]


def knows_sites(model: BaseEstimator) -> bool:
    """Return whether fitting this model will give it a second model for known sites."""
    # `nested_models` yields the model, the model that it wraps, and so on. It skips the
    # members of an ensemble, which don't count because they don't make the final
    # prediction.
    is_on = any(getattr(inner, "known_sites", False) for inner in nested_models(model))
    # A frozen model may have the parameter on, but is never fitted again. It fails the
    # second check, because it exposes no such parameter.
    return is_on and bool(_known_sites_params(model))


def without_known_sites(model: BaseEstimator) -> BaseEstimator:
    """Return a clone with ``known_sites`` off, or the model itself if it is off."""
    params = _known_sites_params(model)
    if not params:
        return model
    return clone(model).set_params(**dict.fromkeys(params, False))


def describe_known_sites(
    shuffled: CrossFit, names: Collection[str], noun: Noun
) -> list[Finding]:
    """Return a finding on each named model's score when it is told the environments.

    `shuffled` holds the results of the shuffled split, with the model that was fitted
    in each fold. `noun` is the report's word for an environment, such as "hospital".
    """
    # Use the standard headline metric for this kind of target, such as the AUC.
    metric = evaluator_of(shuffled.record.outcome).headlines[0]
    findings = []
    for name in names:
        # A network whose training diverged was dropped, and has no fits to score.
        if name not in shuffled.estimators:
            continue
        record = _predict_with_groups(shuffled, name)
        # `measure` computes each metric's estimates by environment, and returns them by
        # the metric's key.
        scores = record.measure(name)[metric]
        # Pool the environments' scores by a random-effects meta-analysis.
        pooled = forecast(scores, record.sites.is_counted, COVERAGE)
        # The estimate is NaN if no environment has enough rows or classes for a score.
        if np.isfinite(pooled.estimate):
            text = (
                f"For new rows from a known {noun}, pass groups: {name} then has a "
                f"typical {metric_label(metric)} of {format_number(pooled.estimate)} "
                f"(95% interval {format_number(pooled.estimate_low)} to "
                f"{format_number(pooled.estimate_high)})."
            )
            findings.append(Finding(Kind.NOTE, text))
    return findings


def _predict_with_groups(fits: CrossFit, name: str) -> HeldOutPredictions:
    """Return the record with new predictions, for which the model is given `groups`.

    The predictions in `fits` were made without `groups`, as if for a new environment.
    """
    record = fits.record
    data = fits.datasets[name]  # the X and the groups that this model was given
    # The responder calls the right method for the kind of target, such as
    # `predict_proba` for classes.
    responder = responder_of(record.outcome)
    by_fold = []
    for fold, model in enumerate(fits.models[name]):
        rows = record.rows[record.folds == fold]
        X_test = take_rows(data.X, rows)
        # `bind_to_rows` returns a copy of the model that is set up to predict these
        # rows in their environments, and X in the form that the copy expects.
        bound_model, X_bound = bind_to_rows(model, X_test, data.groups[rows])
        by_fold.append(responder.predict(bound_model, X_bound))
    # The record's rows are in the order of the folds, so the predictions can be joined.
    # A model of counts predicts rates, and `exposed` multiplies each rate by the row's
    # exposure. It leaves the predictions for other targets unchanged.
    prediction = responder.exposed(np.concatenate(by_fold), record.target)
    return record.with_prediction(name, prediction)
