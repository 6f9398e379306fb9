"""Find shortcuts, and train or transform so that a model can't use them.

A shortcut is a feature whose association with the target changes between environments.
`find_shortcuts` reports the shortcuts. `ShortcutBalancedClassifier` weights the rows so
that the shortcuts say nothing of the class. `ShortcutEraser` removes the shortcuts from
the features.
"""

from . import (
    _migrations,  # noqa: F401 (it registers its steps)
    _self_training,  # noqa: F401 (saved files name its class)
)
from ._balanced import ShortcutBalancedClassifier
from ._eraser import ShortcutEraser
from ._find import find_shortcuts
from ._result import ShortcutReport

__all__ = [
    "ShortcutBalancedClassifier",
    "ShortcutEraser",
    "ShortcutReport",
    "find_shortcuts",
]
