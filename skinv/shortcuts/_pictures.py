"""Draw a shortcut's links, and what it looks like in images."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._core._types import Floats, MatrixLike
from .._reporting._page import Table
from .._reporting._plotting import PALETTE, legend_beside, legible, new_axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_ENVIRONMENTS = 40
_CHANNELS = (1, 3, 4)


def check_shape(shape: Any, X: MatrixLike) -> tuple[int, ...] | None:
    """Return the shape of a row as an image, if it is one."""
    given = tuple(getattr(X, "shape", None) or (len(X), *np.shape(X[0])))[1:]
    if shape is None:
        return given if _is_image(given) else None
    shape = tuple(np.ravel(shape).tolist())
    if not _is_image(shape) or np.prod(shape) != np.prod(given):
        raise ValueError(
            f"image_shape={shape} does not describe X's rows of {np.prod(given)} "
            "values. Pass (height, width), with 1, 3 or 4 channels before or after."
        )
    return shape


def _is_image(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)
    return len(shape) == 2 or has_channels


def mosaic(direction: Floats, ends: Floats, shape: tuple[int, ...]) -> Floats:
    """Lay out two strips: each sign of the direction, then the rows at that end."""
    ends = np.nan_to_num(ends.reshape(2, len(ends) // 2, -1), posinf=0, neginf=0)
    ends = (ends - ends.min()) / (np.ptp(ends) or 1)
    signed = np.outer([-1, 1], direction).clip(0) / np.abs(direction).max()
    tiles = np.concatenate([signed[:, None], ends], axis=1).reshape(2, -1, *shape)
    if len(shape) == 2:
        tiles = tiles[..., None]
    elif shape[2] not in _CHANNELS:
        tiles = np.moveaxis(tiles, 2, -1)
    tiles = np.broadcast_to(tiles[..., :3], (*tiles.shape[:-1], 3))
    gap = (0, 1 + tiles.shape[2] // 30)
    framed = np.pad(tiles, [(0, 0), (0, 0), gap, gap, (0, 0)], constant_values=1)
    return np.vstack([np.hstack(strip) for strip in framed]).astype(np.float32)


def draw_ends(
    image: Floats, ax: "Axes | None", title: str = "direction, then example rows"
) -> "Axes":
    ax = new_axes(ax, (7.2, 2.6))
    ax.imshow(image, interpolation="nearest")
    height = len(image) / 2
    ax.set_yticks([0.5 * height, 1.5 * height], ["low end", "high end"])
    ax.set_xticks([])
    ax.set_title(title, loc="left", fontsize="medium")
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return legible(ax)


def draw_links(links: Table, ax: "Axes | None") -> "Axes":
    largest = sorted(links, key=lambda row: -row["rows"])[:MOST_ENVIRONMENTS]
    rows = sorted(largest, key=lambda row: np.nan_to_num(row["shortcut 1"]))
    ax = new_axes(ax, (7.2, 1.2 + 0.2 * len(rows)))
    names = [name for name in rows[0] if name.startswith("shortcut")]
    for name, colour, marker in zip(names, PALETTE, "os^Dv", strict=False):
        values = [row[name] for row in rows]
        ax.plot(values, range(len(rows)), marker, color=colour, label=name)
    ax.axvline(0, color="grey", linestyle=":")
    ax.set_yticks(range(len(rows)), [plain(row["environment"]) for row in rows])
    ax.set(xlim=(-1.05, 1.05), ylim=(-0.7, len(rows) - 0.3), ylabel="environment")
    ax.set_xlabel("link to the target")
    ax.grid(axis="y", alpha=0.3)
    legend_beside(ax)
    return legible(ax)
