"""What the displays share."""

from functools import cache, wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core._persistence import StableNameMixin
from .._core._text import printable
from ._tables import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")


class Display(StableNameMixin):
    """After ``plot``, the drawing is in ``ax_`` and ``figure_``."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        @wraps(plot := cls.plot)  # type: ignore[attr-defined]
        def legibly(self: Any, *args: Any, **options: Any) -> Any:
            result = plot(self, *args, **options)
            legible(self.ax_)
            return result

        cls.plot = legibly  # type: ignore[attr-defined]

    def _start(
        self, ax: "Axes | None", size: tuple[float, float] = (6.4, 4.2)
    ) -> "Axes":
        ax = new_axes(ax, size)
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def new_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # slow to load

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def legible(ax: Any) -> Any:
    """Add installed fonts for letters that matplotlib's own lacks, as in Chinese."""
    from matplotlib.text import Text

    for text in np.ravel(ax)[0].figure.findobj(Text):
        if fonts := {_font_of(c) for c in text.get_text() if c > "\u052f"} - {None}:
            text.set_fontfamily([*text.get_fontfamily(), *sorted(map(str, fonts))])
    return ax


@cache
def _font_of(letter: str) -> str | None:
    from matplotlib.font_manager import fontManager, get_font

    for font in fontManager.ttflist:
        is_real = "Last Resort" not in font.name
        if is_real and get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None


def plain(name: Any) -> str:
    """Keep matplotlib from reading a user's name as maths, or hiding it in a legend."""
    text = shorten(printable(name), 36)
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def legend_beside(ax: "Axes", **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, **options)


def legend_above(ax: "Axes") -> None:
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=3,
        columnspacing=1,
    )
