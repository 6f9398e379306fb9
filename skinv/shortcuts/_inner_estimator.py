"""The classifier that a `ShortcutBalancedClassifier` trains on its weighted rows.

Two functions make the default networks, for rows with and without balancing weights.
Two more check what a user's own classifier supports. `_FeatureEncoder` turns a raw
table, pixels or embeddings into scaled numbers.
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

    # A network soon memorises the few rows with large weights, and does so sooner if
    # there are many columns for each row. So the L2 weight grows with that ratio. The
    # factor and the two bounds are round numbers.
    l2_weight = np.clip(0.1 * count_columns(X) / count_rows(X), 1e-3, 1e-2)
    network = InvariantMLPClassifier(
        penalty=None,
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

    # "erm" adds no penalty. Unlike None, it takes the environments, which the
    # adjustment for label shift needs.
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
    members = getattr(estimator, "estimators", None)  # of a voting or stacking model
    if members:
        return all(each == "drop" or takes_weights(each) for _, each in members)
    inner = getattr(estimator, "estimator", None)  # of a wrapper, such as a search
    return inner is not None and takes_weights(inner)


def adjusts_for_label_shift(estimator: BaseEstimator) -> bool:
    """Return whether the estimator is a network with an intercept per environment."""
    # `unwrap` finds the model inside any pipeline or search. It gets a clone, because
    # the clone is what will be fitted.
    _, network = unwrap(clone(estimator))
    takes_groups = getattr(network, "penalty", None) is not None
    return takes_groups and getattr(network, "label_shift", None) == "adjust"
