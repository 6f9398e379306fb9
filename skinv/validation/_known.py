"""How an automatic estimator does on new rows from the environments that it knows."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from .._core._nested import serve, wrapped
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._outcomes import evaluator_of, responder_of
from ..metrics import HeldOutPredictions
from ..metrics._estimates import forecast
from ..metrics._names import everyday
from ..model_selection._held_out import CrossFit
from ._findings import Finding


def _switches(model: Any) -> list[str]:
    """Name the parameters that ask for a second blend. A frozen model lists none."""
    params = model.get_params().items()
    return [
        key for key, on in params if key.rpartition("__")[2] == "known_sites" and on
    ]


def knows_sites(model: Any) -> bool:
    """Tell whether it will be fitted to predict a known environment in its own way."""
    is_last = any(getattr(part, "known_sites", False) for part in wrapped(model))
    return is_last and bool(_switches(model))


def without_known_sites(model: Any) -> Any:
    if switches := _switches(model):
        return clone(model).set_params(**dict.fromkeys(switches, False))
    return model


def describe_known_sites(fits: CrossFit, names: Collection[str]) -> Iterator[Finding]:
    """`fits` are of folds within the environments, and have kept their models."""
    metric = evaluator_of(fits.record.outcome).headlines[0]
    for name in names:
        if name not in fits.estimators:  # it diverged
            continue
        record = _with_groups(fits, name)
        found = forecast(record.measure(name)[metric], record.sites.is_counted, 0.9)
        if np.isfinite(found.estimate):
            yield Finding(
                "note",
                f"For new rows from a known environment, pass groups: {name} then has "
                f"a typical {everyday(metric)[0]} of {format_number(found.estimate)} "
                f"(95% interval {format_number(found.estimate_low)} to "
                f"{format_number(found.estimate_high)}).",
            )


def _with_groups(fits: CrossFit, name: str) -> HeldOutPredictions:
    """Predict each fold anew, and tell the model the rows' environments."""
    record = fits.record
    data = fits.datasets[name]
    parts = []
    for fold, model in enumerate(fits.models[name]):
        rows = record.rows[record.folds == fold]
        served = serve(model, take_rows(data.X, rows), data.groups[rows])
        parts.append(responder_of(record.outcome).predict(*served))
    prediction = responder_of(record.outcome).exposed(
        np.concatenate(parts), record.target
    )
    return record.with_prediction(name, prediction)
