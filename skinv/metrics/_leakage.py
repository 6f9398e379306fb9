"""`environment_leakage`: how well a classifier recognises a row's environment.

This module reads the user's arguments. The classifier, or probe, is in
`shift/_leakage.py`, where `describe_shift` and the networks use it too.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._core._checks import count_rows
from .._core._sites import Sites
from .._core._types import MatrixLike
from .._inputs import Inputs
from ..preprocessing import _FeatureEncoder
from ..shift._leakage import Leakage


def environment_leakage(
    X: MatrixLike,
    y: ArrayLike | None,
    groups: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    task: str = "auto",
    random_state: int | np.random.RandomState | None = 0,
) -> float:
    """Measure how well the features reveal the environment, beyond what y reveals.

    A probe learns to recognise each environment, and ranks held-out rows. The leakage
    is ``2 * AUC - 1`` for an environment against the rest, among rows with the same
    target, averaged over the environments. It is 0 for guessing and 1 for certainty.
    Features that reveal only the class have no leakage, even if the class shares differ
    between environments.

    The probe is the best of a few ridge regressions. Some are linear, and detect
    differences in the features' means. Others detect differences in spread and shape.
    Another kind of model may find more leakage.

    Parameters
    ----------
    X : array-like, data frame or sparse matrix
        A raw table, pixels or embeddings. The probe sees at most 3,000 rows of the 50
        largest environments, and fewer rows of over 1,000 columns.
    y : array-like of shape (n_samples,) or None
        Classes, numbers or times to an event. None compares all rows with each other.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    subjects : array-like of shape (n_samples,), default=None
        Each row's subject, such as a patient. One row of each is used, so that the
        probe can't recognise a subject. With None, rows that are exact duplicates count
        as one subject.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    random_state : int, RandomState or None, default=0
        Seeds the sample and the folds.

    Returns
    -------
    float
        From 0 to 1. A probe that does worse than guessing gives 0.

    See Also
    --------
    skinv.inspection.describe_shift : Says whether the leakage endangers a model.
    eirs : Measures whether similar rows have similar labels in every environment.

    Examples
    --------
    The first site has few positives, and the second has many.

    >>> import numpy as np
    >>> from skinv.metrics import environment_leakage
    >>> rng = np.random.default_rng(0)
    >>> site = np.arange(3000) % 2
    >>> y = rng.random(3000) < 0.2 + 0.6 * site
    >>> symptom = rng.normal(3 * y).reshape(-1, 1)
    >>> round(environment_leakage(symptom, None, site), 1)
    0.6
    >>> round(environment_leakage(symptom, y, site), 1)
    0.0
    >>> scanner = rng.normal(5 * site).reshape(-1, 1)
    >>> round(environment_leakage(scanner, y, site), 1)
    1.0
    """
    caller = "environment_leakage"
    if X is None or not _FeatureEncoder.reads(X):
        raise ValueError(
            f"{caller} takes X as a table or an array of rows by columns. Reshape a "
            "single column with .reshape(-1, 1), and encode texts or files first."
        )
    n_rows = count_rows(X)
    if y is None:
        labels = None
        sites = Sites.read(groups, n_rows, caller, subjects=subjects)
        # Duplicates must match in X and in the target, for which zeros stand in here.
        sites = sites.with_duplicates(X, np.zeros(n_rows))
    else:
        labels = Inputs(X, y, groups, subjects=subjects).read(
            caller, task, several_outputs=True
        )
        sites = labels.sites.with_duplicates(X, labels.target)
    rng = check_random_state(random_state)
    # Fit the probe, and average its leakage over the environments.
    leakage, standard_error = Leakage.of(X, sites, labels, rng).pooled()
    if np.isfinite(standard_error):
        return leakage

    # The standard error is not finite, which means that no held-out row could be ranked
    # against a row from another environment.
    if y is None:
        raise ValueError(
            f"{caller} has too few rows to hold some out. Pass several rows, of "
            "different subjects, from each environment."
        )
    raise ValueError(
        "Too few rows have the same y in different environments, so what X tells of "
        "the environment can't be told from what it tells of y. Pass more such rows, "
        "or y=None to measure both together."
    )
