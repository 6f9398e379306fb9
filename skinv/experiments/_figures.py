"""The paper's two figures, which ``skinv reproduce`` draws beside its tables.

Figure 1 shows how the expected labels of the two training environments move during
training. Figure 2 shows sample images of CMNIST and 10CMNIST.

A `Record` is the dict of one method's results, as stored in a JSON file. The *features*
are the representation that a network has learned, and not the images' pixels.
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

# The title of each panel of Figure 1, by method and role. A random search tries many
# hyperparameter settings for each method, and a role names the rule that picks one:
# - "cmnist" picks the most accurate setting on CMNIST, judged by the lower of its
#   training accuracy and its test accuracy.
# - "high-eirs" and "low-eirs" pick among the settings that are nearly that accurate.
#   They take the setting whose features have the highest EIRS (the least invariant) and
#   the lowest EIRS (the most invariant). "Feature EIRS" is the EIRS of the features, as
#   opposed to that of the network's outputs.
_PANELS = {
    ("irm", "high-eirs"): "IRM, highest feature EIRS",
    ("irm", "low-eirs"): "IRM, lowest feature EIRS",
    ("leir", "cmnist"): "LEIR",
}
# Vermilion and bluish green, which colour-blind readers can tell apart.
_RED = "#D55E00"
_GREEN = "#009E73"
# Figure 1 divides the images into four groups by their colour and digit, such as the
# red digits 0 to 4, and draws a band for each group. This maps each group's name to its
# band's colour. The records list the groups in this order.
_COLOUR_OF_GROUP = {
    "red 0-4": _RED,
    "red 5-9": _RED,
    "green 0-4": _GREEN,
    "green 5-9": _GREEN,
}
_IMAGES_PER_DIGIT = 5


def _new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to load

    return Figure(figsize=(width, height), layout="constrained")


def plot_curves(records: dict[str, Record]) -> "Figure | None":
    """Draw Figure 1, or return None if no record has a curve.

    `records` has each method's record, by the method's name. A record's "curves" are
    dicts with a "role", the "epochs" at which the network was measured, the
    "expected_labels" at those epochs, and the "warmup_epochs" without the penalty.

    A row's expected label in an environment is a weighted mean of that environment's
    labels. It is written E_K, where K is the kernel that gives more weight to rows with
    more similar features. For each group of images, a band spans the mean E_K in one
    environment and the mean E_K in the other.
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
        expected = np.reshape(curve["expected_labels"], (-1, len(_COLOUR_OF_GROUP), 2))
        display = ExpectedLabelsDisplay(
            curve["epochs"],
            expected,
            list(_COLOUR_OF_GROUP),
            warmup_epochs=curve["warmup_epochs"],
        )
        display.plot(ax, colors=list(_COLOUR_OF_GROUP.values()))
        ax.set(title=title, ylabel="", ylim=(0, 1))
        ax.legend().remove()  # the panels share one legend, which is added below
    axes[0].set_ylabel("Mean expected label, $E_K$")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,  # enough to keep the legend on one line
        frameon=False,
        title="A band spans the two environments. Invariant features close it.",
    )
    return figure


def plot_datasets(cmnist: Bunch, ten_cmnist: Bunch) -> "Figure":
    """Draw Figure 2: a few images of each digit, from every environment and split.

    Both data sets hold a Bunch for each split, whose `X` has a flattened image in each
    row. CMNIST has each image's digit in `digit`, because its `y` has only two classes.
    10CMNIST has the digit in `y`.
    """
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
    # The axes are: the image's row in the grid, the pixel's row in the image, the digit
    # (the image's column in the grid), the pixel's column, and the colour channel. In
    # this order, one reshape merges the two kinds of row and the two kinds of column.
    grid = np.zeros((_IMAGES_PER_DIGIT, height, 10, width, n_channels))
    for digit in range(10):
        rows = np.flatnonzero(digits == digit)[:_IMAGES_PER_DIGIT]
        images = X[rows].reshape(-1, *shape)
        grid[: len(rows), :, digit] = np.moveaxis(images, 1, -1)  # channels last
    return grid.reshape(_IMAGES_PER_DIGIT * height, 10 * width, n_channels)
