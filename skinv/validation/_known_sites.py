"""How an automatic estimator does on new rows from the environments that it knows.

With ``known_sites=True``, such an estimator fits a second model, which uses each row's
environment. `validate` switches that off where it holds out whole environments, since
it would cost time and never be used. It scores it in the shuffled split instead.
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
    """Name the ``known_sites`` parameters that are on. A frozen model lists none."""
    return [
        key
        for key, value in model.get_params().items()
        if key.rpartition("__")[2] == "known_sites" and value
    ]


def knows_sites(model: BaseEstimator) -> bool:
    """Tell whether it will be fitted to predict a known environment in its own way."""
    # Only the estimator that predicts counts, and not one inside an ensemble.
    is_on = any(getattr(inner, "known_sites", False) for inner in nested_models(model))
    return is_on and bool(_known_sites_params(model))


def without_known_sites(model: BaseEstimator) -> BaseEstimator:
    params = _known_sites_params(model)
    if not params:
        return model
    return clone(model).set_params(**dict.fromkeys(params, False))


def describe_known_sites(
    shuffled: CrossFit, names: Collection[str], noun: Noun
) -> list[Finding]:
    """Give those models' scores in the `shuffled` split, which has kept its fits."""
    metric = evaluator_of(shuffled.record.outcome).headlines[0]
    findings = []
    for name in names:
        if name not in shuffled.estimators:  # it diverged
            continue
        record = _predict_with_groups(shuffled, name)
        scores = record.measure(name)[metric]
        pooled = forecast(scores, record.sites.is_counted, COVERAGE)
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
    """Predict each fold anew, and tell the model the rows' environments."""
    record = fits.record
    data = fits.datasets[name]
    responder = responder_of(record.outcome)
    by_fold = []
    for fold, model in enumerate(fits.models[name]):
        rows = record.rows[record.folds == fold]
        served = bind_to_rows(model, take_rows(data.X, rows), data.groups[rows])
        by_fold.append(responder.predict(*served))
    # A model of counts predicts rates, which this multiplies by the exposure.
    prediction = responder.exposed(np.concatenate(by_fold), record.target)
    return record.with_prediction(name, prediction)
