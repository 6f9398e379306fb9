"""The default distributions of an invariant network's parameters, for a search.

`search_space` is public. `EnvironmentSearchCV` calls `default_space`, which adapts that
space to the network that the search was given. An *invariant network* is one of skinv's
neural networks, which train with a penalty.
"""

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
    under a penalty, the penalty's weight, the warm-up and the width of any kernel that
    the penalty uses. The ranges may improve between releases.

    Parameters
    ----------
    penalty : str, Penalty or None
        The estimator's penalty. The space does not set it.

    Returns
    -------
    dict
        A new dictionary of distributions by parameter, as ``RandomizedSearchCV`` takes
        it. For a network with an encoder of your own, remove ``"hidden_layer_sizes"``.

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

    # Every range here is chosen by judgement: a wider range suits more data sets, but
    # wastes more of a search's few candidates.
    space = {
        "hidden_layer_sizes": [(width,) for width in (64, 96, 128, 192)],
        "l2_weight": loguniform(1e-4, 3e-3),
        "learning_rate": loguniform(1e-3, 5e-3),
    }
    if penalty is None:
        return space
    penalty_space = resolve_penalty(penalty).search_space()
    if penalty_space:  # it is empty for "erm", which has nothing to warm up
        space.update(penalty_space)
        # The warm-up takes from 25% to 65% of the epochs. It is given as a share, so
        # that it suits any max_epochs.
        space["warmup_epochs"] = uniform(loc=0.25, scale=0.4)
    return space


def default_space(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the space of the one invariant network that `estimator` is or holds.

    In a pipeline, the parameters' names get the prefix of the network's step.
    """
    # The text ends the error message if there is no such network, or more than one.
    prefix, model = find_model(estimator, "Pass param_distributions.")
    space = search_space(model.penalty)
    one_layer_sizes = space.pop("hidden_layer_sizes")
    # A network with the user's own encoder has no layer sizes to search over.
    if hasattr(model, "hidden_layer_sizes"):
        # The user chose the depth on purpose, so only the width varies.
        depth = np.size(model.hidden_layer_sizes)
        if depth > 0:
            space["hidden_layer_sizes"] = [sizes * depth for sizes in one_layer_sizes]
        else:
            # Without a hidden layer the model is linear. Each of its few weights must
            # move far from its initial value, which takes a higher learning rate.
            space["learning_rate"] = loguniform(5e-3, 1e-1)
    return {prefix + name: distribution for name, distribution in space.items()}
