"""Boosted trees that guard against shifts between environments."""

from ._anchor_boosting import AnchorBoostingClassifier, AnchorBoostingRegressor

# Parts of the automatic estimators' blends, which saved files name here.
from ._fold_mean import _FoldMean  # noqa: F401
from ._forest import _ForestClassifier, _ForestRegressor  # noqa: F401
from ._hazards import _Hazards  # noqa: F401
from ._log_target import _LogTarget  # noqa: F401
from ._network import _NetworkClassifier, _NetworkRegressor  # noqa: F401
from ._rates import _BoostingRate, _ForestRate, _LinearRate  # noqa: F401
from ._shifted import _Shifted  # noqa: F401
from ._tamed_target import _TamedTarget  # noqa: F401

__all__ = ["AnchorBoostingClassifier", "AnchorBoostingRegressor"]
