"""Fit a finished model to the one environment where it is used."""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._adapt import adapt
from ._estimators import AdaptedClassifier, AdaptedRegressor
from ._factor import AdaptedRate, AdaptedSurvival
from ._steps import Adaptation

# Saved files name the private classes here.
from ._correction import _LocalCorrection  # noqa: F401  # isort: skip
from ._shift import _Recalibration  # noqa: F401  # isort: skip

__all__ = [
    "Adaptation",
    "AdaptedClassifier",
    "AdaptedRate",
    "AdaptedRegressor",
    "AdaptedSurvival",
    "adapt",
]
