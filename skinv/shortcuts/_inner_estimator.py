"""The classifier that a `ShortcutBalancedClassifier` trains on its weighted rows.

Here are the two default networks, and the questions that are asked of a user's own.
"""

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from .._core._checks import count_columns, count_rows
from .._core._nested import unwrap
from .._core._types import MatrixLike
from ..preprocessing import _FeatureEncoder

Seed = int | np.random.RandomState | None


def default_estimator(X: MatrixLike, seed: Seed, device: str = "auto") -> Pipeline:
    """Return a network for rows that are weighted against shortcuts."""
    from .._neural import InvariantMLPClassifier  # loads torch

    # The few rows with large weights are soon memorised, and the sooner the more
    # columns there are for each row. So the penalty grows with that ratio, between
    # round bounds.
    l2_weight = np.clip(0.1 * count_columns(X) / count_rows(X), 1e-3, 1e-2)
    network = InvariantMLPClassifier(
        None,
        l2_weight=float(l2_weight),
        early_stopping=True,
        screening=True,
        device=device,
        random_state=seed,
    )
    return make_pipeline(_FeatureEncoder(), network)


def unweighted_estimator(
    label_shift: str | None, seed: Seed, *, is_table: bool
) -> Pipeline:
    """Return a network for data from which no shortcut is removed."""
    from .._neural import InvariantMLPClassifier  # loads torch

    # "erm" has no penalty, but takes the environments, which label shift needs.
    network = InvariantMLPClassifier("erm", label_shift=label_shift, random_state=seed)
    if is_table:
        network.set_params(early_stopping=True, screening=True)
        return make_pipeline(_FeatureEncoder(), network)
    # The encoder scales pixels and embeddings by their range, but the network's
    # automatic L2 weight suits a standard deviation of 1.
    return make_pipeline(_FeatureEncoder(), StandardScaler(), network)


def takes_weights(estimator: BaseEstimator) -> bool:
    """Tell whether ``sample_weight`` would reach the model, through any wrappers."""
    if isinstance(estimator, Pipeline):
        return takes_weights(estimator[-1])
    if has_fit_parameter(estimator, "sample_weight"):
        return True
    members = getattr(estimator, "estimators", None)  # that vote, or are stacked
    if members:
        return all(each == "drop" or takes_weights(each) for _, each in members)
    inner = getattr(estimator, "estimator", None)  # of a search, say
    return inner is not None and takes_weights(inner)


def adjusts_for_label_shift(estimator: BaseEstimator) -> bool:
    """Tell whether it is a network that gives each environment its own intercept."""
    _, network = unwrap(clone(estimator))  # a clone, as that is what will be fitted
    takes_groups = getattr(network, "penalty", None) is not None
    return takes_groups and getattr(network, "label_shift", None) == "adjust"
