"""How sets of rows differ: in level, gaps, range and link.

The reports, the search for shortcuts and the networks' guard all ask here.
"""

from ._describe import ShiftDescription, describe_shift

__all__ = ["ShiftDescription", "describe_shift"]
