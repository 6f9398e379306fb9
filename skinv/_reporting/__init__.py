"""What every report shares: its text, its web page and its plots.

A report derives from `Report`, in ``_report.py``. Its page is a jinja2 template, and
``_page.py`` says how to write one. ``_noun.py`` finds the word for an environment, such
as "hospital", and ``_small_cells.py`` keeps figures about a few subjects off a page.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
