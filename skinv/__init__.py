"""Models that keep working in a new environment, as scikit-learn estimators."""

__version__ = "0.1.0"

from . import (
    datasets,
    exceptions,
    experiments,
    inspection,
    metrics,
    model_selection,
    penalties,
)
from ._estimators import (
    InvariantMLPClassifier,
    InvariantMLPRegressor,
    InvariantNetClassifier,
    InvariantNetRegressor,
)
from ._transfer import freeze, make_transfer_pipeline

__all__ = [
    "InvariantMLPClassifier",
    "InvariantMLPRegressor",
    "InvariantNetClassifier",
    "InvariantNetRegressor",
    "datasets",
    "exceptions",
    "experiments",
    "freeze",
    "inspection",
    "make_transfer_pipeline",
    "metrics",
    "model_selection",
    "penalties",
]
