"""Turn a model into a short equation, and measure what that loses."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._core._checks import as_seed
from .._core._types import MatrixLike
from .._outcomes import Survival, evaluator_of, responder_of
from ..exceptions import ColumnWarning
from ..metrics._comparison import mean_gain
from ..metrics._names import everyday
from ._rows import HeldOutModels
from ._simplified import (
    SimplifiedClassifier,
    SimplifiedRate,
    SimplifiedRegressor,
    SimplifiedSurvival,
)

_KINDS = {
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

    Columns are added one at a time, each as a line, a line with one bend or a table of
    levels, so as to follow the model's predictions. The whole procedure is repeated in
    five folds of held-out environments, to measure what it loses there.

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
    held_out = HeldOutModels(
        estimator,
        X,
        y,
        groups,
        "simplify",
        as_seed(random_state),
        subjects=subjects,
        pos_label=pos_label,
        horizon=horizon,
        exposure=exposure,
    )
    data, outcome = held_out.data, held_out.labels.outcome
    options: Any = {"max_columns": max_columns, "pos_label": pos_label}
    if isinstance(outcome, Survival):
        options["horizon"] = outcome.horizon
    make = _KINDS[outcome.task]
    short = data.fit(make(held_out.estimator, **options), None)[0]
    held_out.fit(n_jobs=n_jobs, verbose=verbose)
    parts = []
    for full, (train, test) in zip(held_out.models, held_out.splits, strict=True):
        model = data.fit(make(FrozenEstimator(full), **options), train)[0]
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            parts.append(
                responder_of(outcome).predict(model, data.take(model, test)[0])
            )
    record = held_out.fits.record
    record = record.with_prediction(
        "short one", responder_of(outcome).exposed(np.concatenate(parts), record.target)
    )
    pair, rows = (held_out.name, "short one"), []
    ours, theirs = map(record.measure, pair)
    for metric in dict.fromkeys(
        [evaluator_of(outcome).headlines[0], evaluator_of(outcome).criteria[0]]
    ):
        if metric in ours:
            direction, variances = (
                evaluator_of(outcome).metrics[metric].direction,
                record.gain_variances(metric, *pair),
            )
            lost = mean_gain(
                ours[metric], theirs[metric], direction, record.sites, 0.05, variances
            )
            means = (
                record.sites.average(each[metric].values) for each in (ours, theirs)
            )
            ends = lost.value - lost.reach, lost.value + lost.reach
            rows.append([everyday(metric)[0], *means, lost.value, *ends])
    short._comparison = rows
    return short
