"""One set of findings and tables, shown as text, as HTML or as a data frame."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

from .._core._persistence import VersionedStateMixin
from .._core._text import printable

Table = list[dict[str, Any]]

_MOST_ROWS = 50


def _format(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return (
            f"{value:.3f}"
            if abs(value) < 1000 and not 0 < abs(value) < 1e-3
            else f"{value:.3g}"
        )
    return printable(value)


def _render(table: Table, style: str) -> str:
    cells = [[_format(value) for value in row.values()] for row in table[:_MOST_ROWS]]
    if (n_hidden := len(table) - _MOST_ROWS) > 0:
        cells.append([f"({n_hidden} more)"])
    align = ["left", *["right"] * (len(table[0]) - 1)]
    # The "html" style escapes headers and cells.
    headers = list(map(printable, table[0]))
    return tabulate(cells, headers, style, disable_numparse=True, colalign=align)


@dataclass(repr=False, eq=False)
class Report(VersionedStateMixin):
    findings: list[str]
    tables: dict[str, Table]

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

    def __repr__(self) -> str:
        # Wrapped at spaces only, so that names stay whole.
        wrap = textwrap.TextWrapper(
            88, "- ", "  ", break_on_hyphens=False, break_long_words=False
        )
        parts = ["\n".join(map(wrap.fill, self.findings))]
        for name, table in self.tables.items():
            if table:
                parts.append(f"{name.capitalize()}\n{_render(table, 'simple')}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(text)}</li>" for text in self.findings)
        parts = [f"<ul>{items}</ul>"]
        for name, table in self.tables.items():
            if table:
                parts.append(f"<h4>{name.capitalize()}</h4>{_render(table, 'html')}")
        return f"<div>{''.join(parts)}</div>"
