"""What skinv's plots share: their colours, their base class, and helpers for text.

matplotlib is slow to load, so it is imported only when a plot is drawn.
"""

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
# The style of the many curves that a legend doesn't name.
GREY_LINE: dict[str, Any] = {"color": "0.75", "linewidth": 0.6, "zorder": 1}

# matplotlib's own font has the Latin, Greek and Cyrillic letters, and this is the last
# of those in Unicode. A later character may need another font.
_LAST_COVERED_LETTER = "\u052f"
# A user's name is shortened to this length, because a longer one would crowd the plot.
_MOST_LETTERS = 36


class Display(StableNameMixin):
    """The base class of skinv's plots, which work like scikit-learn's displays.

    A subclass's ``plot`` first calls `_start`, which stores the axes in ``ax_`` and the
    figure in ``figure_``.
    """

    def __init_subclass__(cls) -> None:
        """Wrap each subclass's ``plot``, so that it calls `legible` after drawing."""
        super().__init_subclass__()
        plot = cls.plot  # type: ignore[attr-defined]

        @wraps(plot)
        def plot_legibly(self: Display, *args: object, **options: object) -> object:
            result = plot(self, *args, **options)
            legible(self.ax_)
            return result

        cls.plot = plot_legibly  # type: ignore[attr-defined]

    def _start(
        self, ax: "Axes | None", size: tuple[float, float] = (6.4, 4.2)
    ) -> "Axes":
        """Return the axes to draw on. `size` is that of a new figure, in inches."""
        self.ax_ = new_axes(ax, size)
        self.figure_ = self.ax_.figure
        return self.ax_


def new_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # slow to load

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def legible(ax: Any) -> Any:
    """Give a figure's texts fallback fonts for letters such as Chinese characters.

    `ax` is the axes of a figure, or an array of axes. It is returned for convenience.
    """
    from matplotlib.text import Text

    figure = np.ravel(ax)[0].figure
    for text in figure.findobj(Text):
        letters = {each for each in text.get_text() if each > _LAST_COVERED_LETTER}
        fonts = {font for font in map(_font_of, letters) if font is not None}
        if fonts:
            text.set_fontfamily([*text.get_fontfamily(), *sorted(fonts)])
    return ax


@cache
def _font_of(letter: str) -> str | None:
    """Return the name of an installed font that has the letter, or None."""
    from matplotlib.font_manager import fontManager, get_font

    for font in fontManager.ttflist:
        # This font has every letter, but draws each as a box.
        if "Last Resort" in font.name:
            continue
        if get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None


def plain(name: object) -> str:
    """Return a user's name in a form that matplotlib draws as it is."""
    text = shorten(printable(name), _MOST_LETTERS)
    if text.startswith("_"):  # a legend omits labels that start with "_"
        text = f" {text}"
    return text.replace("$", r"\$")  # a bare "$" would start a formula


def legend_beside(ax: "Axes", **options: Any) -> None:
    """Put the legend outside the axes, to their right."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, **options)


def legend_above(ax: "Axes") -> None:
    """Put the legend above the axes, in up to three columns."""
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=3,
        columnspacing=1,
    )
