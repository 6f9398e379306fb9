"""Find the features whose link to the label changes, and train without them."""

from ._balanced import ShortcutBalancedClassifier
from ._report import ShortcutReport, find_shortcuts

# Saved files name the private classes here.
from ._shortcut import _Shortcut  # noqa: F401
from ._site import _Calibration, _Retrained, _SiteLink  # noqa: F401

__all__ = ["ShortcutBalancedClassifier", "ShortcutReport", "find_shortcuts"]
