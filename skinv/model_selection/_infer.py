"""`infer_environments`, for users whose rows have no environment labels.

The method is environment inference for invariant learning (EIIL; Creager, Jacobsen and
Zemel 2021), solved in closed form.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._core._checks import check_labels, count_rows, native_labels
from .._core._text import format_names
from .._core._types import Floats, MatrixLike
from .._outcomes import read_target


def infer_environments(
    reference: BaseEstimator, X: MatrixLike, y: ArrayLike
) -> NDArray[np.int64]:
    """Make up two environments for rows that have none, from a model's errors.

    This is environment inference for invariant learning (EIIL). For two classes, it
    separates the rows that a reference model gets right from those that it gets wrong.

    In general, each row has a derivative g of its loss with respect to a factor that
    multiplies the reference's output. The penalty `skinv.penalties.IRM` squares the
    mean of g in each environment. EIIL assigns the rows so as to maximise that penalty,
    with each environment weighted by the square of its size: the sum over the two of
    (sum of g)^2. Its maximum lies at the split by the sign of g, so no optimiser is
    needed.

    The result reveals a shortcut only if the reference relies on it, so train the
    reference briefly or with strong regularisation. The environments depend on the
    labels: don't use these environments to evaluate a model.

    Parameters
    ----------
    reference : fitted estimator
        A classifier with ``predict_proba``, or a regressor.
    X, y : array-like
        The rows to split.

    Returns
    -------
    ndarray of shape (n_samples,)
        ``groups``: 1 where a more confident reference would do worse, 0 elsewhere.

    See Also
    --------
    skinv.InvariantMLPClassifier : Takes the result as ``groups``.
    skinv.penalties.IRM : The penalty that the split maximises.

    References
    ----------
    Creager, Jacobsen and Zemel, "Environment inference for invariant learning", ICML
    2021.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.model_selection import infer_environments
    >>> X, y, _ = make_spurious_classification(spurious_flips=[0.1], random_state=0)
    >>> stump = DecisionTreeClassifier(max_depth=1).fit(X, y)
    >>> groups = infer_environments(stump, X, y)
    >>> bool((groups == ((X[:, -1] > 0) != y)).all())  # where the shortcut misleads
    True
    """
    check_is_fitted(reference)
    if is_classifier(reference):
        derivatives = _log_loss_derivatives(reference, X, y)
    else:
        derivatives = _squared_error_derivatives(reference, X, y)
    groups = (derivatives > 0).astype(np.int64)
    if groups.min() == groups.max():
        raise ValueError(
            "Every row falls into one environment, as the reference fits all of them "
            "or none. Use a reference that makes some mistakes: train it for fewer "
            "epochs, or with more regularisation."
        )
    return groups


def _log_loss_derivatives(
    reference: BaseEstimator, X: MatrixLike, y: ArrayLike
) -> Floats:
    """Return each row's derivative of the log loss by a factor on its logits, at 1.

    With logits z and probabilities p, the derivative is the dot product of z with
    p - one_hot(y).
    """
    if not hasattr(reference, "predict_proba"):
        raise TypeError(
            f"{type(reference).__name__} has no predict_proba. Use a probabilistic "
            "classifier as the reference."
        )
    labels = native_labels(check_labels(y, "y", count_rows(X)))
    one_hot = labels[:, None] == reference.classes_
    unknown = np.unique(labels[~one_hot.any(axis=1)])
    if len(unknown) > 0:
        raise ValueError(
            f"y has classes that the reference does not know: {format_names(unknown)}. "
            "Fit it on the same task."
        )
    probabilities = reference.predict_proba(X).astype(np.float64)
    # Log-probabilities differ from the logits by a constant in each row. That cancels,
    # as p - one_hot(y) sums to 0.
    logits = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
    return (logits * (probabilities - one_hot)).sum(axis=1)


def _squared_error_derivatives(
    reference: BaseEstimator, X: MatrixLike, y: ArrayLike
) -> Floats:
    """Return each row's derivative of the squared error by a factor on its prediction.

    With predictions z, the derivative is the dot product z . (z - y), up to a constant
    factor. Both z and y are standardised first, as skinv's regressors train on a
    standardised target.
    """
    # `several` allows a target with several columns.
    outcome, target = read_target(y, count_rows(X), "regression", several=True)
    targets = outcome.columns(target)  # of shape (n_samples, n_targets)
    predictions = np.asarray(reference.predict(X)).reshape(targets.shape)
    variances = targets.var(axis=0)
    products = (predictions - targets.mean(axis=0)) * (predictions - targets)
    divisors = np.where(variances > 0, variances, 1)  # a constant target is not scaled
    return (products / divisors).sum(axis=1)
