"""Choose the kind of adapted model."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core._nested import unwrap
from .._core._transfer import freeze
from .._core._types import MatrixLike
from .._outcomes import estimator_task
from ._base import _BaseAdapted
from ._estimators import AdaptedClassifier, AdaptedRegressor
from ._factor import AdaptedRate, AdaptedSurvival

_KINDS = {
    "classification": AdaptedClassifier,
    "regression": AdaptedRegressor,
    "counts": AdaptedRate,
    "survival": AdaptedSurvival,
}


def adapt(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    subjects: ArrayLike | None = None,
    periods: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    validation: Any = None,
) -> AdaptedClassifier | AdaptedRegressor | AdaptedRate | AdaptedSurvival:
    """Adjust a fitted model to the one environment that these rows come from.

    The steps act on the model's own scale, such as log-odds or a Poisson model's
    logarithm. With any labels it moves the model's intercept. From 10 labels on it also
    rescales the predictions (the slope), and from 40 on it adds a correction by the
    features, if that helps on held-out local rows.

    A model of times to an event, or of counts with an exposure or under
    ``loss="poisson"``, gets one factor on each hazard, or on its rate.

    A `skinv.shortcuts.ShortcutBalancedClassifier` also learns how its shortcut is
    linked to the label here, which needs no labels. Any other step without labels is
    taken only if it clearly helped in at least five held-out environments.

    Parameters
    ----------
    fitted : classifier, regressor or survival model
        Of any kind, and of one target. It is copied, and stays as it is. One that was
        adapted before starts again from its original, and keeps its site.
    X : array-like, data frame or sparse matrix
        Rows from the new environment, as the model takes them. They should be a fair
        sample: labelling only the doubtful or the positive rows shifts the model.
    y : array-like of shape (n_samples,), default=None
        Their targets, with None or NaN for the rows that have none.
    groups : array-like of shape (n_samples,), or one environment, default=None
        The rows' site, as ``predict`` takes it. At a site that an automatic estimator
        knows, the steps start from its predictions for that site. The adapted model
        warns when it gets rows from another.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`. One subject's labels count for
        less, the more alike their errors are.
    periods : array-like of shape (n_samples,), default=None
        Each row's batch or month, as numbers, dates, ordered categories, or texts
        such as "week 9". The level then follows the recent ones, and intervals are
        for the next.
    exposure : array-like of shape (n_samples,), default=None
        What each count was counted over. A regressor that takes none must give rates.
    validation : skinv.inspection.Validation, default=None
        A result of `skinv.validate` that holds this model, with the same parameters.
        It tells how much environments differ, which the automatic estimators know
        themselves. A saved model keeps only a summary of it.

    Returns
    -------
    AdaptedClassifier, AdaptedRegressor, AdaptedRate or AdaptedSurvival
        Fitted. Its ``adaptation_`` says what was changed, and why.

    See Also
    --------
    skinv.adaptation.Adaptation : The record of what was changed.
    validate : Measures how much environments differ.

    References
    ----------
    Steyerberg et al., "Validation and updating of predictive logistic regression
    models", Statistics in Medicine 23, 2004.

    Eastwood et al., "Spuriosity didn't kill the classifier: using invariant predictions
    to harness spurious features", NeurIPS 2023.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from skinv import adapt
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = Ridge().fit(X[:200], X[:200, 0])
    >>> local = adapt(model, X[200:220], X[200:220, 0] + 5)  # a site that runs higher
    >>> local.adaptation_.steps, round(local.score(X[220:], X[220:, 0] + 5), 1)
    (['intercept', 'slope'], 1.0)
    """
    steps, inner = unwrap(fitted, transparent=True)
    if not steps and isinstance(inner, _BaseAdapted):
        fitted = inner.estimator
        validation = validation or inner.validation
        sites = getattr(inner, "adapted_to_", [])
        if groups is None and len(sites) == 1:
            groups = sites[0]
    kind = isinstance(fitted, BaseEstimator) and _KINDS.get(estimator_task(fitted))
    if not kind:
        raise TypeError(
            "adapt takes a fitted classifier or regressor, or a survival model, but "
            f"got {fitted!r:.80}."
        )
    check_is_fitted(fitted, msg="This %(name)s is not fitted. Fit it before adapt.")
    if exposure is not None:
        if kind not in (AdaptedRegressor, AdaptedRate):
            raise ValueError("An exposure belongs to counts, which take a regressor.")
        kind = AdaptedRate
    if periods is not None and kind in (AdaptedRate, AdaptedSurvival):
        raise ValueError(
            f"{kind.__name__} takes no periods. Pass just the recent rows."
        )
    given = {"periods": periods, "exposure": exposure, "groups": groups}
    given = {name: value for name, value in given.items() if value is not None}
    return kind(freeze(fitted), validation=validation).fit(X, y, subjects, **given)
