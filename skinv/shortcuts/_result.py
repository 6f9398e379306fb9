"""`ShortcutReport`, the result of `find_shortcuts`, with its plots and its page.

The report's tables call a feature's association with the target its *link*, and measure
that association by a correlation. What is printed or drawn leaves out small cells: the
figures of environments that have only a few subjects.

The base class `Report` prints and saves a report, by calling the private methods that
are overridden here. It also supplies `_public`, the tables with their small cells
blanked, and `_noun`, the user's word for an environment, such as "hospital".
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup
from sklearn.utils import check_scalar

from .._core._types import Floats
from .._reporting._page import render
from .._reporting._report import Report, Table
from .._reporting._small_cells import blanked
from ._pictures import (
    MAX_DRAWN_ENVIRONMENTS,
    correlations_height,
    draw_correlations,
    draw_mosaic,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An image may have thousands of changing pixels, which nobody would read through.
MAX_SHOWN_COLUMNS = 10


@dataclass(repr=False, eq=False, kw_only=True)
class ShortcutReport(Report):
    """The shortcuts that `skinv.find_shortcuts` found, with the evidence for each.

    Print it, or `save` it as a web page. A feature's *link* is its association with the
    target, which the tables give as a correlation.

    Attributes
    ----------
    found : bool
        Whether any association changes between environments by more than chance.
    has_confounding : bool or None
        Whether the environment itself is a shortcut, because the target differs between
        environments and the features reveal them. No association need change for that.
        It is None in an estimator's ``shortcuts_``, whose search does not test for it.
    columns : list of str
        The columns whose association changes, strongest first. An array's are "x0",
        "x1", ...
    directions : ndarray of shape (n_shortcuts, n_columns)
        For each shortcut, a vector of unit length that says how X's columns move with
        it. A table's columns are in units of their spread.
    findings : list of str
        The sentences of the printed report.
    tables : dict of list of dict
        - ``"shortcuts"``: each shortcut's columns, lowest and highest link, whether
          the link reverses, and p-value.
        - ``"links"``: each shortcut's correlation with the target, by environment.
        - ``"columns"``: how far each column's correlation typically lies from its mean.
        - ``"ends"``: the positions in X of the rows with the lowest and the highest
          values of each shortcut.

    Examples
    --------
    >>> from skinv import find_shortcuts
    >>> from skinv.datasets import make_spurious_classification
    >>> report = find_shortcuts(*make_spurious_classification(300, random_state=0))
    >>> report.to_frame("links")["shortcut 1"].round(1).to_dict()  # by environment
    {0: 1.0, 1: 0.6, 2: -0.7}
    """

    found: bool
    columns: list[str]
    directions: Floats
    _pictures: list[Floats]  # an RGB image for each shortcut, if the rows are images
    has_confounding: bool | None = None

    _template = "shortcuts/report.html"

    def plot_links(self, ax: Axes | None = None) -> Axes:
        """Draw each shortcut's correlation with the target in each environment."""
        if not self.found:
            raise ValueError("No shortcut was found, so there is nothing to draw.")
        rows = self._drawable_environments()
        if not rows:
            raise ValueError("Every environment is under min_cell_size. Lower it.")
        return draw_correlations(rows, self._noun, ax)

    def plot_direction(self, shortcut: int = 0, ax: Axes | None = None) -> Axes:
        """Draw one of `directions` as an image, beside the rows at its two ends."""
        if not self._pictures:
            raise ValueError(
                "There is no picture. It takes a shortcut, and an image_shape in "
                "find_shortcuts."
            )
        last = len(self._pictures) - 1
        check_scalar(shortcut, "shortcut", Integral, min_val=0, max_val=last)
        return draw_mosaic(self._pictures[shortcut], ax)

    def _drawable_environments(self) -> Table:
        """Return the rows of the table "links" whose correlations are not withheld."""
        # A row with nothing to withhold is the same object in both tables. Another row
        # may have lost only its size, and then still has its correlations.
        pairs = zip(self.tables["links"], self._public["links"], strict=True)
        return [
            row
            for row, public in pairs
            if row is public or not np.isnan(public["shortcut 1"])
        ]

    def _title(self) -> str:
        return f"Shortcuts: associations that change between {self._noun.plural}"

    def _shown(self) -> dict[str, Table]:
        """Return the tables that a reader may see, by their keys in ``tables``."""
        return {
            "shortcuts": self.tables["shortcuts"],
            # Without a shortcut, this table has nothing but the environments' sizes.
            "links": self._public["links"] if self.found else [],
            "columns": self.tables["columns"][:MAX_SHOWN_COLUMNS],
        }

    def _titled_tables(self) -> dict[str, Table]:
        """Return the same tables as `_shown`, by their printed titles."""
        shown = self._shown()
        return {
            "Shortcuts": shown["shortcuts"],
            "Correlations with the target": shown["links"],
            "Columns": shown["columns"],
        }

    def _footnotes(self) -> list[str]:
        """Return the footnote on small cells, if the table "links" is shown."""
        return super()._footnotes() if self.found else []

    def _overview(self) -> Markup:
        """Return the HTML of the table of shortcuts and the plot of correlations.

        Both this report's page and the page of `skinv.validate` show it.
        """
        if not self.found:
            return Markup()
        n_drawn = min(len(self._drawable_environments()), MAX_DRAWN_ENVIRONMENTS)
        html = render(
            "shortcuts/overview.html",
            noun=self._noun,
            shortcuts=self.tables["shortcuts"],
            has_plot=n_drawn > 0,
            draw=self.plot_links,
            height=correlations_height(n_drawn),
            omits_some=n_drawn < len(self.tables["links"]),
        )
        return Markup(html)

    @property
    def _shows_rows(self) -> bool:
        """Whether the page may show a single row's target and image."""
        return self._min_cell_size == 1

    def _context(self) -> dict[str, object]:
        """Return the variables that the page's template needs."""
        ends = self.tables["ends"]
        if not self._shows_rows:
            ends = [blanked(row, ["environment", "target"]) for row in ends]
        shown = self._shown()
        return {
            "overview": self._overview(),
            "pictures": [self._page_picture(mosaic) for mosaic in self._pictures],
            "shows_rows": self._shows_rows,
            "links": shown["links"],
            "ends": ends,
            "columns": shown["columns"],
        }

    def _page_picture(self, mosaic: Floats) -> dict[str, object]:
        """Return a function that draws the picture, and its height in inches."""
        n_pixel_rows, n_pixel_columns, _ = mosaic.shape
        # Allow half an inch for the title, and 5.3 inches for the picture's width.
        height = 0.5 + 5.3 * n_pixel_rows / n_pixel_columns
        if self._shows_rows:
            return {"draw": partial(draw_mosaic, mosaic), "height": height}
        # The mosaic has a strip of tiles for each end of the shortcut. Keep only each
        # strip's first tile, which shows the direction and no real row.
        n_examples = len(self.tables["ends"]) // (2 * len(self._pictures))
        direction = mosaic[:, : n_pixel_columns // (1 + n_examples)]
        draw = partial(draw_mosaic, direction, title="direction")
        return {"draw": draw, "height": height}
