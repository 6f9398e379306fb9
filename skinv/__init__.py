"""Models that keep working in a new environment, as scikit-learn estimators."""

import lazy_loader

from ._core._persistence import _unpickle as _unpickle  # saved files name it here

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that only a network loads torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
