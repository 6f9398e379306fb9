"""Models that keep working in a new environment, as scikit-learn estimators."""

from . import datasets, exceptions, metrics, model_selection, penalties
from ._estimators import (
    InvariantMLPClassifier,
    InvariantMLPRegressor,
    InvariantNetClassifier,
    InvariantNetRegressor,
)
from ._transfer import freeze, make_transfer_pipeline

__version__ = "0.1.0"

__all__ = [
    "InvariantMLPClassifier",
    "InvariantMLPRegressor",
    "InvariantNetClassifier",
    "InvariantNetRegressor",
    "datasets",
    "exceptions",
    "freeze",
    "make_transfer_pipeline",
    "metrics",
    "model_selection",
    "penalties",
]
