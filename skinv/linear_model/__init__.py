"""Linear models that guard against shifts between environments."""

from ._anchor import AnchorClassifier, AnchorRegressor

# A part of AutoClassifier's blends, which saved files name here.
from ._tempered import _TemperedClassifier  # noqa: F401

__all__ = ["AnchorClassifier", "AnchorRegressor"]
