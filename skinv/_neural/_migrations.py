"""The steps that bring a saved network up to today's file format.

``@migration(Class, to=n)`` runs on loading an instance that was saved in a format below
n, and amends its `state`, the dictionary of its attributes. A network is fitted if its
state holds ``history_``.

`BaseInvariantModel` is the base class of all of skinv's networks, and `_BaseMLP` is the
base class of the multilayer perceptrons among them.
"""

from numbers import Integral

import numpy as np

from .._core._migration import State, migration
from ._base import BaseInvariantModel
from ._mlp import _BaseMLP


@migration(BaseInvariantModel, to=3)
def _add_held_out(state: State) -> None:
    """Add "_held_out", which identifies the rows that early stopping held out.

    It is a pair: the seed of the split, and the fraction of the rows that were never
    trained on. A warm start uses the pair to hold out the same rows again.
    """
    if "history_" not in state:
        return
    # Only a whole-number seed determines which rows were held out. Otherwise a warm
    # start must assume that all rows have been trained on.
    if state["early_stopping"] and isinstance(state["random_state"], Integral):
        random_state = int(state["random_state"])
        unseen_fraction = state["validation_fraction"]
    else:
        random_state = 0
        unseen_fraction = 0.0
    # A fit draws the split's seed from `random_state` in this same way.
    seed = int(np.random.RandomState(random_state).randint(2**31))
    state["_held_out"] = (seed, unseen_fraction)


@migration(_BaseMLP, to=3)
def _add_screening(state: State) -> None:
    """Add the parameter ``screening``, which makes a fit ignore noise columns.

    ``ignored_features_`` lists those columns' positions. An older fit ignored none.
    """
    state["screening"] = "auto"
    if "history_" in state:
        state["ignored_features_"] = np.arange(0)


@migration(_BaseMLP, to=4)
def _add_erasing(state: State) -> None:
    """Add the parameter ``erasing``, with the default that it had in format 4.

    Erasing removes shortcuts from the representation after training. ``erasures_`` has
    an entry for each erased shortcut, and an older fit erased none.
    """
    state["erasing"] = "auto"
    if "history_" in state:
        state["erasures_"] = []


@migration(BaseInvariantModel, to=5)
def _add_label_shift(state: State) -> None:
    """Add the parameter ``label_shift``, and the attributes that came with it.

    An unfitted network gets the default. A fitted network gets None, since it was
    trained without the adjustment.
    """
    state["label_shift"] = "adjust"
    if "history_" in state:
        state["label_shift"] = None
        state["price_"] = None  # the penalty's cost in accuracy was not measured
        # The fit used the weight of the L2 penalty exactly as it was given.
        state["l2_weight_"] = state["l2_weight"]
        # The signature directions reveal the environment, and `transform` projects them
        # out of the representation. An older fit has no such directions. The last
        # layer's weight matrix has one row for each feature of the representation.
        n_features = len(state["coefs_"][-1])
        state["signature_directions_"] = np.empty((0, n_features))


@migration(_BaseMLP, to=5)
def _settle_erasing(state: State) -> None:
    """Replace ``erasing="auto"`` by whether the fit erased anything.

    From format 5 on, the parameter must be True or False.
    """
    if state["erasing"] == "auto":
        state["erasing"] = bool(state.get("erasures_"))
