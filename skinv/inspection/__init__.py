"""Reports and plots: what to expect in a new environment, and how they differ."""

from ..metrics._estimates import Forecast
from ._compare import PenaltyComparison, compare_penalties
from ._describe import ShiftDescription, describe_shift
from ._diagnose import EnvironmentReport, environment_report
from ._plot_environments import EnvironmentScoresDisplay, RepresentationDisplay
from ._plot_training import ExpectedLabelsDisplay, TrainingCurveDisplay
from ._validation._evidence import _Evidence as _Evidence  # for pickles
from ._validation._plot_calibration import (
    DecisionCurveDisplay,
    EnvironmentCalibrationDisplay,
)
from ._validation._plot_scores import ForestDisplay, ModelComparisonDisplay
from ._validation._predicted import validate_predictions
from ._validation._result import Validation
from ._validation._validate import validate

__all__ = [
    "DecisionCurveDisplay",
    "EnvironmentCalibrationDisplay",
    "EnvironmentReport",
    "EnvironmentScoresDisplay",
    "ExpectedLabelsDisplay",
    "Forecast",
    "ForestDisplay",
    "ModelComparisonDisplay",
    "PenaltyComparison",
    "RepresentationDisplay",
    "ShiftDescription",
    "TrainingCurveDisplay",
    "Validation",
    "compare_penalties",
    "describe_shift",
    "environment_report",
    "validate",
    "validate_predictions",
]
