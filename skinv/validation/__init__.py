"""What to expect of a model in a new environment: verdicts, and their page.

The manual shows these names in `skinv` and `skinv.inspection`.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._evidence import _HeldOutResults as _HeldOutResults  # saved files name it here
from ._plot_calibration import EnvironmentCalibrationDisplay, PooledCalibrationDisplay
from ._plot_decisions import DecisionCurveDisplay
from ._plot_incidence import IncidenceDisplay
from ._plot_scores import ForestDisplay, ModelComparisonDisplay
from ._predicted import validate_predictions
from ._result import Validation
from ._validate import validate

__all__ = [
    "DecisionCurveDisplay",
    "EnvironmentCalibrationDisplay",
    "ForestDisplay",
    "IncidenceDisplay",
    "ModelComparisonDisplay",
    "PooledCalibrationDisplay",
    "Validation",
    "validate",
    "validate_predictions",
]
