"""The paper's two figures."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import Bunch

from ..inspection import ExpectedLabelsDisplay
from ._protocol import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {
    ("irm", "high-eirs"): "IRM, highest feature EIRS",
    ("irm", "low-eirs"): "IRM, lowest feature EIRS",
    ("leir", "cmnist"): "LEIR",
}
# Vermilion and bluish green, which colour-blind readers can tell apart.
_RED, _GREEN = "#D55E00", "#009E73"
_STRATA = {"red 0-4": _RED, "red 5-9": _RED, "green 0-4": _GREEN, "green 5-9": _GREEN}


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to load

    return Figure(figsize=(width, height), layout="constrained")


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
        ExpectedLabelsDisplay(
            curve["epochs"],
            np.reshape(curve["expected_labels"], (-1, len(_STRATA), 2)),
            list(_STRATA),
            warmup_epochs=curve["warmup_epochs"],
        ).plot(ax, colors=list(_STRATA.values()))
        ax.set(title=title, ylabel="", ylim=(0, 1))
        ax.legend().remove()
    axes[0].set_ylabel("Mean expected label, $E_K$")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        title="A band spans the two environments. Invariant features close it.",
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
