"""`predict_frame`: a model's predictions, intervals or risks as one data frame.

A web service can return this frame, and ``skinv predict`` writes its columns to a file.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier

from .._core._checks import check_coverage, count_rows
from .._core._nested import bind_to_rows, takes_exposure
from .._core._types import Floats, MatrixLike
from ..exceptions import EnvironmentWarning
from ._estimators import AutoClassifier

_Columns = dict[str, NDArray[Any]]


def predict_frame(
    model: BaseEstimator,
    X: MatrixLike,
    groups: ArrayLike | None = None,
    *,
    exposure: ArrayLike | None = None,
    coverage: float = 0.9,
    times: ArrayLike | None = None,
) -> pd.DataFrame:
    """Predict new rows, with the columns that ``skinv predict`` writes.

    An automatic or adapted model reads the rows and runs its blend only once.

    Parameters
    ----------
    model : fitted classifier, regressor or survival model
        Pipelines and searches included.
    X : data frame, array-like, dict or list of dict
        A dict is one row's values by column, or holds a list for each column.
    groups : array-like of shape (n_samples,), or one environment, default=None
        As in `AutoClassifier.predict`. Only automatic and adapted models use it.
    exposure : array-like of shape (n_samples,), or one number, default=None
        For counts that were fitted with one.
    coverage : float, default=0.9
        The share of the true values that the intervals should contain.
    times : float or array-like, default=None
        The times by which a survival model gives risks. None is its horizon.

    Returns
    -------
    DataFrame
        It has the index of X, if X has one. A classifier gives the ``prediction`` and
        each class's ``probability_*``. A regressor gives the ``prediction``, and any
        interval's ``low`` and ``high``. A survival model gives each ``risk_*``. An
        automatic estimator, adapted or not, adds its ``model_id``, and the column
        ``unusual``, which names the row's cells that are unlike any in training.

    See Also
    --------
    AutoClassifier : Its ``check`` judges the same predictions.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import AutoRegressor, predict_frame
    >>> X = pd.DataFrame({"dose": np.random.default_rng(0).normal(size=90)})
    >>> model = AutoRegressor(effort="quick", known_sites=False)
    >>> model = model.fit(X, X["dose"].round(), groups=np.arange(90) % 3)
    >>> list(predict_frame(model, {"dose": 0.5}))
    ['prediction', 'low', 'high', 'unusual', 'model_id']
    """
    X = _as_table(X)
    # `served` is the model inside any pipeline or search, and `inputs` is X as that
    # model receives it. An automatic or adapted model has now predicted the rows once,
    # but leaves it to its caller to warn if they are unlike the training rows.
    served, inputs = bind_to_rows(model, X, groups)
    if hasattr(served, "_warn_of_rows"):
        served._warn_of_rows()
    frame = served_frame(served, inputs, exposure, coverage, times)
    if hasattr(served, "model_id_"):
        frame["model_id"] = served.model_id_
    if isinstance(X, pd.DataFrame):
        frame.index = X.index
    return frame


def served_frame(
    served: BaseEstimator,
    inputs: MatrixLike,
    exposure: ArrayLike | None,
    coverage: float,
    times: ArrayLike | None,
) -> pd.DataFrame:
    """Return the predictions' frame, for the model and inputs from `bind_to_rows`."""
    params = {}
    if exposure is not None:
        if not takes_exposure(served):
            raise ValueError("An exposure belongs to a model of counts. Leave it out.")
        params["exposure"] = exposure
    if hasattr(served, "predict_risk"):
        columns = _risks(served, inputs, times)
    elif times is not None:
        raise ValueError("times takes a model of times to an event. Leave it out.")
    else:
        columns = _predictions(served, inputs, coverage, params)
    # An automatic estimator, adapted or not, keeps the parsed rows as `_batch`. It can
    # find their unusual cells if it has a reference profile, which old models lack.
    batch = getattr(served, "_batch", None)
    if batch and batch.model._reference_profile:
        columns["unusual"] = batch.unusual()
    return pd.DataFrame(columns)


def _as_table(X: MatrixLike) -> MatrixLike:
    """Turn a dict, or a list of them, into a data frame."""
    if isinstance(X, Mapping):
        is_one_row = all(np.ndim(value) == 0 for value in X.values())
        return pd.DataFrame([X] if is_one_row else X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return pd.DataFrame(list(X))
    return X


def _predictions(
    model: BaseEstimator, X: MatrixLike, coverage: float, params: dict[str, ArrayLike]
) -> _Columns:
    """Return the prediction, with any probabilities or interval."""
    # Take the classes from the probabilities, which saves a second prediction.
    if isinstance(model, AutoClassifier):
        probabilities = model.predict_proba(X)
        best = model.classes_[probabilities.argmax(axis=1)]
        return {"prediction": best, **_by_class(model, probabilities)}
    columns = {"prediction": np.ravel(model.predict(X, **params))}
    if len(columns["prediction"]) != count_rows(X):
        raise ValueError("The model predicts several targets. Fit one model for each.")
    if is_classifier(model) and hasattr(model, "predict_proba"):
        columns |= _by_class(model, model.predict_proba(X))
    elif hasattr(model, "predict_interval"):
        check_coverage(coverage)
        try:
            ends = model.predict_interval(X, coverage, **params)
            columns["low"], columns["high"] = ends.T
        # The model has no held-out errors to make intervals from. Its message says why.
        except ValueError as error:
            message = f"The output has no intervals. {error}"
            warnings.warn(message, EnvironmentWarning, stacklevel=4)
    return columns


def _by_class(model: BaseEstimator, probabilities: Floats) -> _Columns:
    """Return a named column of probabilities for each class."""
    names = (f"probability_{label}" for label in model.classes_)
    return dict(zip(names, probabilities.T, strict=True))


def _risks(model: BaseEstimator, X: MatrixLike, times: ArrayLike | None) -> _Columns:
    """Return a survival model's risk of each cause by each time."""
    times = np.ravel(model.horizon_ if times is None else times)
    columns: _Columns = {}
    for cause in model.causes_:
        stem = f"risk_of_{cause}" if len(model.causes_) > 1 else "risk"
        risks = model.predict_risk(X, times, cause)
        for time, column in zip(times, risks.T, strict=True):
            columns[f"{stem}_by_{time:.12g}"] = column
    return columns
