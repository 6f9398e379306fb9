"""The paper's two figures, which ``skinv reproduce`` draws beside its tables.

Figure 1 shows how the expected labels of the two training environments move during
training. Figure 2 shows sample images of CMNIST and 10CMNIST.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from .._core._types import Floats
from ..inspection import ExpectedLabelsDisplay
from ._store import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The title of each panel of Figure 1, by method and role. A role names the rule by
# which the method's settings were selected.
_PANELS = {
    ("irm", "high-eirs"): "IRM, highest feature EIRS",
    ("irm", "low-eirs"): "IRM, lowest feature EIRS",
    ("leir", "cmnist"): "LEIR",
}
# Vermilion and bluish green, which colour-blind readers can tell apart.
_RED = "#D55E00"
_GREEN = "#009E73"
# The groups of images that have a curve, such as the red digits 0 to 4, and the colour
# to draw each in. The records list the groups in this order.
_STRATA = {"red 0-4": _RED, "red 5-9": _RED, "green 0-4": _GREEN, "green 5-9": _GREEN}
_IMAGES_PER_DIGIT = 5


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to load

    return Figure(figsize=(width, height), layout="constrained")


def plot_curves(records: dict[str, Record]) -> "Figure | None":
    """Draw Figure 1, or return None if no record has a curve.

    `records` has each method's stored results, whose "curves" hold the expected labels
    at a series of epochs. A row's expected label in an environment, E_K, is the mean
    label of that environment's rows with similar features. For each group of images,
    a band spans the mean E_K in one environment and the mean E_K in the other.
    """
    curves = {}
    for (method, role), title in _PANELS.items():
        record = records.get(method, {})
        for curve in record.get("curves", []):
            if curve["role"] == role:
                curves[title] = curve
    if not curves:
        return None
    figure = _new_figure(width=max(8, 3.5 * len(curves)), height=4)  # in inches
    axes = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for ax, (title, curve) in zip(axes, curves.items(), strict=True):
        # Restore the shape (n_epochs, n_groups_of_images, 2 environments).
        expected = np.reshape(curve["expected_labels"], (-1, len(_STRATA), 2))
        display = ExpectedLabelsDisplay(
            curve["epochs"],
            expected,
            list(_STRATA),
            warmup_epochs=curve["warmup_epochs"],
        )
        display.plot(ax, colors=list(_STRATA.values()))
        ax.set(title=title, ylabel="", ylim=(0, 1))
        ax.legend().remove()  # the panels share one legend, which is added below
    axes[0].set_ylabel("Mean expected label, $E_K$")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        title="A band spans the two environments. Invariant features close it.",
    )
    return figure


def plot_datasets(cmnist: Bunch, ten_cmnist: Bunch) -> "Figure":
    """Draw Figure 2: a few images of each digit, from every environment and split."""
    panels = {}
    train = cmnist.train
    for environment in (0, 1):
        rows = train.groups == environment
        panels[f"CMNIST environment {environment}"] = (train.X[rows], train.digit[rows])
    panels["CMNIST test"] = (cmnist.test.X, cmnist.test.digit)
    for split in ("train", "validation", "test"):
        panels[f"10CMNIST {split}"] = (ten_cmnist[split].X, ten_cmnist[split].y)

    figure = _new_figure(width=10, height=3.8)
    axes = figure.subplots(2, 3).flat
    for ax, (title, (X, digits)) in zip(axes, panels.items(), strict=True):
        ax.imshow(_image_grid(X, digits, cmnist.image_shape), interpolation="nearest")
        ax.set_title(title)
        ax.set_axis_off()
    return figure


def _image_grid(
    X: NDArray[np.floating], digits: NDArray[np.integer], shape: tuple[int, int, int]
) -> Floats:
    """Tile the first images of each digit into one RGB picture, a column per digit."""
    n_channels, height, width = shape
    grid = np.zeros((_IMAGES_PER_DIGIT, height, 10, width, n_channels))
    for digit in range(10):
        rows = np.flatnonzero(digits == digit)[:_IMAGES_PER_DIGIT]
        images = X[rows].reshape(-1, *shape)
        grid[: len(rows), :, digit] = np.moveaxis(images, 1, -1)  # channels last
    return grid.reshape(_IMAGES_PER_DIGIT * height, 10 * width, n_channels)
