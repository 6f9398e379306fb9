"""The linear map that removes shortcuts, for `ShortcutEraser` and the networks."""

from ._learning import Erasing

# Saved files name the private classes here.
from ._maps import _Alignment, _Erasure, _Projection
from ._parts import Parts

__all__ = ["Erasing", "Parts", "_Alignment", "_Erasure", "_Projection"]
