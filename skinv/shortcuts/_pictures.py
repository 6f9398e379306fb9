"""The two plots of a `ShortcutReport`.

The first plot has each shortcut's correlation with the target, by environment. The
second is a *mosaic*, for rows that are images. A shortcut's direction has one value for
each pixel, so it can be shown as an image too. The mosaic shows it beside the rows with
the shortcut's lowest values (its low end) and highest values (its high end).

`new_axes` makes a figure unless the user passed axes. `legible` adds fonts for any
letters that the default font lacks, and `plain` keeps a name from being read as markup.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._core._types import Floats, MatrixLike
from .._reporting._noun import Noun
from .._reporting._plotting import PALETTE, legend_beside, legible, new_axes, plain
from .._reporting._report import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The names of more environments would not fit on one screen.
MAX_DRAWN_ENVIRONMENTS = 40
# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
# One of matplotlib's markers for each shortcut. The search keeps five at most.
_MARKERS = "os^Dv"
# The white lines of a mosaic get a pixel wider for this many pixels of tile height.
_PIXELS_PER_BORDER_PIXEL = 30
_FIGURE_WIDTH = 7.2  # in inches


def read_image_shape(
    image_shape: ArrayLike | None, X: MatrixLike
) -> tuple[int, ...] | None:
    """Return the checked ``image_shape``, or X's own if its rows are images."""
    row_shape = tuple(X.shape[1:]) if hasattr(X, "shape") else np.shape(X[0])
    if image_shape is None:
        return row_shape if _is_image(row_shape) else None
    shape = tuple(np.ravel(image_shape).tolist())
    if not _is_image(shape) or np.prod(shape) != np.prod(row_shape):
        raise ValueError(
            f"image_shape={shape} does not describe X's rows of {np.prod(row_shape)} "
            "values. Pass (height, width), with 1, 3 or 4 channels before or after."
        )
    return shape


def _is_image(shape: tuple[int, ...]) -> bool:
    """Return whether a shape is (height, width), with or without channels."""
    if len(shape) == 3:
        return shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS
    return len(shape) == 2


def make_mosaic(direction: Floats, examples: Floats, shape: tuple[int, ...]) -> Floats:
    """Return one RGB image with two strips of tiles, for the low end and the high end.

    `examples` has the flattened rows of the low end, and then as many rows of the high
    end. `shape` is that of one image. Each strip's first tile shows the direction: the
    pixels that grow brighter towards that end of the shortcut.
    """
    # Separate the two ends, and scale the pixels to lie from 0 to 1.
    examples = examples.reshape(2, len(examples) // 2, -1)
    examples = np.nan_to_num(examples, posinf=0, neginf=0)
    examples = examples - examples.min()
    if examples.max() > 0:
        examples /= examples.max()
    brighter = np.array([-direction, direction]).clip(0) / np.abs(direction).max()

    # Bring the tiles into the shape (strips, tiles, height, width, RGB).
    tiles = np.concatenate([brighter[:, None], examples], axis=1)
    tiles = tiles.reshape(2, -1, *shape)
    if len(shape) == 2:
        tiles = tiles[..., None]
    elif shape[2] not in _CHANNEL_COUNTS:  # the channels come first
        tiles = np.moveaxis(tiles, 2, -1)
    # Drop any alpha channel, and repeat a grey channel three times.
    tiles = np.broadcast_to(tiles[..., :3], (*tiles.shape[:-1], 3))

    # Add a white line below each tile, and another to its right.
    border = (0, 1 + tiles.shape[2] // _PIXELS_PER_BORDER_PIXEL)
    framed = np.pad(tiles, [(0, 0), (0, 0), border, border, (0, 0)], constant_values=1)
    return np.vstack([np.hstack(strip) for strip in framed]).astype(np.float32)


def draw_mosaic(
    mosaic: Floats, ax: "Axes | None", title: str = "direction, then example rows"
) -> "Axes":
    """Draw an image from `make_mosaic`, and name its two strips."""
    ax = new_axes(ax, (_FIGURE_WIDTH, 2.6))
    ax.imshow(mosaic, interpolation="nearest")
    strip_height = len(mosaic) / 2
    ax.set_yticks([0.5 * strip_height, 1.5 * strip_height], ["low end", "high end"])
    ax.set_xticks([])
    ax.set_title(title, loc="left", fontsize="medium")
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return legible(ax)


def correlations_height(n_environments: int) -> float:
    """Return the height in inches that `draw_correlations` needs."""
    # The axis and its title take 1.2 inches, and each environment's line 0.2.
    return 1.2 + 0.2 * min(n_environments, MAX_DRAWN_ENVIRONMENTS)


def draw_correlations(table: Table, noun: Noun, ax: "Axes | None") -> "Axes":
    """Draw each shortcut's correlation with the target, with a line per environment.

    `table` is the report's table "links". Each of its rows has an "environment", that
    environment's number of "rows", and the correlations "shortcut 1" and so on. `noun`
    is the user's word for an environment, such as "hospital".
    """
    largest = sorted(table, key=lambda row: -row["rows"])[:MAX_DRAWN_ENVIRONMENTS]
    rows = sorted(largest, key=lambda row: np.nan_to_num(row["shortcut 1"]))
    ax = new_axes(ax, (_FIGURE_WIDTH, correlations_height(len(rows))))
    shortcuts = [key for key in rows[0] if key not in ("environment", "rows")]
    for name, colour, marker in zip(shortcuts, PALETTE, _MARKERS, strict=False):
        values = [row[name] for row in rows]
        ax.plot(values, range(len(rows)), marker, color=colour, label=name)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set_yticks(range(len(rows)), [plain(row["environment"]) for row in rows])
    ax.set(xlim=(-1.05, 1.05), ylim=(-0.7, len(rows) - 0.3), ylabel=noun.singular)
    ax.set_xlabel("correlation with the target")
    ax.grid(axis="y", alpha=0.3)
    legend_beside(ax)
    return legible(ax)
