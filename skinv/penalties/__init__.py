"""Penalties that make a model invariant, and the classes for writing a new one."""

from . import _migrations  # noqa: F401 (importing it registers the migrations)
from ._adversarial import DANN
from ._base import ERM, Penalty, TrainingSetup
from ._batch import Batch
from ._irm import IBIRM, IRM
from ._kernel import LEIR, MMD, CLOvE
from ._moments import CORAL, Fishr
from ._risks import EQRM, GroupDRO, VREx

__all__ = [
    "CORAL",
    "DANN",
    "EQRM",
    "ERM",
    "IBIRM",
    "IRM",
    "LEIR",
    "MMD",
    "Batch",
    "CLOvE",
    "Fishr",
    "GroupDRO",
    "Penalty",
    "TrainingSetup",
    "VREx",
]
