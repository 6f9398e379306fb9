"""The methods of ``skinv reproduce``, and its presets: budgets and search ranges.

`reproduce` runs a random search for each method. A *draw* is one random choice of a
network's settings, and the selected draw is then trained again on several seeds.

A *method* is the name of a penalty, or one of four other names. "scratch" learns
10CMNIST without transfer, and "leir-transfer" is LEIR tuned for transfer. "balanced"
and "eraser" are `ShortcutBalancedClassifier` and `ShortcutEraser`. docs/reproduce.md
says where the ranges come from.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform

from ..model_selection import search_space
from ..penalties._registry import PENALTIES, resolve_penalty
from ._tuned import Settings

# The penalties that the paper compares. `PENALTIES` has all that skinv offers.
PAPER_PENALTIES = ("leir", "irm", "erm", "mmd-rep", "mmd-logit", "clove")
# The methods that have no search.
UNTUNED = ("balanced", "eraser")
PAPER_METHODS = (*PAPER_PENALTIES, "scratch")
METHODS = (
    *PAPER_METHODS,
    "leir-transfer",
    *(name for name in PENALTIES if name not in PAPER_PENALTIES),
    *UNTUNED,
)
_GAUSSIAN_KERNEL_PENALTIES = ("leir", "mmd-rep", "mmd-logit")
# `search_space` gives skinv's usual ranges for a penalty, and these override them. The
# usual ranges include small weights, which suit real tables but are too weak against
# CMNIST's colour.
_CMNIST_RANGES = {
    "leir": {"penalty_weight": loguniform(1e2, 1e4)},
    "irm": {"penalty_weight": loguniform(1e2, 1e6)},
    "ib-irm": {"penalty_weight": loguniform(1e2, 1e6)},
    "vrex": {"penalty_weight": loguniform(1e2, 1e6)},
}


def _penalty_of(method: str) -> str | None:
    if method == "scratch":
        return None
    if method == "leir-transfer":
        return "leir"
    return method


@dataclass(frozen=True, kw_only=True)
class Preset:
    """How much a reproduction searches and trains, and on which data."""

    source: str  # "mnist" or scikit-learn's "digits", as in `make_cmnist`
    methods: tuple[str, ...]
    n_draws: int  # the random settings that each method's search tries
    n_epochs: int
    n_seeds: int  # the seeds on which the selected settings are trained again
    n_headline_seeds: int  # the number of seeds for the main comparison, LEIR with IRM
    batch_size: int = 10_000  # as in the paper
    probe_epochs: int = 100  # for the probe that learns 10CMNIST, as in the paper
    max_rows: int | None = None  # the most rows to use of each split, or None for all
    # Whether to train as the paper's appendix D says, with a constant learning rate and
    # exact penalties, instead of with skinv's faster defaults.
    follows_paper: bool = False

    def settings(self, method: str) -> Settings:
        """Return the settings that all draws of a method share."""
        settings: Settings = {
            "penalty": _penalty_of(method),
            "max_epochs": self.n_epochs,
            "batch_size": self.batch_size,
        }
        if method == "leir-transfer":
            settings["encoder_bias"] = False
            # This method relies on a strong L2 term, which needs more epochs to shrink
            # the weights that respond to colour.
            settings["max_epochs"] = 2 * self.n_epochs
        elif self.follows_paper:
            settings["learning_rate_schedule"] = "constant"
            if method in _GAUSSIAN_KERNEL_PENALTIES:
                # Compute the penalty exactly, instead of estimating it from a sample.
                settings["penalty__n_queries"] = None
            if method == "leir":
                settings["penalty__gram_weight"] = 0.01
        else:
            settings["encoder_bias"] = False
        return settings

    def space(self, method: str) -> dict[str, Any]:
        """Return the distributions or lists from which the other settings are drawn."""
        if method == "leir-transfer":
            return _transfer_space()
        if self.follows_paper:
            return _paper_space(method)
        return search_space(_penalty_of(method)) | _CMNIST_RANGES.get(method, {})


def _paper_space(method: str) -> dict[str, Any]:
    """Return the ranges published with IRM, since the paper gives none."""
    space = {
        # One hidden layer, whose width is log-uniform from 64 to 512.
        "hidden_layer_sizes": [(int(2**x),) for x in np.linspace(6, 9, 301)],
        "l2_weight": loguniform(1e-5, 1e-2),
        "learning_rate": loguniform(10**-3.5, 10**-2.5),
    }
    if method in ("erm", "scratch"):
        return space
    space["warmup_epochs"] = randint(50, 251)
    if method not in PAPER_PENALTIES:
        own_ranges = resolve_penalty(method).search_space()
        return space | own_ranges | _CMNIST_RANGES.get(method, {})
    space["penalty_weight"] = loguniform(1e2, 1e6)
    if method in _GAUSSIAN_KERNEL_PENALTIES:
        space["penalty__gamma"] = loguniform(1e-2, 1e1)
    return space


def _transfer_space() -> dict[str, Any]:
    """Return the ranges in which LEIR's features transfer best, from pilot runs.

    Settings in these ranges lose some accuracy on CMNIST itself.
    """
    return {
        "hidden_layer_sizes": [(96,), (128,)],
        "l2_weight": loguniform(6e-3, 2e-2),
        "learning_rate": loguniform(8e-4, 1.6e-3),
        "warmup_epochs": uniform(0.03, 0.07),  # a share of the epochs, from 3% to 10%
        "penalty_weight": loguniform(80, 400),
        "penalty__gamma": loguniform(0.07, 0.25),
        "penalty__gram_weight": loguniform(0.1, 0.5),
    }


PRESETS = {
    # This preset only shows that the command runs, in about a minute.
    "quick": Preset(
        source="digits",
        methods=(*PAPER_METHODS, "leir-transfer", *UNTUNED),
        n_draws=2,
        n_epochs=20,
        n_seeds=2,
        n_headline_seeds=2,
        batch_size=1000,
        probe_epochs=50,
        max_rows=2000,
    ),
    # This preset takes about an hour and a half on two cores.
    "cpu": Preset(
        source="mnist",
        methods=METHODS,
        n_draws=16,
        n_epochs=70,
        n_seeds=5,
        n_headline_seeds=10,
    ),
    # The budget of the paper's appendix D, which needs a GPU.
    "paper": Preset(
        source="mnist",
        methods=PAPER_METHODS,
        n_draws=50,
        n_epochs=301,
        n_seeds=10,
        n_headline_seeds=10,
        follows_paper=True,
    ),
}
