"""Validate predictions that were made elsewhere."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..._core._checks import Task, check_labels, count_rows, native_labels, resolve_task
from ..._core._text import format_names
from .._labels import LabelSummary
from ._evidence import Responses, _Evidence
from ._models import check_names, check_target, unused_name
from ._result import Validation
from ._summary import summarise

# Rounded probabilities may miss a sum of 1 by this much for each class.
_ROUNDING = 0.0051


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
    kind = _guess_task(checked, named) if task == "auto" else resolve_task(y, task)
    target, classes = check_target(checked, kind, n_rows)
    labels = LabelSummary.of(target, groups, kind, n_rows, "validate_predictions")
    responses = {
        name: _read(
            given,
            f"predictions[{name!r}]" if named is predictions else "predictions",
            classes,
            n_rows,
        )
        for name, given in named.items()
    }
    for given in named.values():
        _warn_if_reordered(y, given)
    constant = unused_name("constant", named)
    responses[constant] = _average(target, classes)
    evidence = _Evidence.of(
        target,
        classes,
        labels.index,
        responses,
        environments=labels.environments,
        asked=[],
        constant=constant,
        linear=None,
    )
    return summarise(
        evidence,
        predictions={
            name: given.get("predict_proba", given["predict"])
            for name, given in responses.items()
        },
        target=y,
        groups=groups,
        design=(
            f"We assessed predictions for {n_rows:,} rows in {len(labels.sizes):,} "
            "environments, which were made elsewhere and taken to be held out. As a "
            "baseline we took the average of all rows."
        ),
        notes=[],
    )


def _guess_task(y: NDArray[Any], named: Mapping[str, Any]) -> Task:
    given = [np.asarray(each) for each in named.values()]
    n_values = len(np.unique(y))
    has_columns = any(each.ndim == 2 and each.shape[1] > 1 for each in given)
    if has_columns or y.dtype.kind not in "iuf" or n_values <= 2:
        return "classification"
    if n_values <= 20 and all(np.isin(each, y).all() for each in given):
        raise ValueError(
            f"y and the predictions take only {n_values} values, which could be "
            "classes or counts. Pass task='classification' or task='regression'."
        )
    return "regression"


def _read(given: Any, name: str, classes: Any, n_rows: int) -> Responses:
    if classes is not None and hasattr(given, "columns"):
        by_name = {str(column): column for column in given.columns}
        if by_name.keys() == set(map(str, classes)):
            given = given[[by_name[str(label)] for label in classes]]
    values = np.asarray(given)
    parts = values.T if values.ndim == 2 else [given]
    columns = [native_labels(check_labels(part, name, n_rows)) for part in parts]
    if classes is not None and len(columns) == 1 and np.isin(columns[0], classes).all():
        return {"predict": columns[0]}
    try:
        values = np.column_stack(columns).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold numbers, or else classes that y has: {error}"
        ) from error
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds infinity. Drop those rows, or bound them.")
    if classes is not None:
        return _as_probabilities(values, name, classes)
    if values.shape[1] > 1:
        raise ValueError(f"{name} has several columns. Pass several models as a dict.")
    return {"predict": values[:, 0]}


def _as_probabilities(values: NDArray[Any], name: str, classes: Any) -> Responses:
    if values.min() < 0 or values.max() > 1 + 1e-6:
        raise ValueError(
            f"{name} runs from {values.min():.3g} to {values.max():.3g}, but "
            "probabilities lie between 0 and 1. Divide percentages by 100, turn logits "
            "into probabilities, or pass task='regression'."
        )
    if values.shape[1] == 1 and len(classes) == 2:
        values = np.column_stack([1 - values, values]).clip(0, 1)
    if values.shape[1] != len(classes):
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but y has {len(classes)} classes "
            f"({format_names(classes)}). Pass a probability for each, in that order."
        )
    sums = values.sum(axis=1, keepdims=True)
    if np.abs(sums - 1).max() > min(0.1, _ROUNDING * len(classes)):
        raise ValueError(
            f"The rows of {name} don't sum to 1, as the classes' probabilities must. "
            "If its columns are several models, pass them as a dict."
        )
    return {"predict": classes[values.argmax(axis=1)], "predict_proba": values / sums}


def _average(y: NDArray[Any], classes: Any) -> Responses:
    """Predict the mean of all rows, which the model's maker may have known."""
    if classes is None:
        return {"predict": np.full(len(y), y.mean())}
    shares = np.tile((y[:, None] == classes).mean(axis=0), (len(y), 1))
    return {"predict": classes[shares.argmax(axis=1)], "predict_proba": shares}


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
