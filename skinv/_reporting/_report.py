"""`Report`: findings and tables, shown as text, as a web page or as data frames.

Every result that a user prints or saves as a page derives from `Report`. A table is a
list of rows, and each row is a dict from headings to values.
"""

import os
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from markupsafe import Markup

from .._core._files import atomically
from .._core._persistence import VersionedStateMixin
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import printable
from ._noun import Noun
from ._page import render
from ._small_cells import explain_blanks
from ._tables import Table as Table
from ._tables import text_table

if TYPE_CHECKING:
    import pandas as pd

LINE_WIDTH = 88  # of a printed report


@dataclass(repr=False, eq=False)
class Report(VersionedStateMixin):
    """The base class of all reports.

    A subclass may override `_title`, and `_shown` to choose the tables that it prints.
    To have its own page, it names a jinja2 template in `_template`, and returns that
    template's variables from `_context`. `VersionedStateMixin` lets a pickled report be
    loaded by later releases.
    """

    findings: list[str]
    tables: dict[str, Table]
    # A blanked copy of each table that has small cells, by the table's name.
    _suppressed: dict[str, Table] = field(default_factory=dict, kw_only=True)
    _min_cell_size: int = field(default=MIN_CELL_SIZE, kw_only=True)
    # The name of the user's `groups` column, which gives the word for an environment.
    _groups_name: str | None = field(default=None, kw_only=True)

    _template: ClassVar[str] = "_reporting/report.html"

    def __post_init__(self) -> None:
        # Findings may quote a user's names, so escape any control characters.
        self.findings = list(map(printable, self.findings))

    def to_frame(self, table: str | None = None) -> "pd.DataFrame":
        """Return one of `tables` as a pandas DataFrame, by default the first.

        The frame holds every figure, including the small cells that the printed report
        and the page withhold. Check it before you share it.
        """
        name = next(iter(self.tables)) if table is None else table
        if name not in self.tables:
            raise ValueError(
                f"Unknown table {name!r}. Choose from {list(self.tables)}."
            )
        import pandas as pd  # slow to load

        frame = pd.DataFrame(self.tables[name])
        return frame.set_index(frame.columns[0]) if len(frame) else frame

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, which needs no network and runs no script.

        An existing file is replaced only after the new file has been fully written.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"A report is saved as a web page, so end {path.name!r} in .html. A "
                "browser prints it to PDF, to_frame() gives the tables, and "
                "joblib.dump keeps the object."
            )
        text = render(
            "_reporting/document.html",
            title=self._title(),
            report=Markup(self._repr_html_()),
        )
        with atomically(path) as scratch:
            scratch.write_text(text, "utf-8")

    @property
    def _public(self) -> dict[str, Table]:
        """All the tables, with their small cells blanked."""
        return self.tables | self._suppressed

    @property
    def _noun(self) -> Noun:
        """The word for an environment, such as "hospital"."""
        return Noun.of(self._groups_name)

    def _footnotes(self) -> list[str]:
        """Return a note that explains the blanks, if any figure is withheld."""
        if not self._suppressed:
            return []
        return [explain_blanks(self._min_cell_size)]

    def _title(self) -> str:
        """Return the page's heading, by default the class's name in words."""
        return " ".join(re.findall("[A-Z][a-z]*", type(self).__name__)).capitalize()

    def _shown(self) -> dict[str, Table]:
        """Return the tables as a reader should see them, by their titles."""
        return self._public

    def _context(self) -> dict[str, object]:
        """Return the variables that `_template` needs beyond the shared ones."""
        return {}

    def _titled_tables(self) -> dict[str, Table]:
        """Return the tables to show, under titles such as "Hospitals"."""
        titled = {}
        for name, table in self._shown().items():
            title = self._noun.plural if name == "environments" else name
            titled[title.capitalize()] = table
        return titled

    def __repr__(self) -> str:
        # Wrap the findings at spaces only, so that names stay whole.
        bullets = textwrap.TextWrapper(
            LINE_WIDTH,
            initial_indent="- ",
            subsequent_indent="  ",
            break_on_hyphens=False,
            break_long_words=False,
        )
        blocks = ["\n".join(map(bullets.fill, self.findings))]
        for title, table in self._titled_tables().items():
            if table:
                blocks.append(f"{title}\n{text_table(table, self._noun)}")
        blocks += [textwrap.fill(text, LINE_WIDTH) for text in self._footnotes()]
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        """Return the report's HTML, for a notebook and for `save`."""
        shared = {
            "title": self._title(),
            "findings": self.findings,
            "tables": self._titled_tables(),
            "footnotes": self._footnotes(),
            "noun": self._noun,
        }
        return render(self._template, **shared | self._context())


def with_sign(table: Table, sign: int, columns: Collection[str]) -> Table:
    """Multiply the given columns by `sign`, such as -1 to show a loss as positive."""
    return [row | {name: sign * row[name] for name in columns} for row in table]
