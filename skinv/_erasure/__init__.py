"""Linear concept erasure: learn a linear map of the rows that removes their shortcuts.

`learn_erasure` does so for `ShortcutEraser`, and for the networks' ``erasing=True``.
"""

from ._learning import ErasureResult, learn_erasure
from ._maps import Factors
from ._parts import Parts

__all__ = ["ErasureResult", "Factors", "Parts", "learn_erasure"]
