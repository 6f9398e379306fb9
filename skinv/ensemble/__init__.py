"""Boosted trees that guard against shifts between environments."""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._anchor_boosting import AnchorBoostingClassifier, AnchorBoostingRegressor

# The private classes are members of the automatic estimators' blends.
from ._augmentation import _ShiftAugmentation  # noqa: F401
from ._fold_mean import _FoldMean  # noqa: F401
from ._forest import _ForestClassifier, _ForestRegressor  # noqa: F401
from ._hazards import _HazardModel  # noqa: F401
from ._network import _NetworkClassifier, _NetworkRegressor  # noqa: F401
from ._rates import _BoostingRate, _ForestRate, _LinearRate  # noqa: F401
from ._target_transforms import _HuberizedTarget, _LogTarget  # noqa: F401

__all__ = ["AnchorBoostingClassifier", "AnchorBoostingRegressor"]
