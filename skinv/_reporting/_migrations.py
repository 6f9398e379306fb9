"""Upgrade reports when they are loaded from an older saved file.

Saved files have a format number. Each call below gives default attributes to a report
that was saved before the format `to`, which introduced those attributes.
"""

from .._core._migration import added_attributes
from ._report import Report

# Older reports withheld no small cells, which is what a minimum cell size of 1 means.
added_attributes(Report, to=5, _suppressed={}, _min_cell_size=1)
# Without the name of the groups column, a report says "environment".
added_attributes(Report, to=6, _groups_name=None)
