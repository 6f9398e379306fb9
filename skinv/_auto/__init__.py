"""Estimators that choose and blend others by their predictions in new environments."""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._check import Check, _HeldOutScores  # noqa: F401
from ._estimators import AutoClassifier, AutoRegressor
from ._frame import predict_frame
from ._known import _KnownSites, _SiteCodes  # noqa: F401 (saved files name them here)
from ._survival import AutoSurvival
from ._unknown import _Extrapolator, _GaussianImputer  # noqa: F401

__all__ = ["AutoClassifier", "AutoRegressor", "AutoSurvival", "Check", "predict_frame"]
