"""Estimators that choose and blend others by their predictions in new environments."""

from ._estimators import AutoClassifier, AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor"]
