"""Linear models that guard against shifts between environments."""

from ._anchor import AnchorClassifier, AnchorRegressor

__all__ = ["AnchorClassifier", "AnchorRegressor"]
