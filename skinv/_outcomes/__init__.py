"""What kind of target there is, and all that follows from that.

Each kind is one `Outcome` in a file of its own. Other packages call its methods, and
never ask which kind they hold.
"""

from ._base import Metric, Outcome, Responses
from ._binary import Binary, of_classes
from ._calibration import FLOOR
from ._classes import Multiclass
from ._continuous import Continuous, HeavyTailed, Median, MultiOutput, Transformed
from ._estimates import Measures, _Estimates
from ._positive import Positive
from ._resolve import (
    averaged_columns,
    estimator_task,
    guess_task,
    holds_amounts,
    outcome_of,
    own_scale,
    read_target,
    training_target,
)

__all__ = [
    "FLOOR",
    "Binary",
    "Continuous",
    "HeavyTailed",
    "Measures",
    "Median",
    "Metric",
    "MultiOutput",
    "Multiclass",
    "Outcome",
    "Positive",
    "Responses",
    "Transformed",
    "_Estimates",
    "averaged_columns",
    "estimator_task",
    "guess_task",
    "holds_amounts",
    "of_classes",
    "outcome_of",
    "own_scale",
    "read_target",
    "training_target",
]
