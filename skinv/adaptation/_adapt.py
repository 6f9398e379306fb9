"""`adapt`, which picks the adapted model that suits a fitted one, and fits it."""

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
from ._rates import AdaptedRate, AdaptedSurvival

_CLASS_BY_TASK = {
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

    With labels, `adapt` recalibrates the model on the scale of its link, such as the
    log-odds. Any number of labels moves the intercept, and 10 or more also change the
    slope. Both are shrunk towards no change, by how much environments are known to
    differ (empirical Bayes). From 40 labels on, it adds a correction by the features if
    that helps on held-out local rows.

    A model of times to an event gets one factor on each hazard instead. A model of
    counts, which has an exposure or ``loss="poisson"``, gets one factor on its rate.

    A `skinv.shortcuts.ShortcutBalancedClassifier` also learns how its shortcut is
    associated with the label here, which needs no labels. Any other step without labels
    is taken only if it clearly helped in a trial on five or more held-out environments.

    Parameters
    ----------
    fitted : classifier, regressor or survival model
        Any model of one target. It is copied, and stays as it is. A model that was
        adapted before starts again from its original, and keeps its site.
    X : array-like, data frame or sparse matrix
        Rows from the new environment, as the model takes them. They should be a fair
        sample: labelling only the doubtful or the positive rows shifts the model.
    y : array-like of shape (n_samples,), default=None
        Their targets, with None or NaN for the rows that have none.
    groups : array-like of shape (n_samples,), or one environment, default=None
        The rows' site, as ``predict`` takes it. At a site that an automatic estimator
        knows, the steps start from its predictions for that site. The adapted model
        warns when it gets rows from another site.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`. The more alike the errors of a
        subject's rows are, the less each of their labels counts (the design effect).
    periods : array-like of shape (n_samples,), default=None
        Each row's batch or month, as numbers, dates, ordered categories, or texts
        such as "week 9". The intercept then follows the recent periods, and intervals
        are for the next period.
    exposure : array-like of shape (n_samples,), default=None
        What each count was counted over, such as years at risk. A regressor that takes
        no exposure itself must predict rates.
    validation : skinv.inspection.Validation, default=None
        A result of `skinv.validate` that holds this model, with the same parameters.
        The result shows how much environments differ. An automatic estimator needs
        none, because it measures that in its own fit. A saved model keeps only a
        summary of the result.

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
    # A model that was adapted before starts again from its original, since the new
    # labels usually include the old ones. `transparent` opens only the wrappers that
    # pass predictions on unchanged: pipelines, searches and frozen estimators.
    transformers, inner = unwrap(fitted, transparent=True)
    if not transformers and isinstance(inner, _BaseAdapted):
        fitted = inner.estimator
        if validation is None:
            validation = inner.validation
        sites = getattr(inner, "adapted_to_", [])
        if groups is None and len(sites) == 1:
            groups = sites[0]

    adapted_class = _choose_class(fitted)
    check_is_fitted(fitted, msg="This %(name)s is not fitted. Fit it before adapt.")

    # Only some of the classes take these arguments.
    options = {}
    if exposure is not None:
        if adapted_class not in (AdaptedRegressor, AdaptedRate):
            raise ValueError("An exposure belongs to counts, which take a regressor.")
        adapted_class = AdaptedRate
        options["exposure"] = exposure
    if periods is not None:
        if adapted_class in (AdaptedRate, AdaptedSurvival):
            raise ValueError(
                f"{adapted_class.__name__} takes no periods. Pass just the recent rows."
            )
        options["periods"] = periods

    adapted = adapted_class(freeze(fitted), validation=validation)
    return adapted.fit(X, y, subjects, groups=groups, **options)


def _choose_class(fitted: object) -> type[_BaseAdapted]:
    """Return the class of adapted model that suits the `fitted` model's task."""
    if isinstance(fitted, BaseEstimator):
        task = estimator_task(fitted)
        if task in _CLASS_BY_TASK:
            return _CLASS_BY_TASK[task]
    raise TypeError(
        "adapt takes a fitted classifier or regressor, or a survival model, but got "
        f"{fitted!r:.80}."
    )
