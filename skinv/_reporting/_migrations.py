"""Upgrade reports when they are loaded from an older saved file.

Saved files have a format number. Each call below gives default attributes to a report
that was saved before the format `to`, which introduced those attributes.
"""

from .._core._migration import added_attributes
from ._report import Report

# `_suppressed` holds copies of a report's tables in which the figures that rest on too
# few subjects are blank. Older reports withheld no figures, so they have no such
# copies, and their minimum cell size is 1.
added_attributes(Report, to=5, _suppressed={}, _min_cell_size=1)
# `_groups_name` is the name of the user's column of environments, such as "hospital".
# With None, a report's text uses the word "environment".
added_attributes(Report, to=6, _groups_name=None)
