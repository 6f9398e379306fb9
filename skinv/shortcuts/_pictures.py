"""The two plots of a `ShortcutReport`.

One has each shortcut's correlation with the target, by environment. The other, for rows
that are images, shows a shortcut's direction as an image too, beside the rows that lie
furthest along it at either end.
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

# The labels of more environments would not fit on one screen.
MAX_DRAWN_ENVIRONMENTS = 40
# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
_MARKERS = "os^Dv"  # one for each shortcut, of which the search keeps five at most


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
    if len(shape) == 3:
        return shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS
    return len(shape) == 2


def make_mosaic(direction: Floats, examples: Floats, shape: tuple[int, ...]) -> Floats:
    """Return one RGB image with two strips of tiles, for the low end and the high end.

    `examples` has the flattened rows of the low end, and then as many of the high end.
    A strip starts with the pixels that grow brighter towards its end.
    """
    examples = examples.reshape(2, len(examples) // 2, -1)
    examples = np.nan_to_num(examples, posinf=0, neginf=0)
    examples = examples - examples.min()
    if examples.max() > 0:
        examples /= examples.max()
    brighter = np.array([-direction, direction]).clip(0) / np.abs(direction).max()

    # Bring the tiles into the shape (strips, tiles, height, width, RGB).
    tiles = np.concatenate([brighter[:, None], examples], axis=1).reshape(2, -1, *shape)
    if len(shape) == 2:
        tiles = tiles[..., None]
    elif shape[2] not in _CHANNEL_COUNTS:  # the channels come first
        tiles = np.moveaxis(tiles, 2, -1)
    tiles = np.broadcast_to(tiles[..., :3], (*tiles.shape[:-1], 3))

    gap = (0, 1 + tiles.shape[2] // 30)  # a white line below and after each tile
    framed = np.pad(tiles, [(0, 0), (0, 0), gap, gap, (0, 0)], constant_values=1)
    return np.vstack([np.hstack(strip) for strip in framed]).astype(np.float32)


def draw_mosaic(
    mosaic: Floats, ax: "Axes | None", title: str = "direction, then example rows"
) -> "Axes":
    ax = new_axes(ax, (7.2, 2.6))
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
    return 1.2 + 0.2 * min(n_environments, MAX_DRAWN_ENVIRONMENTS)


def draw_correlations(table: Table, noun: Noun, ax: "Axes | None") -> "Axes":
    """Draw the report's table "links", with a line for each environment.

    Its rows have an "environment", its number of "rows", and "shortcut 1" and so on.
    """
    largest = sorted(table, key=lambda row: -row["rows"])[:MAX_DRAWN_ENVIRONMENTS]
    rows = sorted(largest, key=lambda row: np.nan_to_num(row["shortcut 1"]))
    ax = new_axes(ax, (7.2, correlations_height(len(rows))))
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
