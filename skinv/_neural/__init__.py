"""The four neural estimators: an MLP or any torch encoder, as classifier or regressor.

`_base.py` has the steps of a fit, and is the place to start reading.
"""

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
