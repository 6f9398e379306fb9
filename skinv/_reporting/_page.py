"""The pieces of a report's page. Each escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape
from importlib.resources import files
from typing import Any

from tabulate import tabulate

from .._core._text import format_number, printable

Table = list[dict[str, Any]]

_MOST_TEXT_ROWS, MOST_PAGE_ROWS = 50, 100
_MOST_LETTERS = 200
WIDTH = 6  # of a figure, in inches: a wider one is hard to read on a phone
# These hold users' names, which may be numbers such as 2020.5.
_NAME_COLUMNS = {"environment", "most in"}


def _cell(column: str, row: dict[str, Any]) -> str:
    if (value := row[column]) is None:
        return ""
    if not isinstance(value, float) or column in _NAME_COLUMNS:
        return shorten(printable(value), _MOST_LETTERS)
    if column == "p-value":
        return "<0.001" if value < 0.001 else format_number(value, [1])
    others = (v for k, v in row.items() if isinstance(v, float) and k != "p-value")
    return format_number(value, others)


def _without_blanks(table: Table) -> Table:
    """Drop the columns that would show nothing."""
    shown = [key for key in table[0] if any(_cell(key, row) for row in table)]
    return [{key: row[key] for key in shown} for row in table]


def _cells(table: Table, limit: int) -> list[list[str]]:
    cells = [[_cell(column, row) for column in row] for row in table[:limit]]
    if len(table) > limit:
        cells.append([f"({len(table) - limit:,} more)", *[""] * (len(table[0]) - 1)])
    return cells


def shorten(text: str, limit: int) -> str:
    """Cut out the middle, as long names often differ only at one end."""
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]}…{text[-half + 1 :]}"


def text_table(table: Table) -> str:
    table = _without_blanks(table)
    return tabulate(
        _cells(table, _MOST_TEXT_ROWS),
        list(map(printable, table[0])),
        disable_numparse=True,
        colalign=["left", *["right"] * (len(table[0]) - 1)],
    )


def table(table: Table) -> str:
    """Lay out a table. In a cell, a range in brackets goes on a line of its own."""
    if not table:
        return ""
    table = _without_blanks(table)
    kinds = [
        "name" if i == 0 or column in _NAME_COLUMNS else type(value).__name__.lower()
        for i, (column, value) in enumerate(table[0].items())
    ]

    def row(tag: str, cells: Iterable[str]) -> str:
        parts = []
        for kind, text in zip(kinds, map(escape, cells), strict=True):
            if kind == "ranged" and "(" in text and tag == "td":
                text = text.replace("(", "<small>(") + "</small>"
            side = "text" if kind in ("name", "str") else "number"
            parts.append(f'<{tag} class="{side}">{text}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>"

    head = row("th", map(printable, table[0]))
    body = "\n".join(row("td", cells) for cells in _cells(table, MOST_PAGE_ROWS))
    return (
        f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody>'
        "</table></div>"
    )


class Ranged(str):
    """A table's entry that is a value with its interval."""

    @classmethod
    def of(cls, value: float, low: float, high: float) -> "Ranged":
        shown, start, end = (format_number(v, (low, high)) for v in (value, low, high))
        return cls(f"{shown} ({start} to {end})" if start and end else shown)

    @classmethod
    def span(cls, low: float, high: float) -> "Ranged":
        ends = [format_number(end, (low, high)) for end in (low, high)]
        return cls(" to ".join(ends) if all(ends) else "")


def figure(draw: Callable[[Any], Any], size: tuple[float, float], caption: str) -> str:
    """Have `draw` fill some axes, without pyplot's windows or the user's style."""
    from matplotlib import style  # slow to load
    from matplotlib.figure import Figure

    picture = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "skinv", "font.size": 9}
    settings["axes.formatter.limits"] = (-5, 8)
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        canvas = Figure(size, layout="constrained")
        draw(canvas.subplots())
        no_credits = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        canvas.savefig(picture, format="svg", metadata=no_credits)
    source = (
        "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    )
    caption = escape(printable(caption))
    return (
        f'<figure><img src="{source}" alt="{caption}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def paragraph(text: str) -> str:
    return f"<p>{escape(printable(text))}</p>"


def findings(texts: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f'<ul class="findings">{items}</ul>'


def warnings_box(texts: list[str]) -> str:
    box = f'<div class="warnings"><b>About the data</b>{findings(texts)}</div>'
    return box if texts else ""


def section(title: str, *parts: str) -> str:
    return "\n".join([f"<section><h2>{escape(title)}</h2>", *parts, "</section>"])


def article(title: str, sections: Iterable[str]) -> str:
    style = files(__package__).joinpath("_page.css").read_text("utf-8")
    opening = f'<div class="skinv"><style>{style}</style><h1>{escape(title)}</h1>'
    return "\n".join([opening, *sections, "</div>"])


def document(title: str, article: str) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{escape(title)}</title></head>\n<body>{article}</body></html>\n"
    )
