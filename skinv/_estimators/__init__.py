"""The estimators: an architecture (MLP or any encoder) crossed with a task."""

from ._base import BaseInvariantModel
from ._mlp import InvariantMLPClassifier, InvariantMLPRegressor
from ._net import InvariantNetClassifier, InvariantNetRegressor

__all__ = [
    "BaseInvariantModel",
    "InvariantMLPClassifier",
    "InvariantMLPRegressor",
    "InvariantNetClassifier",
    "InvariantNetRegressor",
]
