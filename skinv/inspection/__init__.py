"""Reports and plots: how the environments differ, and whether invariance helped."""

from ._compare import PenaltyComparison, compare_penalties
from ._describe import ShiftDescription, describe_shift
from ._diagnose import EnvironmentReport, environment_report
from ._plot_environments import EnvironmentScoresDisplay, RepresentationDisplay
from ._plot_training import ExpectedLabelsDisplay, TrainingCurveDisplay

__all__ = [
    "EnvironmentReport",
    "EnvironmentScoresDisplay",
    "ExpectedLabelsDisplay",
    "PenaltyComparison",
    "RepresentationDisplay",
    "ShiftDescription",
    "TrainingCurveDisplay",
    "compare_penalties",
    "describe_shift",
    "environment_report",
]
