"""Render a report's web page from a jinja2 template.

A template lies in the ``templates/`` folder of its report's package, and is named
"package/file.html". The report names it, and gives it its variables::

    class Explanation(Report):
        _template = "inspection/explanation.html"

        def _context(self):
            return {"importance": rows, "draw": self.plot_importance}

The template extends a base page and fills its block ``content``, using shared macros::

    {% extends "_reporting/report.html" %}
    {% import "_reporting/macros.html" as page with context %}
    {% block content %}
      {{ page.findings(findings) }}
      {% call page.section("Which columns matter") %}
        {% call page.figure(draw, height=3) %}One tick for each {{ noun }}.{% endcall %}
        {{ page.table(importance) }}
      {% endcall %}
    {% endblock %}

Every template also gets ``title``, ``findings``, ``tables`` (as they are printed),
``footnotes`` and ``noun`` (the word for an environment, such as "hospital"). A macro
with nothing to show writes nothing, and an empty section is left out. Every value is
escaped, so that a user's names can't become HTML. Never mark a value as ``safe``.
"""

import base64
import io
import re
import warnings
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from .._core._text import printable
from ._tables import lay_out

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The width of a figure, in inches. A wider figure would be hard to read on a phone.
_WIDTH = 6
_FIGURE_STYLE: Any = {
    "font.size": 9,
    "axes.formatter.limits": (-5, 8),  # write large numbers without an exponent
    "svg.fonttype": "none",  # keep text as text, which the browser's fonts draw
    "svg.hashsalt": "skinv",  # so that the same report gives the same file
}
# This matches a line break with text, and no HTML tag, on both sides. Such a break
# comes from wrapping a long line of a template, and `render` replaces it by a space.
_WRAPPED_LINE = re.compile(r"(?<=[^>\s]) *\n\s*(?=[^<\s])")


def render(template: str, **context: object) -> str:
    """Return the HTML of the template "package/file.html"."""
    html = _jinja().get_template(template).render(context)
    return _WRAPPED_LINE.sub(" ", html)


@cache
def _jinja() -> jinja2.Environment:
    """Return the jinja2 environment, with the two functions that the macros call."""
    jinja = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,  # a misspelt variable raises an error
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals.update(lay_out=lay_out, draw_svg=_draw_svg)
    return jinja


def _read_template(name: str) -> str:
    """Read "package/file.html" from that package's folder of templates."""
    package, _, file = name.partition("/")
    return (files("skinv") / package / "templates" / file).read_text("utf-8")


def _as_text(value: object) -> str:
    """Escape the control characters of a value, unless the value is HTML already."""
    return value if isinstance(value, Markup) else printable(value)


def _draw_svg(draw: Callable[["Axes"], object], height: float) -> Markup:
    """Have `draw` fill new axes, and return the picture as a ``data:`` address.

    This opens none of pyplot's windows, and ignores the user's style.
    """
    from matplotlib import style  # slow to load
    from matplotlib.figure import Figure

    picture = io.BytesIO()
    with style.context(["default", _FIGURE_STYLE]), warnings.catch_warnings():
        # The browser draws the letters, so it doesn't matter if matplotlib's font lacks
        # some.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        canvas = Figure((_WIDTH, height), layout="constrained")
        draw(canvas.subplots())
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        canvas.savefig(picture, format="svg", metadata=no_metadata)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return Markup(f"data:image/svg+xml;base64,{encoded}")
