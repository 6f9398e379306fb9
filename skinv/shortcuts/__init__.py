"""Find the features whose link to the label changes, and balance or erase them."""

from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser

# Saved files name the private classes here.
from ._erasure import _Alignment, _Projection  # noqa: F401
from ._report import ShortcutReport, find_shortcuts
from ._shortcut import _Shortcut  # noqa: F401
from ._site import _Calibration, _Retrained, _SiteLink  # noqa: F401

__all__ = [
    "ShortcutBalancedClassifier",
    "ShortcutEraser",
    "ShortcutReport",
    "find_shortcuts",
]
