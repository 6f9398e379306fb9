"""One set of findings and tables, shown as text, as a page or as a data frame."""

import os
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._core._files import atomically
from .._core._persistence import VersionedStateMixin
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import printable
from . import _page as page
from ._page import Table as Table
from ._small_cells import explain_blanks


@dataclass(repr=False, eq=False)
class Report(VersionedStateMixin):
    findings: list[str]
    tables: dict[str, Table]
    # The tables that have small cells, as a reader may see them.
    _suppressed: dict[str, Table] = field(default_factory=dict, kw_only=True)
    _min_cell_size: int = field(default=MIN_CELL_SIZE, kw_only=True)

    def __post_init__(self) -> None:
        self.findings = list(map(printable, self.findings))

    def to_frame(self, table: str | None = None) -> Any:
        """Return one of `tables` as a pandas DataFrame, by default the first."""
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

        A file that is there already is replaced only once the new one is whole.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"A report is saved as a web page, so end {path.name!r} in .html. A "
                "browser prints it to PDF, to_frame() gives the tables, and "
                "joblib.dump keeps the object."
            )
        text = page.document(self._title(), self._repr_html_())
        with atomically(path) as scratch:
            scratch.write_text(text, "utf-8")

    @property
    def _public(self) -> dict[str, Table]:
        """The tables without their small cells."""
        return self.tables | self._suppressed

    def _footnotes(self) -> list[str]:
        return [explain_blanks(self._min_cell_size)] if self._suppressed else []

    def _title(self) -> str:
        return " ".join(re.findall("[A-Z][a-z]*", type(self).__name__)).capitalize()

    def _shown(self) -> dict[str, Table]:
        """Return the tables as a reader should see them."""
        return self._public

    def _sections(self) -> list[str]:
        """Return the HTML below the title."""
        return [
            page.findings(self.findings),
            *(
                page.section(name.capitalize(), page.table(table))
                for name, table in self._shown().items()
                if table
            ),
        ]

    def __repr__(self) -> str:
        # Wrapped at spaces only, so that names stay whole.
        wrap = textwrap.TextWrapper(
            88, "- ", "  ", break_on_hyphens=False, break_long_words=False
        )
        parts = ["\n".join(map(wrap.fill, self.findings))]
        for name, table in self._shown().items():
            if table:
                parts.append(f"{name.capitalize()}\n{page.text_table(table)}")
        parts += [textwrap.fill(text, 88) for text in self._footnotes()]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        footnotes = map(page.paragraph, self._footnotes())
        return page.article(self._title(), [*self._sections(), *footnotes])


def with_sign(table: Table, sign: int, columns: Collection[str]) -> Table:
    return [row | {name: sign * row[name] for name in columns} for row in table]
