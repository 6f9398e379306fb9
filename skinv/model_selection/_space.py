"""What to search over."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.stats import loguniform, uniform
from sklearn.base import BaseEstimator

from .._core._nested import find_model

if TYPE_CHECKING:
    from ..penalties import Penalty


def search_space(penalty: "str | Penalty | None") -> dict[str, Any]:
    """Return the distributions to search for an invariant network with that penalty.

    They suit `skinv.InvariantMLPClassifier` and `skinv.InvariantMLPRegressor`, and
    cover what Eyre et al. search: the width, the L2 weight, the learning rate and,
    under a penalty, its weight, the warm-up and the kernel's width. The ranges may
    improve between releases.

    Parameters
    ----------
    penalty : str, Penalty or None
        The estimator's penalty. The space does not set it.

    Returns
    -------
    dict
        A new one, for ``RandomizedSearchCV``. For a network with an encoder of your
        own, remove ``"hidden_layer_sizes"``.

    See Also
    --------
    EnvironmentSearchCV : Searches this space by default.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from skinv.model_selection import search_space
    >>> sorted(search_space("erm"))
    ['hidden_layer_sizes', 'l2_weight', 'learning_rate']
    >>> sorted(search_space("irm").keys() - search_space("erm").keys())
    ['penalty_weight', 'warmup_epochs']
    """
    from ..penalties._registry import resolve_penalty  # loads torch

    space = {
        "hidden_layer_sizes": [(width,) for width in (64, 96, 128, 192)],
        "l2_weight": loguniform(1e-4, 3e-3),
        "learning_rate": loguniform(1e-3, 5e-3),
    }
    if penalty is not None and (own := resolve_penalty(penalty).search_space()):
        # A share of the epochs, so that it suits any max_epochs.
        space.update(own, warmup_epochs=uniform(0.25, 0.4))
    return space


def space_of(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the space of the one trainable skinv model in or at `estimator`."""
    prefix, model = find_model(estimator, "Pass param_distributions.")
    space = search_space(model.penalty)
    # A linear or a deep model was chosen on purpose, and keeps its depth.
    depth = np.size(getattr(model, "hidden_layer_sizes", ()))
    widths = space.pop("hidden_layer_sizes")
    if depth:
        space["hidden_layer_sizes"] = [sizes * depth for sizes in widths]
    elif hasattr(model, "hidden_layer_sizes"):  # a few weights, each with far to go
        space["learning_rate"] = loguniform(5e-3, 1e-1)
    return {prefix + name: distribution for name, distribution in space.items()}
