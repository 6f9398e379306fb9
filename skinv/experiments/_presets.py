"""The budgets and search ranges of ``skinv reproduce``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform

from ..model_selection import search_space
from ..penalties._registry import PENALTIES, resolve_penalty
from ._tuned import Settings

PAPER_PENALTIES = ("leir", "irm", "erm", "mmd-rep", "mmd-logit", "clove")
UNTUNED = ("balanced", "eraser")
PAPER_METHODS = (*PAPER_PENALTIES, "scratch")
METHODS = (
    *PAPER_METHODS,
    "leir-transfer",
    *(name for name in PENALTIES if name not in PAPER_PENALTIES),
    *UNTUNED,
)
_GAUSSIAN_KERNELS = ("leir", "mmd-rep", "mmd-logit")
# The usual ranges reach down to what real tables want, which is wasted on colour.
_STRONG = {
    method: {"penalty_weight": loguniform(1e2, 1e4 if method == "leir" else 1e6)}
    for method in ("leir", "irm", "ib-irm", "vrex")
}


def _penalty_of(method: str) -> str | None:
    return {"scratch": None, "leir-transfer": "leir"}.get(method, method)


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    source: str
    methods: tuple[str, ...]
    n_draws: int
    n_epochs: int
    n_seeds: int
    n_headline_seeds: int  # for LEIR and IRM
    batch_size: int = 10_000
    probe_epochs: int = 100
    max_rows: int | None = None
    follows_paper: bool = False

    def settings(self, method: str) -> Settings:
        """Return what all draws of a method share."""
        settings: Settings = {
            "penalty": _penalty_of(method),
            "max_epochs": self.n_epochs,
            "batch_size": self.batch_size,
        }
        if method == "leir-transfer":  # strong L2 takes longer to clean the weights
            return {**settings, "encoder_bias": False, "max_epochs": 2 * self.n_epochs}
        if not self.follows_paper:
            return {**settings, "encoder_bias": False}
        settings["learning_rate_schedule"] = "constant"
        if method in _GAUSSIAN_KERNELS:
            settings["penalty__n_queries"] = None
        if method == "leir":
            settings["penalty__gram_weight"] = 0.01
        return settings

    def space(self, method: str) -> dict[str, Any]:
        if method == "leir-transfer":
            return _transfer_space()
        if self.follows_paper:
            return _paper_space(method)
        return search_space(_penalty_of(method)) | _STRONG.get(method, {})


def _paper_space(method: str) -> dict[str, Any]:
    """Return the ranges published with IRM, since the paper gives none."""
    space = {
        "hidden_layer_sizes": [(int(2**x),) for x in np.linspace(6, 9, 301)],
        "l2_weight": loguniform(1e-5, 1e-2),
        "learning_rate": loguniform(10**-3.5, 10**-2.5),
    }
    if method in ("erm", "scratch"):
        return space
    space["warmup_epochs"] = randint(50, 251)
    if method not in PAPER_PENALTIES:
        return space | resolve_penalty(method).search_space() | _STRONG.get(method, {})
    space["penalty_weight"] = loguniform(1e2, 1e6)
    if method in _GAUSSIAN_KERNELS:
        space["penalty__gamma"] = loguniform(1e-2, 1e1)
    return space


def _transfer_space() -> dict[str, Any]:
    """Return LEIR's ranges where features transfer, at some cost on CMNIST."""
    return {
        "hidden_layer_sizes": [(96,), (128,)],
        "l2_weight": loguniform(6e-3, 2e-2),
        "learning_rate": loguniform(8e-4, 1.6e-3),
        "warmup_epochs": uniform(0.03, 0.07),
        "penalty_weight": loguniform(80, 400),
        "penalty__gamma": loguniform(0.07, 0.25),
        "penalty__gram_weight": loguniform(0.1, 0.5),
    }


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            name="quick",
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
        Preset(
            name="cpu",
            source="mnist",
            methods=METHODS,
            n_draws=16,
            n_epochs=70,
            n_seeds=5,
            n_headline_seeds=10,
        ),
        Preset(
            name="paper",
            source="mnist",
            methods=PAPER_METHODS,
            n_draws=50,
            n_epochs=301,
            n_seeds=10,
            n_headline_seeds=10,
            follows_paper=True,
        ),
    )
}
