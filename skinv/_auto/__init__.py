"""Estimators that choose and blend others by their predictions in new environments."""

from ._estimators import AutoClassifier, AutoRegressor
from ._known import _KnownSites, _SiteCodes  # noqa: F401 (saved files name them here)
from ._survival import AutoSurvival

__all__ = ["AutoClassifier", "AutoRegressor", "AutoSurvival"]
