"""Forecast how a model will do in a new environment, and report its faults.

Users import these names from `skinv` and `skinv.inspection`.

`validate` (``_validate.py``) and `validate_predictions` (``_predicted.py``) each read
their arguments into a `Study`, and gather held-out predictions in a `HeldOutResults`.
From those two objects, ``_summary.py`` makes the tables and the findings of the report,
which is a `Validation`.

The names that are imported here but are not in ``__all__`` are for other packages of
skinv that compare models. `CrossValidation` makes the folds, the held-out predictions
and the two baselines. `HeldOutResults` holds those predictions with their metrics, and
`paired_gain` tests whether one model beats another.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._compare import paired_gain as paired_gain
from ._cross_validation import Baseline as Baseline
from ._cross_validation import CrossValidation as CrossValidation
from ._evidence import HeldOutResults as HeldOutResults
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
