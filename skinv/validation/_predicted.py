"""Validate predictions that were made elsewhere."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core._checks import check_labels, count_rows, native_labels
from .._core._sites import Sites
from .._outcomes import Outcome, Responses, read_target
from ..metrics import HeldOutPredictions
from ._evidence import _Evidence
from ._models import check_names, unused_name
from ._result import Validation
from ._summary import summarise


def validate_predictions(
    y: ArrayLike,
    predictions: ArrayLike | Mapping[str, ArrayLike],
    groups: ArrayLike,
    *,
    task: str = "auto",
) -> Validation:
    """Forecast a model's score in a new environment from predictions made elsewhere.

    It is `validate` without the fits, and so without the linear baseline, the shuffled
    split and the look at the columns. The model must not have been trained on the
    environment that it predicts, which can't be checked here.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    predictions : array-like, or a dict of them by the models' names
        For regression, the values. For classes, a column of probabilities for each in
        sorted order, or a frame whose columns are named by them; of two classes, the
        second's alone will do. Predicted classes give only the accuracy.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises where y and the predictions could be either.

    Returns
    -------
    skinv.inspection.Validation

    See Also
    --------
    validate : Fits the models too.
    skinv.inspection.Validation : The result, with its tables and its web page.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> round(validate_predictions(y, risk, site).forecast("roc_auc").estimate, 1)
    0.8
    """
    named = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    check_names(named, "predictions")
    n_rows = count_rows(y)
    checked = native_labels(check_labels(y, "y", n_rows))
    outcome, target = read_target(checked, n_rows, task, predictions=named.values())
    outcome.check_learnable(target)
    sites, responses = Sites.read(groups, n_rows, "validate_predictions"), {}
    for name, given in named.items():
        argument = f"predictions[{name!r}]" if named is predictions else "predictions"
        responses[name] = _read(given, argument, outcome, n_rows)
        _warn_if_reordered(y, given)
    record = HeldOutPredictions.of(outcome, target, sites, responses)
    # The mean of all rows, which the model's maker may have known.
    constant = unused_name("constant", named)
    record = record.with_prediction(constant, outcome.baseline(target))
    measures = {name: record.measure(name) for name in record.responses}
    design = (
        f"We assessed predictions for {n_rows:,} rows in {len(sites):,} environments, "
        "which were made elsewhere and taken to be held out. As a baseline we took the "
        "average of all rows."
    )
    evidence = _Evidence(record=record, measures=measures, constant=constant)
    return summarise(evidence, y, groups, design)


def _read(given: Any, name: str, outcome: Outcome, n_rows: int) -> Responses:
    values = np.asarray(given)
    parts = values.T if values.ndim == 2 else [given]
    columns = [native_labels(check_labels(part, name, n_rows)) for part in parts]
    headings = list(map(str, getattr(given, "columns", [])))
    return outcome.read(np.column_stack(columns), headings, name)


def _warn_if_reordered(y: Any, given: Any) -> None:
    ours, theirs = (getattr(each, "index", None) for each in (y, given))
    if not (isinstance(ours, pd.Index) and isinstance(theirs, pd.Index)):
        return
    if not ours.equals(theirs) and ours.isin(theirs).all() and theirs.isin(ours).all():
        warnings.warn(
            "y and the predictions have the same index in another order, but rows are "
            "matched by position. If that is wrong, pass predictions.loc[y.index].",
            stacklevel=3,
        )
