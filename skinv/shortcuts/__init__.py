"""Find the features whose link to the label changes, and balance or erase them."""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser
from ._report import ShortcutReport, find_shortcuts

# Saved files name the private classes here.
from ._site import _SelfTrained, _SiteLink, _StableCalibration  # noqa: F401

__all__ = [
    "ShortcutBalancedClassifier",
    "ShortcutEraser",
    "ShortcutReport",
    "find_shortcuts",
]
