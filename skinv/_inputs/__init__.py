"""Read each row's target, environment and subject from a user's arguments.

`Inputs` holds the arguments as they were given, and its `read` returns `Labels`, which
holds them checked and encoded. Fits and reports share this code, so that an argument
means the same everywhere.
"""

from ._inputs import Inputs
from ._labels import Labels

__all__ = ["Inputs", "Labels"]
