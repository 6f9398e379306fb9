"""The one reading of each row's target, environment and subject."""

from ._inputs import Inputs
from ._labels import Labels

__all__ = ["Inputs", "Labels"]
