"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import added_attributes
from ._report import Report

added_attributes(Report, to=5, _suppressed={}, _min_cell_size=1)
added_attributes(Report, to=6, _groups_name=None)
