"""The paper's two figures."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import Bunch

from .._optional import require
from ._protocol import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {
    ("irm", "high-eirs"): "IRM, highest feature EIRS",
    ("irm", "low-eirs"): "IRM, lowest feature EIRS",
    ("leir", "cmnist"): "LEIR",
}
# Vermilion and bluish green, which colour-blind readers can tell apart.
_COLORS = {"red": "#D55E00", "green": "#009E73"}
_STYLES = {"0-4": "-", "5-9": "--"}


def _new_figure(width: float, height: float) -> "Figure":
    module = require("matplotlib.figure", "plot", "Drawing the figures")
    return module.Figure(figsize=(width, height), layout="constrained")


def plot_curves(records: dict[str, Record]) -> "Figure | None":
    """Draw E_K by colour, digit class and environment over training."""
    curves = {
        title: curve
        for (method, role), title in _PANELS.items()
        for curve in records.get(method, {}).get("curves", [])
        if curve["role"] == role
    }
    if not curves:
        return None
    figure = _new_figure(max(8, 3.5 * len(curves)), 4)
    axes = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for ax, (title, curve) in zip(axes, curves.items(), strict=True):
        means = np.reshape(curve["expected_labels"], (-1, 2, 2, 2))
        ax.axvspan(0, curve["warmup_epochs"], color="0.93", label="warm-up")
        for i, (name, color) in enumerate(_COLORS.items()):
            for j, (digits, style) in enumerate(_STYLES.items()):
                first, second = means[:, i, j].T
                label = f"{name} {digits}"
                ax.plot(curve["epochs"], first, style, color=color, label=label)
                ax.plot(curve["epochs"], second, style, color=color, alpha=0.4)
                ax.fill_between(
                    curve["epochs"], first, second, color=color, alpha=0.1, lw=0
                )
        ax.set(title=title, xlabel="Epoch", ylim=(0, 1), xlim=(0, curve["epochs"][-1]))
    axes[0].set_ylabel("Mean expected label, $E_K$")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        title="Dark: environment 0. Light: environment 1. Invariance closes the gap.",
    )
    return figure


def plot_datasets(cmnist: Bunch, ten: Bunch) -> "Figure":
    """Draw a few digits of every environment and part, in the order of their class."""
    train, test = cmnist.train, cmnist.test
    panels = {
        "CMNIST environment 0": (train.X, train.digit, train.groups == 0),
        "CMNIST environment 1": (train.X, train.digit, train.groups == 1),
        "CMNIST test": (test.X, test.digit, True),
        **{
            f"10CMNIST {part}": (ten[part].X, ten[part].y, True)
            for part in ("train", "validation", "test")
        },
    }
    _, height, width = cmnist.image_shape
    figure = _new_figure(10, 3.8)
    for ax, (title, (X, digits, mask)) in zip(
        figure.subplots(2, 3).flat, panels.items(), strict=True
    ):
        grid = np.zeros((5, height, 10, width, 3))
        for digit in range(10):
            images = X[np.flatnonzero(mask & (digits == digit))[:5]]
            grid[: len(images), :, digit] = np.moveaxis(
                images.reshape(-1, 3, height, width), 1, -1
            )
        ax.imshow(grid.reshape(5 * height, 10 * width, 3), interpolation="nearest")
        ax.set_title(title)
        ax.set_axis_off()
    return figure
