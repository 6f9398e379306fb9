"""All that a model has to say of new rows, from one pass over them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from .._core._checks import check_coverage, count_rows
from .._core._nested import serve, takes_exposure
from .._core._types import MatrixLike
from ..exceptions import EnvironmentWarning
from ._estimators import AutoClassifier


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
        The share of true values that the intervals hold.
    times : float or array-like, default=None
        The times by which a survival model gives risks. None is its horizon.

    Returns
    -------
    DataFrame
        With the index of X, if it has one. It holds the ``prediction``, with each
        class's ``probability_*`` or the interval's ``low`` and ``high``, or else each
        ``risk_*``. An automatic estimator, adapted or not, adds the names of the row's
        ``unusual`` cells, and its ``model_id``.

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
    served, inputs = serve(model, X, groups)
    if hasattr(served, "_warn_of_rows"):
        served._warn_of_rows()
    frame = served_frame(served, inputs, exposure, coverage, times)
    if hasattr(served, "model_id_"):
        frame["model_id"] = served.model_id_
    if isinstance(X, pd.DataFrame):
        frame.index = X.index
    return frame


def served_frame(
    served: Any, inputs: MatrixLike, exposure: Any, coverage: float, times: Any
) -> pd.DataFrame:
    """Return the columns for a model and its inputs, as `serve` gives them."""
    given = {}
    if exposure is not None:
        if not takes_exposure(served):
            raise ValueError("An exposure belongs to a model of counts. Leave it out.")
        given["exposure"] = exposure
    if hasattr(served, "predict_risk"):
        columns = _risks(served, inputs, times)
    elif times is not None:
        raise ValueError("times takes a model of times to an event. Leave it out.")
    else:
        columns = _predictions(served, inputs, coverage, given)
    batch = getattr(served, "_batch", None)
    if batch and batch.model._usual:
        columns["unusual"] = batch.unusual()
    return pd.DataFrame(columns)


def _as_table(X: Any) -> MatrixLike:
    if isinstance(X, Mapping):
        is_one_row = all(np.ndim(value) == 0 for value in X.values())
        return pd.DataFrame([X] if is_one_row else X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return pd.DataFrame(list(X))
    return X


def _predictions(
    model: Any, X: MatrixLike, coverage: float, given: dict[str, Any]
) -> dict[str, Any]:
    if isinstance(model, AutoClassifier):  # its classes follow from its probabilities
        chances = model.predict_proba(X)
        best = model.classes_[chances.argmax(axis=1)]
        return {"prediction": best, **_by_class(model, chances)}
    columns = {"prediction": np.ravel(model.predict(X, **given))}
    if len(columns["prediction"]) != count_rows(X):
        raise ValueError("The model predicts several targets. Fit one model for each.")
    if is_classifier(model) and hasattr(model, "predict_proba"):
        columns |= _by_class(model, model.predict_proba(X))
    elif hasattr(model, "predict_interval"):
        check_coverage(coverage)
        try:
            ends = model.predict_interval(X, coverage, **given)
            columns["low"], columns["high"] = ends.T
        except ValueError as error:  # it has no held-out errors, and says why
            message = f"The output has no intervals. {error}"
            warnings.warn(message, EnvironmentWarning, stacklevel=4)
    return columns


def _by_class(model: Any, chances: Any) -> dict[str, Any]:
    names = (f"probability_{label}" for label in model.classes_)
    return dict(zip(names, chances.T, strict=True))


def _risks(model: Any, X: MatrixLike, times: Any) -> dict[str, Any]:
    times = np.ravel(model.horizon_ if times is None else times)
    columns: dict[str, Any] = {}
    for cause in model.causes_:
        stem = f"risk_of_{cause}" if len(model.causes_) > 1 else "risk"
        risks = model.predict_risk(X, times, cause)
        for time, column in zip(times, risks.T, strict=True):
            columns[f"{stem}_by_{time:.12g}"] = column
    return columns
