"""Fit a finished model to the one environment where it is used."""

from ._estimators import AdaptedClassifier, AdaptedRegressor, adapt
from ._steps import Adaptation

# Saved files name the private classes here.
from ._correction import _Correction  # noqa: F401  # isort: skip
from ._shift import _Shift  # noqa: F401  # isort: skip

__all__ = ["Adaptation", "AdaptedClassifier", "AdaptedRegressor", "adapt"]
