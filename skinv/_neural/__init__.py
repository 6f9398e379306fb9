"""The estimators: an architecture (MLP or any encoder) crossed with a task."""

from ._any_encoder import InvariantNetClassifier, InvariantNetRegressor
from ._base import BaseInvariantModel
from ._mlp import InvariantMLPClassifier, InvariantMLPRegressor

__all__ = [
    "BaseInvariantModel",
    "InvariantMLPClassifier",
    "InvariantMLPRegressor",
    "InvariantNetClassifier",
    "InvariantNetRegressor",
]
