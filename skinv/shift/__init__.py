"""How sets of rows differ: in level, gaps, range and link.

The reports, the search for shortcuts and the networks' guard all ask here.
"""

from ._describe import ShiftDescription, describe_shift
from ._shortcut import _Shortcut  # noqa: F401 (saved files name it here)
from ._usual import _Usual  # noqa: F401 (saved files name it here)

__all__ = ["ShiftDescription", "describe_shift"]
