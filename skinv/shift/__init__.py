"""How sets of rows differ: in level, gaps, range and link.

The reports, the search for shortcuts and the networks' guard all ask here.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._describe import ShiftDescription, describe_shift
from ._profile import _ReferenceProfile  # noqa: F401 (saved files name it here)
from ._shortcut import _Shortcut  # noqa: F401 (saved files name it here)

__all__ = ["ShiftDescription", "describe_shift"]
