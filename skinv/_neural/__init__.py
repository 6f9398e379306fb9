"""The estimators: an architecture (MLP or any encoder) crossed with a task."""

from . import _migrations  # noqa: F401 (it registers its steps)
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
