"""`simplify`: distil a model into a short equation, and measure what that loses.

The estimators in ``_simplified.py`` fit the equation. This file picks the estimator for
the kind of target, and cross-validates the whole procedure by environment. The user's
model is called the *full* model, and the equation is the *short* one.

A `Problem` holds the checked estimator and its data. Its `cross_validate` returns
`HeldOutModels`: the full model of each fold, with the record of its predictions.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from .._core._checks import as_seed
from .._core._types import Floats, MatrixLike
from .._inputs import Inputs
from .._outcomes import evaluator_of, responder_of
from ..exceptions import ColumnWarning
from ..metrics._comparison import mean_gain
from ..metrics._names import metric_label
from ._held_out_models import HeldOutModels, Problem
from ._simplified import (
    SimplifiedClassifier,
    SimplifiedRate,
    SimplifiedRegressor,
    SimplifiedSurvival,
)

# The significance level of the 95% intervals in ``comparison_``.
_ALPHA = 0.05

_CLASS_BY_TASK = {
    "classification": SimplifiedClassifier,
    "regression": SimplifiedRegressor,
    "counts": SimplifiedRate,
    "survival": SimplifiedSurvival,
}


def simplify(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    max_columns: int = 5,
    subjects: ArrayLike | None = None,
    horizon: float | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> SimplifiedClassifier | SimplifiedRegressor | SimplifiedSurvival:
    """Turn a model into an equation that can be printed and worked by hand.

    The equation is a generalised linear model that is fitted to the full model's
    predictions, which is called distillation. Its columns are chosen by forward
    selection. A number enters as a line with at most one bend (a linear spline), and a
    category as a table of its levels. The whole procedure is repeated in five folds of
    held-out environments, to measure what the equation loses there.

    Parameters
    ----------
    estimator : classifier, regressor or survival model
        Of any kind. It is fitted anew, unless `skinv.freeze` has wrapped it.
    X : data frame or array-like of shape (n_samples, n_features)
        The table as the estimator takes it. Dates and free text get no terms.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,)
        Each row's environment.
    max_columns : int, default=5
        It takes fewer if more would add next to nothing.
    subjects, horizon, exposure, pos_label, n_jobs, verbose, random_state
        As in `explain`.

    Returns
    -------
    skinv.inspection.SimplifiedClassifier, or its like for the kind of target
        Fitted, with ``columns_``, ``equation_`` and ``comparison_``.

    See Also
    --------
    explain : Says which columns the full model needs.
    skinv.inspection.SimplifiedClassifier : The result.

    References
    ----------
    Harrell, "Regression Modeling Strategies", 2nd edition, section 5.5, 2015.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import simplify
    >>> rng = np.random.default_rng(0)
    >>> X, site = rng.normal(size=(900, 4)), np.arange(900) % 3
    >>> y = 2 * X[:, 3] + X[:, 1] > rng.logistic(size=900)
    >>> short = simplify(LogisticRegression(), X, y, site, max_columns=2)
    >>> short.columns_, bool(short.comparison_["lost"]["AUC"] < 0.01)
    (['x3', 'x1'], True)
    """
    inputs = Inputs(
        X,
        y,
        groups,
        subjects=subjects,
        horizon=horizon,
        exposure=exposure,
        pos_label=pos_label,
    )
    problem = Problem.read(estimator, inputs, "simplify", as_seed(random_state))
    outcome = problem.labels.outcome
    unfitted = _CLASS_BY_TASK[outcome.task](
        problem.estimator, max_columns=max_columns, pos_label=pos_label
    )
    if "horizon" in unfitted.get_params(deep=False):
        # Fix the horizon, or each fold would choose a default from its own rows.
        unfitted.set_params(horizon=outcome.horizon)  # type: ignore[attr-defined]
    short, _ = problem.data.fit(unfitted, rows=None)  # on all rows

    held_out = problem.cross_validate(n_jobs, verbose)
    short._comparison = _compare(held_out, _predict_held_out(unfitted, held_out))
    return short


def _predict_held_out(unfitted: BaseEstimator, held_out: HeldOutModels) -> Floats:
    """Distil each fold's model on its training rows, and predict its held-out rows."""
    data = held_out.problem.data
    responder = responder_of(held_out.record.outcome)
    predictions = []
    for full, (train, test) in zip(held_out.models, held_out.splits, strict=True):
        # Freezing the fold's full model keeps the distillation from fitting it again.
        of_fold = clone(unfitted).set_params(estimator=FrozenEstimator(full))
        short, _ = data.fit(of_fold, train)
        X_test, _, _ = data.take(short, test)
        # A held-out environment is expected to have levels that the equation lacks.
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            predictions.append(responder.predict(short, X_test))
    # A model of counts predicts a rate, which this multiplies by the exposure.
    return responder.exposed(np.concatenate(predictions), held_out.record.target)


def _compare(held_out: HeldOutModels, short_prediction: Floats) -> list[list[Any]]:
    """Return the rows of ``comparison_``, from paired t-tests over the environments.

    A row holds a metric's label, the full and the short model's mean, the amount that
    the short model loses, and the two ends of that amount's interval.
    """
    full_name = held_out.problem.name
    short_name = f"simplified {full_name}"
    record = held_out.record.with_prediction(short_name, short_prediction)
    full = record.measure(full_name)
    short = record.measure(short_name)
    sites = record.sites

    # Compare by the metric that `validate` forecasts, and by the one that it ranks
    # models by. They may be the same metric, which then appears once.
    evaluator = evaluator_of(record.outcome)
    metrics = dict.fromkeys([evaluator.headlines[0], evaluator.criteria[0]])
    rows = []
    for metric in metrics:
        if metric not in full:
            continue
        direction = evaluator.metrics[metric].direction  # -1 if lower is better
        variances = record.gain_variances(metric, full_name, short_name)
        lost = mean_gain(
            full[metric], short[metric], direction, sites, _ALPHA, variances
        )
        label = metric_label(metric)
        rows.append(
            [
                label,
                sites.average(full[metric].values),
                sites.average(short[metric].values),
                lost.value,
                lost.value - lost.half_width,
                lost.value + lost.half_width,
            ]
        )
    return rows
